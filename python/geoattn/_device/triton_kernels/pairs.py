"""Tiles of targets against tiles of sources, point by point. A program finds its sources by testing their boxes."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..local.sums import Gradients, Pass, Side, Sums
from .common import block, by_flat_token, cdiv, dot, kernel, launch, matrix, store_matrix
from .far import chunks_of
from .masks import inverses_of, mask_arguments, mask_at, mask_constants
from .rows import unsort
from .search import (
    GROUP,
    GROUP_TILES,
    TILE,
    bins_between,
    box_at,
    cloud_of,
    count_at,
    count_below,
    far_errors,
    geometry_of,
    rows_in_all,
    search_arguments,
    take_next,
)

# The groups that a program tests at once, one for each of its threads.
_LANES = tl.constexpr(128)


@triton.jit
def width_of(box: tl.tensor, ix: tl.tensor, iy: tl.tensor, iz: tl.tensor) -> tl.tensor:
    """How far a tile's points may lie from its anchor, in scales."""
    x, y = (tl.abs(tl.load(box + 3)) + tl.load(box + 6)) * ix, (tl.abs(tl.load(box + 4)) + tl.load(box + 7)) * iy
    return tl.maximum(tl.maximum(x, y), (tl.abs(tl.load(box + 5)) + tl.load(box + 8)) * iz)


@triton.jit
def exact_offsets(ours: tl.tensor, theirs: tl.tensor, inverse: tl.tensor) -> tl.tensor:
    """Target − source along one axis, in scales, from pointers to float64 coordinates."""
    return (tl.load(ours)[:, None] - tl.load(theirs)[None, :]).to(tl.float32) * inverse


@triton.jit
def rounded_offsets(
    ours: tl.tensor, theirs: tl.tensor, our_box: tl.tensor, their_box: tl.tensor, inverse: tl.tensor
) -> tl.tensor:
    """The same from float32 coordinates, which are relative to their tiles' anchors."""
    rows = (tl.load(ours) + (tl.load(our_box) - tl.load(their_box))) * inverse
    return rows[:, None] - tl.load(theirs)[None, :] * inverse


@triton.jit
def products(
    a: tl.tensor,
    b: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> tl.tensor:
    """The inner products of some rows of two matrices."""
    total = tl.zeros([rows.shape[0], columns.shape[0]], tl.float32)
    for first in range(0, WIDTH, BLOCK):
        channels = first + tl.arange(0, BLOCK)
        total = dot(matrix(a, rows, channels, WIDTH), tl.trans(matrix(b, columns, channels, WIDTH)), total, PRODUCTS)
    return total


@triton.jit
def _limits(reaches: tl.tensor, nodes: tl.tensor, reach: tl.tensor) -> Any:
    """Some of the queries' nodes' reaches, and 1 for those that are off the proxies."""
    return tl.maximum(tl.load(reaches + 2 * nodes), reach), tl.load(reaches + 2 * nodes + 1)


@kernel
def _pairs(
    our_firsts: tl.tensor,
    our_boxes: tl.tensor,
    our_relative: tl.tensor,
    our_points: tl.tensor,
    our_x: tl.tensor,
    our_y: tl.tensor,
    our_extras: tl.tensor,
    their_firsts: tl.tensor,
    their_boxes: tl.tensor,
    their_relative: tl.tensor,
    their_points: tl.tensor,
    their_x: tl.tensor,
    their_y: tl.tensor,
    their_extras: tl.tensor,
    nodes: tl.tensor,
    tokens: tl.tensor,
    inverses: tl.tensor,
    coefficients: tl.tensor,
    table_stride: tl.tensor,
    envelopes: tl.tensor,
    envelope_stride: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    reaches: tl.tensor,
    node_count: tl.tensor,
    reach: tl.tensor,
    widest: tl.tensor,
    heads: tl.tensor,
    sorted_x: tl.tensor,
    sorted_y: tl.tensor,
    sorted_other: tl.tensor,
    refuted: tl.tensor,
    to_x: tl.tensor,
    to_y: tl.tensor,
    to_positions: tl.tensor,
    length: tl.tensor,
    scales: tl.tensor,
    shares: tl.tensor,
    table: tl.tensor,
    STEP: tl.constexpr,
    MIRRORED: tl.constexpr,
    BY_AXIS: tl.constexpr,
    IS_SHARP: tl.constexpr,
    MAP: tl.constexpr,
    GIVEN_X: tl.constexpr,
    GIVEN_Y: tl.constexpr,
    X: tl.constexpr,
    Y: tl.constexpr,
    KIND: tl.constexpr,
    LX: tl.constexpr,
    LY: tl.constexpr,
    LZ: tl.constexpr,
    PRODUCTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """A program has one tile of targets and one part of the results' channels. The first part does the rest too.

    `STEP` is "first", "rescue" or "backward". `sorted_other` is the sums' extras, or the far gradient of the positions.
    """
    program, part = tl.program_id(0) // PARTS, tl.program_id(0) % PARTS
    tile, head = program // heads, (program % heads).to(tl.int64)
    cloud, within, places = tl.load(nodes + 4 * tile), tl.load(nodes + 4 * tile + 1), tl.arange(0, TILE)
    our_firsts, our_boxes = cloud_of(our_firsts, our_boxes, cloud, head)
    their_firsts, their_boxes = cloud_of(their_firsts, their_boxes, cloud, head)
    reaches, envelopes = reaches + head * node_count * 2, envelopes + head * envelope_stride
    # This tile meets the sources whose bins are from `nearest` up to `furthest`.
    nearest, furthest, is_off = 0 * reach, reach, 0 * reach
    if STEP == "first":
        both = tl.arange(0, 2)
        tl.store(reaches + 2 * tile + both, 0, both + 2 * part < 2)
        group_at = tl.load(our_firsts + GROUP) + within // GROUP_TILES
        tl.store(reaches + 2 * group_at + both, 0, both + 2 * (part + within % GROUP_TILES) < 2)
    elif not MIRRORED:
        furthest, is_off = _limits(reaches, tile, reach)
    tiles = count_at(their_firsts, 0)
    if STEP == "rescue":
        nearest, is_due = (1 - is_off) * reach, is_off + furthest - reach
        if refuted is not None:
            is_due *= tl.load(refuted + cloud * heads + head)
        if is_due == 0:
            return

    ix, iy, iz = inverses_of(inverses, head)
    our_box, our_place = box_at(our_boxes, our_firsts, 0, within), geometry_of(our_firsts, head, tile)
    our_relative, our_points = (
        our_relative + our_place * (3 * TILE) + places,
        our_points + our_place * (3 * TILE) + places,
    )
    our_rows, their_rows = rows_in_all(our_firsts), rows_in_all(their_firsts)
    rows, their_extras = head * our_rows + tile * TILE + places, their_extras + head * their_rows
    if coefficients is not None:
        coefficients += head * table_stride
    if table is not None:
        table += head * table_stride
    if STEP == "backward":
        our_last = tl.load(our_extras + head * our_rows + rows)[:, None]
        our_factors = tl.load(our_extras + (head + 1) * our_rows + rows)[:, None]
    xs, ys = part * BLOCK_X + tl.arange(0, BLOCK_X), part * BLOCK_Y + tl.arange(0, BLOCK_Y)
    sum_x, sum_y = tl.zeros([TILE, BLOCK_X], tl.float32), tl.zeros([TILE, BLOCK_Y], tl.float32)
    zeros = tl.zeros([TILE], tl.float32)
    weight_sums, size_sums, along_x, along_y, along_z = zeros, zeros, zeros, zeros, zeros
    wider_x, wider_y, wider_z = zeros, zeros, zeros

    groups = count_at(their_firsts, GROUP)
    for first_group in range(0, groups, _LANES):
        lanes = first_group + tl.arange(0, _LANES)
        tried = tl.minimum(lanes, groups - 1)
        group_reaches, are_off = furthest, is_off
        if MIRRORED:
            group_reaches, are_off = _limits(reaches, tl.load(their_firsts + GROUP) + tried, reach)
        # A group's gap may round to a bin above that of a tile within it.
        is_near = bins_between(our_box, box_at(their_boxes, their_firsts, GROUP, tried), ix, iy, iz) <= group_reaches
        errors = far_errors(
            our_boxes, our_firsts, within, their_boxes, their_firsts, tried * GROUP_TILES, envelopes, ix, iy, iz,
            tl.maximum(low, GROUP), high, None,
        )  # fmt: skip
        # The lowest bit says that the proxies serve the whole group, and only tiles that are off them are left.
        are_served = (errors >= 0).to(tl.int32)
        waiting = tl.where((lanes < groups) & is_near & (are_served <= are_off), 2 * lanes + are_served, 2 * groups)
        for _group in range(count_below(waiting, 2 * groups)):
            group, waiting = take_next(waiting, 2 * groups)
            members = group // 2 * GROUP_TILES + tl.arange(0, GROUP_TILES)
            sources = tl.minimum(members, tiles - 1)
            tile_reaches, tiles_are_off = furthest, is_off
            if MIRRORED:
                tile_reaches, tiles_are_off = _limits(reaches, tl.load(their_firsts) + sources, reach)
            boxes = box_at(their_boxes, their_firsts, 0, sources)
            bins = bins_between(our_box, boxes, ix, iy, iz)
            tile_errors = far_errors(
                our_boxes, our_firsts, within, their_boxes, their_firsts, sources, envelopes, ix, iy, iz,
                low, tl.minimum(high, GROUP), None,
            )  # fmt: skip
            is_left = tl.where(tile_errors >= 0, 1, group % 2) <= tiles_are_off
            meets = (members < tiles) & (bins >= nearest) & (bins < tile_reaches) & is_left
            # Here the lowest bit asks for float64 offsets.
            is_wide = tl.maximum(width_of(our_box, ix, iy, iz), width_of(boxes, ix, iy, iz)) > widest
            if IS_SHARP:
                is_wide |= bins == 0
            due = tl.where(meets, 2 * members + is_wide.to(tl.int32), 2 * tiles)
            for _source in range(count_below(due, 2 * tiles)):
                source, due = take_next(due, 2 * tiles)
                their_tile = tl.load(their_firsts) + source // 2
                their_box = box_at(their_boxes, their_firsts, 0, source // 2)
                for first_column in range(0, TILE, COLUMNS):
                    columns = head * their_rows + their_tile * TILE + first_column + tl.arange(0, COLUMNS)
                    at = geometry_of(their_firsts, head, their_tile) * (3 * TILE) + first_column + tl.arange(0, COLUMNS)
                    if source % 2 == 1:
                        x = exact_offsets(our_points, their_points + at, ix)
                        y = exact_offsets(our_points + TILE, their_points + at + TILE, iy)
                        z = exact_offsets(our_points + 2 * TILE, their_points + at + 2 * TILE, iz)
                        square = x * x + y * y + z * z
                    else:
                        theirs = their_relative + at
                        x = rounded_offsets(our_relative, theirs, our_box, their_box, ix)
                        y = rounded_offsets(our_relative + TILE, theirs + TILE, our_box + 1, their_box + 1, iy)
                        z = rounded_offsets(our_relative + 2 * TILE, theirs + 2 * TILE, our_box + 2, their_box + 2, iz)
                        square = x * x + y * y + z * z
                    scores, by_mask = 1.0, 0.0
                    if their_x is not None:
                        scores = products(our_x, their_x, rows, columns, X, BLOCK_X, PRODUCTS)
                    their_other = tl.load(their_extras + their_rows + columns)[None, :]
                    if STEP == "backward":
                        pulls = products(our_y, their_y, rows, columns, Y, BLOCK_Y, PRODUCTS)
                        if MIRRORED:
                            pulls = (pulls + tl.load(their_extras + columns)[None, :]) * their_other
                        else:
                            pulls = (pulls + our_last) * our_factors
                        by_mask = scores * pulls
                    value, by_x, by_y, by_z, outward = mask_at(
                        square, x, y, z, coefficients, table, by_mask, MIRRORED, KIND, LX, LY, LZ
                    )
                    if STEP != "backward":
                        weights = scores * value
                        sum_y = dot(weights, matrix(their_y, columns, ys, Y), sum_y, PRODUCTS)
                        weight_sums += tl.sum(weights, 1)
                        size_sums += tl.sum(weights * their_other, 1)
                    if to_y is not None:
                        sum_y = dot(scores * value * their_other, matrix(their_y, columns, ys, Y), sum_y, PRODUCTS)
                    if to_x is not None:
                        sum_x = dot(pulls * value, matrix(their_x, columns, xs, X), sum_x, PRODUCTS)
                    if to_positions is not None:
                        along_x, along_y = along_x + tl.sum(by_mask * by_x, 1), along_y + tl.sum(by_mask * by_y, 1)
                        along_z += tl.sum(by_mask * by_z, 1)
                    if scales is not None:
                        if BY_AXIS:
                            wider_x += tl.sum(by_mask * by_x * x, 1)
                            wider_y += tl.sum(by_mask * by_y * y, 1)
                            wider_z += tl.sum(by_mask * by_z * z, 1)
                        else:
                            wider_x += tl.sum(by_mask * outward, 1)

    is_first = places + TILE * part < TILE
    if STEP != "backward":
        extras, is_added = sorted_other + head * our_rows + rows, (low < high) if STEP == "first" else is_off == 0
        if is_added:
            sum_y += matrix(sorted_y, rows, ys, Y)
            weight_sums += tl.load(extras, is_first, 0.0)
            size_sums += tl.load(extras + our_rows, is_first, 0.0)
        # A thread may store what another has yet to load.
        tl.debug_barrier()
        store_matrix(sorted_y, rows, ys, sum_y, Y)
        tl.store(extras, weight_sums, is_first)
        tl.store(extras + our_rows, size_sums, is_first)
    listed = tl.load(tokens + our_place * TILE + places)
    if to_x is not None:
        if sorted_x is not None:
            sum_x += matrix(sorted_x, rows, xs, X)
        features = matrix(our_x, rows, xs, X).to(tl.float32)
        if MAP == "relu":
            sum_x = tl.where(features <= 0, 0.0, sum_x)
        elif MAP == "elu":
            sum_x *= tl.minimum(features, 1.0)
        unsort(to_x, listed, head, heads, length, xs, sum_x + 0 * ix, GIVEN_X)
    if to_y is not None:
        if sorted_y is not None:
            sum_y += matrix(sorted_y, rows, ys, Y)
        unsort(to_y, listed, head, heads, length, ys, sum_y + 0 * ix, GIVEN_Y)
    axes = tl.arange(0, 4)
    if to_positions is not None:
        moves = tl.where(axes[None, :] == 1, (along_y * iy)[:, None], (along_z * iz)[:, None])
        moves = tl.where(axes[None, :] == 0, (along_x * ix)[:, None], moves)
        if sorted_other is not None:
            moves += matrix(sorted_other, rows, axes, 3)
        unsort(to_positions, tl.where(is_first, listed, -1), head, heads, length, axes, moves, 3)
    if scales is not None:
        wider = tl.where(axes == 1, tl.sum(wider_y, 0) * iy, tl.sum(wider_z, 0) * iz)
        wider = tl.where(axes == 0, tl.sum(wider_x, 0) * ix, wider)
        tl.store(scales + (head * shares + tile) * 3 + axes, -wider, axes + 3 * part < 3)


def _side(side: Side) -> tuple[Tensor | None, ...]:
    return side.tree.firsts, side.tree.boxes, side.tree.relative, side.tree.points, *side[1:]


def _launch(
    this: Pass,
    step: str,
    is_sorted: tuple[Tensor | None, ...],
    refuted: Tensor | None = None,
    to: Gradients = Gradients(),  # noqa: B008
    feature_map: str = "identity",
    scales: Tensor | None = None,
    table: Tensor | None = None,
) -> None:
    field, tree, sources = this.field, this.targets.tree, this.sources
    assert sources.y is not None
    is_half, heads = field.products in ("bf16", "fp16"), len(field.inverses)
    x, y = 0 if sources.x is None else sources.x.shape[2], sources.y.shape[2]
    block_x, block_y = block(x, 64 if is_half else 32), block(y, 64 if is_half else 32)
    parts = max(1, cdiv(x, block_x) * (to.x is not None), cdiv(y, block_y) * (to.y is not None or step != "backward"))
    by_axis = scales is not None and not field.is_isotropic
    is_plain = field.products == "bf16" and to.positions is None and not by_axis
    columns = 16 if field.coefficients is not None else 64 if is_plain and step != "backward" else 32
    launch(
        _pairs,
        tree.tiles * heads * parts,
        *_side(this.targets),
        *_side(sources),
        *(tree.nodes, tree.tokens, *mask_arguments(field), *search_arguments(field)),
        *(this.reaches, this.reaches.shape[1], field.reach, field.widest, heads),
        *(*is_sorted, refuted, *to, by_flat_token(next((x for x in to if x is not None), None))[1]),
        *(scales, 0 if scales is None else scales.shape[1], table),
        STEP=step,
        MIRRORED=this.mirrored,
        BY_AXIS=by_axis,
        IS_SHARP=to.positions is not None and field.has_cusp,
        MAP=feature_map,
        GIVEN_X=0 if to.x is None else to.x.shape[-1],
        GIVEN_Y=0 if to.y is None else to.y.shape[-1],
        X=x,
        Y=y,
        **mask_constants(field),
        PRODUCTS=field.products,
        COLUMNS=columns,
        BLOCK_X=block_x,
        BLOCK_Y=block_y,
        PARTS=parts,
        num_stages=1,
    )


def sum_pairs(this: Pass, sums: Sums) -> None:
    _launch(this, "first", (None, *sums))


def rescue(this: Pass, sums: Sums, refuted: Tensor | None) -> None:
    _launch(this, "rescue", (None, *sums), refuted)


def pull_pairs(
    this: Pass, feature_map: str, far: Gradients, to: Gradients, scales: Tensor | None, table: Tensor | None
) -> None:
    _launch(this, "backward", far, None, to, feature_map, scales, table)


def room_for_scales(this: Pass, states: Tensor | None) -> Tensor:
    """A share for each tile, and for each part of each slot."""
    tree, field = this.targets.tree, this.field
    far = 0 if states is None else tree.slot_counts[field.levels.start] * chunks_of(field, states)[1]
    return field.inverses.new_empty(len(field.inverses), tree.tiles + far, 3)


def room_for_table(coefficients: Tensor) -> Tensor:
    if torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(
            "the gradient of a mask's `table` is summed in no fixed order on a GPU, but deterministic algorithms are "
            "asked for; fix the table with `learn_mask=False` or `detach`, or use a Gaussian, Laplace or Poisson mask"
        )
    return torch.zeros_like(coefficients, dtype=torch.float64)
