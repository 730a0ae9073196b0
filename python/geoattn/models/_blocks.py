"""The point network's transformer block, with one of the paper's attentions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import LayerNorm, Module

from .. import _core
from .._masked import softmax_attention
from .._masks import Ball, Gaussian, Laplace, Mask, Spectral, Uniform
from .._points import PointIndex, as_points
from .._relflex import relflex_attention
from .._rope import rope_attention, turned
from ..nn._geometry import Geometry
from ._layers import Mlp, linear

HEAD_SIZE = 16
ATTENTIONS = "relflex", "relflex-sampled", "performer", "softmax", "masked"
MASKS = "gaussian", "laplace", "ball"
ROTARIES = "none", "pointrope", "string"

# The scales that the first and the last head start with, in the level's cells.
_SCALES = 0.8, 2.5

# A ball's radius in those scales.
_BALL_SCALES = 2.5


class Kind(NamedTuple):
    """What all blocks of a network share."""

    attention: str
    mask: str
    rotary: str
    tol: float


class _LocalMask(Geometry):
    """A mask with a scale for each head, which is learned unless it is a ball's."""

    log_scale: Tensor

    def __init__(self, shape: str, heads: int) -> None:
        super().__init__()
        self._shape, (first, last) = shape, map(math.log, _SCALES)
        logs = torch.linspace(first, last, heads, dtype=torch.float64, device="cpu")
        if shape == "ball":
            self._ball = Ball(_BALL_SCALES * logs.exp())
        else:
            self._hold("log_scale", logs, True)

    def forward(self) -> Mask:
        if self._shape == "ball":
            return self._ball
        return (Gaussian if self._shape == "gaussian" else Laplace)(self.log_scale.exp())


class _SampledMask(Geometry):
    """The paper's fixed random frequencies, in radians across `extent` cells, and flat as runs store them."""

    frequencies: Tensor
    weights: Tensor

    def __init__(self, heads: int, extent: float, seed: int) -> None:
        super().__init__()
        radians, weights = map(torch.from_numpy, _core.Mask.paper(heads, 3, 1.0, seed))
        self._heads = heads
        self._hold("frequencies", radians.flatten() / (math.tau * extent), False)
        self._hold("weights", weights.flatten(), False)

    def forward(self) -> Mask:
        return Spectral(self.frequencies.view(self._heads, -1, 3), self.weights.view(self._heads, -1))


class _String(Geometry):
    """STRING's learned frequencies, and the matrix that mixes each head's channels before they are turned."""

    frequencies: Tensor
    skew: Tensor

    def __init__(self, heads: int) -> None:
        super().__init__()
        # PointRoPE's: for each axis a pair of channels at a radian a cell, and one at a tenth of that.
        frequencies = torch.zeros(heads, HEAD_SIZE // 2, 3, device="cpu")
        for axis in range(3):
            frequencies[:, 2 * axis, axis], frequencies[:, 2 * axis + 1, axis] = 1.0, 0.1
        self._hold("frequencies", frequencies, True)
        self._hold("skew", torch.zeros(heads, HEAD_SIZE, HEAD_SIZE, device="cpu"), True)

    def forward(self, qk: Tensor) -> Tensor:
        """Mixes `[L, 2, H, D]` by the Cayley transform 2 (I + S)⁻¹ − I, with S = `skew` − `skew`ᵀ."""
        identity = torch.eye(HEAD_SIZE, dtype=torch.float64, device=qk.device)
        inverse = torch.linalg.inv_ex(identity + self.skew - self.skew.mT).inverse
        return torch.einsum("hij,lphj->lphi", (2 * inverse - identity).to(qk.dtype), qk)


class _Attention(Module):
    """Self attention. `qkv` holds q, then k, then v, each head after head."""

    def __init__(self, kind: Kind, width: int, extent: float, seed: int) -> None:
        super().__init__()
        heads, self.kind = width // HEAD_SIZE, kind
        self.qkv, self.proj = linear(width, 3 * width), linear(width, width)
        self.mask: Module | None = None
        if kind.attention in ("relflex", "masked"):
            self.mask = _LocalMask(kind.mask, heads)
        elif kind.attention == "relflex-sampled":
            self.mask = _SampledMask(heads, extent, seed)
        self.rotary = _String(heads) if kind.rotary == "string" else None

    def forward(self, x: Tensor, index: PointIndex) -> Tensor:
        qkv = self.qkv(x).unflatten(1, (3, -1, HEAD_SIZE))
        q, k, v = qkv.unbind(1)
        is_turned, frequencies = self.kind.rotary != "none", None
        if self.rotary is not None:
            (q, k), frequencies = self.rotary(qkv[:, :2]).unbind(1), self.rotary.frequencies
        if self.kind.attention == "softmax" and is_turned:
            out = rope_attention(q, k, v, index, frequencies=frequencies)
        elif self.kind.attention == "softmax":
            out = rope_attention(q, k, v, None, offsets=index.offsets)
        else:
            if is_turned:
                # A rotation before the feature map is not relative, so each cloud is centred on its mean.
                points = as_points(q, index, None)
                centred = points.centred(points.sums()).positions
                q, k = (turned(side, centred, frequencies=frequencies) for side in (q, k))
            attention = softmax_attention if self.kind.attention == "masked" else relflex_attention
            out = attention(q, k, v, index, Uniform() if self.mask is None else self.mask(), tol=self.kind.tol)
        joined: Tensor = self.proj(out.flatten(1))
        return joined


class Block(Module):
    """`extent` is a cloud's width in the level's cells, and `seed` picks the sampled frequencies."""

    def __init__(self, kind: Kind, width: int, extent: float, seed: int) -> None:
        super().__init__()
        self._attention = "softmax" if kind.attention == "softmax" else "relflex"
        self.norm1 = LayerNorm(width)
        self.add_module(self._attention, _Attention(kind, width, extent, seed))
        self.norm2, self.mlp = LayerNorm(width), Mlp(width, 4 * width, width)

    def forward(self, x: Tensor, index: PointIndex) -> Tensor:
        x = x + getattr(self, self._attention)(self.norm1(x), index)
        out: Tensor = x + self.mlp(self.norm2(x))
        return out
