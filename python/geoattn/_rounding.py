"""Refusing geometry whose type is too coarse for what an operator resolves, such as map coordinates in float32."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ._tensors import Array, doubles

# The largest step between the positions that a type can hold, as a share of the finest length that matters.
_LARGEST_STEP = 0.1

# The finest length that matters to a camera, as a share of the nearest anchor: about a patch at that depth.
_PATCH = 0.1


class Rounding(NamedTuple):
    """How coarsely some positions are stored."""

    dtype: torch.dtype
    largest: list[float]
    """The size of the largest coordinate along each axis."""
    are_whole: bool

    @staticmethod
    def measure(positions: Tensor) -> Tensor:
        """The numbers that `of` takes, on the positions' device. A NaN among the positions shows in them."""
        sizes = positions.detach().abs().flatten(0, -2)
        return torch.cat([sizes.amax(0), (sizes == sizes.round()).all()[None]])

    @classmethod
    def of(cls, dtype: torch.dtype, measured: list[float]) -> "Rounding":
        return cls(dtype, measured[:-1], bool(measured[-1]))

    def finest_lengths(self) -> list[float]:
        """For each axis, the shortest length that these positions can resolve."""
        steps = [_step(self.dtype, size) for size in self.largest]
        # Where the type could have held halves, whole numbers were not rounded to be so.
        is_exact = self.are_whole and max(steps, default=0) < 1
        return [0.0 if is_exact else step / _LARGEST_STEP for step in steps]

    def check(self, name: str, lengths: Array | float, what: str) -> None:
        """`lengths` are the finest that matter, one for all axes or one for each, and `what` names them."""
        finest = self.finest_lengths()
        for size, least, length in zip(self.largest, finest, np.resize(lengths, len(finest)), strict=True):
            if length < least:
                raise ValueError(
                    f"`{name}` is {self.dtype}, whose step at a coordinate of {size:.4g} is "
                    f"{_step(self.dtype, size):.2g}; expected at most a tenth of {what}, {length:.3g}. Keep them in "
                    "float64 from the start, or take a nearby origin off them before they are rounded"
                )


def is_rounded(geometry: Tensor | None) -> bool:
    """Whether it has a type that may be too coarse. Whole numbers and float64 count as exact."""
    return geometry is not None and geometry.is_floating_point() and geometry.dtype != torch.float64


def check_positions(name: str, positions: Tensor, lengths: Array | float, what: str) -> None:
    """`Rounding.check`, for positions on the host."""
    if not is_rounded(positions) or positions.numel() == 0:
        return
    if _step(positions.dtype, float(positions.detach().abs().max())) > _LARGEST_STEP * np.min(lengths):
        Rounding.of(positions.dtype, Rounding.measure(positions).tolist()).check(name, lengths, what)


def check_poses(name: str, poses: Tensor, depths: list[float]) -> None:
    """Refuses poses or projection matrices on the host, `[B, V, 3 or 4, 4]`, that are too coarse for these anchors."""
    if is_rounded(poses) and depths:
        rows = doubles(poses)[..., :3, :]
        distances = rows[..., 3] / np.linalg.norm(rows[..., :3], axis=-1)
        if _step(poses.dtype, np.abs(distances).max(initial=0)) > _LARGEST_STEP * _PATCH * min(depths):
            centres = torch.from_numpy(distances).to(poses.dtype)
            check_positions(name, centres, _PATCH * min(depths), "a patch's width at the nearest anchor")


def _step(dtype: torch.dtype, size: float) -> float:
    """The distance from a number of this size to the next. Whole numbers and float64 count as exact."""
    is_rounded = dtype.is_floating_point and dtype != torch.float64 and size > 0
    return math.ldexp(torch.finfo(dtype).eps, math.frexp(size)[1] - 1) if is_rounded else 0.0
