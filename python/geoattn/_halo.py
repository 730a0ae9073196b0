"""The keys that a rank needs of the others under a local mask: those within reach of its queries.

The reach is the distance from which all keys together could not move a row, even one that has no weight of its own.
So a row that lives on the mask's tail keeps its accuracy, and no rank has to know another's sums. Each rank marks the
cells of a grid that lie within that reach of its queries, and the others send it their keys in those cells.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from . import _ranks
from ._device.call import EPSILON
from ._device.favor import key_exponents
from ._points import Points
from ._ranks import ProcessGroup
from ._tensors import Arguments

# The keys that are left out may move an output by this share of `tol` times the values' size. The promise counts an
# output as at least a thousandth of that size, so this takes a tenth of the tolerance at the most.
_LEFT_OUT = 1e-4

# The distance in scales at which each curve has fallen to a level. A table is zero from its reach on.
_DISTANCES: dict[str, Callable[[Tensor], Tensor]] = {
    "gaussian": lambda level: (-2 * level.log()).sqrt(),
    "laplace": lambda level: -level.log(),
    "poisson": lambda level: level**-0.25,
}

# A rank's queries fill at most about this many cells. Finer ones would trim the halo little, and are slower to mark.
_MOST_CELLS = 4096

# A cell's code is linear in its cloud and coordinates, and wraps around. Two cells with one code cost only a few keys.
_STRIDES = 0x2545F4914F6CDD1D, 0x1B873593CC9E2D51, 0x1000_0001_B3, 1


class Keys(NamedTuple):
    """Keys with their values, places and mask."""

    k: Tensor
    v: Tensor
    points: Points
    mask: Tensor | None

    def kept(self) -> Tensor:
        return self.k.new_ones(len(self.k), dtype=torch.bool) if self.mask is None else self.mask.to(self.k.device)


class Part(NamedTuple):
    """One rank's part of a call."""

    q: Tensor
    queries: Points
    keys: Keys
    given: Arguments
    """The mask's arguments, the feature map's, and `tol`."""

    def packed(self) -> "Part":
        """The same part, which is stacked, with its clouds end to end."""
        q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (self.q, self.keys.k, self.keys.v))
        mask = None if self.keys.mask is None else self.keys.mask.flatten()
        return Part(q, self.queries.packed(), Keys(k, v, self.keys.points.packed(), mask), self.given)


def _reach(q: Tensor, keys: Keys, kept: Tensor, given: Arguments, group: ProcessGroup) -> Tensor:
    """`[n]`: the distance along each axis past which no key matters to this rank's queries, or infinity."""
    everywhere = q.new_full(keys.points.positions.shape[-1:], torch.inf, dtype=torch.float64)
    # The float64 reference leaves nothing out.
    if q.dtype == torch.float64 or q.shape[1] == 0:
        return everywhere

    def bounds(x: Tensor) -> Tensor:
        """For each row, a bound on the norm of any head's features, which is NaN if the row is not finite."""
        norms: Tensor = torch.linalg.vector_norm(x, dim=-1, dtype=torch.float32).amax(1).double()
        if given["features"] == "Favor":
            return 0 * norms + math.sqrt(given["count"])
        return 0 * norms + norms + (math.sqrt(x.shape[-1]) if given["features"] == "elu" else 0)

    squares = (bounds(keys.k).square() + 0 * bounds(keys.v)).where(kept, 0)
    totals = _ranks.total(torch.stack([squares.sum(), kept.sum()]), group, q.device)
    # By Cauchy and Schwarz this bounds Σⱼ φ(qᵢ)·φ(kⱼ), also with each term weighted by |vⱼ| over the usual |v|.
    weight = torch.cat([bounds(q).nan_to_num(0, 0), totals.new_zeros(1)]).max() * totals.prod().sqrt()
    level = (_LEFT_OUT * given["tol"] * EPSILON / weight).clamp(max=0.1)
    scale = given["scale"].to(level)
    scales = _DISTANCES[given["mask"]](level) if given["mask"] in _DISTANCES else 1 + 0 * level
    reach: Tensor = (scale.amax(0) if scale.dim() == 2 else scale.max()) * scales
    # A NaN among the keys must show on every rank.
    return reach.where(reach > 0, everywhere)


def _codes(points: Points, sides: Tensor) -> Tensor:
    """`[L, H or 1]`: the code of the cell that holds each point, in a grid whose cells have these `sides`."""
    positions = points.positions if points.positions.dim() == 3 else points.positions[:, None]
    cells = (positions / sides).floor().clamp(-(2.0**62), 2.0**62).long()
    terms = [along * stride for along, stride in zip(cells.unbind(-1), _STRIDES[1:], strict=False)]
    return sum(terms, (points.clouds() * _STRIDES[0])[:, None].expand(cells.shape[:2]))


def _cells_in_reach(queries: Points, reach: Tensor) -> tuple[Tensor, Tensor]:
    """The sides of a grid's cells, and the codes of those within reach of a query."""
    sides, steps, clouds = reach / 2, 2, 1 if queries.offsets is None else len(queries.offsets)
    # However large the cells, a cloud around the origin has eight.
    while len(codes := _codes(queries, sides).unique()) > _MOST_CELLS + 8 * clouds:
        sides, steps = 2 * sides, 1
    for stride in _STRIDES[1 : 1 + len(reach)]:
        codes = (codes[:, None] + torch.arange(-steps, steps + 1, device=codes.device) * stride).unique()
    return sides, codes


def _has_a_peak(keys: Keys, kept: Tensor, given: Arguments) -> Tensor:
    """`[L]`: the keys at which one of FAVOR's features is largest in its cloud. They scale all ranks' features."""
    clouds, found = keys.points.clouds(), torch.zeros_like(kept)
    for k in keys.k.unbind(1):
        exponents = key_exponents(k.to(torch.promote_types(k.dtype, torch.float32)), given["count"], given["seed"])
        exponents = exponents.where(kept[:, None], -torch.inf)
        peaks = exponents.new_full((1 if keys.points.offsets is None else len(keys.points.offsets), given["count"]), 0)
        peaks.scatter_reduce_(0, clouds[:, None].expand_as(exponents), exponents, "amax", include_self=False)
        found |= (exponents == peaks[clouds]).any(1)
    return found


class _Route(NamedTuple):
    """Which rows go to which rank, and where a rank's own rows and those that it receives lie afterwards."""

    group: ProcessGroup
    rows: Tensor
    sent: list[int]
    received: list[int]
    own_places: Tensor | None = None
    other_places: Tensor | None = None

    def send(self, rows: Tensor, is_reversed: bool = False) -> Tensor:
        ours, theirs = (self.received, self.sent) if is_reversed else (self.sent, self.received)
        arrived = rows.new_empty(sum(theirs), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows.contiguous(), theirs, ours, group=self.group)
        return arrived


class _Exchange(torch.autograd.Function):
    """Joins each tensor with the rows that other ranks send. As one node, it keeps all ranks' collectives in step."""

    @staticmethod
    def forward(ctx: Any, route: _Route, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.route, joined = route, []
        for tensor in tensors:
            joined.append(tensor.new_empty(len(tensor) + sum(route.received), *tensor.shape[1:]))
            joined[-1][route.own_places], joined[-1][route.other_places] = tensor, route.send(tensor[route.rows])
        ctx.mark_non_differentiable(
            *(x for x, needs in zip(joined, ctx.needs_input_grad[1:], strict=True) if not needs)
        )
        return tuple(joined)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        route: _Route = ctx.route

        def share(gradient: Tensor) -> Tensor:
            own, returned = gradient[route.own_places], route.send(gradient[route.other_places], is_reversed=True)
            # A rank at a time, so that no row is added to twice at once, and the order of the sum is fixed.
            for rows, part in zip(route.rows.split(route.sent), returned.split(route.sent), strict=True):
                own.index_add_(0, rows, part)
            return own

        return None, *(
            share(x) if needs else None for x, needs in zip(gradients, ctx.needs_input_grad[1:], strict=True)
        )


def _route(part: Part, group: ProcessGroup) -> tuple[_Route, bool]:
    """The route of the part's keys, and whether the ranks together get more than a quarter as many as they hold."""
    q, queries, keys, given = part
    kept = keys.kept()
    sides, codes = _cells_in_reach(queries, _reach(q, keys, kept, given, group))
    counts = torch.tensor([len(codes)], device=q.device)
    sides, codes, counts = _ranks.gather(group, (sides[None], 0), (codes, 0), (counts, 0))
    always = _has_a_peak(keys, kept, given) if given["features"] == "Favor" else torch.zeros_like(kept)
    rows = []
    for rank, (their_sides, their_codes) in enumerate(zip(sides, codes.split(counts.tolist()), strict=True)):
        is_needed = torch.isin(_codes(keys.points, their_sides), their_codes).any(1) | always
        rows.append((is_needed & kept & (rank != dist.get_rank(group))).nonzero()[:, 0])
    sent = [len(to_rank) for to_rank in rows]
    table = _ranks.gather(group, (torch.tensor([[*sent, len(kept)]], device=q.device), 0))[0]
    route = _Route(group, torch.cat(rows), sent, table[:, dist.get_rank(group)].tolist())
    return route, bool(4 * table[:, :-1].sum() > table[:, -1].sum())


def _with_halo(keys: Keys, route: _Route) -> Keys:
    """This rank's keys and those that the route brings, with the parts of each cloud together."""
    kept, clouds = keys.kept(), keys.points.clouds()
    clouds = torch.cat([clouds, route.send(clouds[route.rows])])
    own, other = clouds.argsort(stable=True).argsort().split([len(kept), len(clouds) - len(kept)])
    route = route._replace(own_places=own, other_places=other)
    k, v, positions = _Exchange.apply(route, keys.k, keys.v, keys.points.positions)
    offsets = None if keys.points.offsets is None else clouds.bincount(minlength=len(keys.points.offsets)).cumsum(0)
    mask = None if keys.mask is None else kept.new_ones(len(clouds)).index_put_((own,), kept)
    return Keys(k, v, Points(positions, offsets, False), mask)


def _scales_differ(part: Part, group: ProcessGroup) -> bool:
    """Whether, on any rank, one head is over twice as wide as another."""
    scale = part.given["scale"]
    if scale is None or scale.dim() == 0 or part.q.dtype == torch.float64:
        return False
    widest = (scale.amax(1) if scale.dim() == 2 else scale).detach()
    return bool(_ranks.total((widest.max() > 2 * widest.min()).long(), group, part.q.device))


def _by_key_head(part: Part) -> list[Part]:
    """A part for each key head, with the query heads that share it."""
    (q, queries, keys, given), count = part, part.keys.k.shape[1]

    def split(x: Tensor, axis: int, has_heads: bool) -> Sequence[Tensor]:
        return x.chunk(count, axis) if has_heads and x.shape[axis] > 1 else [x] * count

    def of_side(side: Points) -> list[Points]:
        if side.positions.dim() == 2:
            return [side] * count
        return [Points(x, side.offsets, False) for x in split(side.positions, 1, True)]

    tables: Sequence[Tensor | None] = [None] * count
    if (table := given["table"]) is not None:
        tables = split(table, 0, table.dim() == 2 if given["mask"] == "radial" else given["mask"] == "custom_by_head")
    masks = [given | {"scale": x, "table": y} for x, y in zip(split(given["scale"], 0, True), tables, strict=True)]
    of_keys = map(Keys, keys.k.split(1, 1), keys.v.split(1, 1), of_side(keys.points), [keys.mask] * count)
    return list(map(Part, q.chunk(count, 1), of_side(queries), of_keys, masks))


def attend_across(part: Part, group: ProcessGroup, attend: Callable[[Part], Tensor]) -> Tensor:
    """The output for this rank's queries. `attend` computes that of a part which has all the keys that it needs."""
    if part.queries.stacked:
        # The ranks' clouds grow by different numbers of keys.
        out = attend_across(part.packed(), group, attend)
        return torch.unflatten(out, 0, (part.q.shape[0], part.q.shape[2])).transpose(1, 2)
    device = part.q.device

    def placed(points: Points) -> Points:
        return Points(points.positions.to(device, torch.float64), points.offsets, False)

    def route_of(part: Part) -> tuple[_Route, bool]:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return _route(part._replace(queries=placed(part.queries)), group)

    def by_route(part: Part, route: _Route) -> Tensor:
        return attend(part._replace(keys=_with_halo(part.keys, route)))

    part = part._replace(keys=part.keys._replace(points=placed(part.keys.points)))
    route, is_large = route_of(part)
    # Where the widest head draws many keys, the others are spared them.
    if is_large and part.keys.k.shape[1] > 1 and _scales_differ(part, group):
        return torch.cat([by_route(of_head, route_of(of_head)[0]) for of_head in _by_key_head(part)], 1)
    return by_route(part, route)
