"""Projecting and turning in one kernel. A token is read once for all views, and keys share their sines with values."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._views import FISHEYE, PINHOLE
from ..rotary.turn import MARGIN, VIEW_PARTS, Turn
from .common import block, cdiv, cells, cosine_and_sine, fraction, kernel, launch, load, rows_of, store, strided

_MARGIN, _VIEW_NUMBERS = tl.constexpr(MARGIN), tl.constexpr(sum(VIEW_PARTS))
_PINHOLE, _FISHEYE = tl.constexpr(PINHOLE), tl.constexpr(FISHEYE)

# The channels of all rows of one program.
_NUMBERS = 1024


@triton.jit
def _atan2(y: tl.tensor, x: tl.tensor) -> tl.tensor:
    """The angle of (x, y), to the rounding of float32. It is 0 at the origin. The interpreter has none of its own."""
    is_steep = tl.abs(y) > tl.abs(x)
    small, large = tl.where(is_steep, tl.abs(x), tl.abs(y)), tl.where(is_steep, tl.abs(y), tl.abs(x))
    # Past π/8, the angle is measured from the diagonal.
    is_far = small > 0.41421356 * large
    t = tl.where(is_far, small - large, small) / tl.where(is_far, small + large, tl.where(large == 0, 1.0, large))
    s = t * t
    angle = t + t * s * (-0.333333069 + s * (0.199981830 + s * (-0.142395327 + s * (0.105698288 - s * 0.060263052))))
    angle = tl.where(is_far, angle + 0.785398163397448, angle)
    angle = tl.where(is_steep, 1.570796326794897 - angle, angle)
    angle = tl.where(x < 0, 3.141592653589793 - angle, angle)
    return tl.where(y < 0, -angle, angle)


@triton.jit
def _in_image_plane(x: tl.tensor, y: tl.tensor, z: tl.tensor, bend: tl.tensor, LENS: tl.constexpr) -> Any:
    """Where points of a fisheye's or a panorama's frame land in its image plane."""
    if LENS == _FISHEYE:
        distance, widest = tl.sqrt(x * x + y * y), tl.load(bend + 4).to(x.dtype)
        angle, series = _atan2(distance, z), tl.zeros(x.shape, x.dtype)
        angle = tl.where(angle > widest, widest, angle)
        for term in tl.static_range(4):
            series = (series + tl.load(bend + 3 - term).to(x.dtype)) * (angle * angle)
        radius = angle + angle * series
        gain = radius / tl.where(distance == 0, 1.0, distance)
        u, v = tl.where(distance == 0, radius, x * gain), y * gain
    else:
        u, v = _atan2(x, z), _atan2(y, tl.sqrt(x * x + z * z))
    return u, v


@triton.jit
def _row_times(row: tl.tensor, u: tl.tensor, v: tl.tensor) -> tl.tensor:
    """The product of a matrix's row and (u, v, 1)."""
    return tl.load(row).to(u.dtype) * u + tl.load(row + 1).to(u.dtype) * v + tl.load(row + 2).to(u.dtype)


@triton.jit
def _landed(
    starts: tl.tensor, by_axis: tl.tensor, rays: tl.tensor, ray_axis: tl.tensor, exists: tl.tensor, depth: tl.tensor,
    view: tl.tensor, LENS: tl.constexpr, ANGLES: tl.constexpr,
) -> Any:  # fmt: skip
    """Where the points at some depths along some rays land in the view whose numbers are given."""
    # Straight behind a fisheye and at a panorama's poles, a small difference decides where a point lands.
    FRAME: tl.constexpr = ANGLES if LENS == _PINHOLE else tl.float64
    x, y, z = tl.zeros(exists.shape, FRAME), tl.zeros(exists.shape, FRAME), tl.zeros(exists.shape, FRAME)
    for axis in tl.static_range(3):
        start, ray = tl.load(starts + axis * by_axis, exists, 0.0), tl.load(rays + axis * ray_axis, exists, 0.0)
        relative = (start - tl.load(view + axis) + depth * ray).to(FRAME)
        x += tl.load(view + 3 + axis).to(FRAME) * relative
        y += tl.load(view + 6 + axis).to(FRAME) * relative
        z += tl.load(view + 9 + axis).to(FRAME) * relative
    if LENS != _PINHOLE:
        u, v = _in_image_plane(x.to(ANGLES), y.to(ANGLES), z.to(ANGLES), view + 25, LENS)
        x, y, z = _row_times(view + 16, u, v), _row_times(view + 19, u, v), _row_times(view + 22, u, v)
    inverse = 1 / (tl.maximum(tl.abs(z), tl.load(view + 14).to(ANGLES)) + tl.load(view + 15).to(ANGLES))
    return _clamped(x * inverse, tl.load(view + 12).to(ANGLES)), _clamped(y * inverse, tl.load(view + 13).to(ANGLES))


@triton.jit
def _clamped(x: tl.tensor, high: tl.tensor) -> tl.tensor:
    """A NaN, as from a pose that has gone bad, stays one."""
    return tl.where(x < -_MARGIN, -_MARGIN, tl.where(x > high, high, x))


@kernel
def _turn(
    first: tl.tensor, a_entry: tl.tensor, a_token: tl.tensor, a_head: tl.tensor, a_channel: tl.tensor,
    second: tl.tensor, b_entry: tl.tensor, b_token: tl.tensor, b_head: tl.tensor, b_channel: tl.tensor,
    first_copy: tl.tensor,
    c_entry: tl.tensor, c_view: tl.tensor, c_token: tl.tensor, c_head: tl.tensor, c_channel: tl.tensor,
    second_copy: tl.tensor,
    d_entry: tl.tensor, d_view: tl.tensor, d_token: tl.tensor, d_head: tl.tensor, d_channel: tl.tensor,
    frequencies: tl.tensor, f_head: tl.tensor, f_channel: tl.tensor, f_axis: tl.tensor,
    points: tl.tensor, p_entry: tl.tensor, p_token: tl.tensor, p_head: tl.tensor, p_axis: tl.tensor,
    rays: tl.tensor, r_entry: tl.tensor, r_token: tl.tensor, r_head: tl.tensor, r_axis: tl.tensor,
    depths: tl.tensor, z_entry: tl.tensor, z_token: tl.tensor, z_head: tl.tensor,
    lenses: tl.tensor, lens_entry: tl.tensor,
    partners: tl.tensor, chosen: tl.tensor, views: tl.tensor, length: tl.tensor, heads: tl.tensor, sharing: tl.tensor,
    LENS: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr, AXES: tl.constexpr, ANGLES: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, BACK: tl.constexpr, ADDS: tl.constexpr,
) -> None:  # fmt: skip
    """Turns one or two tensors of tokens into a copy for each view or, going `BACK`, sums the copies into them.

    So many of the copies' heads are `sharing` each of the tokens' `heads`.
    """
    entry, places, head = rows_of(length, heads, ROWS)
    exists, tokens, channels = places < length, places, tl.arange(0, BLOCK)
    if chosen is not None:
        tokens = tl.load(chosen + places, exists, 0)
    swapped = tl.where(channels < WIDTH, tl.load(partners + channels, channels < WIDTH, 0), channels)
    first += entry * a_entry + tokens * a_token + head * a_head
    first_copy += entry * c_entry + places * c_token
    if second is not None:
        second += entry * b_entry + tokens * b_token + head * b_head
        second_copy += entry * d_entry + places * d_token
    a, b = tl.zeros([ROWS, BLOCK], tl.float32), tl.zeros([ROWS, BLOCK], tl.float32)
    if ADDS or not BACK:
        a = load(first, exists, channels, a_channel, SIZE)
        if second is not None:
            b = load(second, exists, channels, b_channel, SIZE)
    if not BACK:
        a_swapped = load(first, exists, swapped, a_channel, SIZE)
        if second is not None:
            b_swapped = load(second, exists, swapped, b_channel, SIZE)

    for repeat in range(sharing):
        own = head * sharing + repeat
        starts, rates_of = points + entry * p_entry + tokens * p_token + own * p_head, frequencies + own * f_head
        first_rows = first_copy + own * c_head
        if second is not None:
            second_rows = second_copy + own * d_head
        if rays is not None:
            depth = tl.load(depths + entry * z_entry + tokens * z_token + own * z_head, exists, 0.0)
        for view in range(views):
            turns = tl.zeros([ROWS, BLOCK], ANGLES)
            if rays is not None:
                x, y = _landed(
                    starts, p_axis, rays + entry * r_entry + tokens * r_token + own * r_head, r_axis, exists,
                    depth, lenses + entry * lens_entry + view * _VIEW_NUMBERS, LENS, ANGLES,
                )  # fmt: skip
            for axis in tl.static_range(AXES):
                rates = tl.load(rates_of + channels * f_channel + axis * f_axis, channels < WIDTH, 0.0).to(ANGLES)
                if rays is None:
                    along = tl.load(starts + tl.full([], axis, tl.int64) * p_axis, exists, 0.0)
                else:
                    along = x if axis == 0 else y
                turns += along[:, None] * rates[None, :]
            cos, sin = cosine_and_sine(fraction(turns))
            if BACK:
                a += _turned_back(first_rows, exists, channels, swapped, c_channel, cos, sin, WIDTH, AXES)
                if second is not None:
                    b += _turned_back(second_rows, exists, channels, swapped, d_channel, cos, sin, WIDTH, AXES)
            else:
                _store(first_rows, exists, channels, c_channel, a * cos + a_swapped * sin if AXES > 0 else a, WIDTH)
                if second is not None:
                    turned = b * cos + b_swapped * sin if AXES > 0 else b
                    _store(second_rows, exists, channels, d_channel, turned, WIDTH)
            first_rows += c_view
            if second is not None:
                second_rows += d_view
    if BACK:
        _store(first, exists, channels, a_channel, a, SIZE)
        if second is not None:
            _store(second, exists, channels, b_channel, b, SIZE)


@triton.jit
def _turned_back(
    rows: tl.tensor, exists: tl.tensor, channels: tl.tensor, swapped: tl.tensor, by_channel: tl.tensor,
    cos: tl.tensor, sin: tl.tensor, WIDTH: tl.constexpr, AXES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Partners have opposite sines."""
    found = load(rows, exists, channels, by_channel, WIDTH)
    if AXES > 0:
        found = found * cos - load(rows, exists, swapped, by_channel, WIDTH) * sin
    return found


@triton.jit
def _store(
    rows: tl.tensor,
    exists: tl.tensor,
    channels: tl.tensor,
    by_channel: tl.tensor,
    values: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    pointers, mask = cells(rows, exists, channels, by_channel, WIDTH)
    store(pointers, values, mask)


def _launch(turn: Turn, tokens: list[Tensor], copies: list[Tensor], back: bool, adds: bool) -> None:
    (batch, views, length, copy_heads, width), heads, lens = copies[0].shape, tokens[0].shape[2], turn.lens
    # A landing is relative and bounded, so float32 is ample beside half precision. Most cards are slow in float64.
    angles = tl.float32 if lens is not None and copies[0].dtype != torch.float32 else tl.float64
    channels = block(width, width * 2)
    rows, has_two = max(1, _NUMBERS // channels), len(tokens) > 1
    launch(
        _turn,
        batch * cdiv(length, rows) * heads,
        *(*strided(tokens[0]), *strided(tokens[1] if has_two else None)),
        *(*strided(copies[0]), *strided(copies[1] if has_two else None, 5)),
        *(*strided(turn.frequencies), *strided(turn.points), *strided(None if lens is None else lens.rays)),
        *strided(None if lens is None else lens.depths, 3),
        *((None, 0) if lens is None else (lens.views, lens.views.stride(0))),
        *(turn.partners, turn.chosen, views, length, heads, copy_heads // max(heads, 1)),
        PINHOLE if lens is None else lens.kinds[0],
        *(tokens[0].shape[3], width, turn.frequencies.shape[2], angles, rows, channels, back, adds),
    )


def turn(turn: Turn, tokens: list[Tensor], copies: list[Tensor]) -> None:
    _launch(turn, tokens, copies, False, False)


def turn_back(turn: Turn, copies: list[Tensor], tokens: list[Tensor], adds: bool) -> None:
    _launch(turn, tokens, copies, True, adds)
