"""A layer's softmax attention under a mask, with its rotation and its extra tokens."""

# PyTorch 2.5 cannot compile a function that evaluates an inner one's annotations.
from __future__ import annotations

import torch
from torch import Tensor

from .. import _masked
from .._masks import Mask, Uniform
from .._points import Points
from ._sides import Sides


def _join(first: Tensor, second: Tensor) -> Tensor:
    """Attention to the keys of both, from two outputs that end in the logarithms of their row sums."""
    # A row without weight has −∞ there, and an output of zero.
    logs = [x[..., -1:].clamp(min=-1e30) for x in (first, second)]
    return torch.lerp(first[..., :-1], second[..., :-1], (logs[1] - logs[0]).sigmoid())


def attend(sides: Sides, mask: Mask, scale: float | None, tol: float, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if not sides.has_extra_tokens():
        q, k = (q, k) if sides.turn is None else sides.turn(q, k)
        return _masked.attend(q, k, v, sides.queries, sides.keys, mask, sides.key_mask, scale, tol)

    def unmasked(q: Tensor, k: Tensor, v: Tensor, queries: Points, keys: Points, key_mask: Tensor | None) -> Tensor:
        return _masked.attend(q, k, v, queries, keys, Uniform(), key_mask, scale, tol, True)

    # Half precision would leave a row sum several per cent off, since it comes as its logarithm.
    qkv = [x.to(torch.promote_types(x.dtype, torch.float32)) for x in (q, k, v)]
    turned = (qkv[0], qkv[1]) if sides.turn is None else sides.turn(qkv[0], qkv[1])
    placed = _masked.attend(*turned, qkv[2], sides.queries, sides.keys, mask, sides.placed_keys(), scale, tol, True)
    return sides.with_extra_tokens(qkv, placed, unmasked, _join).to(v.dtype)
