"""Looking over parameters and values before a pass."""

import triton.language as tl
from torch import Tensor

from ..tree import Tree
from .common import block, by_flat_token, cdiv, kernel, launch, load, strided, token_rows
from .search import TILE

# The numbers that one program of `_vet` takes.
_ENTRIES = tl.constexpr(256)


@kernel
def _vet(
    values: tl.tensor,
    by_row: tl.tensor,
    by_column: tl.tensor,
    limits: tl.tensor,
    flag: tl.tensor,
    to: tl.tensor,
    count: tl.tensor,
    GIVEN: tl.constexpr,
    COLUMNS: tl.constexpr,
    INVERTS: tl.constexpr,
) -> None:
    entries = tl.program_id(0).to(tl.int64) * _ENTRIES + tl.arange(0, _ENTRIES)
    exists, columns = entries < count, tl.minimum(entries % COLUMNS, GIVEN - 1)
    found = tl.load(values + entries // COLUMNS * by_row + columns * by_column, exists, 1.0)
    if found.dtype != tl.float64:
        found = found.to(tl.float32).to(tl.float64)
    is_good = (found >= tl.load(limits + columns)) & (found <= tl.load(limits + GIVEN + columns))
    if INVERTS:
        found = 1 / found
    tl.store(to + entries, tl.where(is_good, found, float("nan")).to(to.dtype.element_ty), exists)
    tl.store(flag + 0 * entries, 1, exists & (is_good == 0))


def vet(values: Tensor, limits: Tensor, flag: Tensor, to: Tensor, inverts: bool) -> None:
    arguments = *strided(values), limits, flag, to, to.numel(), values.shape[1], to.shape[1], inverts
    launch(_vet, cdiv(to.numel(), _ENTRIES.value), *arguments)


@kernel
def _verify(
    positions: tl.tensor,
    by_entry: tl.tensor,
    by_token: tl.tensor,
    by_head: tl.tensor,
    by_axis: tl.tensor,
    count: tl.tensor,
    tokens: tl.tensor,
    points: tl.tensor,
    tiles: tl.tensor,
    inverses: tl.tensor,
    heads: tl.tensor,
    flag: tl.tensor,
    AXES: tl.constexpr,
) -> None:
    tile, within = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    listed = tl.load(tokens + tile * TILE + within)
    rows = positions + token_rows(tl.maximum(listed, 0), tile // tiles, count, by_entry, by_token, by_head)
    differs = listed < -1
    for axis in tl.static_range(AXES):
        now = tl.load(rows)
        if now.dtype.is_bf16():
            now = now.to(tl.float32)
        differs |= now.to(tl.float64) != tl.load(points + (tile * 3 + axis) * TILE + within)
        rows += by_axis
    if tl.max((differs & (listed >= 0)).to(tl.int32), 0) > 0:
        tl.store(flag, 1)
        for entry in range(3 * heads):
            tl.store(inverses + entry, float("nan"))


def verify(tree: Tree, positions: Tensor, inverses: Tensor, flag: Tensor) -> None:
    arguments = *strided(positions), positions.shape[1], tree.tokens, tree.points, tree.tiles, inverses, len(inverses)
    launch(_verify, len(tree.tokens) * tree.tiles, *arguments, flag, positions.shape[3])


@kernel
def _centres(
    v: tl.tensor,
    length: tl.tensor,
    by_entry: tl.tensor,
    by_token: tl.tensor,
    by_head: tl.tensor,
    by_channel: tl.tensor,
    starts: tl.tensor,
    to: tl.tensor,
    heads: tl.tensor,
    Y: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    job, within = tl.program_id(0).to(tl.int64), tl.arange(0, TILE).to(tl.int64)
    start, end = tl.load(starts + job // heads), tl.load(starts + job // heads + 1)
    tokens = start + (end - start) * within // TILE
    rows = v + token_rows(tokens, job % heads, length, by_entry, by_token, by_head)
    for first in range(0, Y, BLOCK_Y):
        channels = first + tl.arange(0, BLOCK_Y)
        sample = load(rows, tokens < end, channels, by_channel, Y)
        means = tl.sum(sample, 0) * (1 / TILE)
        is_common = tl.abs(means) > tl.sum(tl.abs(sample - means[None, :]), 0) * (4 / TILE)
        tl.store(to + job * Y + channels, tl.where(is_common, means, 0.0), channels < Y)


def centres(v: Tensor, starts: Tensor, to: Tensor) -> None:
    if v.numel() == 0:
        to.zero_()
        return
    clouds, heads, values = to.shape
    launch(_centres, clouds * heads, *by_flat_token(v), starts, to, heads, values, block(values, 64))
