"""A layer's mask."""

from typing import Any

import torch
from torch import Tensor

from .._masks import Ball, Curve, Custom, Mask, Radial, Spectral, Uniform, as_mask
from ._geometry import Geometry


class LearnedMask(Geometry):
    """A mask's parameters as a module. Calling it gives the mask as it now is."""

    log_scale: Tensor
    table: Tensor
    reach: Tensor
    frequencies: Tensor
    weights: Tensor
    phases: Tensor | None

    def __init__(self, mask: Mask, heads: int, *, learned: bool) -> None:
        super().__init__()
        self._kind: Any = type(as_mask(mask))
        if isinstance(mask, Curve):
            if mask.scale.dim() > 0 and mask.scale.shape[0] not in (1, heads):
                raise ValueError(f"`scale` has {mask.scale.shape[0]} heads; expected 1 or {heads}")
            self._hold("log_scale", mask.scale.double().log().expand(heads, *mask.scale.shape[1:]), learned)
        elif isinstance(mask, Ball):
            # Like anchors, it is not among the weights. It stays in float64, in which the edge is decided.
            self._radius = mask.radius.to("cpu", torch.float64, copy=True)
        elif isinstance(mask, Radial | Custom):
            self._hold("table", mask.table, learned)
            self._hold("reach", mask.reach, False)
        elif isinstance(mask, Spectral):
            self._floor = mask.floor
            self._hold("frequencies", mask.frequencies, learned)
            self._hold("weights", mask.weights, learned)
            if mask.phases is None:
                self.phases = None
            else:
                self._hold("phases", mask.phases, learned)

    def forward(self) -> Mask:
        mask: Mask = Uniform()
        if issubclass(self._kind, Curve):
            mask = self._kind(self.log_scale.exp())
        elif issubclass(self._kind, Ball):
            mask = self._kind(self._radius)
        elif issubclass(self._kind, Spectral):
            mask = self._kind(self.frequencies, self.weights, phases=self.phases, floor=self._floor)
        elif not issubclass(self._kind, Uniform):
            # Unlike `abs` or `clamp`, this leaves a gradient at zero and below it, so that no entry is stuck there.
            mask = self._kind(torch.where(self.table < 0, -self.table, self.table), self.reach)
        return mask

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A table takes the stored one's number of entries, which `from_function` may have chosen otherwise."""
        stored = state_dict.get(prefix + "table") if "table" in self._initial else None
        if stored is not None and stored.dim() == self.table.dim() and stored.shape[-1] != self.table.shape[-1]:
            self.table.data, self._initial["table"] = self.table.new_empty(stored.shape), stored.detach().clone()
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def extra_repr(self) -> str:
        return str(self._kind.__name__)
