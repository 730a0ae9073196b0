"""`rope`, `rope_attention` and URoPE: one kernel projects and turns, and a fused attention does the rest."""

from .rope import FASTEST_TURN, ROPE, ROPE_ATTENTION, fastest_turn
from .urope import UROPE

__all__ = ["FASTEST_TURN", "ROPE", "ROPE_ATTENTION", "UROPE", "fastest_turn"]
