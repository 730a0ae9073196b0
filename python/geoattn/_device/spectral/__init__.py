"""Spectral and Uniform masks: keys are summed into a state for each cloud and head, and queries read it.

A token has 2S waves, the cosine and the sine of 2π ξₛ·r for each frequency in turn, and three weights a, b and c. With
x = φ(k) and y = v for a key, and x = φ(q) and y = the output's gradient for a query, a state is `[2S + 1, X, Y + 1]`:

    state[m, :, :Y] = Σ waveₘ a x ⊗ y        state[m, :, Y] = Σ waveₘ b x        state[2S, :, Y] = Σ c x

A key's weights are 1. A query's are the derivatives of its output by its numerator, its row sum and its unmasked row
sum. The mask's weights and phases act on the state, so that both sides have the same waves.
"""

from .passes import PASSES

__all__ = ["PASSES"]
