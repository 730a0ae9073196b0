"""The spectral kernels. The products of waves and features exist only in registers."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import call
from ..spectral.side import Side
from .common import (
    block,
    cells,
    column,
    cosine_and_sine,
    dot,
    factor,
    fraction,
    launch,
    load,
    outer,
    rows_of,
    starts,
    store,
    strided,
)

_EPSILON = tl.constexpr(call.EPSILON)

# The waves that a product with the state's last column takes together.
_WAVES = tl.constexpr(16)


@triton.jit
def _waves(
    positions: tl.tuple,
    frequencies: tl.tensor,
    to: tl.tuple,
    length: tl.tensor,
    heads: tl.tensor,
    count: tl.tensor,
    AXES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    at = rows_of(length, heads, ROWS)
    for own in range(count):
        turns = tl.zeros([ROWS], tl.float64)
        for axis in tl.static_range(AXES):
            turns += column(positions, at, axis) * tl.load(frequencies + (at[2] * count + own) * AXES + axis)
        cos, sin = cosine_and_sine(fraction(turns))
        cosines = starts(to, at) + tl.cast(2 * own, tl.int64) * to[4]
        store(cosines, cos, at[3])
        store(cosines + to[4], sin, at[3])


@triton.jit
def _task(side: tl.tuple, parts: tl.tensor) -> tl.tuple:
    """This program's part, head and task, and that task's cloud, entry of the batch, start and end."""
    program = tl.program_id(0)
    head, task = (program // parts % side[4]).to(tl.int64), (program // parts // side[4]).to(tl.int64)
    own = side[3] + 4 * task
    return program % parts, head, task, tl.load(own), tl.load(own + 1), tl.load(own + 2), tl.load(own + 3)


@triton.jit
def _weighted(values: tl.tensor, side: tl.tuple, at: tl.tuple, WHICH: tl.constexpr) -> tl.tensor:
    if side[1] is not None:
        values *= column(side[1], at, WHICH)[:, None]
    return values


@triton.jit
def _features(x: tl.tuple, at: tl.tuple, channels: tl.tensor, X: tl.constexpr, MAP: tl.constexpr) -> tl.tensor:
    values = load(x, at, channels, X)
    if MAP == "relu":
        values = tl.maximum(values, 0.0, tl.PropagateNan.ALL)
    elif MAP == "elu":
        values = tl.where(cells(x, at, channels, X)[1], tl.where(values > 0, values + 1, tl.exp(values)), 0.0)
    return values


@triton.jit
def _sum_products(
    side: tl.tuple,
    y: tl.tuple,
    states: tl.tensor,
    COUNT: tl.constexpr,
    X: tl.constexpr,
    MAP: tl.constexpr,
    PRODUCTS: tl.constexpr,
    Y: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_W: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    xs, ys = tl.cdiv(X, BLOCK_X), tl.cdiv(Y, BLOCK_Y)
    part, head, task, _, entry, start, end = _task(side, tl.cdiv(COUNT, BLOCK_W) * xs * ys)
    first_wave, first_x = part // ys // xs * BLOCK_W, part // ys % xs * BLOCK_X
    values = part % ys * BLOCK_Y + tl.arange(0, BLOCK_Y)
    total = tl.zeros([BLOCK_W * BLOCK_X, BLOCK_Y], tl.float32)
    for first in range(start, end, ROWS):
        tokens = first + tl.arange(0, ROWS).to(tl.int64)
        at = entry, tokens, head, tokens < end
        waves = tl.trans(factor(load(side[2], at, first_wave + tl.arange(0, BLOCK_W), COUNT), PRODUCTS))
        x = tl.trans(factor(_features(side[0], at, first_x + tl.arange(0, BLOCK_X), X, MAP), PRODUCTS))
        total = dot(outer(waves, x), _weighted(load(y, at, values, Y), side, at, 0), total, PRODUCTS)
    lines = tl.arange(0, BLOCK_W * BLOCK_X)
    wave, channel = first_wave + lines // BLOCK_X, first_x + lines % BLOCK_X
    to = states + (((task * side[4] + head) * (COUNT + 1) + wave) * X + channel) * (Y + 1)
    tl.store(to[:, None] + values[None, :], total, ((wave < COUNT) & (channel < X))[:, None] & (values < Y)[None, :])


@triton.jit
def _sum_last_column(
    side: tl.tuple,
    states: tl.tensor,
    COUNT: tl.constexpr,
    X: tl.constexpr,
    MAP: tl.constexpr,
    PRODUCTS: tl.constexpr,
    Y: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_X: tl.constexpr,
) -> None:
    xs = tl.cdiv(X, BLOCK_X)
    part, head, task, _, entry, start, end = _task(side, tl.cdiv(COUNT, _WAVES) * xs)
    waves, channels = part // xs * _WAVES + tl.arange(0, _WAVES), part % xs * BLOCK_X + tl.arange(0, BLOCK_X)
    total, flat = tl.zeros([_WAVES, BLOCK_X], tl.float32), tl.zeros([ROWS, BLOCK_X], tl.float32)
    for first in range(start, end, ROWS):
        tokens = first + tl.arange(0, ROWS).to(tl.int64)
        at = entry, tokens, head, tokens < end
        x = _features(side[0], at, channels, X, MAP)
        total = dot(tl.trans(load(side[2], at, waves, COUNT)), _weighted(x, side, at, 1), total, PRODUCTS)
        flat += _weighted(x, side, at, 2)
    to = states + ((task * side[4] + head) * (COUNT + 1) * X + channels) * (Y + 1) + Y
    exists = (waves < COUNT)[:, None] & (channels < X)[None, :]
    tl.store(to[None, :] + waves[:, None].to(tl.int64) * (X * (Y + 1)), total, exists)
    tl.store(to + COUNT * X * (Y + 1), tl.sum(flat, 0), channels < tl.where(part < xs, X, 0))


@triton.jit
def _read_last_column(
    side: tl.tuple,
    at: tl.tuple,
    columns: tl.tensor,
    channels: tl.tensor,
    COUNT: tl.constexpr,
    X: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> tl.tuple:
    """The sum of its waves' parts for each token, and its part that has no wave."""
    total = tl.zeros([at[1].shape[0], channels.shape[0]], tl.float32)
    for first in range(0, COUNT, _WAVES):
        waves = first + tl.arange(0, _WAVES)
        own = tl.load(
            columns + waves[:, None] * X + channels[None, :], (waves < COUNT)[:, None] & (channels < X)[None, :], 0.0
        )
        total = dot(load(side[2], at, waves, COUNT), own, total, PRODUCTS)
    return total, tl.load(columns + COUNT * X + channels, channels < X, 0.0)[None, :]


@triton.jit
def _normalise(
    side: tl.tuple,
    columns: tl.tensor,
    guards: tl.tensor,
    slopes: tl.tuple,
    tiles: tl.tensor,
    COUNT: tl.constexpr,
    X: tl.constexpr,
    MAP: tl.constexpr,
    PRODUCTS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_X: tl.constexpr,
) -> None:
    tile, head, _, cloud, entry, start, end = _task(side, tiles)
    if start + tile * ROWS >= end:
        return
    tokens = start + tile * ROWS + tl.arange(0, ROWS)
    at = entry, tokens, head, tokens < end
    columns += (cloud * side[4] + head) * ((COUNT + 1) * X)
    sums, unmasked = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for first in range(0, X, BLOCK_X):
        channels = first + tl.arange(0, BLOCK_X)
        mixed, flat = _read_last_column(side, at, columns, channels, COUNT, X, PRODUCTS)
        x = _features(side[0], at, channels, X, MAP)
        sums, unmasked = sums + tl.sum(x * mixed, 1), unmasked + tl.sum(x * flat, 1)
    if guards is None:
        own = 1 / (sums + _EPSILON)
        found = own, -own, 0 * own, 0 * own
    else:
        guard = tl.load(guards + head)
        floor, inverse = guard * unmasked + _EPSILON, tl.where(sums == 0, 0.0, 1 / sums)
        is_low, to_floor = tl.abs(sums) < floor, 1 / floor
        own, by_floor = tl.where(is_low, sums * to_floor * to_floor, inverse), tl.where(is_low, -2 * to_floor, 0.0)
        found = own, tl.where(is_low, inverse, -inverse), by_floor * guard, by_floor * unmasked
    for which in tl.static_range(4):
        tl.store(starts(slopes, at) + which * tl.cast(slopes[4], tl.int64), found[which], at[3])


@triton.jit
def _read(
    side: tl.tuple,
    x: tl.tuple,
    states: tl.tensor,
    columns: tl.tensor,
    to: tl.tuple,
    tiles: tl.tensor,
    COUNT: tl.constexpr,
    X: tl.constexpr,
    MAP: tl.constexpr,
    PRODUCTS: tl.constexpr,
    Y: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    """Takes X channels of `x` to Y of `to`. With `columns`, `x` is the side's y, and `to` the gradient of its own x."""
    ys = tl.cdiv(Y, BLOCK_Y)
    part, head, _, cloud, entry, start, end = _task(side, tiles * ys)
    if start + part // ys * ROWS >= end:
        return
    tokens = start + part // ys * ROWS + tl.arange(0, ROWS)
    at, values = (entry, tokens, head, tokens < end), part % ys * BLOCK_Y + tl.arange(0, BLOCK_Y)
    states += (cloud * side[4] + head) * (COUNT * X * Y)
    total = tl.zeros([ROWS, BLOCK_Y], tl.float32)
    for first in range(0, X, BLOCK_X):
        channels = first + tl.arange(0, BLOCK_X)
        own = factor(_features(x, at, channels, X, MAP if columns is None else "identity"), PRODUCTS)
        state, exists = (
            states + channels[:, None] * Y + values[None, :],
            (channels < X)[:, None] & (values < Y)[None, :],
        )
        waves = starts(side[2], at)
        for _frequency in range(COUNT // 2):
            for _wave in tl.static_range(2):
                scaled = own * factor(tl.load(waves, at[3], 0.0), PRODUCTS)[:, None]
                total = dot(scaled, tl.load(state, exists, 0.0), total, PRODUCTS)
                waves, state = waves + side[2][4], state + X * Y
    total = _weighted(total, side, at, 0)
    if columns is not None:
        columns += (cloud * side[4] + head) * ((COUNT + 1) * Y)
        mixed, flat = _read_last_column(side, at, columns, values, COUNT, Y, PRODUCTS)
        total += _weighted(mixed, side, at, 1) + _weighted(tl.broadcast_to(flat, total.shape), side, at, 2)
        if MAP != "identity":
            raw = load(side[0], at, values, Y)
            total = tl.where(raw <= 0, 0.0 if MAP == "relu" else total * tl.exp(raw), total)
    pointers, is_real = cells(to, at, values, Y)
    store(pointers, total, is_real)


@triton.jit
def _pulls(
    slopes: tl.tuple,
    out: tl.tuple,
    grad_out: tl.tuple,
    to: tl.tuple,
    length: tl.tensor,
    heads: tl.tensor,
    Y: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    at, along = rows_of(length, heads, ROWS), tl.zeros([ROWS], tl.float32)
    for first in range(0, Y, BLOCK_Y):
        values = first + tl.arange(0, BLOCK_Y)
        along += tl.sum(load(out, at, values, Y) * load(grad_out, at, values, Y), 1)
    for which in tl.static_range(4):
        own = column(slopes, at, which)
        tl.store(starts(to, at) + which * tl.cast(to[4], tl.int64), own if which == 0 else own * along, at[3])


def waves(positions: Tensor, frequencies: Tensor, to: Tensor) -> None:
    (batch, length, heads, axes), count = positions.shape, frequencies.shape[1]
    arguments = strided(positions), frequencies, strided(to), length, heads, count
    launch(_waves, (batch * triton.cdiv(length, 256) * heads,), *arguments, AXES=axes, ROWS=256)


def _launch(kernel: Any, side: Side, parts: int, *arguments: Any, **constants: int) -> None:
    """A program for each part of each head of each task."""
    heads, count = side.waves.shape[2:]
    own = strided(side.x), strided(side.weights), strided(side.waves), side.tasks.rows, heads
    shared = {"COUNT": count, "MAP": side.features.name, "PRODUCTS": side.products}
    launch(kernel, (len(side.tasks.rows) * heads * parts,), own, *arguments, **shared, **constants)


def summed(side: Side) -> Tensor:
    assert side.y is not None
    (heads, count), x, y = side.waves.shape[2:], side.x.shape[3], side.y.shape[3]
    states = side.y.new_zeros(len(side.tasks.rows), heads, count + 1, x, y + 1, dtype=torch.float32)
    # The sums and the outer product share the registers, where a float takes twice the room of bfloat16.
    lines, block_w, block_y = 256 if side.products == "bf16" and y <= 32 else 128, block(count, 16, 2), block(y, 64)
    block_x = block(x, lines // block_w, 1)
    block_w = max(block_w, 16 // block_x)
    parts = triton.cdiv(count, block_w) * triton.cdiv(x, block_x) * triton.cdiv(y, block_y)
    blocks = {"BLOCK_W": block_w, "BLOCK_X": block_x, "BLOCK_Y": block_y}
    _launch(_sum_products, side, parts, strided(side.y), states, X=x, Y=y, ROWS=32, **blocks)
    parts = triton.cdiv(count, _WAVES.value) * triton.cdiv(x, block(x, 32))
    _launch(_sum_last_column, side, parts, states, X=x, Y=y, ROWS=64, BLOCK_X=block(x, 32))
    if side.tasks.clouds == 1:
        return states.sum(0, keepdim=True)
    return states.new_zeros(side.tasks.clouds, *states.shape[1:]).index_add_(0, side.tasks.rows[:, 0], states)


def normalise(side: Side, state: Tensor, guards: Tensor | None, slopes: Tensor) -> None:
    x, tiles = side.x.shape[3], triton.cdiv(side.tasks.longest, 128)
    arguments = state[..., -1].contiguous(), guards, strided(slopes), tiles
    _launch(_normalise, side, tiles, *arguments, X=x, ROWS=128, BLOCK_X=block(x, 32))


def pulls(slopes: Tensor, out: Tensor, grad_out: Tensor) -> Tensor:
    found, (batch, length, heads, y) = torch.empty_like(slopes), out.shape
    tensors = map(strided, (slopes, out, grad_out, found))
    launch(_pulls, (batch * triton.cdiv(length, 128) * heads,), *tensors, length, heads, y, 128, block(y, 32))
    return found


def _launch_read(side: Side, x: Tensor, state: Tensor, columns: Tensor | None, to: Tensor) -> None:
    widths, is_half = {"X": x.shape[3], "Y": to.shape[3]}, side.products == "bf16"
    block_x, block_y = (block(width, 64 if is_half else 32) for width in widths.values())
    rows = 128 if is_half and max(block_x, block_y) <= 32 else 64
    tiles, state = triton.cdiv(side.tasks.longest, rows), state.to(torch.bfloat16 if is_half else state.dtype)
    arguments = strided(x), state.contiguous(), columns, strided(to), tiles
    parts = tiles * triton.cdiv(to.shape[3], block_y)
    # Left to itself, the assembler spills a little to stay at 64 registers.
    limit = {"maxnreg": 128} if rows == 128 else {}
    _launch(_read, side, parts, *arguments, ROWS=rows, BLOCK_X=block_x, BLOCK_Y=block_y, **widths, **limit)


def read_y(side: Side, state: Tensor, to: Tensor) -> None:
    _launch_read(side, side.x, state[:, :, :-1, :, :-1], None, to)


def read_x(side: Side, state: Tensor, to: Tensor) -> None:
    assert side.y is not None
    _launch_read(side, side.y, state[:, :, :-1, :, :-1].mT, state[..., -1].contiguous(), to)
