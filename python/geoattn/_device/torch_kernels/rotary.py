"""Turning tokens, `[B, L, H, D]`, into each view's copy, `[B, V, L, H, W]`, and back.

Tokens may have fewer heads than their copies. Each then serves a run of consecutive ones.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..rotary.turn import Turn
from ..tensors import for_query_heads, shares
from .chunks import MOST


def _chunks(turn: Turn, copy: Tensor) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Each chunk's rows of a copy, its tokens, and its cosines and sines."""
    dtype, length = torch.promote_types(copy.dtype, torch.float32), copy.shape[2]
    tokens = torch.arange(length, device=copy.device) if turn.chosen is None else turn.chosen
    for rows in shares(0, length, MOST // 8 * length // max(copy.numel(), 1)):
        angles = math.tau * turn._replace(chosen=tokens[rows]).angles().frac()
        yield rows, tokens[rows], angles.cos().to(copy.device, dtype), angles.sin().to(copy.device, dtype)


def turn(turn: Turn, tokens: list[Tensor], copies: list[Tensor]) -> None:
    """Writes one or two `copies`, padded with zeros."""
    for rows, chosen, cos, sin in _chunks(turn, copies[0]):
        for x, copy in zip(tokens, copies, strict=True):
            given = pad(x[:, None, chosen], (0, copy.shape[4] - x.shape[3]))
            given = for_query_heads(given, copy.shape[3], 3)
            copy[:, :, rows] = given * cos + given[..., turn.partners] * sin


def turn_back(turn: Turn, copies: list[Tensor], tokens: list[Tensor], adds: bool) -> None:
    """The transpose of `turn`, which sums over views and shared heads. With `adds`, it adds to `tokens`."""
    for rows, chosen, cos, sin in _chunks(turn, copies[0]):
        for x, copy in zip(tokens, copies, strict=True):
            given = copy[:, :, rows]
            total = (given * cos - given[..., turn.partners] * sin).sum(1)[..., : x.shape[3]]
            total = total.unflatten(2, (x.shape[2], copy.shape[3] // x.shape[2])).sum(3)
            x[:, chosen] = (x[:, chosen] + total if adds else total).to(x.dtype)
