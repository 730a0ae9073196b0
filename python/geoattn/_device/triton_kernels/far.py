"""Far nodes, which meet through their proxies. A program of `_spread` or `_translate` has one part of one slot."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..local import proxies
from ..local.sums import Field, Gradients, Locals, Pass, Sums
from .common import block, cdiv, dot, kernel, launch, matrix, store_matrix
from .masks import inverses_of, mask_arguments, mask_at, mask_constants
from .search import (
    TILE,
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

_PROXIES, _DEGREE = tl.constexpr(proxies.COUNT), tl.constexpr(proxies.DEGREE)

# The nodes that a program tests at once, one for each of its threads.
_LANES = tl.constexpr(128)


@triton.jit
def _slot(slots: tl.tensor, nodes: tl.tensor, heads: tl.tensor, PARTS: tl.constexpr) -> Any:
    """This program's slot, head and part, and the cloud, the number within it and the level of the slot's node."""
    program = tl.program_id(0) // PARTS
    node = nodes + 4 * tl.load(slots + program // heads)
    head = (program % heads).to(tl.int64)
    return program // heads, head, tl.program_id(0) % PARTS, tl.load(node), tl.load(node + 1), tl.load(node + 2)


@triton.jit
def _partners(
    our_boxes: tl.tensor,
    our_firsts: tl.tensor,
    within: tl.tensor,
    their_boxes: tl.tensor,
    their_firsts: tl.tensor,
    first: tl.tensor,
    envelopes: tl.tensor,
    ix: tl.tensor,
    iy: tl.tensor,
    iz: tl.tensor,
    level: tl.tensor,
    high: tl.tensor,
) -> tl.tensor:
    """Of the other side's nodes from `first` on: those that are far from ours and under no other far pair, and in place
    of the rest their count."""
    lanes, count = first + tl.arange(0, _LANES), count_at(their_firsts, level)
    tile, tiles = within << 2 * level, tl.minimum(lanes, count - 1) << 2 * level
    here = far_errors(
        our_boxes, our_firsts, tile, their_boxes, their_firsts, tiles, envelopes, ix, iy, iz, level, level + 1, None
    )
    above = far_errors(
        our_boxes, our_firsts, tile, their_boxes, their_firsts, tiles, envelopes, ix, iy, iz, level + 1, high, None
    )
    return tl.where((lanes < count) & (here >= 0) & (above < 0), lanes, count)


@triton.jit
def _chebyshev(relative: tl.tensor, tile: tl.tensor, box: tl.tensor, degrees: tl.tensor) -> tl.tensor:
    """Along one axis, the polynomials of these degrees at a tile's points in a box. The two arrays broadcast."""
    centred = relative + ((tl.load(tile) - tl.load(box)) - tl.load(box + 3))
    u = tl.minimum(tl.maximum(centred / tl.maximum(tl.load(box + 6), 1e-30), -1.0), 1.0)
    before, last, found = 0 * u + 1, u, tl.where(degrees == 0, 1.0, u)
    for degree in tl.static_range(2, _DEGREE + 1):
        before, last = last, 2 * u * last - before
        found = tl.where(degrees == degree, last, found)
    return found


@triton.jit
def _terms(relative: tl.tensor, tile: tl.tensor, box: tl.tensor, degrees: tl.tensor) -> tl.tensor:
    """Every term at every point of a tile, from pointers to the first axis of each, which broadcast."""
    found = _chebyshev(tl.load(relative), tile, box, tl.load(degrees))
    found *= _chebyshev(tl.load(relative + TILE), tile + 1, box + 1, tl.load(degrees + _PROXIES))
    return found * _chebyshev(tl.load(relative + 2 * TILE), tile + 2, box + 2, tl.load(degrees + 2 * _PROXIES))


@triton.jit
def _refit(fit: tl.tensor, values: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    """A product with the fit, which has entries of both signs, and so is never taken in half precision."""
    return dot(tl.load(fit), values, tl.zeros_like(values), "full" if PRODUCTS == "full" else "tf32")


@kernel
def _spread(
    slots: tl.tensor,
    nodes: tl.tensor,
    our_firsts: tl.tensor,
    our_boxes: tl.tensor,
    their_firsts: tl.tensor,
    their_boxes: tl.tensor,
    inverses: tl.tensor,
    envelopes: tl.tensor,
    envelope_stride: tl.tensor,
    high: tl.tensor,
    heads: tl.tensor,
    our_slots: tl.tensor,
    relative: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    extras: tl.tensor,
    reaches: tl.tensor,
    node_count: tl.tensor,
    degrees: tl.tensor,
    fit: tl.tensor,
    states: tl.tensor,
    X: tl.constexpr,
    Y: tl.constexpr,
    VALUES: tl.constexpr,
    EXTRAS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PRODUCTS: tl.constexpr,
    BLOCK: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """With `reaches`, the sources are queries."""
    slot, head, part, cloud, within, level = _slot(slots, nodes, heads, PARTS)
    our_firsts, our_boxes = cloud_of(our_firsts, our_boxes, cloud, head)
    their_firsts, their_boxes = cloud_of(their_firsts, their_boxes, cloud, head)
    ix, iy, iz = inverses_of(inverses, head)
    count, envelopes = count_at(their_firsts, level), envelopes + head * envelope_stride
    first, partner = 0 * count, count
    while (first < count) & (partner == count):
        found = _partners(
            our_boxes, our_firsts, within, their_boxes, their_firsts, first, envelopes, ix, iy, iz, level, high
        )
        first, partner = first + _LANES, tl.min(found, 0)
    if partner == count:
        return

    channels, places, terms = part * BLOCK + tl.arange(0, BLOCK), tl.arange(0, TILE), tl.arange(0, _PROXIES)
    column, box, all_rows = (
        (channels // X)[None, :],
        box_at(our_boxes, our_firsts, level, within),
        rows_in_all(our_firsts),
    )
    moments, extras = tl.zeros([_PROXIES, BLOCK], tl.float32), extras + head * all_rows
    for member in range(within << 2 * level, tl.minimum((within + 1) << 2 * level, count_at(our_firsts, 0))):
        tile = tl.load(our_firsts) + member
        rows = (head * all_rows + tile * TILE + places)[:, None]
        values = tl.load(y + rows * Y + column, column < VALUES, 0.0).to(tl.float32)
        values = tl.where(column == VALUES, tl.load(extras + rows), values)
        if EXTRAS > 1:
            values = tl.where(column == VALUES + 1, tl.load(extras + all_rows + rows), values)
        if reaches is not None:
            is_off = tl.load(reaches + (head * node_count + tile) * 2 + 1) + 0 * rows > 0
            values *= tl.where(is_off, 0.0, tl.load(extras + all_rows + rows))
        if x is not None:
            values *= tl.load(x + rows * X + (channels % X)[None, :]).to(tl.float32)
        points = relative + geometry_of(our_firsts, head, tile) * (3 * TILE) + places[None, :]
        weights = _terms(points, box_at(our_boxes, our_firsts, 0, member), box, degrees + terms[:, None])
        moments = dot(weights.to(tl.float16) if PRODUCTS == "fp16" else weights, values, moments, PRODUCTS)
    on_proxies = _refit(fit + terms[None, :] * _PROXIES + terms[:, None], moments, PRODUCTS)
    store_matrix(states, (head * our_slots + slot) * _PROXIES + terms, channels, on_proxies, CHANNELS)


@triton.jit
def _offsets(ours: tl.tensor, theirs: tl.tensor, rows: tl.tensor, columns: tl.tensor, inverse: tl.tensor) -> tl.tensor:
    """Target − source between two boxes' proxies along one axis, in scales, from pointers to the proxies' places."""
    apart = (tl.load(ours) - tl.load(theirs)) + (tl.load(ours + 3) - tl.load(theirs + 3))
    here = (apart + tl.load(ours + 6) * tl.load(rows)) * inverse
    return here[:, None] - tl.load(columns)[None, :] * (tl.load(theirs + 6) * inverse)


@kernel
def _translate(
    slots: tl.tensor,
    nodes: tl.tensor,
    our_firsts: tl.tensor,
    our_boxes: tl.tensor,
    their_firsts: tl.tensor,
    their_boxes: tl.tensor,
    inverses: tl.tensor,
    envelopes: tl.tensor,
    envelope_stride: tl.tensor,
    high: tl.tensor,
    heads: tl.tensor,
    our_slots: tl.tensor,
    coefficients: tl.tensor,
    table_stride: tl.tensor,
    their_nodes: tl.tensor,
    their_slots: tl.tensor,
    states: tl.tensor,
    points: tl.tensor,
    fit: tl.tensor,
    to: tl.tensor,
    is_used: tl.tensor,
    our_states: tl.tensor,
    shares: tl.tensor,
    first_share: tl.tensor,
    AXIS: tl.constexpr,
    BY_AXIS: tl.constexpr,
    MIRRORED: tl.constexpr,
    KIND: tl.constexpr,
    LX: tl.constexpr,
    LY: tl.constexpr,
    LZ: tl.constexpr,
    CHANNELS: tl.constexpr,
    PRODUCTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """With `our_states`, it writes a share of the scales' gradient `to` those, and no locals."""
    slot, head, part, cloud, within, level = _slot(slots, nodes, heads, PARTS)
    our_firsts, our_boxes = cloud_of(our_firsts, our_boxes, cloud, head)
    their_firsts, their_boxes = cloud_of(their_firsts, their_boxes, cloud, head)
    ix, iy, iz = inverses_of(inverses, head)
    count, envelopes = count_at(their_firsts, level), envelopes + head * envelope_stride
    if coefficients is not None:
        coefficients += head * table_stride
    channels, terms = part * BLOCK + tl.arange(0, BLOCK), tl.arange(0, _PROXIES)
    ours, rows = box_at(our_boxes, our_firsts, level, within), (head * our_slots + slot) * _PROXIES + terms
    field, zeros, partners = tl.zeros([_PROXIES, BLOCK], tl.float32), tl.zeros([_PROXIES], tl.float32), 0 * count
    wider_x, wider_y, wider_z = zeros, zeros, zeros
    for first in range(0, count, _LANES):
        waiting = _partners(
            our_boxes, our_firsts, within, their_boxes, their_firsts, first, envelopes, ix, iy, iz, level, high
        )
        partners += count_below(waiting, count)
        for _partner in range(count_below(waiting, count)):
            partner, waiting = take_next(waiting, count)
            theirs = box_at(their_boxes, their_firsts, level, partner)
            their_slot = head * their_slots + tl.load(their_nodes + 4 * (tl.load(their_firsts + level) + partner) + 3)
            for first_column in range(0, _PROXIES, COLUMNS):
                columns = first_column + tl.arange(0, COLUMNS)
                here, there = points + terms, points + columns
                x = _offsets(ours, theirs, here, there, ix)
                y = _offsets(ours + 1, theirs + 1, here + _PROXIES, there + _PROXIES, iy)
                z = _offsets(ours + 2, theirs + 2, here + 2 * _PROXIES, there + 2 * _PROXIES, iz)
                value, by_x, by_y, by_z, outward = mask_at(
                    x * x + y * y + z * z, x, y, z, coefficients, None, None, MIRRORED, KIND, LX, LY, LZ
                )
                state = matrix(states, their_slot * _PROXIES + columns, channels, CHANNELS)
                if our_states is None:
                    if AXIS is not None:
                        value = by_x * ix if AXIS == 0 else by_y * iy if AXIS == 1 else by_z * iz
                    field = dot(value, state, field, PRODUCTS)
                else:
                    # Both operands' channels differ widely in size, which no unit for a whole row could follow.
                    by_mask = dot(
                        matrix(our_states, rows, channels, CHANNELS), tl.trans(state), tl.zeros_like(value),
                        "tf32" if PRODUCTS == "fp16" else PRODUCTS,
                    )  # fmt: skip
                    if BY_AXIS:
                        wider_x += tl.sum(by_mask * by_x * x, 1)
                        wider_y += tl.sum(by_mask * by_y * y, 1)
                        wider_z += tl.sum(by_mask * by_z * z, 1)
                    else:
                        wider_x += tl.sum(by_mask * outward, 1)
    if our_states is None:
        if part == 0:
            tl.store(is_used + head * our_slots + slot, partners)
        if partners > 0:
            fitted = _refit(fit + terms[:, None] * _PROXIES + terms[None, :], field, PRODUCTS)
            store_matrix(to, rows, channels, fitted, CHANNELS)
    else:
        axes = tl.arange(0, 4)
        wider = tl.where(axes == 1, tl.sum(wider_y, 0) * iy, tl.sum(wider_z, 0) * iz)
        wider = tl.where(axes == 0, tl.sum(wider_x, 0) * ix, wider)
        tl.store(to + (head * shares + first_share + slot * PARTS + part) * 3 + axes, -wider, axes < 3)


@kernel
def _gather(
    nodes: tl.tensor,
    firsts: tl.tensor,
    boxes: tl.tensor,
    relative: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    extras: tl.tensor,
    reaches: tl.tensor,
    node_count: tl.tensor,
    degrees: tl.tensor,
    fitted: tl.tensor,
    is_used: tl.tensor,
    our_slots: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    heads: tl.tensor,
    to_x: tl.tensor,
    to_y: tl.tensor,
    to_extras: tl.tensor,
    to_positions: tl.tensor,
    X: tl.constexpr,
    Y: tl.constexpr,
    VALUES: tl.constexpr,
    CHANNELS: tl.constexpr,
    PRODUCTS: tl.constexpr,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    """A program has one tile of one head, and adds each level's field to the results, which it first clears.

    With `reaches`, the targets are the queries of a backward pass. `to_positions` points at one axis.
    """
    tile, head = tl.program_id(0) // heads, (tl.program_id(0) % heads).to(tl.int64)
    firsts, boxes = cloud_of(firsts, boxes, tl.load(nodes + 4 * tile), head)
    within, places, terms = tl.load(nodes + 4 * tile + 1), tl.arange(0, TILE), tl.arange(0, _PROXIES)
    all_rows, points = rows_in_all(firsts), relative + geometry_of(firsts, head, tile) * (3 * TILE) + places[:, None]
    rows, zeros, is_on = head * all_rows + tile * TILE + places, tl.zeros([TILE], tl.float32), tile >= 0
    weight_sums, size_sums, moves, factors = zeros, zeros, zeros, zeros + 1
    if reaches is not None:
        is_on = tl.load(reaches + (head * node_count + tile) * 2 + 1) == 0
        factors = tl.load(extras + (head + 1) * all_rows + rows)
    if to_x is not None:
        for first in range(0, X, BLOCK_X):
            store_matrix(to_x, rows, first + tl.arange(0, BLOCK_X), tl.zeros([TILE, BLOCK_X], tl.float32), X)
    if to_y is not None:
        for first in range(0, Y, BLOCK_Y):
            store_matrix(to_y, rows, first + tl.arange(0, BLOCK_Y), tl.zeros([TILE, BLOCK_Y], tl.float32), Y)

    for level in range(low, high):
        slot = tl.load(nodes + 4 * (tl.load(firsts + level) + (within >> 2 * level)) + 3)
        if is_on & (slot >= 0) & (tl.load(is_used + head * our_slots + tl.maximum(slot, 0)) > 0):
            box = box_at(boxes, firsts, level, within >> 2 * level)
            weights = _terms(points, box_at(boxes, firsts, 0, within), box, degrees + terms[None, :])
            weights = weights.to(tl.float16) if PRODUCTS == "fp16" else weights
            state = fitted + ((head * our_slots + slot) * _PROXIES + terms[:, None]) * CHANNELS
            for first_x in range(0, X, BLOCK_X):
                xs, by_x = first_x + tl.arange(0, BLOCK_X), tl.zeros([TILE, BLOCK_X], tl.float32)
                if x is not None:
                    features = matrix(x, rows, xs, X).to(tl.float32)
                for first_y in range(0, VALUES + 1 + (to_extras is not None), BLOCK_Y):
                    ys, by_y = first_y + tl.arange(0, BLOCK_Y), tl.zeros([TILE, BLOCK_Y], tl.float32)
                    if to_extras is None:
                        pulls = matrix(y, rows, ys, Y).to(tl.float32)
                        pulls = tl.where(
                            ys[None, :] == VALUES, tl.load(extras + head * all_rows + rows)[:, None], pulls
                        )
                    if x is None:
                        exists = (ys < VALUES + 1 + (to_extras is not None))[None, :]
                        by_y = dot(weights, tl.load(state + ys[None, :], exists, 0.0), by_y, PRODUCTS)
                    else:
                        for column in range(
                            first_y, tl.minimum(first_y + BLOCK_Y, VALUES + 1 + (to_extras is not None))
                        ):
                            fitted_x = tl.load(state + column * X + xs[None, :], (xs < X)[None, :], 0.0)
                            field, is_here = (
                                dot(weights, fitted_x, tl.zeros_like(by_x), PRODUCTS),
                                ys[None, :] == column,
                            )
                            by_y = tl.where(is_here, tl.sum(field * features, 1)[:, None], by_y)
                            if to_x is not None:
                                by_x += field * tl.sum(tl.where(is_here, pulls, 0.0), 1)[:, None]
                    if to_y is not None:
                        _add_to(to_y, rows, ys, tl.where(ys[None, :] < VALUES, by_y, 0.0), Y)
                    if to_extras is not None:
                        weight_sums += tl.sum(tl.where(ys[None, :] == VALUES, by_y, 0.0), 1)
                        size_sums += tl.sum(tl.where(ys[None, :] == VALUES + 1, by_y, 0.0), 1)
                    if to_positions is not None:
                        moves += tl.sum(by_y * pulls, 1)
                if to_x is not None:
                    _add_to(to_x, rows, xs, by_x * factors[:, None], X)
    if to_extras is not None:
        tl.store(to_extras + head * all_rows + rows, weight_sums)
        tl.store(to_extras + (head + 1) * all_rows + rows, size_sums)
    if to_positions is not None:
        tl.store(to_positions + 3 * rows, moves * factors)


@triton.jit
def _add_to(entries: tl.tensor, rows: tl.tensor, channels: tl.tensor, values: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Adds to rows that only this program writes. Another of its threads may have stored an entry, or be loading it."""
    tl.debug_barrier()
    values += matrix(entries, rows, channels, WIDTH)
    tl.debug_barrier()
    store_matrix(entries, rows, channels, values, WIDTH)


def chunks_of(field: Field, states: Tensor) -> tuple[int, int]:
    """The channels of a state that one program takes, and so the programs for a slot."""
    size = block(states.shape[3], 128 if field.products == "bf16" and field.coefficients is None else 32)
    return size, cdiv(states.shape[3], size)


def _of_slots(this: Pass, of_targets: bool) -> tuple[Any, ...]:
    """The arguments that `_spread` and `_translate` start with, for the slots of one side. The last is their number."""
    trees, field = (this.targets.tree, this.sources.tree), this.field
    ours, theirs = trees if of_targets else reversed(trees)
    envelopes, stride, low, high = search_arguments(field)
    boxes = ours.firsts, ours.boxes, theirs.firsts, theirs.boxes
    return (
        ours.slots,
        ours.nodes,
        *boxes,
        field.inverses,
        envelopes,
        stride,
        high,
        len(field.inverses),
        ours.slot_counts[low],
    )


def spread(this: Pass, values: int, extras: int, states: Tensor) -> None:
    sources, size, shared = this.sources, min(chunks_of(this.field, states)[0], 64), _of_slots(this, False)
    parts = cdiv(states.shape[3], size)
    assert sources.y is not None
    reaches = this.reaches if this.mirrored else None, this.reaches.shape[1]
    arguments = *shared, sources.tree.relative, *sources[1:], *reaches, *proxies.proxies(states.device)[1:], states
    widths = 1 if sources.x is None else sources.x.shape[2], sources.y.shape[2], values, extras, states.shape[3]
    launch(_spread, shared[-1] * len(states) * parts, *arguments, *widths, this.field.products, size, parts)


def _launch_translate(this: Pass, states: Tensor, axis: int | None, *results: Any) -> None:
    field, (size, parts), shared = this.field, chunks_of(this.field, states), _of_slots(this, True)
    points, _, fit = proxies.proxies(states.device)
    launch(
        _translate,
        shared[-1] * len(states) * parts,
        *(*shared, *mask_arguments(field)[1:], this.sources.tree.nodes, states.shape[1], states, points, fit, *results),
        AXIS=axis,
        BY_AXIS=not field.is_isotropic,
        MIRRORED=this.mirrored,
        **mask_constants(field),
        CHANNELS=states.shape[3],
        PRODUCTS=field.products,
        COLUMNS=16 if field.coefficients is not None else 64 if field.products == "bf16" else 32,
        BLOCK=size,
        PARTS=parts,
        num_stages=1,
    )


def translate(this: Pass, states: Tensor, to: Locals, axis: int | None) -> None:
    _launch_translate(this, states, axis, *to, None, 0, 0)


def translate_scales(this: Pass, of_keys: Tensor, of_queries: Tensor, scales: Tensor) -> None:
    _launch_translate(this, of_keys, None, scales, None, of_queries, scales.shape[1], this.targets.tree.tiles)


def _launch_gather(this: Pass, found: Locals, values: int, reaches: Tensor | None, *results: Tensor | None) -> None:
    targets, tree, field, heads = this.targets, this.targets.tree, this.field, len(found.terms)
    assert this.sources.y is not None
    x, y = 1 if targets.x is None else targets.x.shape[2], this.sources.y.shape[2]
    launch(
        _gather,
        tree.tiles * heads,
        *(tree.nodes, tree.firsts, tree.boxes, tree.relative, *targets[1:], reaches, this.reaches.shape[1]),
        *(proxies.proxies(found.terms.device).degrees, *found, found.terms.shape[1]),
        *(field.levels.start, field.levels.stop, heads, *results),
        *(x, y, values, found.terms.shape[3], field.products, block(x, 32), 16 if x > 1 else block(y, 32)),
    )


def gather_sums(this: Pass, found: Locals, values: int, sums: Sums) -> None:
    _launch_gather(this, found, values, None, None, *sums, None)


def gather_gradients(this: Pass, found: Locals, values: int, to: Gradients, axis: int) -> None:
    positions = None if to.positions is None else to.positions[..., axis]
    _launch_gather(this, found, values, None if this.mirrored else this.reaches, to.x, to.y, None, positions)
