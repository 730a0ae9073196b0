"""What the kernels of one pass are given. Matrices have a row for each of a tree's rows, under each head."""

from typing import NamedTuple

from torch import Tensor

from ..tree import Tree

# Matrices are padded with zeros to the channels in the widest load.
LOAD = 8

# In tolerances: the share of a row's sum that its bounds may reach, for what is cut off and for the polynomials. The
# latter's is a bound on errors of either sign, which mostly cancel.
CUT_SHARE, FIT_SHARE = 2.0, 6.0

# An output under this share of the values' size counts as that size.
LEAST_OUTPUT = 1e-3

# The level of the nodes among which the exact sums of a sample are divided, and the share of the tolerance that the
# sample's error may reach.
SAMPLE_LEVEL, SAMPLE_SHARE = 3, 0.75


def padded(width: int) -> int:
    return -(-width // LOAD) * LOAD


class Field(NamedTuple):
    """A mask, and how it is to be applied."""

    kind: str
    inverses: Tensor
    """`[H, 3]`: one over the scales."""
    is_isotropic: bool
    """Whether all axes share a scale."""
    coefficients: Tensor | None
    """A table's, as `masks.coefficients` gives them."""
    envelopes: Tensor
    reach: int
    """The bin from which tiles do not meet, unless the guard gives them a longer reach."""
    levels: range
    """The levels at which nodes can be far."""
    tol: float
    rounding: float
    """The share of the mask's largest value between two far boxes that the guard allows for rounding."""
    products: str
    lists: dict[tuple[str, range], Tensor]
    """Where kernels that work from lists of pairs keep them from one pass to the next."""

    @property
    def taps(self) -> int:
        """The number of terms in one value of the mask."""
        return 1 if self.coefficients is None else 1 << 2 * (self.coefficients.dim() - 1)

    @property
    def widest(self) -> float:
        """The widest tile, in scales, whose offsets float32 can still give to the tolerance."""
        return 4e5 * self.tol

    @property
    def has_cusp(self) -> bool:
        """Whether the slope has an offset's direction however short that is, so that equal points must stay equal."""
        return self.kind in ("laplace", "radial")


class Side(NamedTuple):
    """The sorted queries or keys."""

    tree: Tree
    x: Tensor | None
    """The mapped features, `[H, rows, X]`. FastMult has none."""
    y: Tensor | None = None
    """`[H, rows, Y]`, without its last channel. The queries of a forward pass have none."""
    extras: Tensor | None = None
    """`[H, 2, rows]`: y's last channel. Then a key's mean size of its values, or a query's factor on all of y."""


class Pass(NamedTuple):
    field: Field
    targets: Side
    sources: Side
    mirrored: bool
    """Whether the targets are the keys."""
    reaches: Tensor
    """`[H, nodes, 2]`, for the queries' tiles, and the largest of those for their groups: a reach, where that is longer
    than the field's, and whether the tile is off the proxies."""


class Sums(NamedTuple):
    """The results of a forward pass."""

    y: Tensor
    """The weighted sums of the values, `[H, rows, Y]`."""
    extras: Tensor
    """`[H, 2, rows]`: the sums of the keys' two extras."""


class Gradients(NamedTuple):
    """What is wanted of a backward pass for its targets. Each is sorted, or in the layout of the caller's features."""

    x: Tensor | None = None
    y: Tensor | None = None
    positions: Tensor | None = None
    """The positions' gradient has three channels, however many axes there are."""


class Locals(NamedTuple):
    """What the far sources give each node of the targets."""

    terms: Tensor
    """`[H, slots, terms, channels]`: the coefficients of polynomials. x runs fastest among the channels."""
    is_used: Tensor
    """`[H, slots]`: above zero for a slot that has a far source. The other slots' terms are undefined."""
