"""Softmax under a mask, over lists of pairs of tiles."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..call import recording
from ..local import masks
from ..local.sums import Gradients
from ..masked.sums import CERTAIN_SHARE, FIRST_HALVINGS, Bias, Rows, Side
from ..tensors import shares
from ..tree import TILE
from .chunks import MOST, chunks
from .pairs import add_at, tiles
from .search import by_head


def _bounds(bias: Bias, queries: Side, keys: Side) -> Iterator[tuple[slice, slice, Tensor]]:
    """Runs of the queries' tiles, the keys' tiles of their cloud, and the most that log f can be between each two."""
    firsts = [side.tree.firsts[:, 0].tolist() for side in (queries, keys)]
    for start, stop, *theirs in zip(firsts[0], firsts[0][1:], firsts[1], firsts[1][1:], strict=False):
        count = (theirs[1] - theirs[0]) * len(bias.inverses)
        for part in shares(start, stop, MOST // (3 * count)) if count > 0 else ():
            a, b = queries.tree.boxes[:, part, None], keys.tree.boxes[:, None, slice(*theirs)]
            apart = (a[..., :3] - b[..., :3]) + (a[..., 3:6] - b[..., 3:6])
            gaps = (apart.abs() - a[..., 6:9] - b[..., 6:9]).clamp(min=0) * bias.inverses[:, None, None]
            squares = gaps.square().sum(3) * CERTAIN_SHARE
            bounds = (
                (squares <= bias.support).to(squares.dtype).log() if bias.support else masks.LOGS[bias.kind](squares)
            )
            # A tile whose keys are all hidden is out of reach.
            yield (
                part,
                slice(*theirs),
                (bounds / math.log(2)).where(keys.strengths[:, None, slice(*theirs), 1] > -torch.inf, -torch.inf),
            )


def _are_first(bounds: Tensor) -> Tensor:
    """Under a mask that only fades, the nearest tile is among the first, so that every query has some weight."""
    return (bounds >= bounds.amax(2, keepdim=True).clamp(max=-FIRST_HALVINGS)) & (bounds > -torch.inf)


def _may_count(bias: Bias, ours: Tensor, theirs: Tensor, bounds: Tensor) -> Tensor:
    """Which pairs of tiles cannot be left out, given their strengths."""
    logits = bias.logit_scale * ours[:, :, None, 0] * theirs[:, None, :, 0]
    offsets = ours[:, :, None, 1] + theirs[:, None, :, 1] + bias.halvings + math.log2(TILE * bounds.shape[2])
    return bounds + offsets >= -logits if bias.support == 0 else bounds + offsets > -torch.inf


def _listed(ours: slice, theirs: slice, meets: Tensor) -> Tensor:
    """`[3, pairs]`: the head, the queries' tile and the keys' tile."""
    return meets.nonzero().T + torch.tensor([[0], [ours.start], [theirs.start]], device=meets.device)


def _chunks(bias: Bias, queries: Side, keys: Side, listed: Tensor) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Parts of a list, with the float64 offsets query − key along each axis."""
    taps = 1 if bias.coefficients is None else 4 ** (bias.coefficients.dim() - 1)
    channels = max(x.shape[2] for x in keys[1:3] if x is not None)
    for part in chunks(listed, 4 * TILE * max(channels, TILE * taps)):
        at = part.to(queries.tree.points.device)
        here, there = by_head(queries.tree.points, at[0], at[1]), by_head(keys.tree.points, at[0], at[2])
        yield part, list((here[..., None] - there[:, :, None]).unbind(1))


def _in_scales(bias: Bias, heads: Tensor, offsets: list[Tensor], like: Tensor) -> list[Tensor]:
    return [x.to(like) * bias.inverses[heads, axis, None, None] for axis, x in enumerate(offsets)]


def _logs(bias: Bias, heads: Tensor, offsets: list[Tensor], like: Tensor) -> Tensor:
    """log f at some offsets, in the type and on the device of `like`."""
    if bias.ball is not None:
        ball = bias.ball[heads.to(bias.ball.device), :, None, None]
        x, y, z = ((offset * ball[:, axis]).square() for axis, offset in enumerate(offsets))
        return ((x + y + z).sqrt() <= ball[:, 3]).to(like).log()
    if bias.coefficients is not None:
        scaled = _in_scales(bias, heads, offsets, bias.coefficients)
        return masks.at(bias.kind, bias.coefficients, heads[:, None, None], scaled).clamp(min=0).log2().to(like)
    x, y, z = _in_scales(bias, heads, offsets, like)
    return masks.LOGS[bias.kind](x * x + y * y + z * z) / math.log(2)


def _by_tile(numbers: Tensor) -> Tensor:
    return numbers.view(len(numbers), -1, TILE)


def weigh(bias: Bias, queries: Side, keys: Side, rows: Rows, sums: Tensor) -> None:
    """Writes each query's weighted mean of the values to `sums`, and its log-sum to `rows`."""
    peaks = _by_tile(torch.full_like(rows.log_sums, torch.finfo(sums.dtype).min))
    totals, numerators = sums.new_zeros(peaks.shape), tiles(sums.zero_())

    def add(listed: Tensor) -> None:
        for (heads, ours, theirs), offsets in _chunks(bias, queries, keys, listed):
            logits = tiles(queries.x)[heads, ours] @ tiles(keys.x)[heads, theirs].mT * bias.logit_scale
            logits = logits + _logs(bias, heads, offsets, peaks) + _by_tile(rows.hidden)[heads, theirs, None]
            before, places = peaks.clone(), (heads * peaks.shape[1] + ours)[:, None].expand(-1, TILE)
            peaks.flatten(0, 1).scatter_reduce_(0, places, logits.amax(2), "amax")
            factors, weights = (before - peaks).exp2().to(sums), (logits - peaks[heads, ours, :, None]).exp2().to(sums)
            add_at(totals.mul_(factors), heads, ours, weights.sum(2))
            add_at(numerators.mul_(factors[..., None]), heads, ours, weights @ tiles(keys.y)[heads, theirs])

    for ours, theirs, bounds in _bounds(bias, queries, keys):
        add(_listed(ours, theirs, are_first := _are_first(bounds)))
        offsets = (-peaks[:, ours] - totals[:, ours].log2()).nan_to_num(-torch.inf, torch.inf).amax(2).to(sums)
        strengths = torch.stack([queries.strengths[:, ours, 0], offsets], 2)
        add(_listed(ours, theirs, _may_count(bias, strengths, keys.strengths[:, theirs], bounds) & ~are_first))
    numerators.div_(totals.where(totals != 0, 1)[..., None])
    rows.log_sums.copy_((peaks + totals.log2()).where(totals != 0, torch.inf).flatten(1))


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
    """Writes the sorted gradients of the `targets`, which are the keys if it is `mirrored`.

    It also writes each tile's share of the `scales`' gradient, and adds to that of a `table`'s coefficients.
    """
    assert rows.means is not None and rows.pulls is not None
    queries, keys = (sources, targets) if mirrored else (targets, sources)
    # For each query: Σ ds, and along each axis Σ ds · t and Σ p · t, where t is the slope of ln f by ln scale.
    moments = rows.log_sums.new_zeros(*rows.means.shape, 7)
    by_x, by_y, by_positions = (None if x is None else tiles(x.zero_()) for x in to)
    lists = [
        _listed(ours, theirs, _may_count(bias, queries.strengths[:, ours], keys.strengths[:, theirs], bounds))
        for ours, theirs, bounds in _bounds(bias, queries, keys)
    ]
    for (heads, ours, theirs), offsets in (part for one in lists for part in _chunks(bias, queries, keys, one)):
        q, k, pulls = tiles(queries.x)[heads, ours], tiles(keys.x)[heads, theirs], tiles(queries.y)[heads, ours]
        unbiased = q @ k.mT * bias.logit_scale + _by_tile(rows.hidden)[heads, theirs, None]
        unbiased = unbiased - _by_tile(rows.log_sums)[heads, ours, :, None]
        weights = (unbiased + _logs(bias, heads, offsets, unbiased)).exp2().to(q)
        by_weights = pulls @ tiles(keys.y)[heads, theirs].mT - _by_tile(rows.means)[heads, ours, :, None]
        by_logits, places = weights * by_weights, theirs if mirrored else ours
        if by_x is not None:
            add_at(
                by_x,
                heads,
                places,
                (by_logits.mT @ q if mirrored else by_logits @ k) * (bias.logit_scale * math.log(2)),
            )
        if by_y is not None:
            add_at(by_y, heads, places, weights.mT @ pulls)
        if bias.ball is not None or (by_positions is None and scales is None and table is None):
            continue
        scaled = _in_scales(bias, heads, offsets, moments if bias.coefficients is None else q)
        if bias.coefficients is None:
            slopes = _log_slopes(bias, scaled)
            widening = torch.stack([-slope * x for slope, x in zip(slopes, scaled, strict=True)], 3)
            terms = by_logits[..., None].to(moments), by_logits[..., None] * widening, weights[..., None] * widening
            add_at(tiles(moments), heads, ours, torch.cat([term.sum(2) for term in terms], 2))
            by_offsets = [slope * by_logits for slope in slopes]
        else:
            by_offsets = _pull_table(bias, heads, scaled, unbiased.to(q).clamp(max=100).exp2() * by_weights, table)
        if by_positions is not None:
            moves = torch.stack([-x.sum(1) if mirrored else x.sum(2) for x in by_offsets], 2)
            add_at(by_positions, heads, places, moves * bias.inverses[heads, None])
    if scales is not None:
        # Σ ds would be zero but for rounding, which a far query's steep slopes would magnify.
        by_row = moments[..., 1:4] - (moments[..., :1] - rows.pulls[..., None]) * moments[..., 4:]
        scales.copy_(tiles(by_row).sum(2) * bias.inverses[:, None])


def _log_slopes(bias: Bias, scaled: list[Tensor]) -> tuple[Tensor, ...]:
    """The gradient of a curve's ln f at some offsets in scales."""
    x, y, z = leaves = [offset.detach().requires_grad_() for offset in scaled]
    with recording():
        total = masks.LOGS[bias.kind](x * x + y * y + z * z).sum()
    return torch.autograd.grad(total, leaves)


def _pull_table(bias: Bias, heads: Tensor, scaled: list[Tensor], by_values: Tensor, to: Tensor | None) -> list[Tensor]:
    """The gradients of some offsets in scales, from those of a table's values. It adds `to` the coefficients' too."""
    assert bias.coefficients is not None
    *offsets, coefficients = leaves = [x.detach().requires_grad_() for x in (*scaled, bias.coefficients)]
    with recording():
        values = masks.at(bias.kind, coefficients, heads[:, None, None], offsets)
    *by_offsets, by_coefficients = torch.autograd.grad(values, leaves, by_values, materialize_grads=True)
    if to is not None:
        to += by_coefficients
    return by_offsets
