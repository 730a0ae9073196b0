"""Which nodes meet which, as lists. The Triton kernels apply the same tests, each program for its own node.

A list is `[3, entries]`: a head, a node of the queries, and a node of the keys.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..local.envelopes import BIN_SHIFT, BINS, FIRST_BIN
from ..local.sums import Field, Pass
from ..tree import GROUP, LEVELS, Tree


def by_head(geometry: Tensor, heads: Tensor, places: Tensor) -> Tensor:
    """Entries of a table that has a part for each head, or one for all."""
    return geometry[0][places] if len(geometry) == 1 else geometry[heads, places]


class Search(NamedTuple):
    field: Field
    queries: Tree
    keys: Tree

    @classmethod
    def of(cls, this: Pass) -> "Search":
        trees = this.targets.tree, this.sources.tree
        return cls(this.field, *(reversed(trees) if this.mirrored else trees))

    def measure(self, listed: Tensor) -> tuple[Tensor, Tensor]:
        """The bin of each pair's gap, and the larger squared half diagonal, which is infinite without a slot."""
        ours, theirs = by_head(self.queries.boxes, *listed[:2]), by_head(self.keys.boxes, listed[0], listed[2])
        inverses, apart = self.field.inverses[listed[0]].float(), ours - theirs
        gaps = ((apart[:, :3] + apart[:, 3:6]).abs() - (ours + theirs)[:, 6:9]).clamp(min=0) * inverses
        bins = (gaps.square().sum(1).abs().view(torch.int32) >> BIN_SHIFT) - FIRST_BIN
        sizes = ((box[:, 6:9] * inverses).square().sum(1) + box[:, 9] for box in (ours, theirs))
        return bins.clamp(0, BINS - 1), torch.maximum(*sizes)

    def envelope(self, row: int, heads: Tensor, bins: Tensor) -> Tensor:
        return by_head(self.field.envelopes[:, row], heads, bins)

    def _below(self, tree: Tree, nodes: Tensor, level: int, down: int) -> tuple[Tensor, Tensor]:
        """For nodes of a level, their first descendants so many levels down, and how many each has."""
        clouds, within = tree.nodes[nodes, :2].long().unbind(1)
        firsts = tree.firsts[clouds, level - down] + (within << 2 * down)
        return firsts, (tree.firsts[clouds + 1, level - down] - firsts).clamp(max=1 << 2 * down)

    def children(self, listed: Tensor, level: int) -> Tensor:
        """All pairs of children."""
        ours, theirs = self._below(self.queries, listed[1], level, 1), self._below(self.keys, listed[2], level, 1)
        return _products(listed[0], *ours, *theirs)

    def tiles_of_groups(self, listed: Tensor) -> Tensor:
        """Replaces each pair of a query tile and a group of keys by the pairs with that group's tiles."""
        theirs = self._below(self.keys, listed[2], GROUP, GROUP)
        return _products(listed[0], listed[1], torch.ones_like(listed[1]), *theirs)

    def roots(self) -> Tensor:
        """All pairs of the highest level, in each cloud and head."""
        heads, clouds = len(self.field.inverses), len(self.queries.ends)
        firsts = [tree.firsts[:, LEVELS - 1].long() for tree in (self.queries, self.keys)]
        sides = [x.repeat(heads) for first in firsts for x in (first[:-1], first.diff())]
        return _products(torch.arange(heads, device=firsts[0].device).repeat_interleave(clouds), *sides)

    def is_far(self, listed: Tensor, level: int, bins: Tensor, sizes: Tensor) -> Tensor:
        return (sizes <= self.envelope(1, listed[0], bins)) & (level in self.field.levels)

    def kept(self, name: str, make: Callable[[], Tensor]) -> Tensor:
        """A list that later passes under this field need again."""
        if (key := (name, self.field.levels)) not in self.field.lists:
            self.field.lists[key] = make().int()
        return self.field.lists[key].long()

    def far(self) -> Tensor:
        """The pairs of nodes that are far, and under no other such pair."""
        listed, found = self.roots(), []
        for level in range(LEVELS - 1, self.field.levels.start - 1, -1):
            bins, sizes = self.measure(listed)
            is_far = self.is_far(listed, level, bins, sizes)
            found.append(listed[:, is_far])
            if level > self.field.levels.start:
                listed = self.children(listed[:, ~is_far & (self.envelope(1, listed[0], bins) >= 0)], level)
        return torch.cat(found, 1)

    def near(self, reaches: Tensor | None) -> Tensor:
        """The pairs of tiles in reach that the proxies do not serve."""
        listed, limits = self.roots(), self._limits(reaches)
        is_served = torch.zeros_like(listed[0], dtype=torch.bool)
        for level in range(LEVELS - 1, -1, -1):
            (bins, sizes), (reach, is_off) = self.measure(listed), limits[listed[0], listed[1]].unbind(1)
            is_served |= self.is_far(listed, level, bins, sizes)
            # A box's gap may round to a bin above that of a box within it.
            listed = torch.cat([listed, is_served[None]])[:, (bins < reach + (level > 0)) & (~is_served | (is_off > 0))]
            if level > 0:
                # The flag travels in the head's lowest bit.
                listed = self.children(torch.stack([2 * listed[0] + listed[3], *listed[1:3]]), level)
                is_served, listed[0] = listed[0] % 2 > 0, listed[0] // 2
        return listed[:3]

    def _limits(self, reaches: Tensor | None) -> Tensor:
        """`Pass.reaches` for the nodes of every level, with the field's reach filled in."""
        tree, heads = self.queries, len(self.field.inverses)
        limits = tree.nodes.new_zeros(heads, len(tree.nodes), 2)
        if reaches is not None:
            clouds, within = tree.nodes[: tree.tiles, :2].long().unbind(1)
            tiles = reaches[:, : tree.tiles]
            for level in range(LEVELS):
                above = (tree.firsts[clouds, level] + (within >> 2 * level))[None, :, None].expand_as(tiles)
                limits.scatter_reduce_(1, above, tiles, "amax")
        limits[..., 0].clamp_(min=self.field.reach)
        return limits

    def groups(self, tiles: Tensor) -> Tensor:
        """Pairs each of some heads and query tiles, `[2, entries]`, with every group of its cloud's keys."""
        clouds = self.queries.nodes[tiles[1], 0].long()
        firsts = self.keys.firsts[:, GROUP].long()
        return _products(tiles[0], tiles[1], torch.ones_like(clouds), firsts[clouds], firsts.diff()[clouds])

    def above(self, tree: Tree, nodes: Tensor, level: int) -> Tensor:
        """Some nodes' ancestors at one level."""
        clouds, within, levels, _ = tree.nodes[nodes].long().unbind(1)
        return tree.firsts[clouds, level] + (within >> 2 * (level - levels))

    def ancestors(self, listed: Tensor, level: int) -> Tensor:
        """The pairs of one level above some pairs of lower nodes."""
        return torch.stack(
            [listed[0], self.above(self.queries, listed[1], level), self.above(self.keys, listed[2], level)]
        )


def _products(heads: Tensor, ours: Tensor, our_counts: Tensor, theirs: Tensor, their_counts: Tensor) -> Tensor:
    """For each entry, every pair from two runs of nodes that have these starts and lengths."""
    counts = our_counts * their_counts
    entries = torch.repeat_interleave(counts)
    within, widths = (
        torch.arange(len(entries), device=heads.device) - (counts.cumsum(0) - counts)[entries],
        their_counts[entries],
    )
    return torch.stack([heads[entries], ours[entries] + within // widths, theirs[entries] + within % widths])
