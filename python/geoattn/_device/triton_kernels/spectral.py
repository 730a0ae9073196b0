"""The spectral kernels. The products of waves and features exist only in registers.

A strided `[B, L, H, ...]` comes as a pointer and the strides of an entry, a token, a head and a channel.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..spectral.side import SLOPES, Side
from .common import (
    block,
    cdiv,
    cells,
    cosine_and_sine,
    dot,
    factor,
    fraction,
    kernel,
    launch,
    load,
    mapped,
    rows_of,
    store,
    strided,
)
from .rows import EPSILON, centres_of

# The waves that a product with the state's last column takes together.
_WAVES = tl.constexpr(16)


@kernel
def _waves(
    positions: tl.tensor, p_entry: tl.tensor, p_token: tl.tensor, p_head: tl.tensor, p_axis: tl.tensor,
    to: tl.tensor, to_entry: tl.tensor, to_token: tl.tensor, to_head: tl.tensor, to_wave: tl.tensor,
    frequencies: tl.tensor, length: tl.tensor, heads: tl.tensor, count: tl.tensor,
    AXES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    entry, tokens, head = rows_of(length, heads, ROWS)
    rows, to = (
        positions + entry * p_entry + tokens * p_token + head * p_head,
        to + entry * to_entry + tokens * to_token + head * to_head,
    )
    for frequency in range(count):
        turns, at = tl.zeros([ROWS], tl.float64), rows
        for axis in tl.static_range(AXES):
            turns += tl.load(at, tokens < length, 0.0) * tl.load(frequencies + (head * count + frequency) * AXES + axis)
            at += p_axis
        cos, sin = cosine_and_sine(fraction(turns))
        store(to, cos, tokens < length)
        store(to + to_wave, sin, tokens < length)
        to = to + to_wave + to_wave


@triton.jit
def _task(tasks: tl.tensor, heads: tl.tensor, parts: tl.tensor) -> Any:
    """This program's part, head and task, and that task's cloud, entry of the batch, start and end."""
    program = tl.program_id(0)
    head, task = (program // parts % heads).to(tl.int64), (program // parts // heads).to(tl.int64)
    row = tasks + 4 * task
    cloud, entry = tl.load(row).to(tl.int64), tl.load(row + 1).to(tl.int64)
    return program % parts, head, task, cloud, entry, tl.load(row + 2), tl.load(row + 3)


@triton.jit
def _column(rows: tl.tensor, exists: tl.tensor, which: tl.constexpr, by_channel: tl.tensor) -> tl.tensor:
    """One channel of some rows, as a column."""
    return tl.load(rows + tl.full([], which, tl.int64) * by_channel, exists, 0.0)[:, None]


@triton.jit
def _features(
    rows: tl.tensor, exists: tl.tensor, channels: tl.tensor, by_channel: tl.tensor, X: tl.constexpr, MAP: tl.constexpr
) -> tl.tensor:
    return mapped(load(rows, exists, channels, by_channel, X), exists[:, None] & (channels < X)[None, :], MAP)


@triton.jit
def _outer(slow: tl.tensor, fast: tl.tensor) -> tl.tensor:
    """Each column's outer product. Formed by rows instead, it would take a detour through shared memory."""
    return tl.reshape(slow[:, None, :] * fast[None, :, :], [slow.shape[0] * fast.shape[0], fast.shape[1]])


@kernel
def _sum_products(
    x: tl.tensor, x_entry: tl.tensor, x_token: tl.tensor, x_head: tl.tensor, x_channel: tl.tensor,
    weights: tl.tensor, w_entry: tl.tensor, w_token: tl.tensor, w_head: tl.tensor, w_channel: tl.tensor,
    waves: tl.tensor, s_entry: tl.tensor, s_token: tl.tensor, s_head: tl.tensor, s_channel: tl.tensor,
    tasks: tl.tensor, heads: tl.tensor,
    y: tl.tensor, y_entry: tl.tensor, y_token: tl.tensor, y_head: tl.tensor, y_channel: tl.tensor,
    centres: tl.tensor, states: tl.tensor,
    COUNT: tl.constexpr, X: tl.constexpr, MAP: tl.constexpr, PRODUCTS: tl.constexpr, IS_HALF: tl.constexpr,
    SHARING: tl.constexpr,
    Y: tl.constexpr, ROWS: tl.constexpr, BLOCK_W: tl.constexpr, BLOCK_X: tl.constexpr, BLOCK_Y: tl.constexpr,
) -> None:  # fmt: skip
    XS: tl.constexpr = (X + BLOCK_X - 1) // BLOCK_X
    YS: tl.constexpr = (Y + BLOCK_Y - 1) // BLOCK_Y
    part, head, task, cloud, entry, start, end = _task(tasks, heads, (COUNT + BLOCK_W - 1) // BLOCK_W * XS * YS)
    first_wave, first_x = part // YS // XS * BLOCK_W, part // YS % XS * BLOCK_X
    ys, total = part % YS * BLOCK_Y + tl.arange(0, BLOCK_Y), tl.zeros([BLOCK_W * BLOCK_X, BLOCK_Y], tl.float32)
    x, y = x + entry * x_entry + head // SHARING * x_head, y + entry * y_entry + head // SHARING * y_head
    waves += entry * s_entry + head * s_head
    for first in range(start, end, ROWS):
        tokens = first + tl.arange(0, ROWS).to(tl.int64)
        exists = tokens < end
        slow = load(waves + tokens * s_token, exists, first_wave + tl.arange(0, BLOCK_W), s_channel, COUNT)
        fast = _features(x + tokens * x_token, exists, first_x + tl.arange(0, BLOCK_X), x_channel, X, MAP)
        values = load(y + tokens * y_token, exists, ys, y_channel, Y)
        if centres is not None:
            values -= centres_of(centres, cloud * heads + head, ys, Y)
        if weights is not None:
            values *= _column(weights + entry * w_entry + tokens * w_token + head * w_head, exists, 0, w_channel)
        lines = _outer(tl.trans(factor(slow, IS_HALF, PRODUCTS)), tl.trans(factor(fast, IS_HALF, PRODUCTS)))
        total = dot(lines, factor(values, weights is None, PRODUCTS), total, PRODUCTS)
    places = tl.arange(0, BLOCK_W * BLOCK_X)
    wave, channel = first_wave + places // BLOCK_X, first_x + places % BLOCK_X
    to = states + (((task * heads + head) * (COUNT + 1) + wave) * X + channel) * (Y + 1)
    tl.store(to[:, None] + ys[None, :], total, ((wave < COUNT) & (channel < X))[:, None] & (ys < Y)[None, :])


@kernel
def _sum_last_column(
    x: tl.tensor, x_entry: tl.tensor, x_token: tl.tensor, x_head: tl.tensor, x_channel: tl.tensor,
    weights: tl.tensor, w_entry: tl.tensor, w_token: tl.tensor, w_head: tl.tensor, w_channel: tl.tensor,
    waves: tl.tensor, s_entry: tl.tensor, s_token: tl.tensor, s_head: tl.tensor, s_channel: tl.tensor,
    tasks: tl.tensor, heads: tl.tensor, states: tl.tensor,
    COUNT: tl.constexpr, X: tl.constexpr, MAP: tl.constexpr, PRODUCTS: tl.constexpr, IS_HALF: tl.constexpr,
    SHARING: tl.constexpr,
    Y: tl.constexpr, ROWS: tl.constexpr, BLOCK_X: tl.constexpr,
) -> None:  # fmt: skip
    XS: tl.constexpr = (X + BLOCK_X - 1) // BLOCK_X
    part, head, task, _cloud, entry, start, end = _task(tasks, heads, (COUNT + _WAVES - 1) // _WAVES * XS)
    chosen, xs = part // XS * _WAVES + tl.arange(0, _WAVES), part % XS * BLOCK_X + tl.arange(0, BLOCK_X)
    total, flat = tl.zeros([_WAVES, BLOCK_X], tl.float32), tl.zeros([ROWS, BLOCK_X], tl.float32)
    x, waves = x + entry * x_entry + head // SHARING * x_head, waves + entry * s_entry + head * s_head
    for first in range(start, end, ROWS):
        tokens = first + tl.arange(0, ROWS).to(tl.int64)
        exists = tokens < end
        features = _features(x + tokens * x_token, exists, xs, x_channel, X, MAP)
        slow = tl.trans(factor(load(waves + tokens * s_token, exists, chosen, s_channel, COUNT), True, PRODUCTS))
        if weights is None:
            total, flat = dot(slow, factor(features, IS_HALF, PRODUCTS), total, PRODUCTS), flat + features
        else:
            rows = weights + entry * w_entry + tokens * w_token + head * w_head
            total = dot(slow, features * _column(rows, exists, 1, w_channel), total, PRODUCTS)
            flat += features * _column(rows, exists, 2, w_channel)
    to = states + ((task * heads + head) * (COUNT + 1) * X + xs) * (Y + 1) + Y
    is_given = (chosen < COUNT)[:, None] & (xs < X)[None, :]
    tl.store(to[None, :] + chosen[:, None].to(tl.int64) * (X * (Y + 1)), total, is_given)
    tl.store(to + COUNT * X * (Y + 1), tl.sum(flat, 0), xs < tl.where(part < XS, X, 0))


@triton.jit
def _read_last_column(
    waves: tl.tensor, exists: tl.tensor, by_wave: tl.tensor, columns: tl.tensor, channels: tl.tensor,
    COUNT: tl.constexpr, X: tl.constexpr, PRODUCTS: tl.constexpr,
) -> Any:  # fmt: skip
    """Of a state's last column: the sum of its waves' parts for each token, and its part that has no wave."""
    total = tl.zeros([waves.shape[0], channels.shape[0]], tl.float32)
    for first in range(0, COUNT, _WAVES):
        chosen = first + tl.arange(0, _WAVES)
        is_given = (chosen < COUNT)[:, None] & (channels < X)[None, :]
        parts = tl.load(columns + chosen[:, None] * X + channels[None, :], is_given, 0.0)
        total = dot(factor(load(waves, exists, chosen, by_wave, COUNT), True, PRODUCTS), parts, total, PRODUCTS)
    return total, tl.load(columns + COUNT * X + channels, channels < X, 0.0)[None, :]


@kernel
def _normalise(
    x: tl.tensor, x_entry: tl.tensor, x_token: tl.tensor, x_head: tl.tensor, x_channel: tl.tensor,
    to: tl.tensor, w_entry: tl.tensor, w_token: tl.tensor, w_head: tl.tensor, w_channel: tl.tensor,
    waves: tl.tensor, s_entry: tl.tensor, s_token: tl.tensor, s_head: tl.tensor, s_channel: tl.tensor,
    tasks: tl.tensor, heads: tl.tensor, columns: tl.tensor, guards: tl.tensor, tiles: tl.tensor,
    COUNT: tl.constexpr, X: tl.constexpr, MAP: tl.constexpr, PRODUCTS: tl.constexpr, IS_HALF: tl.constexpr,
    SHARING: tl.constexpr,
    ROWS: tl.constexpr, BLOCK_X: tl.constexpr,
) -> None:  # fmt: skip
    tile, head, _number, cloud, entry, start, end = _task(tasks, heads, tiles)
    if start + tile * ROWS >= end:
        return
    tokens = start + tile * ROWS + tl.arange(0, ROWS).to(tl.int64)
    exists, columns = tokens < end, columns + (cloud * heads + head) * ((COUNT + 1) * X)
    x_rows, wave_rows = (
        x + entry * x_entry + tokens * x_token + head // SHARING * x_head,
        waves + entry * s_entry + tokens * s_token + head * s_head,
    )
    sums, unmasked = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for first in range(0, X, BLOCK_X):
        xs = first + tl.arange(0, BLOCK_X)
        mixed, flat = _read_last_column(wave_rows, exists, s_channel, columns, xs, COUNT, X, PRODUCTS)
        features = _features(x_rows, exists, xs, x_channel, X, MAP)
        sums, unmasked = sums + tl.sum(features * mixed, 1), unmasked + tl.sum(features * flat, 1)
    if guards is None:
        gain = 1 / (sums + EPSILON)
        by_sum, by_unmasked, by_guard, rest = -gain, 0 * gain, 0 * gain, gain * gain * EPSILON
    else:
        guard = tl.load(guards + head)
        floor, inverse = guard * unmasked + EPSILON, tl.where(sums == 0, 0.0, 1 / sums)
        is_low, to_floor = tl.abs(sums) < floor, 1 / floor
        gain, by_floor = tl.where(is_low, sums * to_floor * to_floor, inverse), tl.where(is_low, -2 * to_floor, 0.0)
        by_sum, by_unmasked, by_guard = tl.where(is_low, inverse, -inverse), by_floor * guard, by_floor * unmasked
        rest = tl.where(is_low, 2 * gain, 0.0)
    to += entry * w_entry + tokens * w_token + head * w_head
    _store_four(to, exists, w_channel, gain, by_sum, by_unmasked, by_guard)
    to += tl.full([], 4, tl.int64) * w_channel
    tl.store(to, gain * sums, exists)
    tl.store(to + w_channel, rest, exists)


@triton.jit
def _store_four(
    to: tl.tensor, exists: tl.tensor, step: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor
) -> None:
    tl.store(to, a, exists)
    tl.store(to + step, b, exists)
    tl.store(to + step + step, c, exists)
    tl.store(to + step + step + step, d, exists)


@kernel
def _read(
    x: tl.tensor, x_entry: tl.tensor, x_token: tl.tensor, x_head: tl.tensor, x_channel: tl.tensor,
    weights: tl.tensor, w_entry: tl.tensor, w_token: tl.tensor, w_head: tl.tensor, w_channel: tl.tensor,
    waves: tl.tensor, s_entry: tl.tensor, s_token: tl.tensor, s_head: tl.tensor, s_channel: tl.tensor,
    tasks: tl.tensor, heads: tl.tensor,
    y: tl.tensor, y_entry: tl.tensor, y_token: tl.tensor, y_head: tl.tensor, y_channel: tl.tensor,
    to: tl.tensor, to_entry: tl.tensor, to_token: tl.tensor, to_head: tl.tensor, to_channel: tl.tensor,
    states: tl.tensor, units: tl.tensor, columns: tl.tensor, centres: tl.tensor, centred: tl.tensor, tiles: tl.tensor,
    COUNT: tl.constexpr, X: tl.constexpr, MAP: tl.constexpr, PRODUCTS: tl.constexpr, IS_HALF: tl.constexpr,
    SHARING: tl.constexpr,
    Y: tl.constexpr, ROWS: tl.constexpr, BLOCK_X: tl.constexpr, BLOCK_Y: tl.constexpr,
) -> None:  # fmt: skip
    """Takes X channels of `x` to Y of `to`. With `columns` it takes those of `y` instead, to the gradient of `x`."""
    YS: tl.constexpr = (Y + BLOCK_Y - 1) // BLOCK_Y
    part, head, _number, cloud, entry, start, end = _task(tasks, heads, tiles * YS)
    if start + part // YS * ROWS >= end:
        return
    tokens, job = start + part // YS * ROWS + tl.arange(0, ROWS).to(tl.int64), cloud * heads + head
    exists, ys, total = tokens < end, part % YS * BLOCK_Y + tl.arange(0, BLOCK_Y), tl.zeros([ROWS, BLOCK_Y], tl.float32)
    x_rows, wave_rows = (
        x + entry * x_entry + tokens * x_token + head // SHARING * x_head,
        waves + entry * s_entry + tokens * s_token + head * s_head,
    )
    for first in range(0, X, BLOCK_X):
        xs = first + tl.arange(0, BLOCK_X)
        if columns is None:
            given = factor(_features(x_rows, exists, xs, x_channel, X, MAP), IS_HALF, PRODUCTS)
        else:
            values = load(y + entry * y_entry + tokens * y_token + head // SHARING * y_head, exists, xs, y_channel, X)
            if centres is not None:
                values -= centres_of(centres, job, xs, X)
            given = factor(values, True, PRODUCTS)
        state, is_given = (
            states + job * (COUNT * X * Y) + xs[:, None] * Y + ys[None, :],
            (xs < X)[:, None] & (ys < Y)[None, :],
        )
        at = wave_rows
        for _frequency in range(COUNT // 2):
            for _wave in tl.static_range(2):
                scaled = given * factor(tl.load(at, exists, 0.0).to(tl.float32), True, PRODUCTS)[:, None]
                total = dot(scaled, tl.load(state, is_given, 0.0), total, PRODUCTS)
                at, state = at + s_channel, state + X * Y
    if units is not None:
        total *= tl.load(units + job * Y + ys, ys < Y, 0.0)[None, :]
    if weights is not None:
        rows = weights + entry * w_entry + tokens * w_token + head * w_head
        total *= _column(rows, exists, 0, w_channel)
    if columns is not None:
        mixed, flat = _read_last_column(
            wave_rows, exists, s_channel, columns + job * ((COUNT + 1) * Y), ys, COUNT, Y, PRODUCTS
        )
        if weights is None:
            total += mixed + flat
        else:
            total += mixed * _column(rows, exists, 1, w_channel) + flat * _column(rows, exists, 2, w_channel)
        if MAP != "identity":
            raw = load(x_rows, exists, ys, x_channel, Y)
            total = tl.where(raw <= 0, 0.0 if MAP == "relu" else total * tl.exp(raw), total)
    places, is_real = cells(entry * to_entry + tokens * to_token + head * to_head, exists, ys, to_channel, Y)
    if centred is not None:
        store(centred + places, total, is_real)
        total += _column(rows, exists, 4, w_channel) * centres_of(centres, job, ys, Y)
    store(to + places, total, is_real)


@kernel
def _pulls(
    slopes: tl.tensor, s_entry: tl.tensor, s_token: tl.tensor, s_head: tl.tensor, s_channel: tl.tensor,
    out: tl.tensor, o_entry: tl.tensor, o_token: tl.tensor, o_head: tl.tensor, o_channel: tl.tensor,
    grad_out: tl.tensor, g_entry: tl.tensor, g_token: tl.tensor, g_head: tl.tensor, g_channel: tl.tensor,
    to: tl.tensor, to_entry: tl.tensor, to_token: tl.tensor, to_head: tl.tensor, to_channel: tl.tensor,
    centres: tl.tensor, clouds: tl.tensor, length: tl.tensor, heads: tl.tensor,
    Y: tl.constexpr, ROWS: tl.constexpr, BLOCK_Y: tl.constexpr,
) -> None:  # fmt: skip
    entry, tokens, head = rows_of(length, heads, ROWS)
    exists, along, common = tokens < length, tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for first in range(0, Y, BLOCK_Y):
        ys = first + tl.arange(0, BLOCK_Y)
        pulls = load(grad_out + entry * g_entry + tokens * g_token + head * g_head, exists, ys, g_channel, Y)
        along += tl.sum(
            pulls * load(out + entry * o_entry + tokens * o_token + head * o_head, exists, ys, o_channel, Y), 1
        )
        if centres is not None:
            jobs = tl.load(clouds + entry * length + tokens, exists, 0) * heads + head
            common += tl.sum(pulls * load(centres + jobs * Y, exists, ys, 1, Y), 1)
    rows = slopes + entry * s_entry + tokens * s_token + head * s_head
    along, common = along[:, None], common[:, None]
    by_sum = _column(rows, exists, 1, s_channel) * along + _column(rows, exists, 5, s_channel) * common
    whole = along + _column(rows, exists, 4, s_channel) * common
    _store_four(
        (to + entry * to_entry + tokens * to_token + head * to_head)[:, None], exists[:, None], to_channel,
        _column(rows, exists, 0, s_channel), by_sum,
        _column(rows, exists, 2, s_channel) * whole, _column(rows, exists, 3, s_channel) * whole,
    )  # fmt: skip


def waves(positions: Tensor, frequencies: Tensor, to: Tensor) -> None:
    (batch, length, heads, axes), count = positions.shape, frequencies.shape[1]
    arguments = *strided(positions), *strided(to), frequencies, length, heads, count
    launch(_waves, batch * cdiv(length, 256) * heads, *arguments, AXES=axes, ROWS=256)


def _launch(function: Any, side: Side, parts: int, *arguments: Any, **constants: int) -> None:
    """A program for each part of each head of each task."""
    heads, count = side.waves.shape[2:]
    tensors = *strided(side.x), *strided(side.weights), *strided(side.waves), side.tasks.rows, heads
    is_half = side.x.dtype == torch.float16 and side.features.name != "elu"
    shared = {"COUNT": count, "MAP": side.features.name, "PRODUCTS": side.products, "IS_HALF": is_half}
    shared["SHARING"] = heads // side.x.shape[2]
    launch(function, len(side.tasks.rows) * heads * parts, *tensors, *arguments, **shared, **constants)


def summed(side: Side) -> Tensor:
    assert side.y is not None
    (heads, count), x, y = side.waves.shape[2:], side.x.shape[3], side.y.shape[3]
    states = side.y.new_zeros(len(side.tasks.rows), heads, count + 1, x, y + 1, dtype=torch.float32)
    # The sums and the outer product share the registers, where a float takes twice the room of bfloat16.
    lines, block_w, block_y = 256 if side.products == "bf16" and y <= 32 else 128, block(count, 16, 2), block(y, 64)
    block_x = block(x, lines // block_w, 1)
    block_w = max(block_w, 16 // block_x)
    parts = cdiv(count, block_w) * cdiv(x, block_x) * cdiv(y, block_y)
    blocks = {"BLOCK_W": block_w, "BLOCK_X": block_x, "BLOCK_Y": block_y}
    _launch(_sum_products, side, parts, *strided(side.y), side.centres, states, X=x, Y=y, ROWS=32, **blocks)
    parts = cdiv(count, _WAVES.value) * cdiv(x, block(x, 32))
    _launch(_sum_last_column, side, parts, states, X=x, Y=y, ROWS=64, BLOCK_X=block(x, 32))
    if side.tasks.clouds == 1:
        return states.sum(0, keepdim=True)
    return states.new_zeros(side.tasks.clouds, *states.shape[1:]).index_add_(0, side.tasks.rows[:, 0], states)


def normalise(side: Side, state: Tensor, guards: Tensor | None, slopes: Tensor) -> None:
    assert slopes.shape[3] == SLOPES
    x, tiles = side.x.shape[3], cdiv(side.tasks.longest, 128)
    arguments = state[..., -1].contiguous(), guards, tiles
    _launch(_normalise, side._replace(weights=slopes), tiles, *arguments, X=x, ROWS=128, BLOCK_X=block(x, 32))


def pulls(slopes: Tensor, out: Tensor, grad_out: Tensor, centres: Tensor | None, clouds: Tensor) -> Tensor:
    found, (batch, length, heads, y) = torch.empty_like(slopes[..., :4]), out.shape
    tensors = (part for x in (slopes, out, grad_out, found) for part in strided(x))
    launch(_pulls, batch * cdiv(length, 128) * heads, *tensors, centres, clouds, length, heads, y, 128, block(y, 32))
    return found


def _launch_read(side: Side, state: Tensor, columns: Tensor | None, to: Tensor, centred: Tensor | None) -> None:
    widths, is_half, units = {"X": state.shape[3], "Y": to.shape[3]}, side.products in ("bf16", "fp16"), None
    if side.products == "fp16":
        units = state.abs().amax((2, 3), keepdim=True).clamp_(min=1e-30).div_(16384).contiguous()
        state = state / units
    block_x, block_y = (block(width, 64 if side.products == "bf16" else 32) for width in widths.values())
    rows = 128 if is_half and max(block_x, block_y) <= 32 else 64
    tiles, state = cdiv(side.tasks.longest, rows), state.to(side.waves.dtype).contiguous()
    centres = None if columns is None and centred is None else side.centres
    arguments = (
        *strided(None if columns is None else side.y),
        *strided(to),
        state,
        units,
        columns,
        centres,
        centred,
        tiles,
    )
    # Left to itself, the assembler spills a little to stay at 64 registers.
    limit = {"maxnreg": 128} if rows == 128 and side.products == "bf16" else {}
    parts = tiles * cdiv(to.shape[3], block_y)
    _launch(_read, side, parts, *arguments, ROWS=rows, BLOCK_X=block_x, BLOCK_Y=block_y, **widths, **limit)


def read_y(side: Side, state: Tensor, to: Tensor, centred: Tensor | None = None) -> None:
    _launch_read(side, state[:, :, :-1, :, :-1], None, to, centred)


def read_x(side: Side, state: Tensor, to: Tensor) -> None:
    _launch_read(side, state[:, :, :-1, :, :-1].mT, state[..., -1].contiguous(), to, None)
