"""What the kernels of softmax under a mask are given. Matrices have a tree's rows, under each head."""

from typing import NamedTuple

from torch import Tensor

from ..tree import Tree

# The tiles that come first are those where the mask may be within this many halvings of its peak.
FIRST_HALVINGS = 4.0

# A squared gap between boxes counts for this share of itself, so that no rounding can make a bound too low.
CERTAIN_SHARE = 1 - 1e-5


class Bias(NamedTuple):
    """A mask, and how it is to be applied. Logarithms are to base 2 throughout."""

    kind: str
    inverses: Tensor
    """`[H, 3]`: one over the scales. A Uniform mask is a Gaussian with zeros here."""
    is_isotropic: bool
    """Whether all axes share a scale."""
    coefficients: Tensor | None
    """A table's, as `local.masks.coefficients` gives them."""
    ball: Tensor | None
    """A Ball in float64, `[H, 4]`: the factors that give each axis the first one's radius, and that radius."""
    logit_scale: float
    """The factor that makes q·k a logit."""
    halvings: float
    """All the keys that are left out weigh at most a row's sum, halved so many times."""
    tol: float
    products: str

    @property
    def support(self) -> float:
        """The squared distance in scales beyond which the mask is zero, or 0 if it only fades."""
        if self.coefficients is not None:
            return self.coefficients.dim() - 1.0
        return float(self.ball is not None)


class Side(NamedTuple):
    """The sorted queries or keys."""

    tree: Tree
    x: Tensor
    """q or k, `[H, rows, X]`."""
    y: Tensor | None
    """`[H, rows, Y]`: the keys' values less their centre, or the gradient of the queries' outputs."""
    strengths: Tensor
    """`[H, nodes, 2]`, for tiles and groups: the largest norm of x, and the largest offset on a weight's logarithm.

    A key's offset grows with its values, and is −∞ where it takes no part. A query's is minus its log-sum.
    """


class Rows(NamedTuple):
    """A number for each row of one side, `[H, rows]`."""

    hidden: Tensor
    """For each key: 0, or −∞ where it takes no part."""
    log_sums: Tensor
    """For each query, the logarithm of its weights' sum, or +∞ where that is 0. It is as precise as the points."""
    means: Tensor | None = None
    """For each query in a backward pass, the mean under its weights of its gradient's product with the values, less
    its `pulls`."""
    pulls: Tensor | None = None
    """For each query in a backward pass, the gradient of the natural logarithm of its sum."""
