"""`rope`, `rope_attention` and URoPE: one kernel projects and turns, and PyTorch's fused attention does the rest."""

from .rope import ROPE, ROPE_ATTENTION
from .urope import UROPE

__all__ = ["ROPE", "ROPE_ATTENTION", "UROPE"]
