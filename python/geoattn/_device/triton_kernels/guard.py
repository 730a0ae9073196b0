"""Finding the rows, and the whole clouds, whose sums cannot be trusted."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..local import sums as shares
from ..local.sums import Pass, Sums
from .common import block, cdiv, dot, kernel, launch, matrix, store_matrix
from .masks import inverses_of, mask_arguments, mask_at, mask_constants
from .pairs import exact_offsets, products
from .rows import EPSILON, centres_of
from .search import (
    BINS,
    FIRSTS,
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

_CUT_SHARE, _FIT_SHARE, _LEAST_OUTPUT = map(tl.constexpr, (shares.CUT_SHARE, shares.FIT_SHARE, shares.LEAST_OUTPUT))
_SAMPLE_LEVEL, _SAMPLE_SHARE = tl.constexpr(shares.SAMPLE_LEVEL), tl.constexpr(shares.SAMPLE_SHARE)

# The groups that a program tests at once.
_LANES = tl.constexpr(32)


@triton.jit
def _weighted(weights: tl.tensor, masses: tl.tensor) -> tl.tensor:
    """The weighted sum of some rows. It serves for plain sums too: Triton 3.1 can fail on one of a load in a loop."""
    return tl.sum(weights[:, None] * masses, 0)


@triton.jit
def _bins_above(envelopes: tl.tensor, level: tl.tensor) -> tl.tensor:
    """The number of bins in which the mask may exceed a level."""
    bins = tl.arange(0, 2048)
    return tl.sum((tl.load(envelopes + bins, bins < BINS, 0.0) > level).to(tl.int32), 0)


@triton.jit
def _verdict(
    found: tl.tensor, floors: tl.tensor, cut: tl.tensor, fit: tl.tensor, total: tl.tensor, tol: tl.tensor
) -> Any:
    """For one kind of sum: 2 if a row must leave the proxies, else 1 if it needs a longer reach; and the level of the
    mask at which all keys together could not move the smallest sum that any row may have."""
    allowed, levels = tol * (found + floors), tol / 2 * (tl.maximum(found - fit, 0.0) + floors) / total
    doubts = tl.where(fit > _FIT_SHARE * allowed, 2, (cut > _CUT_SHARE * allowed).to(tl.int32))
    return tl.max(doubts, 0), tl.min(tl.where(levels >= 0, levels, float("inf")), 0)


@kernel
def _guard(
    nodes: tl.tensor,
    tokens: tl.tensor,
    our_firsts: tl.tensor,
    our_boxes: tl.tensor,
    their_firsts: tl.tensor,
    their_boxes: tl.tensor,
    inverses: tl.tensor,
    envelopes: tl.tensor,
    envelope_stride: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    x: tl.tensor,
    masses: tl.tensor,
    count: tl.tensor,
    sum_extras: tl.tensor,
    usual_sizes: tl.tensor,
    poison: tl.tensor,
    reaches: tl.tensor,
    node_count: tl.tensor,
    reach: tl.tensor,
    tol: tl.tensor,
    rounding: tl.tensor,
    heads: tl.tensor,
    X: tl.constexpr,
    Y: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    """A program has one tile of one head. `count` is the number of the keys' nodes."""
    tile, head = tl.program_id(0) // heads, (tl.program_id(0) % heads).to(tl.int64)
    cloud, within, places = tl.load(nodes + 4 * tile), tl.load(nodes + 4 * tile + 1), tl.arange(0, TILE)
    our_firsts, our_boxes = cloud_of(our_firsts, our_boxes, cloud, head)
    their_firsts, their_boxes = cloud_of(their_firsts, their_boxes, cloud, head)
    ix, iy, iz = inverses_of(inverses, head)
    WIDTH: tl.constexpr = 2 * X + Y
    envelopes, masses = envelopes + head * envelope_stride, masses + head * count * WIDTH
    our_box, all_rows = box_at(our_boxes, our_firsts, 0, within), rows_in_all(our_firsts)
    groups, tiles, rows = (
        count_at(their_firsts, GROUP),
        count_at(their_firsts, 0),
        head * all_rows + tile * TILE + places,
    )

    # For each row, in its sum of weights and in its sum of sizes: what is cut off, the polynomials' error, and the sum
    # without a mask.
    zeros = tl.zeros([TILE], tl.float32)
    cut, fit, total, sized_cut, sized_fit, sized_total, spoilt = zeros, zeros, zeros, zeros, zeros, zeros, 0 * ix
    for first_x in range(0, X, BLOCK_X):
        xs, none = first_x + tl.arange(0, BLOCK_X), tl.zeros([BLOCK_X], tl.float32)
        cut_x, fit_x, total_x, sized_cut_x, sized_fit_x, sized_total_x = none, none, none, none, none, none
        for first_group in range(0, groups, _LANES):
            lanes = first_group + tl.arange(0, _LANES)
            tried, exists = tl.minimum(lanes, groups - 1), (lanes < groups)[:, None] & (xs < X)[None, :]
            boxes = box_at(their_boxes, their_firsts, GROUP, tried)
            bins = bins_between(our_box, boxes, ix, iy, iz)
            # A group out of this tile's reach may still hold a node that is far from the tile's parent.
            parents = bins_between(box_at(our_boxes, our_firsts, 1, within >> 2), boxes, ix, iy, iz)
            may_be_far = (tl.load(envelopes + BINS + tl.maximum(parents - 1, 0)) >= 0) & (low + 0 * lanes == 1)
            is_opened = (bins <= reach) | may_be_far
            errors = far_errors(
                our_boxes, our_firsts, within, their_boxes, their_firsts, tried * GROUP_TILES, envelopes, ix, iy, iz,
                tl.maximum(low, GROUP), high, rounding,
            )  # fmt: skip
            tails = tl.where((errors < 0) & (is_opened == 0), tl.load(envelopes + bins), 0.0)
            at = masses + (tl.load(their_firsts + GROUP) + tried).to(tl.int64)[:, None] * WIDTH + xs[None, :]
            ones = (lanes < groups).to(tl.float32)
            plain, sized = tl.load(at, exists, 0.0), tl.load(at + X, exists, 0.0)
            cut_x, sized_cut_x = cut_x + _weighted(tails, plain), sized_cut_x + _weighted(tails, sized)
            fit_x += _weighted(tl.maximum(errors, 0.0), plain)
            sized_fit_x += _weighted(tl.maximum(errors, 0.0), sized)
            total_x, sized_total_x = total_x + _weighted(ones, plain), sized_total_x + _weighted(ones, sized)
            waiting = tl.where((lanes < groups) & (errors < 0) & is_opened, lanes, groups)
            for _group in range(count_below(waiting, groups)):
                group, waiting = take_next(waiting, groups)
                members = group * GROUP_TILES + tl.arange(0, GROUP_TILES)
                sources, is_given = tl.minimum(members, tiles - 1), (members < tiles)[:, None] & (xs < X)[None, :]
                tile_bins = bins_between(our_box, box_at(their_boxes, their_firsts, 0, sources), ix, iy, iz)
                tile_errors = far_errors(
                    our_boxes, our_firsts, within, their_boxes, their_firsts, sources, envelopes, ix, iy, iz,
                    low, tl.minimum(high, GROUP), rounding,
                )  # fmt: skip
                tile_tails = tl.where((tile_errors < 0) & (tile_bins >= reach), tl.load(envelopes + tile_bins), 0.0)
                of_tiles = masses + (tl.load(their_firsts) + sources).to(tl.int64)[:, None] * WIDTH + xs[None, :]
                tile_plain, tile_sized = tl.load(of_tiles, is_given, 0.0), tl.load(of_tiles + X, is_given, 0.0)
                cut_x += _weighted(tile_tails, tile_plain)
                sized_cut_x += _weighted(tile_tails, tile_sized)
                fit_x += _weighted(tl.maximum(tile_errors, 0.0), tile_plain)
                sized_fit_x += _weighted(tl.maximum(tile_errors, 0.0), tile_sized)
        if x is None:
            listed = tl.load(tokens + geometry_of(our_firsts, head, tile) * TILE + places)
            features = ((listed >= 0)[:, None] & (xs < X)[None, :]).to(tl.float32)
        else:
            features = matrix(x, rows, xs, X).to(tl.float32)
        cut, sized_cut = (
            cut + tl.sum(features * cut_x[None, :], 1),
            sized_cut + tl.sum(features * sized_cut_x[None, :], 1),
        )
        fit, sized_fit = (
            fit + tl.sum(features * fit_x[None, :], 1),
            sized_fit + tl.sum(features * sized_fit_x[None, :], 1),
        )
        total += tl.sum(features * total_x[None, :], 1)
        sized_total += tl.sum(features * sized_total_x[None, :], 1)
        spoilt += tl.sum(0 * total_x, 0)

    for first_y in range(0, Y, BLOCK_Y):
        ys = first_y + tl.arange(0, BLOCK_Y)
        spoilt_y = tl.zeros([BLOCK_Y], tl.float32) + spoilt
        for first_group in range(0, groups, _LANES):
            each = first_group + tl.arange(0, _LANES)
            of_groups = (
                masses + (tl.load(their_firsts + GROUP) + each).to(tl.int64)[:, None] * WIDTH + 2 * X + ys[None, :]
            )
            is_listed = each < groups
            spoilt_y += _weighted(
                is_listed.to(tl.float32), tl.load(of_groups, is_listed[:, None] & (ys < Y)[None, :], 0.0)
            )
        tl.store(poison + (head * (all_rows // TILE) + tile) * Y + ys, spoilt_y, ys < Y)

    weights = tl.maximum(tl.load(sum_extras + head * all_rows + rows), 0.0)
    sizes = tl.maximum(tl.load(sum_extras + (head + 1) * all_rows + rows), 0.0)
    if usual_sizes is None:
        floors = _LEAST_OUTPUT * tl.where(total > 0, sized_total / total, 0.0) * (weights + EPSILON)
        doubt, level = _verdict(sizes, floors, sized_cut, sized_fit, sized_total, tol)
        other_doubt, other_level = _verdict(weights, _LEAST_OUTPUT * EPSILON, cut, fit, total, tol)
        doubt, level = tl.maximum(doubt, other_doubt), tl.minimum(level, other_level)
    else:
        floors = tl.load(usual_sizes + cloud * heads + head) / 4
        doubt, level = _verdict(sizes, floors, sized_cut, sized_fit, sized_total, tol)
    if doubt > 0:
        both, reaches = tl.arange(0, 2), reaches + head * node_count * 2
        limits = tl.where(both == 0, tl.maximum(_bins_above(envelopes, level), reach), doubt // 2)
        tl.store(reaches + 2 * tile + both, limits)
        tl.atomic_max(reaches + 2 * (tl.load(our_firsts + GROUP) + within // GROUP_TILES) + both, limits, sem="relaxed")


def guard(this: Pass, masses: Tensor, sums: Sums, usual_sizes: Tensor | None, poison: Tensor) -> None:
    field, ours, theirs, x, heads = this.field, this.targets.tree, this.sources.tree, this.targets.x, len(masses)
    widths = 1 if x is None else x.shape[2], poison.shape[2]
    launch(
        _guard,
        ours.tiles * heads,
        *(ours.nodes, ours.tokens, ours.firsts, ours.boxes, theirs.firsts, theirs.boxes),
        *(field.inverses, *search_arguments(field), x, masses, masses.shape[1], sums.extras),
        *(None if usual_sizes is None else usual_sizes.T.contiguous(), poison, this.reaches, this.reaches.shape[1]),
        *(field.reach, field.tol, field.rounding, heads, *widths, block(widths[0], 32, 2), block(widths[1], 32)),
    )


@triton.jit
def _sampled(starts: tl.tensor, firsts: tl.tensor, cloud: tl.tensor) -> Any:
    """The rows of a cloud's sample, which are evenly spaced in the tree's order, and the number of all its queries."""
    count = (tl.load(starts + cloud + 1) - tl.load(starts + cloud)).to(tl.int64)
    return tl.load(firsts + cloud * FIRSTS) * TILE + count * tl.arange(0, TILE) // TILE, count


@kernel
def _sample(
    starts: tl.tensor,
    our_firsts: tl.tensor,
    our_points: tl.tensor,
    our_x: tl.tensor,
    nodes: tl.tensor,
    their_firsts: tl.tensor,
    their_points: tl.tensor,
    their_x: tl.tensor,
    their_y: tl.tensor,
    their_extras: tl.tensor,
    inverses: tl.tensor,
    coefficients: tl.tensor,
    table_stride: tl.tensor,
    to_y: tl.tensor,
    to_extras: tl.tensor,
    heads: tl.tensor,
    X: tl.constexpr,
    Y: tl.constexpr,
    KIND: tl.constexpr,
    LX: tl.constexpr,
    LY: tl.constexpr,
    LZ: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """A program writes the exact sums of a sample over the keys of one node, for one part of one head's channels."""
    program, part = (tl.program_id(0) // PARTS).to(tl.int64), tl.program_id(0) % PARTS
    node, head = nodes + 4 * (tl.load(their_firsts + _SAMPLE_LEVEL) + program // heads), program % heads
    cloud, within = tl.load(node), tl.load(node + 1)
    sampled, count = _sampled(starts, our_firsts, cloud)
    if count == 0:
        return
    ix, iy, iz = inverses_of(inverses, head)
    if coefficients is not None:
        coefficients += head * table_stride
    ours = our_points + geometry_of(our_firsts, head, sampled // TILE) * (3 * TILE) + sampled % TILE
    rows, their_rows, their_firsts = (
        head * rows_in_all(our_firsts) + sampled,
        rows_in_all(their_firsts),
        their_firsts + cloud * FIRSTS,
    )
    ys, zeros = part * BLOCK_Y + tl.arange(0, BLOCK_Y), tl.zeros([TILE], tl.float32)
    sum_y, weight_sums, size_sums = tl.zeros([TILE, BLOCK_Y], tl.float32), zeros, zeros
    start, end = within << 2 * _SAMPLE_LEVEL, tl.minimum((within + 1) << 2 * _SAMPLE_LEVEL, count_at(their_firsts, 0))
    for first in range(start * TILE, end * TILE, 16):
        keys = tl.load(their_firsts) * TILE + first + tl.arange(0, 16)
        theirs = their_points + geometry_of(their_firsts, head, keys // TILE) * (3 * TILE) + keys % TILE
        x, y = exact_offsets(ours, theirs, ix), exact_offsets(ours + TILE, theirs + TILE, iy)
        z, columns = exact_offsets(ours + 2 * TILE, theirs + 2 * TILE, iz), head * their_rows + keys
        weights, _by_x, _by_y, _by_z, _outward = mask_at(
            x * x + y * y + z * z, x, y, z, coefficients, None, None, False, KIND, LX, LY, LZ
        )
        if our_x is not None:
            weights *= products(our_x, their_x, rows, columns, X, BLOCK_X, "full")
        sum_y = dot(weights, matrix(their_y, columns, ys, Y), sum_y, "full")
        weight_sums += tl.sum(weights, 1)
        size_sums += tl.sum(weights * tl.load(their_extras + (head + 1) * their_rows + columns)[None, :], 1)
    places = tl.arange(0, TILE)
    store_matrix(to_y, program * TILE + places, ys, sum_y, Y)
    tl.store(to_extras + 2 * program * TILE + places, weight_sums, places + TILE * part < TILE)
    tl.store(to_extras + (2 * program + 1) * TILE + places, size_sums, places + TILE * part < TILE)


@triton.jit
def _squares(x: tl.tensor) -> tl.tensor:
    """The sum of squares, without the entries that a NaN among the inputs has spoilt."""
    return tl.sum(tl.sum(tl.where(x == x, x * x, 0.0), 1), 0)


@kernel
def _refute(
    starts: tl.tensor,
    our_firsts: tl.tensor,
    their_firsts: tl.tensor,
    exact_y: tl.tensor,
    exact_extras: tl.tensor,
    sum_y: tl.tensor,
    sum_extras: tl.tensor,
    centres: tl.tensor,
    envelopes: tl.tensor,
    envelope_stride: tl.tensor,
    reaches: tl.tensor,
    node_count: tl.tensor,
    reach: tl.tensor,
    refuted: tl.tensor,
    tol: tl.tensor,
    heads: tl.tensor,
    NORMALISES: tl.constexpr,
    VALUES: tl.constexpr,
    Y: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    """A program has one cloud and head."""
    job, places = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    cloud, head = job // heads, job % heads
    sampled, count = _sampled(starts, our_firsts, cloud)
    if count == 0:
        tl.store(refuted + job, 0)
        return
    first_node = tl.load(their_firsts + cloud * FIRSTS + _SAMPLE_LEVEL) - tl.load(their_firsts + _SAMPLE_LEVEL)
    parts, all_rows = count_at(their_firsts + cloud * FIRSTS, _SAMPLE_LEVEL), rows_in_all(our_firsts)
    weights, sizes, rows = tl.zeros([TILE], tl.float32), tl.zeros([TILE], tl.float32), head * all_rows + sampled
    for part in range(parts):
        extras = exact_extras + ((first_node + part) * heads + head) * (2 * TILE) + places
        weights, sizes = weights + tl.load(extras), sizes + tl.load(extras + TILE)
    our_weights = tl.load(sum_extras + head * all_rows + rows)
    if NORMALISES:
        sizes /= weights + EPSILON
    # Squares are taken in the unit of the largest row.
    unit = tl.maximum(tl.max(sizes, 0), 1e-30)
    errors, norms = 0 * unit, 0 * unit
    for first in range(0, VALUES, BLOCK_Y):
        ys, right = first + tl.arange(0, BLOCK_Y), tl.zeros([TILE, BLOCK_Y], tl.float32)
        for part in range(parts):
            right += matrix(exact_y, ((first_node + part) * heads + head) * TILE + places, ys, Y)
        ours, least = matrix(sum_y, rows, ys, Y), 0.0
        if centres is not None:
            common = centres_of(centres, job, ys, VALUES)
            ours, right = ours + our_weights[:, None] * common, right + weights[:, None] * common
        if NORMALISES:
            ours, right = ours / (our_weights + EPSILON)[:, None], right / (weights + EPSILON)[:, None]
            least = tl.where(ys[None, :] < VALUES, _LEAST_OUTPUT * sizes[:, None], 0.0)
        errors, norms = (
            errors + _squares((ours - right) / unit),
            norms + _squares(tl.maximum(tl.abs(right), least) / unit),
        )
    is_refuted = errors > (_SAMPLE_SHARE * tol) * (_SAMPLE_SHARE * tol) * norms
    tl.store(refuted + job, is_refuted.to(tl.int32))
    if is_refuted:
        furthest = tl.maximum(_bins_above(envelopes + head * envelope_stride, 0.0), reach)
        our_firsts, reaches = our_firsts + cloud * FIRSTS, reaches + head * node_count * 2
        for level in range(0, GROUP + 1, GROUP):
            for first_entry in range(0, 2 * count_at(our_firsts, level), TILE):
                entries = first_entry + places
                limits, exists = tl.where(entries % 2 == 0, furthest, 1), entries < 2 * count_at(our_firsts, level)
                tl.store(reaches + 2 * tl.load(our_firsts + level) + entries, limits, exists)


def refute(this: Pass, sums: Sums, centres: Tensor | None, values: int) -> Tensor:
    field, queries, keys, ours, theirs = this.field, this.targets, this.sources, this.targets.tree, this.sources.tree
    (heads, _, y), x = sums.y.shape, 0 if queries.x is None else queries.x.shape[2]
    jobs, parts = theirs.counts[shares.SAMPLE_LEVEL] * heads, cdiv(y, block(y, 32))
    exact = sums.y.new_empty(jobs, TILE.value, y), sums.y.new_empty(jobs, 2, TILE.value)
    refuted = sums.y.new_empty(len(ours.ends), heads, dtype=torch.int32)
    launch(
        _sample,
        jobs * parts,
        *(ours.starts, ours.firsts, ours.points, queries.x, theirs.nodes, theirs.firsts, theirs.points, *keys[1:]),
        *(*mask_arguments(field), *exact, heads, x, y),
        **mask_constants(field),
        BLOCK_X=block(x, 32),
        BLOCK_Y=block(y, 32),
        PARTS=parts,
    )
    launch(
        _refute,
        refuted.numel(),
        *(ours.starts, ours.firsts, theirs.firsts, *exact, *sums, centres, *search_arguments(field)[:2]),
        *(this.reaches, this.reaches.shape[1], field.reach, refuted, field.tol, heads, x > 0, values, y, block(y, 32)),
    )
    return refuted
