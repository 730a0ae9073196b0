"""From the caller's features to sorted rows, and back."""

import torch
from torch import Tensor

from ..call import EPSILON
from ..features import FeatureMap
from ..local.sums import Side, Sums
from ..tensors import by_token
from ..tree import GROUP, TILE, Tree


def _places(tree: Tree, features: Tensor, heads: int) -> tuple[tuple[Tensor, ...], Tensor]:
    """Each row's place in `[B, L, H]`, and whether it has one, as `[heads, rows]`. Heads may share one of H."""
    length, given = by_token(features).shape[1:3]
    tokens = tree.tokens.flatten(1).expand(heads, -1)
    head = (torch.arange(heads, device=tokens.device) * given // heads)[:, None].expand_as(tokens)
    return (tokens.clamp(min=0) // length, tokens.clamp(min=0) % length, head), tokens >= 0


def _sort(tree: Tree, features: Tensor, to: Tensor, feature_map: str = "identity", less: Tensor | None = None) -> None:
    places, exists = _places(tree, features, len(to))
    rows = FeatureMap(feature_map)(by_token(features)[places])
    to.zero_()[..., : rows.shape[2]] = (rows if less is None else rows - less).where(exists[..., None], 0)


def unsort(tree: Tree, rows: Tensor, to: Tensor) -> None:
    """Writes sorted rows, without their padding, in the layout of the caller's features."""
    places, exists = _places(tree, to, len(rows))
    by_token(to)[tuple(x[exists] for x in places)] = rows[exists][:, : to.shape[-1]].to(to.dtype)


def stage_queries(side: Side, q: Tensor | None, feature_map: str) -> None:
    """Writes x = φ(q)."""
    if q is not None and side.x is not None:
        _sort(side.tree, q, side.x, feature_map)


def stage_keys(
    side: Side, k: Tensor | None, v: Tensor, feature_map: str, centres: Tensor | None, masses: Tensor | None
) -> None:
    """Writes x = φ(k), y = v less its centre, and the extras.

    Each tile's `masses` are its sum of x, that of x times the size of the values, and that of 0 · y, which shows a NaN.
    """
    assert side.y is not None and side.extras is not None
    stage_queries(side, k, feature_map)
    _sort(side.tree, v, side.y, less=None if centres is None else side.tree.by_row(centres.transpose(0, 1)))
    side.extras[:, 0] = side.tree.tokens.flatten(1) >= 0
    side.extras[:, 1] = (side.y.abs() / v.shape[-1]).nan_to_num(0, 0).sum(2)
    if masses is not None:
        x = side.extras[:, 0, :, None] if side.x is None else side.x
        rows = torch.cat([x, x * side.extras[:, 1, :, None], 0 * side.y], 2)
        masses[:, : side.tree.tiles] = rows.unflatten(1, (-1, TILE)).sum(2)


def pool(tree: Tree, masses: Tensor) -> None:
    """Writes each group's masses, from its tiles'."""
    clouds, within = tree.nodes[: tree.tiles, :2].unbind(1)
    tiles, masses[:, tree.tiles :] = masses[:, : tree.tiles].clone(), 0
    masses.index_add_(1, tree.firsts[clouds, GROUP] + (within >> 2 * GROUP), tiles)


def stage_pulls(
    side: Side, q: Tensor | None, grad_out: Tensor, feature_map: str, sums: Sums | None, centres: Tensor | None
) -> None:
    """Writes x = φ(q), y = the output's gradient g, and the extras −g · (out − centre) and 1 / (sum + ε)."""
    assert side.y is not None and side.extras is not None
    stage_queries(side, q, feature_map)
    _sort(side.tree, grad_out, side.y)
    side.extras[:, 0], side.extras[:, 1] = 0, 1
    if sums is not None:
        values, factors = grad_out.shape[-1], 1 / (sums.extras[:, 0] + EPSILON)
        numerators = sums.y[..., :values] - (
            0 if centres is None else EPSILON * side.tree.by_row(centres.transpose(0, 1))
        )
        side.extras[:, 0], side.extras[:, 1] = -(side.y[..., :values] * numerators).sum(2) * factors, factors


def finish(queries: Side, sums: Sums, centres: Tensor | None, poison: Tensor, inverses: Tensor, out: Tensor) -> None:
    """Writes the output. A NaN shows wherever the dense sum would show it, even if its key was out of reach."""
    rows = sums.y + poison.repeat_interleave(TILE, 1) + 0 * inverses.sum(1)[:, None, None]
    if queries.x is not None:
        totals = sums.extras[:, 0, :, None] + 0 * queries.x.sum(2, keepdim=True)
        rows = rows[..., : out.shape[-1]] + (
            0 if centres is None else totals * queries.tree.by_row(centres.transpose(0, 1))
        )
        rows = rows / (totals + EPSILON)
    unsort(queries.tree, rows, out)
