"""Finding the rows, and the whole clouds, whose sums cannot be trusted."""

import torch
from torch import Tensor

from ..call import EPSILON
from ..local.envelopes import BINS
from ..local.sums import CUT_SHARE, FIT_SHARE, LEAST_OUTPUT, SAMPLE_SHARE, Pass, Sums
from ..tree import GROUP, TILE
from .chunks import chunks
from .pairs import add_at, mask_between, tiles
from .search import Search, by_head


def _fit_errors(search: Search, listed: Tensor, lowest: int) -> Tensor:
    """The error of the highest far pair of nodes above each pair, from the `lowest` level on, or −1 without one."""
    errors = torch.full_like(listed[0], -1, dtype=torch.float32)
    for level in (level for level in search.field.levels if level >= lowest):
        above = search.ancestors(listed, level)
        bins, sizes = search.measure(above)
        found = search.envelope(2, above[0], bins) * sizes**3 + search.field.rounding * search.envelope(
            0, above[0], bins
        )
        errors = found.where(search.is_far(above, level, bins, sizes), errors)
    return errors


def _bounds(search: Search, masses: Tensor) -> Tensor:
    """`[H, tiles, 3, channels]`: the keys' masses, weighted by what is cut off, by the polynomials' error, and by 1."""
    heads, count, reach = len(masses), search.queries.tiles, search.field.reach
    bounds, every = (
        masses.new_zeros(heads, count, 3, masses.shape[2]),
        torch.arange(heads * count, device=masses.device),
    )
    groups = int(search.keys.firsts[:, GROUP].diff().max())
    for part in chunks(torch.stack([every // count, every % count]), groups * masses.shape[2]):
        listed = search.groups(part)
        for level in (GROUP, 0):
            bins, errors = search.measure(listed)[0], _fit_errors(search, listed, level)
            is_cut = (errors < 0) & (bins >= reach + (level > 0))
            if level > 0 and 1 in search.field.levels:
                # A group out of this tile's reach may still hold a node that is far from the tile's parent.
                parents = search.measure(
                    torch.stack([listed[0], search.above(search.queries, listed[1], 1), listed[2]])
                )[0]
                is_cut &= search.envelope(1, listed[0], (parents - 1).clamp(min=0)) < 0
            weights = [
                search.envelope(0, listed[0], bins) * is_cut,
                errors.clamp(min=0),
                torch.full_like(errors, level > 0),
            ]
            add_at(
                bounds, listed[0], listed[1], torch.stack(weights, 1)[..., None] * masses[listed[0], listed[2], None]
            )
            if level > 0:
                listed = search.tiles_of_groups(listed[:, (errors < 0) & ~is_cut])
    return bounds


def guard(this: Pass, masses: Tensor, sums: Sums, usual_sizes: Tensor | None, poison: Tensor) -> None:
    """Sets the reaches of the tiles that have a doubtful row, and writes each tile's `poison`: NaN in the channels that
    a NaN among its cloud's keys spoils, and else zero.

    A row's errors are bounded in its sum of weights, and in its sum of weights times the values' sizes, which an
    outlier rules. FastMult has only the latter, and measures it against the cloud's `usual_sizes` too.
    """
    field, search, tree = this.field, Search.of(this), this.targets.tree
    bounds, width = _bounds(search, masses), 1 if this.targets.x is None else this.targets.x.shape[2]
    poison.copy_(bounds[:, :, 2, 2 * width :] + 0 * bounds[:, :, 2, :width].sum(2, keepdim=True))
    x = (tree.tokens >= 0)[..., None].to(masses) if this.targets.x is None else tiles(this.targets.x)
    # Each is `[2, H, tiles, TILE]`, for the two sums.
    cut, fit, total = (x @ bounds[..., : 2 * width].unflatten(3, (2, width)).permute(2, 3, 0, 1, 4)[..., None])[..., 0]
    found = sums.extras.transpose(0, 1).unflatten(2, (-1, TILE)).clamp(min=0)
    if usual_sizes is None:
        floors = LEAST_OUTPUT * torch.stack(
            [0 * found[0] + EPSILON, (total[1] / total[0]).nan_to_num(0) * (found[0] + EPSILON)]
        )
    else:
        usual = usual_sizes[:, tree.nodes[: tree.tiles, 0], None].expand_as(found[0])
        floors = torch.stack([usual + torch.inf, usual / 4])
    is_off = (fit > FIT_SHARE * field.tol * (found + floors)).any(0).any(2)
    is_doubtful = is_off | (cut > CUT_SHARE * field.tol * (found + floors)).any(0).any(2)
    # All keys together, at this level of the mask, could not move the smallest sum that the row may have.
    levels = (field.tol / 2 * ((found - fit).clamp(min=0) + floors) / total).nan_to_num(torch.inf).amin((0, 3))
    values = field.envelopes[:, 0].expand(len(levels), -1)
    reaches = torch.searchsorted(-values, -levels.to(values)).clamp(min=field.reach) * is_doubtful
    this.reaches[:, : tree.tiles] = torch.stack([reaches, is_off], 2)


def refute(this: Pass, sums: Sums, centres: Tensor | None, values: int) -> Tensor:
    """`[clouds, H]`: whether a sample of rows is too far from its exact sums. No bound can foresee values that cancel.

    The tiles of a cloud and head that fails are taken off the proxies, and reach as far as the mask is not zero.
    """
    field, queries, keys, device = this.field, this.targets, this.sources, sums.y.device
    assert keys.y is not None and keys.extras is not None
    heads, counts = len(sums.y), queries.tree.starts.diff().long()
    rows = TILE * queries.tree.firsts[:-1, 0, None] + counts[:, None] * torch.arange(TILE, device=device) // TILE
    rows = rows.clamp(max=sums.y.shape[1] - 1)
    y, every = tiles(torch.cat([keys.y, keys.extras.mT], 2)), torch.arange(heads * keys.tree.tiles, device=device)
    exact, home = y.new_zeros(heads, len(rows), TILE, y.shape[3]), keys.tree.points.device
    points = queries.tree.points.mT.flatten(1, 2)[:, rows.to(home)].mT
    for head, tile in chunks(
        torch.stack([every // keys.tree.tiles, every % keys.tree.tiles]), 4 * TILE * max(TILE * field.taps, y.shape[3])
    ):
        cloud = keys.tree.nodes[tile, 0].long()
        here, there = (
            by_head(points, head.to(home), cloud.to(home)),
            by_head(keys.tree.points, head.to(home), tile.to(home)),
        )
        offsets = (here[..., None] - there[:, :, None]).float().to(device) * field.inverses[head, :, None, None]
        weights = mask_between(field, head, list(offsets.unbind(1)), False)
        if queries.x is not None:
            weights *= queries.x[head[:, None], rows[cloud]] @ tiles(keys.x)[head, tile].mT
        add_at(exact, head, cloud, weights @ y[head, tile])

    def outputs(totals: Tensor) -> Tensor:
        if queries.x is None:
            return totals[..., :values]
        common = 0 if centres is None else totals[..., -2:-1] * centres.transpose(0, 1)[:, :, None]
        return (totals[..., :values] + common) / (totals[..., -2:-1] + EPSILON)

    ours, right = outputs(torch.cat([sums.y, sums.extras.mT], 2)[:, rows]), outputs(exact)
    sizes = exact[..., -1:] / (1 if queries.x is None else exact[..., -2:-1] + EPSILON)
    # Squares are taken in the unit of the largest row, and entries that a NaN among the inputs has spoilt are left out.
    least, unit = sizes * (0 if queries.x is None else LEAST_OUTPUT), sizes.amax(2, keepdim=True).clamp(min=1e-30)
    errors, norms = ((x / unit).nan_to_num(0).square().sum((2, 3)) for x in (ours - right, right.abs().maximum(least)))
    is_refuted = (errors > (SAMPLE_SHARE * field.tol) ** 2 * norms) & (counts > 0)
    everywhere = (field.envelopes[:, 0] > 0).sum(1).clamp(min=field.reach, max=BINS).expand(heads)
    exactly = torch.stack([everywhere, torch.ones_like(everywhere)], 1)[:, None].int()
    this.reaches.copy_(exactly.where(is_refuted[:, queries.tree.nodes[:, 0], None], this.reaches))
    return is_refuted.T.int()
