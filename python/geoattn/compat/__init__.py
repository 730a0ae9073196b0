"""Stand-ins for the attention classes of other code bases."""

from ._pointcept import PointceptAttention
from ._urope import URoPEDotProductAttention

__all__ = ["PointceptAttention", "URoPEDotProductAttention"]
