"""Points sorted into tiles, and the boxes over them. It is built on the device, and knows nothing of any mask.

Each cloud is padded to whole tiles, and put in the order of a k-d tree. A node of level l is an aligned run of 4ˡ tiles
of one cloud. Nodes are numbered level by level, so the first ones are the tiles themselves.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._tensors import Array
from .tensors import upload

TILE, LEVELS = 64, 5

# The level of the nodes that a search tests before their 16 tiles.
GROUP = 2

# The columns of `Tree.firsts` that follow the levels'.
TILE_COUNT, TILE_STRIDE, NODE_STRIDE = LEVELS, LEVELS + 1, LEVELS + 2

# The floats that a box takes, padded to a cache line.
BOX = 16

# A box grows by this share of its distance from its anchor, to hold its points whatever the rounding.
_MARGIN = 2.5e-7


class Tree(NamedTuple):
    """G is the number of heads if each has its own positions, and otherwise 1."""

    ends: tuple[int, ...]
    """Each cloud's cumulative end among the tokens."""
    counts: list[int]
    """The number of nodes at each level."""
    slot_counts: list[int]
    """For each level, the number of slots at that level and above."""
    starts: Tensor
    """`[clouds + 1]`: each cloud's first token."""
    firsts: Tensor
    """`[clouds + 1, 8]`: each cloud's first node at each level. Then come the number of tiles, and the tiles and the
    nodes from one head's geometry to the next."""
    nodes: Tensor
    """`[nodes, 4]`: a node's cloud, its number within that cloud and level, its level, and its slot or −1."""
    slots: Tensor
    """The nodes that can hold a state, highest level first: those above the tiles, in clouds that fill one."""
    tokens: Tensor
    """`[G, tiles, TILE]`: each row's token, or −1 for padding."""
    points: Tensor
    """`[G, tiles, 3, TILE]`, in float64. Padding repeats its tile's first point, and absent axes are zero."""
    relative: Tensor
    """The points in float32, from each tile's anchor."""
    boxes: Tensor
    """`[G, nodes, BOX]`: an anchor near the box, the box's middle from there, and half its sides. Next is zero for a
    node that has a slot, and otherwise infinity."""

    @property
    def tiles(self) -> int:
        return self.counts[0]

    @property
    def top(self) -> int:
        """The highest level that has slots, or 0."""
        return sum(count > 0 for count in self.slot_counts[1:])

    def by_row(self, by_cloud: Tensor) -> Tensor:
        """Each row's entry of `[H, clouds, ...]`, as `[H, rows, ...]`."""
        return by_cloud[:, self.nodes[: self.tiles, 0]].repeat_interleave(TILE, 1)

    def cloud_sums(self, by_tile: Tensor) -> Tensor:
        """Each cloud's sum of `[H, tiles, ...]`, as `[H, clouds, ...]`."""
        totals = by_tile.new_zeros(len(by_tile), len(self.ends), *by_tile.shape[2:])
        return totals.index_add_(1, self.nodes[: self.tiles, 0], by_tile)

    def places(self, heads: int) -> Tensor:
        """`[heads, rows]`: one more than the token of each row, and zero for a row of padding."""
        return self.tokens.flatten(1).expand(heads, -1).long() + 1


def _runs(lengths: Array, device: torch.device) -> tuple[Tensor, Tensor]:
    """For runs of these lengths laid end to end, each entry's run and its place within that."""
    starts = upload(np.cumsum([0, *lengths.flat]), device)
    entries = torch.arange(int(lengths.sum()), device=device)
    runs = torch.searchsorted(starts[1:], entries, right=True)
    return runs, entries - starts[runs]


def _corners(tiles: Tensor) -> Tensor:
    """`[G, tiles, 6]`: each tile's least coordinates, and its greatest with their signs turned."""
    low, high = tiles.aminmax(dim=2)
    return torch.cat([low, -high], 2)


def _joined(corners: Tensor, owners: Tensor, count: int) -> Tensor:
    """The `_corners` of `count` boxes, each around those that it owns."""
    joined = corners.new_full((len(corners), count, 6), torch.inf)
    return joined.scatter_reduce_(1, owners[None, :, None].expand_as(corners), corners, "amin")


def _sort(points: Tensor, tokens: Tensor, is_padding: Tensor, within: Tensor, longest: int) -> tuple[Tensor, Tensor]:
    """Halves each run of 2ᵏ tiles across its longest side, from the largest k down. Returns tokens and points."""
    tiles = torch.arange(len(within), device=within.device)
    heads, padding = torch.arange(len(points), device=within.device)[:, None, None], is_padding.to(points.dtype)
    span = 1 << (longest - 1).bit_length()
    while True:
        tokens = torch.where(is_padding, tokens[..., :1], tokens)
        placed = points[heads, tokens]
        if span == 1:
            return tokens, placed
        runs = tiles - within % span
        corners = _joined(_corners(placed), runs, len(tiles))[:, runs]
        sides, axes = (-corners[..., 3:] - corners[..., :3]).max(2, keepdim=True)
        along = placed.gather(3, axes[..., None].expand(-1, -1, TILE, 1))[..., 0] - corners.gather(2, axes)
        # Runs keep their order, and padding stays at the end of its own.
        keys = torch.addcdiv(2 * padding + 4 * runs[:, None], along, sides.clamp(min=1e-300))
        tokens, span = tokens.flatten(1).gather(1, keys.flatten(1).argsort(stable=True)).view_as(tokens), span // 2


def build(positions: Tensor, ends: tuple[int, ...], device: torch.device) -> Tree:
    """The tree of float64 positions, `[G, tokens, n]`, for features on `device`. It does not wait for the device."""
    home, starts = positions.device, np.array((0, *ends))
    tiles, spans = -(-np.diff(starts) // TILE), 4 ** np.arange(LEVELS)[:, None]
    counts = -(-tiles // spans)
    slotted = counts * (tiles >= spans) * (spans > 1)
    # `[LEVELS, clouds + 1]`.
    firsts = np.cumsum(np.pad(counts, ((0, 0), (1, 0)))).reshape(LEVELS, -1)
    first_slots = np.where(slotted > 0, (np.cumsum(slotted[::-1]).reshape(slotted.shape)[::-1] - slotted), -1)
    total, every, is_by_head = int(tiles.sum()), int(counts.sum()), len(positions) > 1

    runs, within = _runs(counts, home)
    levels, clouds = runs // max(len(ends), 1), runs % max(len(ends), 1)
    slots = upload(first_slots.ravel(), home)[runs]
    nodes = torch.stack([clouds, within, levels, torch.where(slots < 0, slots, slots + within)], 1)
    slot_runs, slot_places = _runs(slotted[::-1], home)
    slot_nodes = upload(firsts[::-1, :-1].ravel(), home)[slot_runs] + slot_places

    clouds, within, on_device = clouds[:total], within[:total], upload(starts, home)
    tokens = (on_device[clouds] + within * TILE)[:, None] + torch.arange(TILE, device=home)
    is_padding, points = tokens >= on_device[clouds + 1, None], torch.nn.functional.pad(positions, (0, 3))[..., :3]
    tokens, points = _sort(points, tokens.expand(len(points), -1, -1), is_padding, within, int(tiles.max(initial=1)))

    ancestors = upload(firsts, home)[:, clouds] + within // upload(spans, home)
    corners = _joined(_corners(points).repeat(1, LEVELS, 1), ancestors.flatten(), every)
    anchors = ((corners[..., :3] - corners[..., 3:]) / 2).float()
    low, high = corners[..., :3] - anchors, -corners[..., 3:] - anchors
    middles, halves = (high + low) / 2, (high - low) / 2
    boxes = anchors.new_zeros(len(points), every, BOX)
    boxes[..., :9] = torch.cat([anchors, middles, halves + _MARGIN * (halves + middles.abs())], 2)
    boxes[..., 9].masked_fill_(slots < 0, torch.inf)

    points = points.mT.contiguous()
    relative = (points - anchors[:, :total, :, None]).float()
    strides = np.broadcast_to([[total], [total * is_by_head], [every * is_by_head]], (3, len(starts)))
    tables = [upload(x.astype(np.int32), device) for x in (starts, np.concatenate([firsts, strides]).T)]
    return Tree(
        ends=ends,
        counts=counts.sum(1).tolist(),
        slot_counts=np.cumsum(slotted.sum(1)[::-1])[::-1].tolist(),
        starts=tables[0],
        firsts=tables[1],
        nodes=nodes.to(device, torch.int32),
        slots=slot_nodes.to(device, torch.int32),
        tokens=tokens.masked_fill(is_padding, -1).to(device, torch.int32),
        points=points,
        relative=relative.to(device),
        boxes=boxes.to(device),
    )
