"""Cuts attention into groups whose turned copies fit a budget."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._tensors import Array
from ..tensors import MOST_PROGRAMS, shares, size, upload

# A group's turned queries and keys have this share of the rows of all queries and keys, which keeps a training step
# within 1.5 times plain attention's memory. Small calls are not cut below this many numbers, to save launches.
_SHARE = 0.5
FEWEST_NUMBERS = 1 << 23

# FlashAttention's backward pass counts in 32 bits, with heads padded to 32 channels and sequences to whole tiles.
MOST_NUMBERS = 1 << 30

# Where PyTorch's attention may hold the logits, a group has at most this many.
MOST_LOGITS = 1 << 26


class Scope(NamedTuple):
    """The keys that each query attends to, in a form that stays on the device."""

    attended: Tensor | None
    """`[B, V, L]`: whether the queries of each view attend to each key."""
    starts: tuple[Tensor, Tensor] | None
    """In a ragged batch, each cloud's first query and first key, and then the numbers of all."""
    is_causal: bool = False
    pairs: Tensor | None = None
    """`[B, H, queries, keys]`: whether each query attends to each key."""


class Group(NamedTuple):
    """Views of one length that attend to the same keys. A cloud counts as one view."""

    rigs: slice
    views: slice
    queries: slice
    """The queries of all the group's views."""
    keys: slice
    chosen: Tensor | None = None
    """The keys that are attended to, counted within `keys`, unless all are."""
    heads: slice = slice(0, 0)
    scope: Scope | None = None
    first_query: int = 0
    """The first query of the group's cloud, from which causal order counts."""
    holds_mask: bool = False
    """Whether PyTorch's attention must be given an entry for each of its queries and keys."""

    @property
    def key_count(self) -> int:
        return size(self.keys) if self.chosen is None else len(self.chosen)

    def only(self, attended: Array | None, device: torch.device) -> "Group":
        """The group with only the keys that are `attended`, which has an entry for each."""
        is_whole = attended is None or attended.all()
        return self if attended is None or is_whole else self._replace(chosen=upload(np.flatnonzero(attended), device))

    def only_runs(self, attended: Array, lengths: Array, device: torch.device) -> "Group":
        """The group with only the runs of keys that are `attended`. Nothing longer than `lengths` is uploaded."""
        if attended.all():
            return self
        skipped, count = np.cumsum(lengths * ~attended)[attended], int(lengths[attended].sum())
        shifts = upload(skipped, device).repeat_interleave(upload(lengths[attended], device), output_size=count)
        return self._replace(chosen=torch.arange(count, device=device) + shifts)


def _head_shares(heads: int, sharing: int, most: int) -> list[slice]:
    """Runs of query heads that have whole heads of keys, or lie within one. So many are `sharing` each of those."""
    if most >= sharing:
        return [
            slice(part.start * sharing, part.stop * sharing) for part in shares(0, heads // sharing, most // sharing)
        ]
    return [part for first in range(0, heads, sharing) for part in shares(first, first + sharing, most)]


def cut(whole: Iterable[Group], heads: int, sharing: int, width: int, rows: int, can_fuse: bool) -> Iterator[Group]:
    """Slices rigs first, then heads, and views last, so that a key's gradient is usually summed in one launch."""
    budget = min(max(int(_SHARE * rows), FEWEST_NUMBERS // width), MOST_NUMBERS // max(width, 32))
    for group in (group for group in whole if size(group.queries) * group.key_count > 0):
        views, keys, is_fused = size(group.views), group.key_count, can_fuse and not group.holds_mask
        length = size(group.queries) // views
        longest = length if is_fused else MOST_LOGITS // keys
        fitting = budget // (length + keys) if is_fused else min(budget // (length + keys), longest // length)
        # The fused kernels lay their batch and their heads along the short axes of a launch.
        fitting = min(fitting, MOST_PROGRAMS)
        rigs = shares(group.rigs.start, group.rigs.stop, fitting // (views * heads))
        parts = (
            rigs,
            _head_shares(heads, sharing, fitting // views),
            shares(0, views, fitting),
            shares(0, length, longest),
        )
        for some_rigs, some_heads, some_views, tokens in product(*parts):
            first, last = (group.queries.start + view * length for view in (some_views.start, some_views.stop - 1))
            some_views = slice(group.views.start + some_views.start, group.views.start + some_views.stop)
            queries = slice(first + tokens.start, last + tokens.stop)
            yield group._replace(rigs=some_rigs, heads=some_heads, views=some_views, queries=queries)
