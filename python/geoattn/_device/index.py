"""What all layers share of some positions on a device. Building it waits for the device once, and using it never."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from .. import _core, _handles, _streams
from .._limits import check_points
from .._rounding import Rounding
from .._tensors import doubles
from . import tree
from .tensors import positions_by_token, precise, precise_device, upload

_Result = TypeVar("_Result")

# Kernels count tokens in 32 bits, and place boxes by float32 anchors.
MOST_TOKENS, _LARGEST_COORDINATE = 1 << 30, 1e30


class Index:
    """The checked offsets and rounding of some positions, and a cache of all that is made from them."""

    def __init__(
        self, positions: Tensor, offsets: Tensor | None, stacked: bool, device: torch.device, is_checked: bool
    ) -> None:
        """Positions that a layer has derived from checked ones, in float64, are not looked at again."""
        check_points(positions, offsets, stacked)
        home = precise_device(positions.device)
        has_values = not is_checked and positions.is_floating_point() and positions.numel() > 0 and positions.dim() > 1
        measured = Rounding.measure(positions) if has_values else None
        if measured is None or measured.is_cpu or offsets is None or offsets.is_cpu:
            numbers, ends = (
                [0] if measured is None else measured.tolist(),
                None if offsets is None else offsets.tolist(),
            )
        else:
            both = torch.cat([measured.to(home).double(), offsets.to(home).double()]).tolist()
            numbers, ends = both[: len(measured)], list(map(int, both[len(measured) :]))
        self.device, self.cache = device, _streams.Cache(16)
        self.rounding, self.ends = Rounding.of(positions.dtype, numbers), None if ends is None else tuple(ends)
        is_near = all(size < _LARGEST_COORDINATE for size in self.rounding.largest)
        are_in_order = ends is None or (
            all(a <= b for a, b in pairwise([0, *ends])) and [0, *ends][-1] == len(positions)
        )
        if not (is_near and are_in_order and positions.dim() in ((3, 4) if stacked else (2, 3))):
            # The core names the fault.
            _core.Index(doubles(positions), ends, stacked)
            found = max(self.rounding.largest)
            raise ValueError(f"`positions` has a coordinate of {found:.3g}; expected less than 1e30 on a device")


class Clouds(NamedTuple):
    """The queries' or the keys' points, in the layout of one call."""

    index: Index  # type: ignore[assignment]
    positions: Tensor
    stacked: bool

    @classmethod
    def of(
        cls,
        positions: Tensor,
        offsets: Tensor | None,
        handle: Tensor | None,
        stacked: bool,
        device: torch.device,
        is_checked: bool = False,
    ) -> "Clouds":
        index = _handles.built(
            handle, [positions, offsets], device, lambda: Index(positions, offsets, stacked, device, is_checked)
        )
        return cls(index, positions.detach(), stacked)

    @property
    def shape(self) -> tuple[int, int]:
        """B and L of the features as `[B, L, H, D]`."""
        return (len(self.positions), self.positions.shape[-2]) if self.stacked else (1, len(self.positions))

    @property
    def ends(self) -> tuple[int, ...]:
        """Each cloud's cumulative end."""
        batch, length = self.shape
        if self.index.ends is not None:
            return self.index.ends
        return tuple(range(length, batch * length + 1, length)) if length > 0 else (0,) * batch

    def cached(self, key: Hashable, make: Callable[[], _Result]) -> _Result:
        """Something that depends only on these points and the key."""
        return self.index.cache.get((key, self.positions.shape, self.stacked), make)

    def precise(self) -> Tensor:
        """The positions in float64 on the device. Those on the host are uploaded once."""
        device = self.index.device
        if self.positions.device == precise_device(device):
            return self.positions.double()
        return self.cached("precise", lambda: precise(self.positions, device))

    def starts(self) -> Tensor:
        """`[clouds + 1]`: each cloud's first token."""
        return self.cached("starts", lambda: upload(np.array((0, *self.ends), np.int32), self.index.device))

    def cloud_of_each_token(self) -> Tensor:
        """The number of the cloud that each token belongs to, `[B, L]`."""

        def make() -> Tensor:
            tokens = torch.arange(self.shape[0] * self.shape[1], dtype=torch.int32, device=self.index.device)
            return torch.searchsorted(self.starts()[1:], tokens, right=True).view(self.shape)

        return self.cached("clouds", make)

    def means(self) -> Tensor:
        """`[clouds, n]`: each cloud's mean position, over all heads."""
        points = positions_by_token(self.precise(), self.stacked).mean(2).flatten(0, 1)
        clouds, counts = self.cloud_of_each_token().flatten().to(points.device), self.starts().diff().to(points)
        return (
            points.new_zeros(len(counts), points.shape[1]).index_add_(0, clouds, points) / counts.clamp(min=1)[:, None]
        )

    def relative_to(self, origins: Tensor, positions: Tensor) -> Tensor:
        """`positions`, which are `precise` or a leaf like it, from each cloud's origin, as `[B, L, H or 1, n]`."""
        by_token = origins[self.cloud_of_each_token().to(origins.device)]
        return positions_by_token(positions, self.stacked) - by_token[:, :, None]

    def tree(self) -> tree.Tree:
        def make() -> tree.Tree:
            if (tokens := self.shape[0] * self.shape[1] + tree.TILE * len(self.ends)) > MOST_TOKENS:
                raise ValueError(f"`positions` fills {tokens} rows; expected at most {MOST_TOKENS} on a device")
            by_head = positions_by_token(self.precise(), self.stacked).flatten(0, 1).transpose(0, 1)
            return tree.build(by_head, self.ends, self.index.device)

        return self.cached("tree", make)
