"""The queries or the keys, as the spectral kernels take them."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..._tensors import Array
from ..features import FeatureMap
from ..index import Clouds
from ..tensors import upload

# A cloud is split along its sequence until the batch has about this many pieces for all heads together, which fills
# any card several times over. Each piece writes a state of its own, so none is very short.
_PIECES = 1024
_SHORTEST = 512

# The numbers that the kernel `normalise` gives each query.
SLOPES = 6


class Tasks(NamedTuple):
    """Pieces of some clouds. Each row is a cloud's number among those, its entry of the batch, a start and an end."""

    listed: Array
    rows: Tensor
    clouds: int
    longest: int


def tasks(points: Clouds, clouds: range, heads: int) -> Tasks:
    def make() -> Tasks:
        starts = np.array((0, *points.ends))[clouds.start : clouds.stop + 1]
        lengths = np.diff(starts)
        span = max(1, int(lengths.sum()) * heads // (_PIECES * _SHORTEST)) * _SHORTEST
        counts = -(-lengths // span)
        owners = np.repeat(np.arange(len(clouds)), counts)
        within = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) * span
        entries, firsts = (owners + clouds.start, 0) if points.stacked else (0 * owners, starts[owners])
        listed = np.stack([owners, entries, firsts + within, firsts + np.minimum(within + span, lengths[owners])], 1)
        rows = upload(listed.astype(np.int32), points.index.device)
        return Tasks(listed, rows, len(clouds), min(span, int(lengths.max())))

    return points.cached(("tasks", clouds, heads), make)


class Side(NamedTuple):
    """Tensors are `[B, L, H, ...]`."""

    x: Tensor
    """The queries or the keys, before the feature map. The keys' x and y may have a head for each group of heads."""
    features: FeatureMap
    waves: Tensor
    tasks: Tasks
    products: str
    y: Tensor | None = None
    weights: Tensor | None = None
    """a, b and c, and perhaps more. `None` is all ones."""
    centres: Tensor | None = None
    """`[clouds, H, Y]`: the common part of the values, which is taken off the keys' y and put back into the output."""
