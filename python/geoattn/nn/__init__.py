"""Attention layers with their projections."""

from ._clouds import RelFlexAttention, SoftmaxAttention
from ._views import URoPEAttention

__all__ = ["RelFlexAttention", "SoftmaxAttention", "URoPEAttention"]
