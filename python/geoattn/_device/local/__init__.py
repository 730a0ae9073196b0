"""Masks that fall off with distance, by the core's plans for pairs and grids.

Each head of each cloud is a job. Its rows are sorted and padded to whole tiles, and all jobs lie end to end in one
matrix. Every target i and source j has two vectors, x and y. With fᵢⱼ the mask between them, a pass adds any of

    yᵢ += Σⱼ (xᵢ·xⱼ) fᵢⱼ yⱼ        xᵢ += Σⱼ (yᵢ·yⱼ) fᵢⱼ xⱼ        positionᵢ += Σⱼ (xᵢ·xⱼ) (yᵢ·yⱼ) ∇ᵢ fᵢⱼ

to its results, and likewise for the mask's parameters. For a key, x = φ(k) and y = [v, 1]. For a query, x = φ(q) and
y is the gradient of its sums. FastMult has no x, and its y = [u, ‖u‖₁].
"""

from .passes import PASSES

__all__ = ["PASSES"]
