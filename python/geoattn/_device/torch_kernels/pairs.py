"""Tiles of targets against tiles of sources, point by point."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..call import recording
from ..local import masks
from ..local.sums import Field, Gradients, Pass, Sums
from ..tree import TILE
from .chunks import chunks
from .rows import unsort
from .search import Search, by_head


def tiles(matrix: Tensor | None) -> Tensor:
    """A view of a sorted matrix as `[H, tiles, TILE, channels]`."""
    assert matrix is not None
    return matrix.view(len(matrix), -1, TILE, matrix.shape[2])


def add_at(to: Tensor, heads: Tensor, places: Tensor, terms: Tensor) -> None:
    """Adds to entries of the first two axes of a contiguous tensor."""
    to.flatten(0, 1).index_add_(0, places.add(heads, alpha=to.shape[1]), terms.to(to.dtype))


def mask_between(field: Field, heads: Tensor, offsets: list[Tensor], mirrored: bool) -> Tensor:
    """The mask at offsets target − source, in scales, with an entry of `heads` for each matrix."""
    return masks.at(
        field.kind, field.coefficients, heads[:, None, None], [-x for x in offsets] if mirrored else offsets
    )


def _chunks(this: Pass, listed: Tensor, is_sharp: bool) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Parts of a list, as heads, targets and sources, with their offsets along each axis.

    float32 serves unless a tile is very wide beside the scale, or an offset's direction counts however short it is.
    """
    field, trees = this.field, (this.targets.tree, this.sources.tree)
    listed = listed[[0, 2, 1]] if this.mirrored else listed
    boxes = [by_head(tree.boxes, listed[0], nodes) for tree, nodes in zip(trees, listed[1:], strict=True)]
    widths = torch.maximum(*(box[:, 3:6].abs() + box[:, 6:9] for box in boxes)) * field.inverses[listed[0]]
    is_wide = (widths.amax(1) > field.widest) | is_sharp | (field.inverses.dtype == torch.float64)
    channels = max(TILE, *(x.shape[2] for x in this.sources[1:3] if x is not None))
    numbers = TILE * max(channels, TILE * field.taps)
    in_scales = [tree.relative * field.inverses[:, None, :, None].float() for tree in trees]
    apart = ((boxes[0] - boxes[1])[:, :3] * field.inverses[listed[0]])[~is_wide].T
    for part, shifts in zip(chunks(listed[:, ~is_wide], numbers), chunks(apart, numbers), strict=True):
        here, there = in_scales[0][part[0], part[1]] + shifts.T[..., None], in_scales[1][part[0], part[2]]
        yield part, list((here[..., None] - there[:, :, None]).unbind(1))
    for part in chunks(listed[:, is_wide], 4 * numbers):
        at = part.to(trees[0].points.device)
        here, there = (by_head(tree.points, at[0], nodes) for tree, nodes in zip(trees, at[1:], strict=True))
        offsets = (here[..., None] - there[:, :, None]).to(field.inverses.dtype).to(part.device)
        yield part, list(offsets.mul_(field.inverses[part[0], :, None, None]).unbind(1))


def _add_sums(this: Pass, listed: Tensor, sums: Sums) -> None:
    assert this.sources.y is not None and this.sources.extras is not None
    y = tiles(torch.cat([this.sources.y, this.sources.extras.mT], 2))
    totals = sums.y.new_zeros(*tiles(sums.y).shape[:3], y.shape[3])
    for (heads, ours, theirs), offsets in _chunks(this, listed, False):
        weights = mask_between(this.field, heads, offsets, False)
        if this.sources.x is not None:
            weights *= tiles(this.targets.x)[heads, ours] @ tiles(this.sources.x)[heads, theirs].mT
        add_at(totals, heads, ours, weights @ y[heads, theirs])
    sums.y.add_(totals.flatten(1, 2)[..., :-2])
    sums.extras.add_(totals.flatten(1, 2)[..., -2:].mT)


def sum_pairs(this: Pass, sums: Sums) -> None:
    """Adds the tiles in the field's reach to what `gather_sums` wrote, if there are proxies. It clears the reaches."""
    for cleared in [this.reaches, *(() if this.field.levels else sums)]:
        cleared.zero_()
    _add_sums(this, Search.of(this).near(None), sums)


def rescue(this: Pass, sums: Sums, refuted: Tensor | None) -> None:
    """Brings the sums in line with the reaches that have been set: all, or those of the `refuted` clouds and heads."""
    search, tree = Search.of(this), this.targets.tree
    reaches = this.reaches[:, : tree.tiles]
    is_due = (reaches[..., 0] > this.field.reach) | (reaches[..., 1] > 0)
    is_due = is_due if refuted is None else is_due & (refuted[tree.nodes[: tree.tiles, 0]].T > 0)
    if not is_due.any():
        return
    is_anew = (is_due & (reaches[..., 1] > 0)).repeat_interleave(TILE, 1)
    sums.y.masked_fill_(is_anew[..., None], 0)
    sums.extras.masked_fill_(is_anew[:, None], 0)
    listed = search.near(this.reaches)
    listed = listed[:, is_due[listed[0], listed[1]]]
    is_new = (reaches[listed[0], listed[1], 1] > 0) | (search.measure(listed)[0] >= this.field.reach)
    _add_sums(this, listed[:, is_new], sums)


def pull_vectors(this: Pass) -> tuple[Tensor, Tensor]:
    """The whole y of the targets and of the sources in a backward pass."""
    found = []
    for side, are_queries in [(this.targets, not this.mirrored), (this.sources, this.mirrored)]:
        assert side.y is not None and side.extras is not None
        y = torch.cat([side.y, side.extras[:, 0, :, None]], 2)
        found.append(y * side.extras[:, 1, :, None] if are_queries else y)
    return found[0], found[1]


def room_for_scales(this: Pass, _states: Tensor | None) -> Tensor:
    """`[H, shares, 3]`, for `pull_pairs` and `translate_scales` to leave the shares of the scales' gradient in."""
    return torch.zeros_like(this.field.inverses)[:, None]


def room_for_table(coefficients: Tensor) -> Tensor:
    """Zeros, for `pull_pairs` to add the gradient of a table's coefficients to."""
    return torch.zeros_like(coefficients)


def pull_pairs(
    this: Pass, feature_map: str, far: Gradients, to: Gradients, scales: Tensor | None, table: Tensor | None
) -> None:
    """Adds the near tiles' share of the targets' gradients to the `far` one, and writes them in the caller's layout."""
    field, targets, sources = this.field, this.targets, this.sources
    our_y, their_y = map(tiles, pull_vectors(this))
    likes = targets.x, our_y.flatten(1, 2)[..., :-1], our_y.new_empty(len(our_y), targets.tree.tiles * TILE, 3)
    x, y, positions = (
        None if wanted is None or like is None else like.new_zeros(like.shape) if start is None else start
        for wanted, like, start in zip(to, likes, far, strict=True)
    )
    has_geometry = positions is not None or scales is not None or table is not None
    is_sharp = positions is not None and field.has_cusp
    search = Search.of(this)
    near = search.kept("near", lambda: search.near(this.reaches))
    for (heads, ours, theirs), offsets in _chunks(this, near, is_sharp):
        leaves = [offset.requires_grad_(has_geometry) for offset in offsets]
        if table is not None and field.coefficients is not None:
            leaves.append(field.coefficients.detach().requires_grad_())
        with recording():
            mask = mask_between(
                field._replace(coefficients=[field.coefficients, *leaves[3:]][-1]), heads, offsets, this.mirrored
            )
        their_x = None if sources.x is None else tiles(sources.x)[heads, theirs]
        pulls = our_y[heads, ours] @ their_y[heads, theirs].mT
        scores: Tensor | int = 1
        if their_x is not None and (has_geometry or y is not None):
            scores = tiles(targets.x)[heads, ours] @ their_x.mT
        if x is not None and their_x is not None:
            add_at(tiles(x), heads, ours, (pulls * mask) @ their_x)
        if y is not None:
            add_at(tiles(y), heads, ours, (scores * mask) @ their_y[heads, theirs, :, :-1])
        if not has_geometry:
            continue
        slopes = torch.autograd.grad(mask, leaves, pulls.mul_(scores), materialize_grads=True)
        if positions is not None:
            by_offset = torch.stack([slope.sum(2) for slope in slopes[:3]], 2)
            add_at(tiles(positions), heads, ours, by_offset * field.inverses[heads, None])
        if scales is not None:
            add_scales(field, heads, slopes, offsets, scales)
        if table is not None:
            table += slopes[3]
    if scales is not None:
        scales += 0 * field.inverses[:, None]
    if x is not None and targets.x is not None and feature_map != "identity":
        x = x.masked_fill_(targets.x <= 0, 0) if feature_map == "relu" else x * targets.x.clamp(max=1)
    for rows, wanted in zip((x, y, positions), to, strict=True):
        if rows is not None and wanted is not None:
            unsort(targets.tree, rows, wanted)


def add_scales(field: Field, heads: Tensor, slopes: tuple[Tensor, ...], offsets: list[Tensor], scales: Tensor) -> None:
    """Adds to the scales' gradient, from that of the offsets in scales."""
    shares = torch.stack([(slope * offset).sum((1, 2)) for slope, offset in zip(slopes, offsets, strict=False)], 1)
    scales[:, 0].index_add_(0, heads, -shares * field.inverses[heads])
