"""Attention and FastMult: sorted copies in, passes over them, and the results back in the caller's order."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._points import Places
from ..._tensors import Array, doubles
from ..call import EPSILON, Call, Passes
from ..features import FeatureMap
from ..tensors import by_token, like_positions, precise
from .guarded import Guarded
from .plan import Picked, Plan, Tokens, find, reversed_tables
from .sums import Pass, Results, Vectors, run

# The channels in the widest load.
_LOAD = 8


class _Kept(NamedTuple):
    places: Places
    plan: Plan
    rescued: Picked | None = None
    factors: Tensor | None = None
    """1 / (sum + ε) for each sorted query."""

    @property
    def ends(self) -> list[tuple[int, ...]]:
        """Of the queries' clouds, and of the keys'."""
        return [tuple(index.offsets) for index in self.places.indices]


def _matrix(call: Call, rows: Tokens, first: Tensor, last: Tensor | float | None = None) -> Tensor:
    """Sorted values, and perhaps one more column, in the type of the products and padded with zeros."""
    width, dtype = first.shape[1], call.operands
    if last is None and width % _LOAD == 0:
        return first.to(dtype).contiguous().masked_fill_(rows.padding, 0)
    matrix = first.new_zeros(rows.count, (width // _LOAD + 1) * _LOAD, dtype=dtype)
    matrix[:, :width], matrix[:, width] = first, 0 if last is None else last
    return matrix.masked_fill_(rows.padding, 0)


def _staged(call: Call, plan: Plan) -> tuple[Tensor | None, Tensor | None, Tensor]:
    """The queries' x, the keys' x, and the keys' y."""
    given, features, v = call.arguments, FeatureMap.of(call), plan.keys.sort(call.arguments["v"])
    if "q" not in given:
        return None, None, _matrix(call, plan.keys, v, v.abs().nan_to_num_(0, 0).sum(1, dtype=call.dtype))
    q, k = (_matrix(call, rows, features(rows.sort(given[x]))) for rows, x in [(plan.queries, "q"), (plan.keys, "k")])
    return q, k, _matrix(call, plan.keys, v, 1)


def _forward(call: Call) -> tuple[Tensor, _Kept]:
    (operator, places), v = call.checked(), call.arguments["v"]
    plan, values = find(call, operator, places), v.shape[-1]
    if plan.jobs * values == 0:
        return v.new_zeros(*plan.queries.shape, values), _Kept(places, plan)
    sums, plan, rescued = Guarded(call, *_staged(call, plan))(plan)
    factors = (sums[:, values, None] + EPSILON).reciprocal() if "q" in call.arguments else None
    out = sums[:, :values] if factors is None else sums[:, :values] * factors
    return plan.queries.unsort(out.to(v.dtype)), _Kept(places, plan, rescued, factors)


def _transposed_product(call: Call, grad_out: Tensor) -> Tensor:
    """Mᵀ has doubtful rows of its own, so it is a forward pass with the sides swapped."""
    given = {**call.arguments, "v": grad_out}
    if given["key_positions"] is not None:
        given |= {name: call.arguments["key_" + name] for name in ("positions", "offsets")}
        given |= {"key_" + name: call.arguments[name] for name in ("positions", "offsets")}
    if given["mask"].startswith("custom"):
        given["table"] = given["table"].flip(list(range(-given["positions"].shape[-1], 0)))
    return _forward(call._replace(arguments=given))[0]


def _backward(call: Call, kept: _Kept, out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor | Array]:
    given, plan, values = call.arguments, kept.plan, out.shape[-1]
    if plan.jobs * values == 0:
        return {name: torch.zeros_like(given[name]) for name in wanted}
    named: dict[str, Tensor | Array] = {}
    if kept.factors is None and "v" in wanted:
        named["v"], wanted = _transposed_product(call, grad_out), [name for name in wanted if name != "v"]
    if not wanted:
        return named

    (query_x, key_x, key_y), pulls = _staged(call, plan), plan.queries.sort(grad_out)
    if kept.factors is None:
        query_y = _matrix(call, plan.queries, pulls, 0)
    else:
        pulls = pulls * kept.factors
        query_y = _matrix(call, plan.queries, pulls, -(pulls * plan.queries.sort(out)).sum(1))
    sides = [Vectors(plan.queries, query_x, query_y), Vectors(plan.keys, key_x, key_y)]
    placed = ["positions", "positions" if given["key_positions"] is None else "key_positions"]

    def room(name: str, rows: Tokens, like: Tensor | None = None) -> Tensor | None:
        width = 3 if like is None else like.shape[1]
        return key_y.new_zeros(rows.count, width, dtype=call.dtype) if name in wanted else None

    table = precise(torch.zeros_like(plan.profile.coefficients), call.device) if "table" in wanted else None
    queries, keys = plan.queries, plan.keys
    to_queries = Results(room("q", queries, query_x), None, room(placed[0], queries), room("scale", queries), table)
    to_keys = Results(room("k", keys, key_x), room("v", keys, key_y), room(placed[1], keys))
    _both_ways(call, kept, sides, [to_queries, to_keys])

    features = FeatureMap.of(call)
    for name, rows, gradient in [("q", queries, to_queries.x), ("k", keys, to_keys.x)]:
        if gradient is not None:
            by_phi = rows.unsort(gradient[:, : given[name].shape[-1]])
            named[name] = features.pull_back(given[name], by_phi)
    if to_keys.y is not None:
        named["v"] = keys.unsort(to_keys.y[:, :values].to(out.dtype))
    for name, rows, scaled in zip(placed, [queries, keys], [to_queries.positions, to_keys.positions], strict=True):
        if scaled is not None:
            by_head = rows.unsort(scaled / rows.of_job(plan.scales.to(scaled)))[..., : given[name].shape[-1]]
            named[name] = like_positions(by_token(by_head), given[name], out.dim() == 4) + named.get(name, 0)
    return named | _mask_gradient(call, plan, to_queries)


def _both_ways(call: Call, kept: _Kept, sides: list[Vectors], results: list[Results]) -> None:
    """A pass with each side as the targets. The queries' y loses its rescued rows."""
    plan, rescued, values = kept.plan, kept.rescued, call.arguments["v"].shape[-1]
    ways = [way for way in (0, 1) if any(x is not None for x in results[way])]

    def passes(sides: list[Vectors], results: list[Results]) -> list[Pass]:
        return [
            Pass(sides[at], sides[1 - at], results[at], values, plan.profile, at == 1, call.products) for at in ways
        ]

    if rescued is not None:
        picked = Vectors(rescued, rescued.take(sides[0].x), rescued.take(sides[0].y))
        own = Results(*map(rescued.take, results[0][:4]))._replace(table=results[0].table)
        for this in passes([picked, sides[1]], [own, results[1]]):
            run(call.kernels, rescued.programs[this.mirrored], this)
        for whole, part in zip(results[0][:4], own[:4], strict=True):
            if whole is not None and part is not None:
                whole[rescued.among_all] = part[rescued.own]
        assert sides[0].y is not None
        sides[0].y.index_fill_(0, rescued.among_all, 0)
    for this in passes(sides, results):
        of_positions, of_mask = this.results.positions is not None, any(x is not None for x in this.results[3:])
        if not this.mirrored and this.results.x is not None and (of_positions or of_mask):
            # An output does not change with the length of φ(q), so the terms of that gradient cancel along it. They do
            # so only under the very weights of the forward pass, whereas the geometry's gradients take finer ones.
            run(call.kernels, plan.program(), this._replace(results=Results(x=this.results.x)))
            this = this._replace(results=this.results._replace(x=None))
        run(call.kernels, plan.program(this.mirrored, of_positions, of_mask), this)


def _mask_gradient(call: Call, plan: Plan, results: Results) -> dict[str, Tensor | Array]:
    given = call.arguments
    if results.table is not None:
        by_coefficient = reversed_tables(doubles(results.table), list(reversed(plan.profile.lengths)))
        return {"table": plan.core.table_gradient(by_coefficient.reshape(-1)).reshape(given["table"].shape)}
    if results.scales is None:
        return {}
    by_job = precise(plan.queries.by_job(results.scales, plan.jobs), call.device) / plan.scales
    by_head = by_job.new_zeros(given["v"].shape[1], 3).index_add_(0, plan.profile.heads.to(by_job.device), by_job)
    by_head = by_head[:, : given["positions"].shape[-1]]
    return {"scale": (by_head if given["scale"].dim() == 2 else by_head.sum(1)).sum_to_size(given["scale"].shape)}


def _fading(kept: _Kept) -> Tensor:
    assert kept.factors is not None
    return by_token(kept.plan.queries.unsort(EPSILON * kept.factors))


PASSES = Passes(_forward, _backward, _fading)
