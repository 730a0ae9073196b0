"""Softmax under a mask: a tile of targets against the tiles of sources whose weight can count, nearest first."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..local.sums import Gradients
from ..masked import sums
from ..masked.sums import Bias, Rows, Side
from .common import block, cdiv, dot, kernel, launch, matrix, store_matrix
from .masks import LOG2_E, inverses_of, log_and_slope, mask_arguments, mask_at, mask_constants
from .pairs import products, rounded_offsets, width_of
from .search import (
    GROUP,
    GROUP_TILES,
    TILE,
    box_at,
    cloud_of,
    count_at,
    count_below,
    geometry_of,
    rows_in_all,
    square_between,
    take_next,
)

_FIRST_HALVINGS, _CERTAIN_SHARE = tl.constexpr(sums.FIRST_HALVINGS), tl.constexpr(sums.CERTAIN_SHARE)

# The groups that a program tests at once, one for each of its threads, and a rank beyond every one of theirs.
_LANES, _NO_RANK = tl.constexpr(128), tl.constexpr(1 << 30)

_INFINITY, _LOWEST = tl.constexpr(float("inf")), tl.constexpr(-1e38)


@triton.jit
def _bounds(squares: tl.tensor, KIND: tl.constexpr, SUPPORT: tl.constexpr) -> tl.tensor:
    """The most that log f can be at some squared gaps. Unless f only fades, it is 0 wherever f may not be."""
    if SUPPORT > 0:
        bounds = tl.where(squares * _CERTAIN_SHARE <= SUPPORT, 0.0, -_INFINITY)
    else:
        bounds, _slope = log_and_slope(squares * _CERTAIN_SHARE, KIND)
    return bounds


@triton.jit
def _meets(bounds: tl.tensor, strengths: tl.tensor, norm: tl.tensor, offset: tl.tensor) -> tl.tensor:
    """Which of some nodes cannot be left out by a tile of this `norm` and `offset`."""
    return bounds + tl.load(strengths) * norm + tl.load(strengths + 1) + offset >= 0


@triton.jit
def _biases(
    our_relative: tl.tensor,
    their_relative: tl.tensor,
    our_points: tl.tensor,
    their_points: tl.tensor,
    our_box: tl.tensor,
    their_box: tl.tensor,
    ix: tl.tensor,
    iy: tl.tensor,
    iz: tl.tensor,
    hidden: tl.tensor,
    coefficients: tl.tensor,
    ball: tl.tensor,
    span: tl.tensor,
    widest: tl.tensor,
    MIRRORED: tl.constexpr,
    IS_SHARP: tl.constexpr,
    KIND: tl.constexpr,
    LX: tl.constexpr,
    LY: tl.constexpr,
    LZ: tl.constexpr,
) -> Any:
    """For a block of pairs: the offsets target − source in scales, their squared lengths, log f less a shift for
    each query, and those shifts.

    float32 serves unless the `span` of the two boxes is too wide, a pair is on a Ball's edge, or the direction of an
    offset counts however short it is.
    """
    KEYS: tl.constexpr = 1 - MIRRORED
    x = rounded_offsets(our_relative, their_relative, our_box, their_box, ix)
    y = rounded_offsets(our_relative + TILE, their_relative + TILE, our_box + 1, their_box + 1, iy)
    z = rounded_offsets(our_relative + 2 * TILE, their_relative + 2 * TILE, our_box + 2, their_box + 2, iz)
    square = x * x + y * y + z * z
    shifts, room = tl.zeros([square.shape[1 - KEYS]], tl.float64), widest - span
    logs = tl.zeros_like(square)
    if KIND == "ball":
        logs = tl.where(square <= 1, 0.0, -_INFINITY)
        room = tl.min(tl.min(tl.abs(square - 1), 1), 0) - 2e-6 * (1 + span)
    elif coefficients is None:
        logs, _slope = log_and_slope(square, KIND)
    if IS_SHARP:
        room = tl.minimum(room, tl.min(tl.min(square, 1), 0) - 1e-4 * span * span)
    if room <= 0:
        exact_x = tl.load(our_points)[:, None] - tl.load(their_points)[None, :]
        exact_y = tl.load(our_points + TILE)[:, None] - tl.load(their_points + TILE)[None, :]
        exact_z = tl.load(our_points + 2 * TILE)[:, None] - tl.load(their_points + 2 * TILE)[None, :]
        if KIND == "ball":
            exact_x, exact_y, exact_z = (
                exact_x * tl.load(ball),
                exact_y * tl.load(ball + 1),
                exact_z * tl.load(ball + 2),
            )
            lengths = tl.sqrt(exact_x * exact_x + exact_y * exact_y + exact_z * exact_z)
            logs = tl.where(lengths <= tl.load(ball + 3), 0.0, -_INFINITY)
        else:
            exact_x, exact_y, exact_z = exact_x * ix, exact_y * iy, exact_z * iz
            x, y, z = exact_x.to(tl.float32), exact_y.to(tl.float32), exact_z.to(tl.float32)
            square = x * x + y * y + z * z
            if KIND == "poisson":
                logs, _slope = log_and_slope(square, KIND)
            elif coefficients is None:
                falls = exact_x * exact_x + exact_y * exact_y + exact_z * exact_z
                falls = (falls * 0.5 if KIND == "gaussian" else tl.sqrt(falls)) - hidden
                least = tl.minimum(tl.min(falls, KEYS), -_LOWEST)
                logs, shifts = (tl.expand_dims(least, KEYS) - falls).to(tl.float32) * LOG2_E, least * -LOG2_E
    if coefficients is not None:
        value, _by_x, _by_y, _by_z, _outward = mask_at(
            square, x, y, z, coefficients, None, 0.0, MIRRORED, KIND, LX, LY, LZ
        )
        logs = tl.log2(tl.maximum(value, 0.0))
    return x, y, z, square, logs + hidden, shifts


@kernel
def _weigh(
    our_firsts: tl.tensor,
    our_boxes: tl.tensor,
    our_relative: tl.tensor,
    our_points: tl.tensor,
    our_x: tl.tensor,
    our_y: tl.tensor,
    our_strengths: tl.tensor,
    our_nodes: tl.tensor,
    their_firsts: tl.tensor,
    their_boxes: tl.tensor,
    their_relative: tl.tensor,
    their_points: tl.tensor,
    their_x: tl.tensor,
    their_y: tl.tensor,
    their_strengths: tl.tensor,
    their_nodes: tl.tensor,
    nodes: tl.tensor,
    inverses: tl.tensor,
    coefficients: tl.tensor,
    table_stride: tl.tensor,
    ball: tl.tensor,
    logit_scale: tl.tensor,
    halvings: tl.tensor,
    widest: tl.tensor,
    heads: tl.tensor,
    hidden: tl.tensor,
    log_sums: tl.tensor,
    means: tl.tensor,
    by_log_sums: tl.tensor,
    to_x: tl.tensor,
    to_y: tl.tensor,
    to_positions: tl.tensor,
    scales: tl.tensor,
    table: tl.tensor,
    MIRRORED: tl.constexpr,
    SWEEPS: tl.constexpr,
    SUPPORT: tl.constexpr,
    BY_AXIS: tl.constexpr,
    IS_SHARP: tl.constexpr,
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

    Without `means` it is the forward pass, which writes the `log_sums`, and the outputs `to_y`.
    """
    KEYS: tl.constexpr = 1 - MIRRORED
    program, part = tl.program_id(0) // PARTS, tl.program_id(0) % PARTS
    tile, head = program // heads, (program % heads).to(tl.int64)
    cloud, within, places = tl.load(nodes + 4 * tile), tl.load(nodes + 4 * tile + 1), tl.arange(0, TILE)
    our_firsts, our_boxes = cloud_of(our_firsts, our_boxes, cloud, head)
    their_firsts, their_boxes = cloud_of(their_firsts, their_boxes, cloud, head)
    ix, iy, iz = inverses_of(inverses, head)
    our_box, our_place = box_at(our_boxes, our_firsts, 0, within), geometry_of(our_firsts, head, tile)
    our_relative += our_place * (3 * TILE) + places
    our_points += our_place * (3 * TILE) + places
    rows, their_rows = head * rows_in_all(our_firsts) + tile * TILE + places, rows_in_all(their_firsts)
    tiles, groups = count_at(their_firsts, 0), count_at(their_firsts, GROUP)
    our_strengths += (head * our_nodes + tile) * 2
    their_strengths += head * their_nodes * 2
    norm = tl.load(our_strengths) * logit_scale
    # What is left out is shared among the keys of the cloud.
    halvings += tl.log2(tl.maximum(count_at(our_firsts, 0) if MIRRORED else tiles, 1).to(tl.float32) * TILE)
    if coefficients is not None:
        coefficients += head * table_stride
    if table is not None:
        table += head * table_stride
    if ball is not None:
        ball += head * 4
    xs, ys = part * BLOCK_X + tl.arange(0, BLOCK_X), part * BLOCK_Y + tl.arange(0, BLOCK_Y)
    sum_x, sum_y = tl.zeros([TILE, BLOCK_X], tl.float32), tl.zeros([TILE, BLOCK_Y], tl.float32)
    zeros, peaks = tl.zeros([TILE], tl.float32), tl.full([TILE], _LOWEST, tl.float64)
    totals, along_x, along_y, along_z = zeros, zeros, zeros, zeros
    wider_x, wider_y, wider_z, usual_x, usual_y, usual_z = zeros, zeros, zeros, zeros, zeros, zeros

    # Of two sweeps, the first takes the near tiles whatever their strength, and the second only others.
    for sweep in range(SWEEPS):
        for first_group in range(0, groups, _LANES):
            lanes = first_group + tl.arange(0, _LANES)
            tried = tl.minimum(lanes, groups - 1)
            squares = square_between(our_box, box_at(their_boxes, their_firsts, GROUP, tried), ix, iy, iz)
            offset = _offset(our_strengths, peaks, totals, halvings, SWEEPS, SUPPORT)
            # A group's gap may round to more than that of a tile within it.
            bounds = _bounds(squares * _CERTAIN_SHARE, KIND, SUPPORT)
            is_due = _meets(bounds, their_strengths + 2 * (tl.load(their_firsts + GROUP) + tried), norm, offset)
            if SWEEPS == 2:
                is_due &= bounds >= -_FIRST_HALVINGS - 1 - sweep * -_LOWEST
            ranks = (tl.abs(squares).to(tl.int32, bitcast=True) >> 16) * _LANES + tl.arange(0, _LANES)
            waiting = tl.where((lanes < groups) & is_due, ranks, _NO_RANK)
            for _group in range(count_below(waiting, _NO_RANK)):
                rank, waiting = take_next(waiting, _NO_RANK)
                members = (first_group + rank % _LANES) * GROUP_TILES + tl.arange(0, GROUP_TILES)
                sources = tl.minimum(members, tiles - 1)
                boxes = box_at(their_boxes, their_firsts, 0, sources)
                tile_bounds = _bounds(square_between(our_box, boxes, ix, iy, iz), KIND, SUPPORT)
                tile_offset = _offset(our_strengths, peaks, totals, halvings, SWEEPS, SUPPORT)
                meets = _meets(tile_bounds, their_strengths + 2 * (tl.load(their_firsts) + sources), norm, tile_offset)
                if SWEEPS == 2:
                    meets &= (tile_bounds < -_FIRST_HALVINGS).to(tl.int32) == sweep
                due = tl.where((members < tiles) & meets, members, tiles)
                for _source in range(count_below(due, tiles)):
                    source, due = take_next(due, tiles)
                    their_tile, their_box = tl.load(their_firsts) + source, box_at(their_boxes, their_firsts, 0, source)
                    span = tl.sqrt(square_between(our_box, their_box, ix, iy, iz))
                    span += 2 * (width_of(our_box, ix, iy, iz) + width_of(their_box, ix, iy, iz))
                    for first_column in range(0, TILE, COLUMNS):
                        within_tile = first_column + tl.arange(0, COLUMNS)
                        columns = head * their_rows + their_tile * TILE + within_tile
                        at = geometry_of(their_firsts, head, their_tile) * (3 * TILE) + within_tile
                        if MIRRORED:
                            keys, queries = rows[:, None], columns
                        else:
                            keys, queries = columns[None, :], rows
                        hiding = tl.load(hidden + keys)
                        x, y, z, square, logs, shifts = _biases(
                            our_relative, their_relative + at, our_points, their_points + at, our_box, their_box,
                            ix, iy, iz, hiding, coefficients, ball, span, widest, MIRRORED, IS_SHARP, KIND, LX, LY, LZ,
                        )  # fmt: skip
                        logits = products(our_x, their_x, rows, columns, X, BLOCK_X, PRODUCTS) * logit_scale
                        if means is None:
                            logits += logs
                            before, peaks = peaks, tl.maximum(peaks, shifts + tl.max(logits, 1))
                            weights = tl.exp2(logits + (shifts - peaks).to(tl.float32)[:, None])
                            factors = tl.exp2((before - peaks).to(tl.float32))
                            totals = totals * factors + tl.sum(weights, 1)
                            sum_y = dot(weights, matrix(their_y, columns, ys, Y), sum_y * factors[:, None], PRODUCTS)
                        else:
                            logits += tl.expand_dims((shifts - tl.load(log_sums + queries)).to(tl.float32), KEYS)
                            weights = tl.exp2(logits + logs)
                            by_weights = products(our_y, their_y, rows, columns, Y, BLOCK_Y, PRODUCTS)
                            by_weights -= tl.expand_dims(tl.load(means + queries), KEYS)
                            by_logits = weights * by_weights
                            if to_x is not None:
                                sum_x = dot(by_logits, matrix(their_x, columns, xs, X), sum_x, PRODUCTS)
                            if to_y is not None:
                                sum_y = dot(weights, matrix(their_y, columns, ys, Y), sum_y, PRODUCTS)
                            if coefficients is not None:
                                # A table may be zero where it has a slope.
                                pulls = tl.exp2(tl.minimum(logits, 100.0) + hiding) * by_weights
                                _value, by_x, by_y, by_z, _outward = mask_at(
                                    square, x, y, z, coefficients, table, pulls, MIRRORED, KIND, LX, LY, LZ
                                )
                            else:
                                _logs, slope = log_and_slope(square, KIND)
                                pulls, by_x, by_y, by_z = by_logits, slope * x, slope * y, slope * z
                            if to_positions is not None:
                                along_x, along_y = along_x + tl.sum(pulls * by_x, 1), along_y + tl.sum(pulls * by_y, 1)
                                along_z += tl.sum(pulls * by_z, 1)
                            if scales is not None:
                                totals += tl.sum(by_logits, 1)
                                outward = by_x * x if BY_AXIS else slope * square
                                wider_x += tl.sum(by_logits * outward, 1)
                                usual_x += tl.sum(weights * outward, 1)
                                if BY_AXIS:
                                    wider_y += tl.sum(by_logits * (by_y * y), 1)
                                    usual_y += tl.sum(weights * (by_y * y), 1)
                                    wider_z += tl.sum(by_logits * (by_z * z), 1)
                                    usual_z += tl.sum(weights * (by_z * z), 1)

    is_first, axes = places + TILE * part < TILE, tl.arange(0, 4)
    if means is None:
        tl.store(log_sums + rows, tl.where(totals == 0, _INFINITY, peaks + tl.log2(totals)), is_first)
        sum_y *= (1 / tl.where(totals == 0, 1.0, totals))[:, None]
    if to_x is not None:
        store_matrix(to_x, rows, xs, sum_x * (logit_scale / LOG2_E), X)
    if to_y is not None:
        store_matrix(to_y, rows, ys, sum_y, Y)
    if to_positions is not None:
        moves = tl.where(axes[None, :] == 1, (along_y * iy)[:, None], (along_z * iz)[:, None])
        moves = tl.where(axes[None, :] == 0, (along_x * ix)[:, None], moves)
        tl.store(to_positions + rows[:, None] * 3 + axes[None, :], moves, is_first[:, None] & (axes < 3)[None, :])
    if scales is not None:
        # A row's logits' gradients add up to that of its log-sum but for rounding, which steep slopes would magnify.
        drift = totals - tl.load(by_log_sums + rows)
        wider = tl.where(
            axes == 1, tl.sum(wider_y - drift * usual_y, 0) * iy, tl.sum(wider_z - drift * usual_z, 0) * iz
        )
        wider = tl.where(axes == 0, tl.sum(wider_x - drift * usual_x, 0) * ix, wider)
        tl.store(scales + (head * (rows_in_all(our_firsts) // TILE) + tile) * 3 + axes, -wider, axes + 3 * part < 3)


@triton.jit
def _offset(
    strengths: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    halvings: tl.tensor,
    SWEEPS: tl.constexpr,
    SUPPORT: tl.constexpr,
) -> tl.tensor:
    """A tile's offset for `_meets`: from its rows' sums so far in two sweeps, and otherwise from its strength."""
    if SWEEPS == 2:
        needed = (-peaks - tl.log2(totals)).to(tl.float32)
        offset = tl.max(tl.where(needed == needed, needed, -_INFINITY), 0)
    else:
        offset = tl.load(strengths + 1)
    return offset + (-_LOWEST if SUPPORT > 0 else halvings)


def _side(side: Side) -> tuple[Any, ...]:
    return side.tree.firsts, side.tree.boxes, side.tree.relative, side.tree.points, *side[1:], len(side.tree.nodes)


def pull_weights(
    bias: Bias,
    targets: Side,
    sources: Side,
    rows: Rows,
    mirrored: bool,
    to: Gradients,
    scales: Tensor | None,
    table: Tensor | None,
) -> None:
    assert sources.y is not None
    is_half, heads, x, y = bias.products in ("bf16", "fp16"), len(bias.inverses), sources.x.shape[2], sources.y.shape[2]
    block_x, block_y = block(x, 64 if is_half else 32), block(y, 64 if is_half else 32)
    parts = max(1, cdiv(x, block_x) * (to.x is not None), cdiv(y, block_y) * (to.y is not None))
    launch(
        _weigh,
        targets.tree.tiles * heads * parts,
        *_side(targets),
        *_side(sources),
        *(targets.tree.nodes, *mask_arguments(bias), bias.ball, bias.logit_scale, bias.halvings),
        # Up to this span, in scales, float32 gives a Gaussian's logarithm to a tenth of the tolerance.
        (1e6 * bias.tol) ** 0.5,
        *(heads, *rows, *to, scales, table),
        MIRRORED=mirrored,
        SWEEPS=2 if rows.means is None and bias.support == 0 else 1,
        SUPPORT=bias.support,
        BY_AXIS=not bias.is_isotropic,
        IS_SHARP=to.positions is not None and bias.kind in ("laplace", "radial"),
        X=x,
        Y=y,
        **mask_constants(bias),
        PRODUCTS=bias.products,
        COLUMNS=16,
        BLOCK_X=block_x,
        BLOCK_Y=block_y,
        PARTS=parts,
        num_stages=1,
        # For sm_80 the assembler would otherwise spill registers to fit a third program.
        maxnreg=255,
        # A fused product could put a key on the other side of a Ball's edge than the CPU does.
        enable_fp_fusion=bias.ball is None,
    )


def weigh(bias: Bias, queries: Side, keys: Side, rows: Rows, sums: Tensor) -> None:
    pull_weights(bias, queries, keys, rows, False, Gradients(y=sums), None, None)
