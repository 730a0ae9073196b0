"""A local mask's value and gradient at a block of offsets, in scales."""

import triton
import triton.language as tl

_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def curve(square: tl.tensor, KIND: tl.constexpr) -> tl.tuple:
    """The value, and the factor that takes the offset to the gradient."""
    if KIND == "gaussian":
        value = tl.exp2(square * (-_LOG2_E / 2))
        slope = -value
    elif KIND == "laplace":
        distance = tl.sqrt(square)
        value = tl.exp2(distance * -_LOG2_E)
        slope = tl.where(square > 0, -value / distance, 0.0)
    else:
        inverse = 1 / (square + 1)
        value = inverse * inverse
        slope = -4 * inverse * value
    return value, slope


@triton.jit
def smooth_part(square: tl.tensor, numbers: tl.tensor, TERMS: tl.constexpr, NUMBERS: tl.constexpr) -> tl.tuple:
    """What the grid applies of a split mask near its centre, in the form of `curve`."""
    gain = tl.load(numbers + 1)
    z = square * gain + tl.load(numbers + 2)
    value, slope = tl.zeros_like(z), tl.zeros_like(z)
    for term in tl.static_range(NUMBERS - TERMS, NUMBERS):
        slope = slope * z + value
        value = value * z + tl.load(numbers + term)
    return value, slope * (2 * gain)


@triton.jit
def _place(x: tl.tensor, LENGTH: tl.constexpr) -> tl.tuple:
    """For x from 0 to 1 along one axis: its first coefficient, its place in its cell, and whether it is inside."""
    at = tl.minimum(tl.maximum(x, 0.0), 1.0) * (LENGTH - 3)
    cell = tl.minimum(tl.floor(at), LENGTH - 4)
    return cell.to(tl.int32), at - cell, (x >= 0) & (x < 1)


@triton.jit
def _basis(t: tl.tensor, tap: tl.tensor) -> tl.tuple:
    """One of the four cubic B-splines of a cell, and its slope."""
    u = t + (1 - tap)
    outer, inner = 2 - tl.abs(u), tl.maximum(1 - tl.abs(u), 0.0)
    slope = 2 * inner * inner - outer * outer / 2
    return (outer * outer * outer - 4 * inner * inner * inner) * (1 / 6), tl.where(u < 0, -slope, slope)


@triton.jit
def table(x: tl.tuple, coefficients: tl.tensor, to: tl.tensor, pulls: tl.tensor, LENGTHS: tl.constexpr) -> tl.tuple:
    """The value and the gradient at coordinates that run from 0 to 1. It adds `pulls` times the derivative by each
    coefficient `to` those sums, if they are given."""
    first, along_x, inside = _place(x[0], LENGTHS[0])
    if len(LENGTHS) > 1:
        cell, along_y, is_within = _place(x[1], LENGTHS[1])
        first, inside = first + cell * LENGTHS[0], inside & is_within
    if len(LENGTHS) > 2:
        cell, along_z, is_within = _place(x[2], LENGTHS[2])
        first, inside = first + cell * (LENGTHS[0] * LENGTHS[1]), inside & is_within
    zeros = tl.zeros_like(along_x)
    value, by_x, by_y, by_z = zeros, zeros, zeros, zeros
    for line in range(1 << 2 * len(LENGTHS) - 2):
        start, y, y_slope, z, z_slope = first, 1.0, 0.0, 1.0, 0.0
        if len(LENGTHS) > 1:
            y, y_slope = _basis(along_y, line % 4)
            start, y_slope = start + line % 4 * LENGTHS[0], y_slope * (LENGTHS[1] - 3)
        if len(LENGTHS) > 2:
            z, z_slope = _basis(along_z, line // 4)
            start, z_slope = start + line // 4 * (LENGTHS[0] * LENGTHS[1]), z_slope * (LENGTHS[2] - 3)
        own, own_slope = zeros, zeros
        for tap in tl.static_range(4):
            weight, slope = _basis(along_x, tap)
            coefficient = tl.load(coefficients + start + tap, inside, 0.0)
            own, own_slope = own + coefficient * weight, own_slope + coefficient * slope
            if to is not None:
                tl.atomic_add(
                    to + start + tap, (pulls * weight * y * z).to(tl.float64), inside & (pulls != 0), "relaxed"
                )
        value, by_x = value + own * y * z, by_x + own_slope * y * z
        by_y, by_z = by_y + own * y_slope * z, by_z + own * y * z_slope
    return value, by_x * (LENGTHS[0] - 3), by_y, by_z
