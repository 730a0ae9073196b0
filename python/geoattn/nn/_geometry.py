"""Weights that hold geometry."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ._decay import spare

_Self = TypeVar("_Self", bound="Geometry")


class Geometry(Module):
    """A module whose tensors stay in float32 when the rest of a model is cast to half precision, and do not decay."""

    def __init__(self) -> None:
        super().__init__()
        self._initial: dict[str, Tensor] = {}
        spare(self, self._initial)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        spare(self, self._initial)

    def reset_parameters(self) -> None:
        """Goes back to the values that it was built with, as after `to_empty`."""
        with torch.no_grad():
            for name, value in self._initial.items():
                getattr(self, name).copy_(value)

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        def keep(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return tensor.to(moved.device) if moved.dtype.itemsize < min(4, tensor.dtype.itemsize) else moved

        super()._apply(keep, recurse)  # type: ignore[no-untyped-call]
        return self

    def _hold(self, name: str, value: Tensor, learned: bool) -> None:
        self._initial[name] = value.detach().to(torch.float32, copy=True)
        # On the default device, beside the layer's other weights.
        value = torch.empty(value.shape, dtype=torch.float32).copy_(value.detach())
        if learned:
            self.register_parameter(name, Parameter(value))
        else:
            self.register_buffer(name, value)
