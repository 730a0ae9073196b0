"""Relative-position masks: functions f of the offset Δ = query − key, which multiply the attention weights.

A scale is in the positions' own units: a number, `[H]` or `[H, n]`. Gradients reach any parameter that is given as a
tensor and asks for one, other than a reach or a radius.
"""

from ._masks import Ball, Custom, Gaussian, Laplace, Mask, Poisson, Radial, Spectral, Uniform

__all__ = ["Ball", "Custom", "Gaussian", "Laplace", "Mask", "Poisson", "Radial", "Spectral", "Uniform"]
