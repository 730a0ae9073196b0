"""Attention for tokens that have a place in space.

A 4-D tensor is `[B, H, L, D]`, as in `scaled_dot_product_attention`. A 3-D tensor is a packed batch, `[L, H, D]`, with
`offsets` that hold each cloud's cumulative end. Positions are `[L, n]` or `[L, H, n]` when packed, and `[B, L, n]` or
`[B, H, L, n]` when not. Geometry is computed in float64 whatever its type, and autocast never touches it.
"""

from . import compat, masks, models, nn
from ._anchors import Anchors
from ._backend import backend
from ._cameras import Cameras
from ._core import version as __version__
from ._lift import lift
from ._masked import softmax_attention
from ._points import PointIndex
from ._relflex import Favor, fast_mult, relflex_attention
from ._rope import rope, rope_attention
from ._urope import urope_attention
from ._weights import attention_weights

__all__ = [
    "Anchors",
    "Cameras",
    "Favor",
    "PointIndex",
    "__version__",
    "attention_weights",
    "backend",
    "compat",
    "fast_mult",
    "lift",
    "masks",
    "models",
    "nn",
    "relflex_attention",
    "rope",
    "rope_attention",
    "softmax_attention",
    "urope_attention",
]
