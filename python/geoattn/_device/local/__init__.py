"""Masks that fall off with distance, by a fast multipole method on the index's tree. The host decides nothing.

Every target i and source j has two vectors, x and y. With fᵢⱼ the mask between them, a pass adds any of

    yᵢ += Σⱼ (xᵢ·xⱼ) fᵢⱼ yⱼ        xᵢ += Σⱼ (yᵢ·yⱼ) fᵢⱼ xⱼ        positionᵢ += Σⱼ (xᵢ·xⱼ) (yᵢ·yⱼ) ∇ᵢ fᵢⱼ

to its results, and likewise for the mask's parameters. For a key, x = φ(k) and y = [v, 1]. For a query, x = φ(q) and y
is the gradient of its sums. FastMult has no x.

Two nodes of one level are **far** if both are small enough, in the scale that a kernel reads from the device, for the
mask between them to be a polynomial. Their points then meet through 64 proxies in each box: `spread` sums x ⊗ y onto
the proxies, `translate` applies the mask between proxies, and `gather` interpolates. Tiles that are in reach of each
other, and under no far pair of nodes, meet in `pairs`. Each kernel finds its partners by testing boxes.

`guard` then bounds each row's error, and gives a tile with a doubtful row a longer reach, or takes it off the proxies.
"""

from .passes import PASSES

__all__ = ["PASSES"]
