"""Projecting and turning in one kernel. A token is read once for all views, and keys share their sines with values."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..rotary.turn import MARGIN, Turn
from .common import block, cdiv, cells, cosine_and_sine, fraction, kernel, launch, load, rows_of, store, strided

_MARGIN = tl.constexpr(MARGIN)

# The channels of all rows of one program.
_NUMBERS = 1024


@triton.jit
def _landed(
    starts: tl.tensor, by_axis: tl.tensor, rays: tl.tensor, ray_axis: tl.tensor, exists: tl.tensor, depth: tl.tensor,
    view: tl.tensor, ANGLES: tl.constexpr,
) -> Any:  # fmt: skip
    """Where the points at a depth along some rays land in the view whose 16 numbers are given."""
    x, y, z = tl.zeros(exists.shape, ANGLES), tl.zeros(exists.shape, ANGLES), tl.zeros(exists.shape, ANGLES)
    for axis in tl.static_range(3):
        start, ray = tl.load(starts + axis * by_axis, exists, 0.0), tl.load(rays + axis * ray_axis, exists, 0.0)
        relative = (start - tl.load(view + axis) + depth * ray).to(ANGLES)
        x += tl.load(view + 3 + axis).to(ANGLES) * relative
        y += tl.load(view + 6 + axis).to(ANGLES) * relative
        z += tl.load(view + 9 + axis).to(ANGLES) * relative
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
    depths: tl.tensor, lenses: tl.tensor, lens_entry: tl.tensor,
    partners: tl.tensor, chosen: tl.tensor, views: tl.tensor, length: tl.tensor, heads: tl.tensor,
    SIZE: tl.constexpr, WIDTH: tl.constexpr, AXES: tl.constexpr, ANGLES: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, BACK: tl.constexpr, ADDS: tl.constexpr,
) -> None:  # fmt: skip
    """Turns one or two tensors of tokens into a copy for each view or, going `BACK`, sums the copies into them."""
    entry, places, head = rows_of(length, heads, ROWS)
    exists, tokens, channels = places < length, places, tl.arange(0, BLOCK)
    if chosen is not None:
        tokens = tl.load(chosen + places, exists, 0)
    swapped = tl.where(channels < WIDTH, tl.load(partners + channels, channels < WIDTH, 0), channels)
    first += entry * a_entry + tokens * a_token + head * a_head
    first_copy += entry * c_entry + places * c_token + head * c_head
    if second is not None:
        second += entry * b_entry + tokens * b_token + head * b_head
        second_copy += entry * d_entry + places * d_token + head * d_head
    a, b = tl.zeros([ROWS, BLOCK], tl.float32), tl.zeros([ROWS, BLOCK], tl.float32)
    if ADDS or not BACK:
        a = load(first, exists, channels, a_channel, SIZE)
        if second is not None:
            b = load(second, exists, channels, b_channel, SIZE)
    if not BACK:
        a_swapped = load(first, exists, swapped, a_channel, SIZE)
        if second is not None:
            b_swapped = load(second, exists, swapped, b_channel, SIZE)

    points, frequencies = points + entry * p_entry + tokens * p_token + head * p_head, frequencies + head * f_head
    for view in range(views):
        turns = tl.zeros([ROWS, BLOCK], ANGLES)
        if rays is not None:
            x, y = _landed(
                points, p_axis, rays + entry * r_entry + tokens * r_token + head * r_head, r_axis, exists,
                tl.load(depths + head), lenses + entry * lens_entry + view * 16, ANGLES,
            )  # fmt: skip
        for axis in tl.static_range(AXES):
            rates = tl.load(frequencies + channels * f_channel + axis * f_axis, channels < WIDTH, 0.0).to(ANGLES)
            if rays is None:
                along = tl.load(points + tl.full([], axis, tl.int64) * p_axis, exists, 0.0)
            else:
                along = x if axis == 0 else y
            turns += along[:, None] * rates[None, :]
        cos, sin = cosine_and_sine(fraction(turns))
        if BACK:
            a += _turned_back(first_copy, exists, channels, swapped, c_channel, cos, sin, WIDTH, AXES)
            if second is not None:
                b += _turned_back(second_copy, exists, channels, swapped, d_channel, cos, sin, WIDTH, AXES)
        else:
            _store(first_copy, exists, channels, c_channel, a * cos + a_swapped * sin if AXES > 0 else a, WIDTH)
            if second is not None:
                _store(second_copy, exists, channels, d_channel, b * cos + b_swapped * sin if AXES > 0 else b, WIDTH)
        first_copy += c_view
        if second is not None:
            second_copy += d_view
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
    (batch, views, length, heads, width), lens = copies[0].shape, turn.lens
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
        *((None, None, 0) if lens is None else (lens.depths, lens.views, lens.views.stride(0))),
        *(turn.partners, turn.chosen, views, length, heads),
        *(tokens[0].shape[3], width, turn.frequencies.shape[2], angles, rows, channels, back, adds),
    )


def turn(turn: Turn, tokens: list[Tensor], copies: list[Tensor]) -> None:
    _launch(turn, tokens, copies, False, False)


def turn_back(turn: Turn, copies: list[Tensor], tokens: list[Tensor], adds: bool) -> None:
    _launch(turn, tokens, copies, True, adds)
