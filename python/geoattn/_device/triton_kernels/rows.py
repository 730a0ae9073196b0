"""From the caller's features to sorted rows, and back. A program has one tile of one head."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .. import call
from ..local.sums import Side, Sums
from ..tree import Tree
from .common import block, by_flat_token, cells, kernel, launch, load, mapped, matrix, store, store_matrix, token_rows
from .masks import inverses_of
from .search import FIRSTS, GROUP, GROUP_TILES, TILE, count_at, geometry_of, rows_in_all

EPSILON = tl.constexpr(call.EPSILON)


@triton.jit
def _tile(nodes: tl.tensor, firsts: tl.tensor, tokens: tl.tensor, heads: tl.tensor) -> Any:
    """This program's tile, head and job, its tokens, and its rows in a sorted matrix and among its extras."""
    tile, head = tl.program_id(0) // heads, (tl.program_id(0) % heads).to(tl.int64)
    listed = tl.load(tokens + geometry_of(firsts, head, tile) * TILE + tl.arange(0, TILE))
    rows = head * rows_in_all(firsts) + tile * TILE + tl.arange(0, TILE)
    return (
        tile,
        head,
        tl.load(nodes + 4 * tile).to(tl.int64) * heads + head,
        listed,
        rows,
        rows + head * rows_in_all(firsts),
    )


@triton.jit
def centres_of(centres: tl.tensor, job: tl.tensor, channels: tl.tensor, Y: tl.constexpr) -> tl.tensor:
    """The common part of the values of one cloud and head, as a row."""
    return tl.load(centres + job * Y + channels, channels < Y, 0.0)[None, :]


@kernel
def _stage(
    nodes: tl.tensor,
    firsts: tl.tensor,
    tokens: tl.tensor,
    to_x: tl.tensor,
    to_y: tl.tensor,
    to_extras: tl.tensor,
    x: tl.tensor,
    x_length: tl.tensor,
    x_entry: tl.tensor,
    x_token: tl.tensor,
    x_head: tl.tensor,
    x_channel: tl.tensor,
    y: tl.tensor,
    y_length: tl.tensor,
    y_entry: tl.tensor,
    y_token: tl.tensor,
    y_head: tl.tensor,
    y_channel: tl.tensor,
    centres: tl.tensor,
    masses: tl.tensor,
    sum_y: tl.tensor,
    sum_extras: tl.tensor,
    heads: tl.tensor,
    node_count: tl.tensor,
    SHARING: tl.constexpr,
    ARE_KEYS: tl.constexpr,
    MAP: tl.constexpr,
    X: tl.constexpr,
    Y: tl.constexpr,
    PADDED_X: tl.constexpr,
    PADDED_Y: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    tile, head, job, listed, rows, extras = _tile(nodes, firsts, tokens, heads)
    exists, listed = listed >= 0, tl.maximum(listed, 0)
    if masses is not None:
        masses += (head * node_count + tile) * (2 * PADDED_X + PADDED_Y)
    # For a key, the size of its values. For a query, the product of its gradient and its numerators.
    totals = tl.zeros([TILE], tl.float32)
    if y is not None:
        y_rows = y + token_rows(listed, head // SHARING, y_length, y_entry, y_token, y_head)
        for first in range(0, PADDED_Y, BLOCK_Y):
            channels = first + tl.arange(0, BLOCK_Y)
            values = load(y_rows, exists, channels, y_channel, Y)
            if ARE_KEYS:
                if centres is not None:
                    values = tl.where(exists[:, None], values - centres_of(centres, job, channels, Y), 0.0)
                totals += tl.sum(tl.where(tl.abs(values) < float("inf"), tl.abs(values) * (1 / Y), 0.0), 1)
                if masses is not None:
                    tl.store(masses + 2 * PADDED_X + channels, tl.sum(0 * values, 0), channels < PADDED_Y)
            elif sum_y is not None:
                numerators = matrix(sum_y, rows, channels, PADDED_Y)
                if centres is not None:
                    numerators -= EPSILON * centres_of(centres, job, channels, Y)
                totals += tl.sum(values * numerators, 1)
            store_matrix(to_y, rows, channels, values, PADDED_Y)
        if ARE_KEYS:
            last, other = exists.to(tl.float32), totals
        elif sum_y is not None:
            other = 1 / (tl.load(sum_extras + extras) + EPSILON)
            last = -totals * other
        else:
            last, other = totals, totals + 1
        tl.store(to_extras + extras, last)
        tl.store(to_extras + extras + rows_in_all(firsts), other)
    if x is not None:
        x_rows = x + token_rows(listed, head // SHARING, x_length, x_entry, x_token, x_head)
        for first in range(0, PADDED_X, BLOCK_X):
            lanes = first + tl.arange(0, BLOCK_X)
            pointers, is_given = cells(x_rows, exists, lanes, x_channel, X)
            features = mapped(tl.load(pointers, is_given, 0.0).to(tl.float32), is_given, MAP)
            store_matrix(to_x, rows, lanes, features, PADDED_X)
            if masses is not None:
                tl.store(masses + lanes, tl.sum(features, 0), lanes < PADDED_X)
                tl.store(masses + PADDED_X + lanes, tl.sum(features * totals[:, None], 0), lanes < PADDED_X)
    elif masses is not None:
        tl.store(masses, tl.sum(exists.to(tl.float32), 0))
        tl.store(masses + 1, tl.sum(totals, 0))


def _launch_stage(
    side: Side, x: Tensor | None, y: Tensor | None, feature_map: str, are_keys: bool, *rest: Tensor | None
) -> None:
    tree, heads = side.tree, next(len(to) for to in side[1:] if to is not None)
    widths = [0 if given is None else given.shape[-1] for given in (x, y)]
    padded = [1 if to is None else to.shape[2] for to in (side.x, side.y)]
    tensors = tree.nodes, tree.firsts, tree.tokens, *side[1:], *by_flat_token(x), *by_flat_token(y), *rest
    sharing = heads // next(given.shape[1] for given in (x, y) if given is not None)
    constants = sharing, are_keys, feature_map, *widths, *padded, block(padded[0], 64), block(padded[1], 64)
    launch(_stage, tree.tiles * heads, *tensors, heads, len(tree.nodes), *constants)


def stage_queries(side: Side, q: Tensor, feature_map: str) -> None:
    _launch_stage(side, q, None, feature_map, False, None, None, None, None)


def stage_keys(
    side: Side, k: Tensor | None, v: Tensor, feature_map: str, centres: Tensor | None, masses: Tensor | None
) -> None:
    _launch_stage(side, k, v, feature_map, True, centres, masses, None, None)


def stage_pulls(
    side: Side, q: Tensor | None, grad_out: Tensor, feature_map: str, sums: Sums | None, centres: Tensor | None
) -> None:
    _launch_stage(side, q, grad_out, feature_map, False, centres, None, *(sums or (None, None)))


@kernel
def _pool(
    nodes: tl.tensor,
    firsts: tl.tensor,
    masses: tl.tensor,
    heads: tl.tensor,
    node_count: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    group, head = tl.load(firsts + GROUP) + tl.program_id(0) // heads, (tl.program_id(0) % heads).to(tl.int64)
    firsts, masses = firsts + tl.load(nodes + 4 * group) * FIRSTS, masses + head * node_count * WIDTH
    within = tl.load(nodes + 4 * group + 1) * GROUP_TILES + tl.arange(0, GROUP_TILES)
    rows = masses + (tl.load(firsts) + within).to(tl.int64) * WIDTH
    for first in range(0, WIDTH, BLOCK):
        channels = first + tl.arange(0, BLOCK)
        total = tl.sum(load(rows, within < count_at(firsts, 0), channels, 1, WIDTH), 0)
        tl.store(masses + group.to(tl.int64) * WIDTH + channels, total, channels < WIDTH)


def pool(tree: Tree, masses: Tensor) -> None:
    heads, nodes, width = masses.shape
    launch(
        _pool, tree.counts[GROUP.value] * heads, tree.nodes, tree.firsts, masses, heads, nodes, width, block(width, 128)
    )


@triton.jit
def unsort(
    to: tl.tensor,
    listed: tl.tensor,
    head: tl.tensor,
    heads: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    values: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Writes some channels of a tile's rows to contiguous features, whose `length` is 1 if they are packed."""
    rows = ((listed // length).to(tl.int64) * heads + head) * length + listed % length
    pointers, exists = cells(to + rows * WIDTH, listed >= 0, channels, 1, WIDTH)
    store(pointers, values, exists)


@kernel
def _finish(
    nodes: tl.tensor,
    firsts: tl.tensor,
    tokens: tl.tensor,
    x: tl.tensor,
    sum_y: tl.tensor,
    sum_extras: tl.tensor,
    centres: tl.tensor,
    poison: tl.tensor,
    inverses: tl.tensor,
    to: tl.tensor,
    length: tl.tensor,
    heads: tl.tensor,
    Y: tl.constexpr,
    PADDED_X: tl.constexpr,
    PADDED_Y: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    tile, head, job, listed, rows, extras = _tile(nodes, firsts, tokens, heads)
    ix, iy, iz = inverses_of(inverses, head)
    poison += (head * (rows_in_all(firsts) // TILE) + tile) * PADDED_Y
    if x is not None:
        totals = tl.load(sum_extras + extras)
        for first in range(0, PADDED_X, BLOCK_X):
            totals += tl.sum(0 * matrix(x, rows, first + tl.arange(0, BLOCK_X), PADDED_X).to(tl.float32), 1)
    for first in range(0, Y, BLOCK_Y):
        channels = first + tl.arange(0, BLOCK_Y)
        spoilt = tl.load(poison + channels, channels < Y, 0.0) + 0 * (ix + iy + iz)
        values = matrix(sum_y, rows, channels, PADDED_Y) + spoilt[None, :]
        if centres is not None:
            values += totals[:, None] * centres_of(centres, job, channels, Y)
        if x is not None:
            values *= (1 / (totals + EPSILON))[:, None]
        unsort(to, listed, head, heads, length, channels, values, Y)


def finish(queries: Side, sums: Sums, centres: Tensor | None, poison: Tensor, inverses: Tensor, out: Tensor) -> None:
    tree, heads, x, y = queries.tree, len(inverses), 1 if queries.x is None else queries.x.shape[2], sums.y.shape[2]
    tensors = tree.nodes, tree.firsts, tree.tokens, queries.x, *sums, centres, poison, inverses, *by_flat_token(out)[:2]
    launch(_finish, tree.tiles * heads, *tensors, heads, out.shape[-1], x, y, block(x, 64), block(y, 64))
