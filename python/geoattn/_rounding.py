"""Refusing geometry whose type is too coarse for what an operator resolves, such as map coordinates in float32."""

import math

import numpy as np
import torch
from torch import Tensor

from ._tensors import Array, doubles

# The largest step between the positions that a type can hold, as a share of the finest length that matters.
_LARGEST_STEP = 0.1

# The finest length that matters to a camera, as a share of the nearest anchor: about a patch at that depth.
_PATCH = 0.1


def check_positions(name: str, positions: Tensor, lengths: Array | float, what: str) -> None:
    """`lengths` are the finest that matter, one for all axes or one for each, and `what` names them."""
    if not positions.is_floating_point() or positions.dtype == torch.float64 or positions.numel() == 0:
        return
    sizes = positions.detach().abs()
    if _step(positions.dtype, float(sizes.max())) <= _LARGEST_STEP * np.min(lengths):
        return
    largest = sizes.reshape(-1, sizes.shape[-1]).amax(0).tolist()
    steps = [_step(positions.dtype, size) for size in largest]
    # Where the type could have held halves, whole numbers were not rounded to be so.
    if max(steps) < 1 and torch.equal(sizes, sizes.round()):
        return
    for size, step, length in zip(largest, steps, np.resize(lengths, len(steps)), strict=True):
        if step > _LARGEST_STEP * length:
            raise ValueError(
                f"`{name}` is {positions.dtype}, whose step at a coordinate of {size:.4g} is {step:.2g}; expected at "
                f"most a tenth of {what}, {length:.3g}. Keep them in float64 from the start, or take a nearby origin "
                "off them before they are rounded"
            )


def check_poses(name: str, poses: Tensor, depths: list[float]) -> None:
    """For poses or projection matrices, `[B, V, 3 or 4, 4]`, under these anchors."""
    if poses.is_floating_point() and poses.dtype != torch.float64 and depths:
        rows = doubles(poses)[..., :3, :]
        distances = rows[..., 3] / np.linalg.norm(rows[..., :3], axis=-1)
        if _step(poses.dtype, np.abs(distances).max(initial=0)) > _LARGEST_STEP * _PATCH * min(depths):
            centres = torch.from_numpy(distances).to(poses.dtype)
            check_positions(name, centres, _PATCH * min(depths), "a patch's width at the nearest anchor")


def _step(dtype: torch.dtype, size: float) -> float:
    """The distance from a number of this size to the next."""
    return math.ldexp(torch.finfo(dtype).eps, math.frexp(size)[1] - 1) if size > 0 else 0.0
