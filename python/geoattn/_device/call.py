"""One call on a device, and the life of what its forward pass leaves for the backward one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import _backend, _core
from .._tensors import Arguments, Array, qkv_of

EPSILON = 1e-6

Build: TypeAlias = Callable[[Arguments], tuple[_core.Operator, Any]]
"""From the arguments to the core's operator, and its geometry, which lives as long as the output."""


class Call(NamedTuple):
    arguments: Arguments
    build: Build
    kernels: ModuleType
    built: tuple[_core.Operator, Any] | None = None
    """What `checked` gave, if the features have been mapped since."""

    @property
    def device(self) -> torch.device:
        device: torch.device = self.arguments["v"].device
        return device

    @property
    def dtype(self) -> torch.dtype:
        """Of sums."""
        return torch.promote_types(self.arguments["v"].dtype, torch.float32)

    @property
    def products(self) -> str:
        """What the operands of matrix products are rounded to, if to anything: `"bf16"`, `"tf32"` or `"full"`."""
        products: str = self.kernels.products(self.arguments["v"])
        return products

    @property
    def operands(self) -> torch.dtype:
        """The type in which to store those."""
        return torch.bfloat16 if self.products == "bf16" else self.dtype

    def checked(self) -> tuple[_core.Operator, Any]:
        """What `build` gives, once the core has accepted the features' shapes."""
        if self.built is not None:
            return self.built
        operator, geometry = self.build(self.arguments)
        _core.check(operator, [tuple(x.shape) for x in qkv_of(self.arguments)])
        return operator, geometry


class Passes(NamedTuple):
    forward: Callable[[Call], tuple[Tensor, Any]]
    """Returns the output, and what to keep. That must hold no features, or checkpointing could not free them."""
    backward: Callable[[Call, Any, Tensor, Tensor, list[str]], Mapping[str, Tensor | Array]]
    """From what was kept, the output, its gradient and the names of the wanted gradients, to those by name."""
    fading: Callable[[Any], Tensor] | None = None
    """From what linear attention kept to `[B, L, H, 1]`: the derivative of the logarithm of each row's output by that
    of a factor on all of its weights, which would be zero but for ε."""


@contextmanager
def recording() -> Iterator[None]:
    """Lets autograd work inside an operator, unseen by the hooks that the caller has on saved tensors."""
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
        yield


@contextmanager
def _running(arguments: Arguments, build: Build) -> Iterator[Call]:
    v = arguments["v"]
    for name in "qk" if "q" in arguments else "":
        if arguments[name].device != v.device:
            raise ValueError(f"`{name}` is on {arguments[name].device}; expected {v.device}, as `v`")
    # Leaving inference mode also undoes the dispatcher's ban on autograd, and makes what is cached usable outside it.
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(v.device.type, enabled=False):  # noqa: SIM117
        with torch.cuda.device_of(v):
            yield Call(arguments, build, _backend.kernels(arguments["backend"], v))


_kept = WeakIdKeyDictionary()


def forward(passes: Passes, arguments: Arguments, build: Build) -> Tensor:
    with _running(arguments, build) as call:
        out, kept = passes.forward(call)
        _kept[out.untyped_storage()] = kept
        return out.detach()


def backward(
    passes: Passes,
    arguments: Arguments,
    build: Build,
    outputs: tuple[Tensor | None, Tensor],
    wanted: list[str],
    agree: Callable[[Arguments, bool], bool],
) -> Mapping[str, Tensor | Array]:
    """If a hook has moved the output, the forward pass runs again."""
    out, grad_out = outputs
    with _running(arguments, build) as call:
        kept = None if out is None else _kept.get(out.untyped_storage())
        if out is not None and agree(arguments, kept is None):
            out, kept = passes.forward(call)
        return passes.backward(call, kept, grad_out if out is None else out, grad_out, wanted)
