"""Testing one box against many.

Every kernel must reach the same verdict on a pair of boxes, or that pair would be counted twice or not at all. So no
product here feeds a sum, which a compiler might fuse in one kernel and not in another, except through `tl.fma`.
"""

from typing import Any

import triton
import triton.language as tl

from .. import tree
from ..local import envelopes
from ..local.sums import Field

TILE, GROUP, BOX = tl.constexpr(tree.TILE), tl.constexpr(tree.GROUP), tl.constexpr(tree.BOX)
BINS = tl.constexpr(envelopes.BINS)

# The tiles in a group, and the numbers in a row of `Tree.firsts`.
GROUP_TILES, FIRSTS = tl.constexpr(4**tree.GROUP), tl.constexpr(tree.NODE_STRIDE + 1)

_TILE_COUNT, _TILE_STRIDE, _NODE_STRIDE = map(tl.constexpr, (tree.TILE_COUNT, tree.TILE_STRIDE, tree.NODE_STRIDE))
_BIN_SHIFT, _FIRST_BIN = tl.constexpr(envelopes.BIN_SHIFT), tl.constexpr(envelopes.FIRST_BIN)


def search_arguments(field: Field) -> tuple[Any, ...]:
    """The envelopes with their stride from head to head, and the range of the levels that can be far."""
    found = field.envelopes
    return found, found.stride(0) if len(found) > 1 else 0, field.levels.start, field.levels.stop


@triton.jit
def cloud_of(firsts: tl.tensor, boxes: tl.tensor, cloud: tl.tensor, head: tl.tensor) -> Any:
    """A cloud's row of a tree's `firsts`, and a head's boxes."""
    return firsts + cloud * FIRSTS, boxes + head * tl.load(firsts + _NODE_STRIDE) * BOX


@triton.jit
def count_at(firsts: tl.tensor, level: tl.tensor) -> tl.tensor:
    """The number of a cloud's nodes at one level."""
    return tl.load(firsts + FIRSTS + level) - tl.load(firsts + level)


@triton.jit
def box_at(boxes: tl.tensor, firsts: tl.tensor, level: tl.tensor, within: tl.tensor) -> tl.tensor:
    return boxes + (tl.load(firsts + level) + within).to(tl.int64) * BOX


@triton.jit
def geometry_of(firsts: tl.tensor, head: tl.tensor, tile: tl.tensor) -> tl.tensor:
    """A tile's place among those of a tree's `tokens`, `points` and `relative`."""
    return head * tl.load(firsts + _TILE_STRIDE) + tile


@triton.jit
def rows_in_all(firsts: tl.tensor) -> tl.tensor:
    """The number of a tree's rows, which is the stride from head to head in a sorted matrix."""
    return tl.load(firsts + _TILE_COUNT).to(tl.int64) * TILE


@triton.jit
def _gap(ours: tl.tensor, theirs: tl.tensor, inverse: tl.tensor) -> tl.tensor:
    apart = (tl.load(ours) - tl.load(theirs)) + (tl.load(ours + 3) - tl.load(theirs + 3))
    return tl.maximum(tl.abs(apart) - (tl.load(ours + 6) + tl.load(theirs + 6)), 0.0) * inverse


@triton.jit
def square_between(ours: tl.tensor, theirs: tl.tensor, ix: tl.tensor, iy: tl.tensor, iz: tl.tensor) -> tl.tensor:
    """The squared gaps between boxes, given the inverse scales."""
    x, y, z = _gap(ours, theirs, ix), _gap(ours + 1, theirs + 1, iy), _gap(ours + 2, theirs + 2, iz)
    return tl.fma(x, x, tl.fma(y, y, z * z))


@triton.jit
def bins_between(ours: tl.tensor, theirs: tl.tensor, ix: tl.tensor, iy: tl.tensor, iz: tl.tensor) -> tl.tensor:
    """The bins of those gaps."""
    bits = tl.abs(square_between(ours, theirs, ix, iy, iz)).to(tl.int32, bitcast=True)
    return tl.minimum(tl.maximum((bits >> _BIN_SHIFT) - _FIRST_BIN, 0), BINS - 1)


@triton.jit
def size_of(box: tl.tensor, ix: tl.tensor, iy: tl.tensor, iz: tl.tensor) -> tl.tensor:
    """The squared half diagonal in scales, or infinity for a node without a slot."""
    x, y, z = tl.load(box + 6) * ix, tl.load(box + 7) * iy, tl.load(box + 8) * iz
    return tl.fma(x, x, tl.fma(y, y, tl.fma(z, z, tl.load(box + 9))))


@triton.jit
def far_errors(
    our_boxes: tl.tensor,
    our_firsts: tl.tensor,
    our_tile: tl.tensor,
    their_boxes: tl.tensor,
    their_firsts: tl.tensor,
    their_tiles: tl.tensor,
    envelopes: tl.tensor,
    ix: tl.tensor,
    iy: tl.tensor,
    iz: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    rounding: tl.tensor,
) -> tl.tensor:
    """For tiles counted within their clouds: the error of the highest far pair of nodes above them, among the levels
    from `low` up to `high`, or −1 if there is none. Without a `rounding`, the error is not worked out, and is 0."""
    errors = tl.full(their_tiles.shape, -1.0, tl.float32)
    for level in range(low, high):
        ours = box_at(our_boxes, our_firsts, level, our_tile >> 2 * level)
        theirs = box_at(their_boxes, their_firsts, level, their_tiles >> 2 * level)
        bins = bins_between(ours, theirs, ix, iy, iz)
        sizes = tl.maximum(size_of(ours, ix, iy, iz), size_of(theirs, ix, iy, iz))
        is_far = sizes <= tl.load(envelopes + BINS + bins)
        if rounding is None:
            errors = tl.where(is_far, 0.0, errors)
        else:
            found = tl.load(envelopes + 2 * BINS + bins) * sizes * sizes * sizes + rounding * tl.load(envelopes + bins)
            errors = tl.where(is_far, found, errors)
    return errors


@triton.jit
def count_below(waiting: tl.tensor, end: tl.tensor) -> tl.tensor:
    """The number of entries that `take_next` can give. Triton 3.1 cannot have Hopper's products in a `while` loop."""
    return tl.sum((waiting < end).to(tl.int32), 0)


@triton.jit
def take_next(waiting: tl.tensor, end: tl.tensor) -> Any:
    """The least of some distinct numbers, and the same numbers with `end` in its place."""
    least = tl.min(waiting, 0)
    return least, tl.where(waiting > least, waiting, end)
