"""Looking over parameters and values before a pass."""

import torch
from torch import Tensor

from ..tensors import by_token
from ..tree import TILE, Tree


def _raise(flag: Tensor, is_bad: Tensor) -> None:
    flag |= is_bad.any().cpu()


def vet(values: Tensor, limits: Tensor, flag: Tensor, to: Tensor, inverts: bool) -> None:
    """Writes `values`, `[rows, n]`, or their inverses, with NaN for any outside its column's `limits`, `[2, n]`. That
    sets the `flag`. Further columns of `to` repeat the last."""
    values = values.double()
    is_good = (values >= limits[0]) & (values <= limits[1])
    _raise(flag, ~is_good)
    columns = torch.arange(to.shape[1], device=values.device).clamp(max=values.shape[1] - 1)
    to.copy_((1 / values if inverts else values).where(is_good, torch.nan)[:, columns].to(to.dtype))


def verify(tree: Tree, positions: Tensor, inverses: Tensor, flag: Tensor) -> None:
    """If `positions`, `[B, L, G, n]`, are no longer the tree's, fills `inverses` with NaN and sets the `flag`."""
    tokens, heads = tree.tokens.to(positions.device), torch.arange(len(tree.tokens), device=positions.device)
    now = positions.flatten(0, 1)[tokens, heads[:, None, None]]
    differs = ((now != tree.points.mT[..., : now.shape[-1]]) & (tokens >= 0)[..., None]).any()
    _raise(flag, differs)
    inverses.masked_fill_(differs.to(inverses.device), torch.nan)


def centres(v: Tensor, starts: Tensor, to: Tensor) -> None:
    """Writes the mean of a sample of each cloud's values where it is over four times their mean distance from it, and
    else zero."""
    tokens, starts = by_token(v), starts.long()
    if tokens.numel() == 0:
        to.zero_()
        return
    places = starts[:-1, None] + starts.diff()[:, None] * torch.arange(TILE, device=v.device) // TILE
    places = places.clamp(max=tokens.shape[:2].numel() - 1)
    sample = tokens[places // tokens.shape[1], places % tokens.shape[1]].to(to.dtype)
    means = sample.mean(1)
    is_common = (means.abs() > 4 * (sample - means[:, None]).abs().mean(1)) & (starts.diff() > 0)[:, None, None]
    to.copy_(means.where(is_common, 0))
