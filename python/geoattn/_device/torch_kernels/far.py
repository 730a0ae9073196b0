"""Far nodes, which meet through their proxies."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..call import recording
from ..local.proxies import COUNT, proxies
from ..local.sums import Gradients, Locals, Pass, Sums
from ..tree import TILE, Tree
from .chunks import chunks
from .pairs import add_at, add_scales, mask_between, pull_vectors, tiles
from .search import Search, by_head


def _far(this: Pass) -> Tensor:
    """The far pairs, as heads, targets and sources."""
    search = Search.of(this)
    listed = search.kept("far", search.far)
    return listed[[0, 2, 1]] if this.mirrored else listed


def _terms(
    this: Pass, tree: Tree, is_used: Tensor, skips_rescued: bool, channels: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Heads, tiles and the used slots above them, with each row's terms in that slot's box, `[TILE, COUNT]`."""
    (clouds, within), device = tree.nodes[: tree.tiles, :2].long().unbind(1), is_used.device
    levels = torch.arange(this.field.levels.start, this.field.levels.stop, device=device)[:, None]
    above = tree.firsts[clouds, levels] + (within >> 2 * levels)
    slots = tree.nodes[above, 3].long()
    counts = is_used[:, slots] & (slots >= 0)
    heads, places, listed = (
        (counts & (this.reaches[:, None, : tree.tiles, 1] == 0) if skips_rescued else counts).nonzero().T
    )
    degrees = proxies(device).degrees
    for part in chunks(
        torch.stack([heads, listed, slots[places, listed], above[places, listed]]), TILE * max(channels, 3 * COUNT)
    ):
        tile, box = by_head(tree.boxes, part[0], part[1])[..., None], by_head(tree.boxes, part[0], part[3])[..., None]
        centred = by_head(tree.relative, part[0], part[1]) + ((tile[:, :3] - box[:, :3]) - box[:, 3:6])
        angles = (centred / box[:, 6:9].clamp(min=1e-30)).clamp(-1, 1).acos()
        yield part[:3], (angles[..., None] * degrees[:, None]).cos().prod(1)


def _marked(tree: Tree, heads: Tensor, nodes: Tensor, like: Tensor) -> Tensor:
    """`[H, slots]`: whether a slot is among these."""
    is_used = like.new_zeros(like.shape[:2], dtype=torch.bool)
    is_used[heads, tree.nodes[nodes, 3]] = True
    return is_used


def spread(this: Pass, values: int, extras: int, states: Tensor) -> None:
    """Writes the sources' x ⊗ y, as weights on the proxies of each node that is far from any target.

    y has so many `values` and `extras`. Queries that are off the proxies are left out.
    """
    sources, listed = this.sources, _far(this)
    assert sources.y is not None and sources.extras is not None
    y = torch.cat([sources.y[..., :values], sources.extras[:, :extras].mT], 2)
    y = tiles(y * sources.extras[:, 1, :, None] if this.mirrored else y)
    x = torch.ones_like(y[..., :1]) if sources.x is None else tiles(sources.x)
    moments, is_used = torch.zeros_like(states), _marked(sources.tree, listed[0], listed[2], states)
    for (heads, places, slots), terms in _terms(this, sources.tree, is_used, this.mirrored, states.shape[3]):
        channels = (y[heads, places, :, :, None] * x[heads, places, :, None]).flatten(2)
        add_at(moments[..., : channels.shape[2]], heads, slots, terms.mT @ channels)
    torch.matmul(proxies(states.device).fit.T, moments, out=states)


def _offsets(this: Pass, listed: Tensor, channels: int) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Heads and the slots of far pairs, with the offsets between their proxies along each axis."""
    trees, points = (this.targets.tree, this.sources.tree), proxies(listed.device).points
    here, there = (by_head(tree.boxes, listed[0], at) for tree, at in zip(trees, listed[1:], strict=True))
    apart = here - there
    # For each pair, in scales: the offset between the boxes' middles, and both boxes' half sides.
    boxes = torch.stack([apart[:, :3] + apart[:, 3:6], here[:, 6:9], there[:, 6:9]]) * this.field.inverses[listed[0]]
    slots = torch.stack([listed[0], *(tree.nodes[at, 3] for tree, at in zip(trees, listed[1:], strict=True))])
    # Only two of the temporaries are as wide as a state.
    numbers = COUNT * max(channels // 4, COUNT * this.field.taps)
    for part, (middles, ours, theirs) in zip(chunks(slots, numbers), chunks(boxes[..., None], numbers), strict=True):
        yield part, list((middles.addcmul(ours, points)[..., None] - (theirs * points)[:, :, None]).unbind(1))


def translate(this: Pass, states: Tensor, to: Locals, axis: int | None) -> None:
    """Writes the polynomial that fits the far sources' field on each target's proxies.

    With an `axis`, the mask's slope by the target's position takes the place of the mask.
    """
    listed, fields = _far(this), torch.zeros_like(to.terms)
    to.is_used.copy_(_marked(this.targets.tree, listed[0], listed[1], fields))
    for (heads, ours, theirs), offsets in _offsets(this, listed, states.shape[3]):
        with recording():
            mask = mask_between(this.field, heads, [x.requires_grad_(axis is not None) for x in offsets], this.mirrored)
        if axis is not None:
            (mask,) = torch.autograd.grad(
                mask, offsets[axis], this.field.inverses[heads, axis, None, None].expand_as(mask)
            )
        add_at(fields, heads, ours, mask @ states[heads, theirs])
    torch.matmul(proxies(states.device).fit, fields, out=to.terms)


def translate_scales(this: Pass, of_keys: Tensor, of_queries: Tensor, scales: Tensor) -> None:
    """Leaves the far pairs' share of the scales' gradient, from both sides' states."""
    for (heads, ours, theirs), offsets in _offsets(this, _far(this), of_keys.shape[3]):
        with recording():
            mask = mask_between(this.field, heads, [x.requires_grad_() for x in offsets], False)
        slopes = torch.autograd.grad(mask, offsets, of_queries[heads, ours] @ of_keys[heads, theirs].mT)
        add_scales(this.field, heads, slopes, offsets, scales)


def _fields(
    this: Pass, found: Locals, columns: int, skips_rescued: bool
) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Heads and tiles, with their x and the far field at their rows, `[TILE, columns of y, X]`."""
    tree, x = this.targets.tree, this.targets.x
    for (heads, places, slots), terms in _terms(this, tree, found.is_used > 0, skips_rescued, found.terms.shape[3]):
        ours = torch.ones_like(terms[..., :1]) if x is None else tiles(x)[heads, places]
        fields = terms @ found.terms[heads, slots, :, : columns * ours.shape[2]]
        yield heads, places, ours, fields.unflatten(2, (columns, -1))


def gather_sums(this: Pass, found: Locals, values: int, sums: Sums) -> None:
    """Writes the far sources' share of the sums."""
    totals = sums.y.new_zeros(*tiles(sums.y).shape[:3], values + 2)
    for heads, places, x, fields in _fields(this, found, values + 2, False):
        add_at(totals, heads, places, (fields * x[:, :, None]).sum(3))
    sums.y.zero_()[..., :values] = totals.flatten(1, 2)[..., :values]
    sums.extras.copy_(totals.flatten(1, 2)[..., values:].mT)


def gather_gradients(this: Pass, found: Locals, values: int, to: Gradients, axis: int) -> None:
    """Writes the far sources' share of the gradients of x and y or, from a slope's locals, of the positions' `axis`."""
    whole = pull_vectors(this)[0]
    y = tiles(torch.cat([whole[..., :values], whole[..., -1:]], 2))
    for cleared in (x for x in to[:2] if x is not None):
        cleared.zero_()
    for heads, places, x, fields in _fields(this, found, values + 1, not this.mirrored):
        by_x = (fields * y[heads, places, :, :, None]).sum(2)
        if to.x is not None:
            add_at(tiles(to.x), heads, places, by_x)
        if to.y is not None:
            add_at(tiles(to.y)[..., :values], heads, places, (fields[:, :, :values] * x[:, :, None]).sum(3))
        if to.positions is not None:
            add_at(tiles(to.positions)[..., axis], heads, places, (by_x * x).sum(2))
