"""The queries or the keys, as the spectral kernels take them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import _streams
from ..._tensors import Array
from ..features import FeatureMap
from ..tensors import upload

# A cloud is split along its sequence until the batch has about this many pieces for all heads together, which fills
# any card several times over. Each piece writes a state of its own, so none is very short.
_PIECES = 1024
_SHORTEST = 512


class Tasks(NamedTuple):
    """Pieces of some clouds. Each row is a cloud's number among those, its entry of the batch, a start and an end."""

    listed: Array
    rows: Tensor
    clouds: int
    longest: int


@_streams.cached(64)
def tasks(ends: tuple[int, ...], clouds: range, stacked: bool, heads: int, device: torch.device) -> Tasks:
    starts = np.array((0, *ends))[clouds.start : clouds.stop + 1]
    lengths = np.diff(starts)
    span = max(1, int(lengths.sum()) * heads // (_PIECES * _SHORTEST)) * _SHORTEST
    counts = -(-lengths // span)
    own = np.repeat(np.arange(len(clouds)), counts)
    within = (np.arange(len(own)) - (np.cumsum(counts) - counts)[own]) * span
    entries, firsts = (own + clouds.start, 0) if stacked else (0 * own, starts[own])
    listed = np.stack([own, entries, firsts + within, firsts + np.minimum(within + span, lengths[own])], 1)
    return Tasks(listed, upload(listed.astype(np.int64), device), len(clouds), min(span, int(lengths.max())))


class Side(NamedTuple):
    """Tensors are `[B, L, H, ...]`."""

    x: Tensor
    """Before the feature map."""
    features: FeatureMap
    waves: Tensor
    tasks: Tasks
    products: str
    y: Tensor | None = None
    weights: Tensor | None = None
    """a, b and c, and perhaps more. `None` is all ones."""
