"""Projecting and turning in one kernel. A token is read once for all views, and keys share their sines with values."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..rotary.turn import MARGIN, Turn
from .common import block, cells, column, cosine_and_sine, fraction, launch, load, rows_of, store, strided

_MARGIN = tl.constexpr(MARGIN)

# The channels of all rows of one program.
_NUMBERS = 1024


@triton.jit
def _rows(chosen: tl.tensor, length: tl.tensor, heads: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """This program's rows among the tokens, and in a copy."""
    entry, places, head, exists = rows_of(length, heads, ROWS)
    tokens = places if chosen is None else tl.load(chosen + places, exists, 0)
    return (entry, tokens, head, exists), (entry, places, head, exists)


@triton.jit
def _in_view(copy: tl.tuple, view: tl.tensor) -> tl.tuple:
    return copy[0] + view * copy[2], copy[1], copy[3], copy[4], copy[5]


@triton.jit
def _landed(points: tl.tuple, lens: tl.tuple, at: tl.tuple, view: tl.tensor, ANGLES: tl.constexpr) -> tl.tuple:
    rays, depths, views = lens
    own, depth = views[0] + at[0] * views[1] + view * 16, tl.load(depths + at[2])
    x, y, z = tl.zeros(at[1].shape, ANGLES), tl.zeros(at[1].shape, ANGLES), tl.zeros(at[1].shape, ANGLES)
    for axis in tl.static_range(3):
        relative = (column(points, at, axis) - tl.load(own + axis) + depth * column(rays, at, axis)).to(ANGLES)
        x += tl.load(own + 3 + axis).to(ANGLES) * relative
        y += tl.load(own + 6 + axis).to(ANGLES) * relative
        z += tl.load(own + 9 + axis).to(ANGLES) * relative
    inverse = 1 / (tl.maximum(tl.abs(z), tl.load(own + 14).to(ANGLES)) + tl.load(own + 15).to(ANGLES))
    x = tl.minimum(tl.maximum(x * inverse, -_MARGIN), tl.load(own + 12).to(ANGLES))
    return x, tl.minimum(tl.maximum(y * inverse, -_MARGIN), tl.load(own + 13).to(ANGLES))


@triton.jit
def _waves(
    geometry: tl.tuple,
    at: tl.tuple,
    view: tl.tensor,
    channels: tl.tensor,
    WIDTH: tl.constexpr,
    AXES: tl.constexpr,
    ANGLES: tl.constexpr,
) -> tl.tuple:
    table, points, lens = geometry[0], geometry[1], geometry[2]
    if lens is not None:
        landed = _landed(points, lens, at, view, ANGLES)
    turns = tl.zeros([at[1].shape[0], channels.shape[0]], ANGLES)
    for axis in tl.static_range(AXES):
        frequencies = tl.load(
            table[0] + at[2] * table[1] + channels * table[2] + axis * table[3], channels < WIDTH, 0.0
        )
        positions = column(points, at, axis) if lens is None else landed[axis]
        turns += positions[:, None] * frequencies.to(ANGLES)[None, :]
    return cosine_and_sine(fraction(turns))


@triton.jit
def _partners(partners: tl.tensor, channels: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.where(channels < WIDTH, tl.load(partners + channels, channels < WIDTH, 0), channels)


@triton.jit
def _turn(
    tokens: tl.tuple,
    copies: tl.tuple,
    geometry: tl.tuple,
    partners: tl.tensor,
    chosen: tl.tensor,
    views: tl.tensor,
    length: tl.tensor,
    heads: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    AXES: tl.constexpr,
    ANGLES: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at, in_copy = _rows(chosen, length, heads, ROWS)
    channels = tl.arange(0, BLOCK)
    own = [load(x, at, channels, SIZE) for x in tokens]
    other = [load(x, at, _partners(partners, channels, WIDTH), SIZE) for x in tokens]
    for step in range(views):
        view = tl.cast(step, tl.int64)
        cos, sin = _waves(geometry, at, view, channels, WIDTH, AXES, ANGLES)
        for which in tl.static_range(len(tokens)):
            pointers, exists = cells(_in_view(copies[which], view), in_copy, channels, WIDTH)
            store(pointers, own[which] * cos + other[which] * sin if AXES > 0 else own[which], exists)


@triton.jit
def _turn_back(
    tokens: tl.tuple,
    copies: tl.tuple,
    geometry: tl.tuple,
    partners: tl.tensor,
    chosen: tl.tensor,
    views: tl.tensor,
    length: tl.tensor,
    heads: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    AXES: tl.constexpr,
    ANGLES: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    ADDS: tl.constexpr,
) -> None:
    """Partners have opposite sines, so what crosses between them is summed first and swapped once."""
    at, in_copy = _rows(chosen, length, heads, ROWS)
    channels, zeros = tl.arange(0, BLOCK), tl.zeros([ROWS, BLOCK], tl.float32)
    first_kept, first_crossing, second_kept, second_crossing = zeros, zeros, zeros, zeros
    for step in range(views):
        view = tl.cast(step, tl.int64)
        cos, sin = _waves(geometry, at, view, channels, WIDTH, AXES, ANGLES)
        own = [load(_in_view(copy, view), in_copy, channels, WIDTH) for copy in copies]
        first_kept, first_crossing = first_kept + own[0] * cos, first_crossing + own[0] * sin
        if len(copies) > 1:
            second_kept, second_crossing = second_kept + own[1] * cos, second_crossing + own[1] * sin
    sums = (first_kept, first_crossing), (second_kept, second_crossing)
    for which in tl.static_range(len(tokens)):
        total = sums[which][0]
        if AXES > 0:
            total += tl.gather(
                sums[which][1], tl.broadcast_to(_partners(partners, channels, WIDTH)[None, :], total.shape), 1
            )
        if ADDS:
            total += load(tokens[which], at, channels, SIZE)
        pointers, exists = cells(tokens[which], at, channels, SIZE)
        store(pointers, total, exists)


def _launch(kernel: Any, turn: Turn, tokens: list[Tensor], copies: list[Tensor], **constants: bool) -> None:
    batch, views, length, heads, width = copies[0].shape
    lens = turn.lens and (strided(turn.lens.rays), turn.lens.depths, (turn.lens.views, turn.lens.views.stride(0)))
    geometry = strided(turn.frequencies), strided(turn.points), lens
    # A landing is relative and bounded, so float32 is ample beside half precision. Most cards are slow in float64.
    angles = tl.float32 if lens is not None and copies[0].dtype != torch.float32 else tl.float64
    channels = block(width, width * 2)
    rows = max(1, _NUMBERS // channels)
    tensors = tuple(map(strided, tokens)), tuple(map(strided, copies)), geometry, turn.partners, turn.chosen
    sizes = tokens[0].shape[3], width, turn.frequencies.shape[2], angles, rows, channels
    launch(kernel, (batch * triton.cdiv(length, rows) * heads,), *tensors, views, length, heads, *sizes, **constants)


def turn(turn: Turn, tokens: list[Tensor], copies: list[Tensor]) -> None:
    _launch(_turn, turn, tokens, copies)


def turn_back(turn: Turn, copies: list[Tensor], tokens: list[Tensor], adds: bool) -> None:
    _launch(_turn_back, turn, tokens, copies, ADDS=adds)
