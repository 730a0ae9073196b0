"""Points pooled into ever coarser cells, on their own device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .._device.tensors import precise
from .._points import PointIndex

# The bits of a cell's number along one axis.
_BITS = 21

# Each step moves the upper half of every group of bits, until they are three places apart.
_SPREAD = (
    (32, 0x1F00000000FFFF),
    (16, 0x1F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)

# The most tokens that softmax attends over, as in Point Transformer V3.
_WINDOW = 1024


class Level(NamedTuple):
    """The cells of one size, cloud after cloud, and in Morton order within each."""

    parents: Tensor
    """`[children]`, the cell of each point or, after the first level, of each cell of the level before."""
    shifts: Tensor
    """`[children, 3]`, each child's offset from its cell's centre, in half widths of the cell."""
    clouds: Tensor
    """`[cells]`, each cell's cloud."""
    points: PointIndex
    """The centres, which are the children's means, in widths of the cell. For softmax, its clouds are windows."""


def clouds_of(offsets: Tensor, count: int) -> Tensor:
    """The cloud of each of `count` packed points."""
    return torch.searchsorted(offsets, torch.arange(count, device=offsets.device), right=True)


def from_corners(positions: Tensor, clouds: Tensor, count: int) -> Tensor:
    """The positions from the lowest cell of each of `count` clouds, which float32 can then hold."""
    shifted = positions + max_pool(-positions.floor(), clouds, count)[clouds]
    if not (span := float(shifted.max())) < 1 << _BITS:
        raise ValueError(f"`positions` span {span} cells; expected finite ones that span under {1 << _BITS:,}")
    return shifted


def max_pool(x: Tensor, parents: Tensor, count: int) -> Tensor:
    """The largest value of each channel among the rows of each of `count` parents."""
    lowest = x.new_full((count, x.shape[1]), -math.inf)
    return lowest.scatter_reduce(0, parents[:, None].expand_as(x), x, "amax", include_self=False)


def _morton(cells: Tensor) -> Tensor:
    spread = cells.long().clamp(0, (1 << _BITS) - 1)
    for shift, mask in _SPREAD:
        spread = (spread | spread << shift) & mask
    return spread[:, 0] | spread[:, 1] << 1 | spread[:, 2] << 2


def _windows(ends: list[int]) -> Iterator[int]:
    """Cuts each cloud into the fewest equal windows."""
    for start, end in zip([0, *ends], ends, strict=False):
        count = math.ceil((end - start) / _WINDOW)
        yield from (start + part * (end - start) // count for part in range(1, count + 1))


def pyramid(positions: Tensor, cells: Tensor, clouds: Tensor, count: int, depth: int, windowed: bool) -> list[Level]:
    """The first `depth` levels over points in any order. Each joins two cells of the one before along every axis."""
    codes, order = _morton(cells).sort(stable=True)
    clouds, by_cloud = clouds[order].sort(stable=True)
    codes, order = codes[by_cloud], order[by_cloud]
    positions, levels = positions[order].float(), []
    for _ in range(depth):
        is_first = torch.ones_like(codes, dtype=torch.bool)
        is_first[1:] = (codes[1:] != codes[:-1]) | (clouds[1:] != clouds[:-1])
        parents, firsts = is_first.cumsum(0) - 1, is_first.nonzero()[:, 0]
        # Sums about a cell's first child keep their digits. The column of ones counts the children.
        anchors = positions[firsts]
        around = torch.nn.functional.pad(positions - anchors[parents], (0, 1), value=1)
        sums = around.new_zeros(len(firsts), 4).index_add(0, parents, around)
        centres = anchors + sums[:, :3] / sums[:, 3:]
        # Image patches of one cell can be far apart in depth.
        shifts = (2 * (positions - centres[parents])).clamp(-4, 4)
        codes, clouds, positions = codes[firsts] >> 3, clouds[firsts], centres / 2
        ends = torch.searchsorted(clouds, torch.arange(count, device=clouds.device), right=True)
        seen = list(_windows(ends.tolist())) if windowed else ends
        levels.append(Level(parents, shifts, clouds, PointIndex(precise(centres, centres.device), seen)))
    # The points stay in their order, so that neither their features nor their logits need be moved.
    places = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=order.device))
    levels[0] = levels[0]._replace(parents=levels[0].parents[places], shifts=levels[0].shifts[places])
    return levels
