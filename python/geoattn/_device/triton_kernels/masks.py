"""A local mask's value and gradient at a block of offsets, in scales."""

from typing import Any

import triton
import triton.language as tl

from ..local.sums import Field
from ..masked.sums import Bias

LOG2_E = tl.constexpr(1.4426950408889634)


def mask_arguments(field: Field | Bias) -> tuple[Any, ...]:
    """The inverse scales, and any table's coefficients with the stride from head to head."""
    table = field.coefficients
    return field.inverses, table, 0 if table is None or len(table) == 1 else table.stride(0)


def mask_constants(field: Field | Bias) -> dict[str, Any]:
    """The mask's kind, and a table's lengths along three axes, of which absent ones are 0."""
    lengths = [*(() if field.coefficients is None else field.coefficients.shape[1:]), 0, 0, 0]
    return {"KIND": field.kind, "LX": lengths[0], "LY": lengths[1], "LZ": lengths[2]}


@triton.jit
def inverses_of(inverses: tl.tensor, head: tl.tensor) -> Any:
    return tl.load(inverses + 3 * head), tl.load(inverses + 3 * head + 1), tl.load(inverses + 3 * head + 2)


@triton.jit
def _place(x: tl.tensor, LENGTH: tl.constexpr) -> Any:
    """For x from 0 to 1 along one axis: its first coefficient, its place in its cell, and whether it is inside."""
    is_inside = (x >= 0) & (x < 1)
    at = tl.where(is_inside, x, 0.0) * (LENGTH - 3)
    cell = tl.minimum(tl.floor(at), LENGTH - 4)
    return cell.to(tl.int32), at - cell, is_inside


@triton.jit
def _basis(t: tl.tensor, tap: tl.tensor) -> Any:
    """One of the four cubic B-splines of a cell, and its slope."""
    u = t + (1 - tap)
    outer, inner = 2 - tl.abs(u), tl.maximum(1 - tl.abs(u), 0.0)
    slope = 2 * inner * inner - outer * outer / 2
    return (outer * outer * outer - 4 * inner * inner * inner) * (1 / 6), tl.where(u < 0, -slope, slope)


@triton.jit
def _table(
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    coefficients: tl.tensor,
    to: tl.tensor,
    pulls: tl.tensor,
    LX: tl.constexpr,
    LY: tl.constexpr,
    LZ: tl.constexpr,
) -> Any:
    """The value and the gradient at coordinates that run from 0 to 1. It adds `pulls` times the derivative by each
    coefficient `to` those sums, if they are given."""
    BY_Y: tl.constexpr = LZ + (LZ == 0)
    BY_X: tl.constexpr = (LY + (LY == 0)) * BY_Y
    cell, along_x, is_inside = _place(x, LX)
    first = cell * BY_X
    if LY > 0:
        cell, along_y, is_within = _place(y, LY)
        first, is_inside = first + cell * BY_Y, is_inside & is_within
    if LZ > 0:
        cell, along_z, is_within = _place(z, LZ)
        first, is_inside = first + cell, is_inside & is_within
    zeros = tl.zeros_like(along_x)
    value, by_x, by_y, by_z = zeros, zeros, zeros, zeros
    for line in range((1 + 3 * (LY > 0)) * (1 + 3 * (LZ > 0))):
        start, y_weight, y_slope, z_weight, z_slope = first, 1.0, 0.0, 1.0, 0.0
        if LY > 0:
            y_weight, y_slope = _basis(along_y, line % 4)
            start, y_slope = start + line % 4 * BY_Y, y_slope * (LY - 3)
        if LZ > 0:
            z_weight, z_slope = _basis(along_z, line // 4)
            start, z_slope = start + line // 4, z_slope * (LZ - 3)
        on_line, line_slope = zeros, zeros
        for tap in tl.static_range(4):
            weight, slope = _basis(along_x, tap)
            coefficient = tl.load(coefficients + start + tap * BY_X, is_inside, 0.0)
            on_line, line_slope = on_line + coefficient * weight, line_slope + coefficient * slope
            if to is not None:
                share = (pulls * weight * y_weight * z_weight).to(tl.float64)
                tl.atomic_add(to + start + tap * BY_X, share, is_inside & (pulls != 0), "relaxed")
        value, by_x = value + on_line * y_weight * z_weight, by_x + line_slope * y_weight * z_weight
        by_y, by_z = by_y + on_line * y_slope * z_weight, by_z + on_line * y_weight * z_slope
    return value, by_x * (LX - 3), by_y, by_z


@triton.jit
def mask_at(
    square: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    coefficients: tl.tensor,
    to: tl.tensor,
    pulls: tl.tensor,
    MIRRORED: tl.constexpr,
    KIND: tl.constexpr,
    LX: tl.constexpr,
    LY: tl.constexpr,
    LZ: tl.constexpr,
) -> Any:
    """At the offsets target − source: the value, its gradient along each axis, and that gradient times the offset.

    `to` and `pulls` are as for `_table`. What a kernel does not use of this is not computed.
    """
    if KIND == "custom":
        HALF: tl.constexpr = 0.5 - MIRRORED
        value, by_x, by_y, by_z = _table(
            x * HALF + 0.5, y * HALF + 0.5, z * HALF + 0.5, coefficients, to, pulls, LX, LY, LZ
        )
        by_x, by_y, by_z = by_x * HALF, by_y * HALF, by_z * HALF
        outward = by_x * x + by_y * y + by_z * z
    else:
        if KIND == "gaussian":
            value = tl.exp2(square * (-LOG2_E / 2))
            slope = -value
        elif KIND == "poisson":
            inverse = 1 / (square + 1)
            value = inverse * inverse
            slope = -4 * inverse * value
        else:
            distance = tl.sqrt(square)
            if KIND == "laplace":
                value = tl.exp2(distance * -LOG2_E)
                slope = -value
            else:
                tl.static_assert(KIND == "radial")
                value, slope, _by_y, _by_z = _table(distance, distance, distance, coefficients, to, pulls, LX, 0, 0)
            slope = tl.where(square > 0, slope / distance, 0.0)
        by_x, by_y, by_z, outward = slope * x, slope * y, slope * z, slope * square
    return value, by_x, by_y, by_z, outward


@triton.jit
def log_and_slope(square: tl.tensor, KIND: tl.constexpr) -> Any:
    """At squared distances: a curve's base-2 logarithm, and the slope of its natural one over the distance.

    Within a Ball both are zero.
    """
    if KIND == "gaussian":
        logs, slope = square * (-LOG2_E / 2), tl.zeros_like(square) - 1
    elif KIND == "poisson":
        logs, slope = -2 * tl.log2(square + 1), -4 / (square + 1)
    elif KIND == "laplace":
        logs, slope = tl.sqrt(square) * -LOG2_E, tl.where(square > 0, -1 / tl.sqrt(square), 0.0)
    else:
        logs, slope = tl.zeros_like(square), tl.zeros_like(square)
    return logs, slope
