"""AdamW and Muon, on the state that a checkpoint of either trainer holds."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim.adamw import adamw

# How slowly the gradient's mean and its mean square forget.
_DECAYS = 0.9, 0.98
_EPSILON = 1e-8

# Those of Jordan et al. for the Newton and Schulz steps.
_COEFFICIENTS = 3.4445, -4.7750, 2.0315


def _orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    (a, b, c), x = _COEFFICIENTS, matrix / (matrix.square().sum().sqrt() + 1e-20)
    for _ in range(5):
        square = x @ x.T
        x = torch.addmm(x, torch.addmm(square, square, square, beta=b, alpha=c), x, beta=a)
    return x


class Optimiser:
    """Only matrices decay, and under Muon it steps only those: a norm's gain or a mask's scale is left to AdamW."""

    def __init__(self, network: Module, settings: Mapping[str, Any]) -> None:
        self._weights, self._settings = dict(network.named_parameters()), settings
        self.means, self.squares = (
            {name: torch.zeros_like(weight) for name, weight in network.state_dict().items()} for _ in range(2)
        )

    @torch.no_grad()
    def step(self, done: int, rate: float) -> None:
        """Moves the weights by their gradients, after so many steps are `done`."""
        matrices = [name for name, weight in self._weights.items() if weight.dim() == 2]
        self._adamw([name for name, weight in self._weights.items() if weight.dim() != 2], done, rate, 0.0)
        if self._settings["optimiser"] == "adamw":
            return self._adamw(matrices, done, rate, self._settings["weight_decay"])
        for name, gradient in zip(matrices, self._gradients(matrices), strict=True):
            ahead = self.means[name].lerp_(gradient, 1 - _DECAYS[0]).lerp(gradient, 1 - _DECAYS[0])
            # This gives the step's entries the size that AdamW's have, so that one rate serves both.
            size = 0.2 * math.sqrt(max(gradient.shape))
            weight = self._weights[name].mul_(1 - rate * self._settings["weight_decay"])
            weight.sub_(_orthogonalised(ahead), alpha=rate * size)

    def _gradients(self, names: list[str]) -> list[Tensor]:
        return [gradient for name in names if (gradient := self._weights[name].grad) is not None]

    def _adamw(self, names: list[str], done: int, rate: float, decay: float) -> None:
        weights, means, squares = ([part[name] for name in names] for part in (self._weights, self.means, self.squares))
        steps = [torch.tensor(float(done)) for _ in names]
        options = {"beta1": _DECAYS[0], "beta2": _DECAYS[1], "eps": _EPSILON, "amsgrad": False, "maximize": False}
        adamw(weights, self._gradients(names), means, squares, [], steps, lr=rate, weight_decay=decay, **options)  # type: ignore[arg-type]
