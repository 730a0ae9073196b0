"""The core's lenses as differentiable PyTorch operations: from the image plane to rays, and from points back to it.

A `bend` is a fisheye's k₁ to k₄ and its widest angle, along the last axis. Where a formula has no value or no slope,
it is given harmless stand-ins, since autograd would carry a NaN out of the branch that `where` leaves out.
"""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._tensors import Array
from .._views import FISHEYE, PINHOLE

_Frequencies = TypeVar("_Frequencies", Tensor, Array)

# Newton's method starts from the rays that the core found, so it only follows what the intrinsics have learned since.
_NEWTON_STEPS = 3


def undistorted(start: Tensor, seen: Tensor, coefficients: Tensor) -> Tensor:
    """The point near `start` that OpenCV's radial-tangential model takes to `seen`."""
    k1, k2, p1, p2, k3, k4, k5, k6 = coefficients.unbind(-1)
    point = start
    for _ in range(_NEWTON_STEPS):
        point = point.detach()
        (x, y), square = point.unbind(-1), point.square().sum(-1)
        below = 1 + square * (k4 + square * (k5 + square * k6))
        factor = (1 + square * (k1 + square * (k2 + square * k3))) / below
        above_slope, below_slope = k1 + square * (2 * k2 + 3 * square * k3), k4 + square * (2 * k5 + 3 * square * k6)
        slope, shared = (above_slope - factor * below_slope) / below, factor + 2 * (p1 * y + p2 * x)
        off_x, off_y = seen[..., 0] - (x * shared + p2 * square), seen[..., 1] - (y * shared + p1 * square)
        along_x, along_y = shared + x * (2 * slope * x + 4 * p2), shared + y * (2 * slope * y + 4 * p1)
        mixed = 2 * (slope * x * y + p1 * x + p2 * y)
        step = torch.stack([along_y * off_x - mixed * off_y, along_x * off_y - mixed * off_x], -1)
        point = point + step / (along_x * along_y - mixed * mixed)[..., None]
    return point


def _radius(angle: Tensor, bend: Tensor) -> Tensor:
    """How far from its centre a fisheye shows a ray at this angle."""
    (k1, k2, k3, k4, _), square = bend.split(1, -1), angle.square()
    radius: Tensor = angle * (1 + square * (k1 + square * (k2 + square * (k3 + square * k4))))
    return radius


def _length(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each vector is not zero, and its length or else 1."""
    square = vectors.square().sum(-1, keepdim=True)
    return square != 0, torch.where(square != 0, square, 1).sqrt()


def fisheye_rays(start: Tensor, image: Tensor, bend: Tensor) -> Tensor:
    """The unit rays through homogeneous points of the image plane, whose angles from the axis are near `start`."""
    seen, (k1, k2, k3, k4, widest) = image[..., :2] / image[..., 2:], bend.split(1, -1)
    is_off_axis, radius = _length(seen)
    # At the widest angle the radius may have no slope for a step to follow.
    is_within, angle = radius < _radius(widest, bend), torch.where(start < widest - 1e-9, start, 0.9 * widest)
    for _ in range(2 * _NEWTON_STEPS):
        angle = angle.detach()
        square, shortfall = angle.square(), torch.where(is_within, radius - _radius(angle, bend), 0)
        slope = 1 + square * (3 * k1 + square * (5 * k2 + square * (7 * k3 + square * 9 * k4)))
        angle = (angle + shortfall / slope.clamp(min=1e-12)).clamp(min=0).clamp(max=widest)
    angle = torch.where(is_within, angle, widest)
    return torch.where(
        is_off_axis, torch.cat([seen * (angle.sin() / radius), angle.cos()], -1), pad(seen, (0, 1), value=1)
    )


def fisheye_landing(points: Tensor, bend: Tensor) -> Tensor:
    """Where URoPE takes points of a fisheye's frame to land in its image plane, homogeneously."""
    (across, z), widest = points.split([2, 1], -1), bend[..., 4:]
    is_off_axis, distance = _length(across)
    angle = torch.atan2(distance, z)
    off_axis = across * (_radius(torch.where(angle >= widest, widest, angle), bend) / distance)
    ahead = torch.where(z > 0, across / torch.where(z > 0, z, 1), 0)
    behind = pad(torch.where(z < 0, _radius(widest, bend), 0), (0, 1))
    return pad(torch.where(is_off_axis, off_axis, ahead + behind), (0, 1), value=1)


def panorama_intrinsics(sizes: Array) -> Array:
    """For each width and height, the K from longitude and latitude to pixels."""
    return np.array([[[w / math.tau, 0, w / 2], [0, h / math.pi, h / 2], [0, 0, 1]] for w, h in sizes]).reshape(
        -1, 3, 3
    )


def panorama_rays(image: Tensor) -> Tensor:
    around, down = image[..., 0], image[..., 1]
    return torch.stack([around.sin() * down.cos(), down.sin(), around.cos() * down.cos()], -1)


def panorama_landing(points: Tensor) -> Tensor:
    """The longitude and latitude of points in a panorama's frame, and a 1."""
    (x, y, z), (is_off_axis, distance) = points.split(1, -1), _length(points[..., ::2])
    around = torch.atan2(torch.where(is_off_axis, x, 0), torch.where(is_off_axis, z, 1))
    down = torch.where(is_off_axis, torch.atan2(y, distance), y.sign() * (math.pi / 2))
    return pad(torch.cat([around, down], -1), (0, 1), value=1)


def seamless(frequencies: _Frequencies, columns: int) -> _Frequencies:
    """The nearest to some positive frequencies that make whole turns across a panorama, and at least one."""
    found: _Frequencies = (frequencies * (columns / math.tau)).round().clip(min=1) * (math.tau / columns)
    return found


def to_patches(lens: int, points: Tensor, after: Tensor, bend: Tensor) -> Tensor:
    """Homogeneous patches, from `[..., L, 3]` points that have been through the matrix before the lens."""
    if lens == PINHOLE:
        return points
    return (fisheye_landing(points, bend) if lens == FISHEYE else panorama_landing(points)) @ after.mT
