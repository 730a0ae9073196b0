"""Refusing what is too large, before it is copied or reaches the core."""

from itertools import pairwise

import numpy as np
from torch import Tensor

# The core's limits: on one cloud or the tokens of one rig, and on the views of one rig.
MOST_POINTS = 1 << 28
MOST_VIEWS = 1 << 16

# Fewer bytes than this are not worth asking for in advance.
_SMALL = 1 << 26


def check_room(what: str, size: int) -> None:
    """Asks for `size` bytes without touching them, so that what is far too large is refused at once and by name."""
    if size > _SMALL:
        try:
            np.empty(size, np.uint8)
        except (MemoryError, ValueError):
            raise MemoryError(f"{what} would take {size / 2**30:,.1f} GiB, which cannot be allocated") from None


def check_points(positions: Tensor, offsets: Tensor | None, stacked: bool) -> None:
    length = positions.shape[-2 if stacked else 0] if positions.dim() >= 2 else 0
    if length > MOST_POINTS and offsets is not None:
        length = max((end - start for start, end in pairwise([0, *offsets.tolist()])), default=0)
    if length > MOST_POINTS:
        raise ValueError(f"`positions` has a cloud of {length} points; expected at most {MOST_POINTS} in one cloud")
