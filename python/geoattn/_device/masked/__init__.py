"""Softmax under a mask, on the index's tiles. The host decides nothing.

A tile of queries takes the tiles of keys that it touches, and then each other tile whose weight it cannot rule out: by
the gap between their boxes, the largest norms of q and k in them, and the least of its rows' sums so far. The backward
pass applies the same rule from both sides, with the final sums.
"""

from .passes import PASSES

__all__ = ["PASSES"]
