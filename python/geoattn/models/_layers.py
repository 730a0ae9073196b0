"""What both networks are made of."""

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch.nn.functional import gelu


def linear(inputs: int, outputs: int, bias: float | tuple[float, ...] = 0.0) -> Linear:
    """A layer whose bias starts at one value, or at one for each output."""
    layer = Linear(inputs, outputs)
    layer.bias.detach().copy_(torch.tensor(bias))
    return layer


class Mlp(Module):
    """Two layers with a GELU between them, in its approximation by tanh."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = linear(inputs, hidden), linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.fc2(gelu(self.fc1(x), approximate="tanh"))
        return out


def without_autocast(layer: Module, x: Tensor) -> Tensor:
    """Applies a layer in the type of its weights. bfloat16 is too coarse for a network's inputs and its results."""
    with torch.autocast(x.device.type, enabled=False):
        out: Tensor = layer(x.to(next(layer.parameters()).dtype))
    return out


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}; the PyTorch network has {', '.join(choices)}")
