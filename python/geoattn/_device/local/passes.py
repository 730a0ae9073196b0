"""Attention and FastMult under a local mask: the order of the kernels in each pass."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..call import Call, Passes, with_row_sums
from ..tensors import by_query_head, by_token, like_positions
from ..tree import TILE, Tree
from . import envelopes, parameters, proxies
from .sums import Field, Gradients, Locals, Pass, Side, Sums, padded

# For each kind of product: the least tolerance that is worth working for, and `Field.rounding`.
_ROUNDING = {"bf16": (1e-3, 3e-5), "fp16": (2e-4, 6e-6), "tf32": (2e-4, 6e-6), "full": (0.0, 1e-7)}

# The lowest level with proxies is the first whose states are at most this many times as large as its points' x and y.
# Below that, pairs are about as fast.
_STATE_SHARE = 2.5


class _Kept(NamedTuple):
    field: Field
    trees: tuple[Tree, Tree]
    reaches: Tensor
    centres: Tensor | None
    sums: Sums | None
    """Attention's sums, of the values less their centres. FastMult keeps none."""


def _levels(call: Call, trees: tuple[Tree, Tree]) -> range:
    given, y = call.arguments, call.arguments["v"].shape[-1]
    x = given["q"].shape[-1] if "q" in given else 1
    if given["engine"] == "pairs" or call.dtype == torch.float64:
        return range(0)
    lowest = 1
    while proxies.COUNT * x * (y + 2) > _STATE_SHARE * (TILE << 2 * lowest) * (x + y):
        lowest += 1
    return range(lowest, min(tree.top for tree in trees) + 1) or range(0)


def _features(call: Call) -> str:
    """The feature map's name. FastMult has none."""
    return str(call.arguments.get("features", "identity"))


def _field(call: Call, trees: tuple[Tree, Tree]) -> Field:
    """The call's mask as the kernels take it. float64 is exact: every query meets every key."""
    given, levels, inverses, products = (
        call.arguments,
        _levels(call, trees),
        parameters.inverse_scales(call),
        call.products,
    )
    kind, (least, rounding), coefficients = given["mask"].removesuffix("_by_head"), _ROUNDING[products], None
    # Rounded products have no sample to catch what the bounds let through, and leave a margin instead.
    tol = given["tol"] if products == "full" else max(given["tol"] / 2, least)
    if given["table"] is None:
        found, reach = envelopes.of_curve(kind, tol, given["positions"].shape[-1], call.device)
    else:
        # A learned table is rough, and its gradient goes by pairs anyway.
        coefficients, levels = (
            parameters.spline(call, call.table()),
            range(0) if given["table"].requires_grad else levels,
        )
        found, reach = envelopes.of_table(coefficients, kind == "radial", tol, len(levels) > 0)
        inverses = inverses + 0 * coefficients.sum()
    reach = envelopes.BINS if call.dtype == torch.float64 else reach
    return Field(
        kind, inverses, given["scale"].dim() < 2, coefficients, found, reach, levels, tol, rounding, products, {}
    )


def _side(call: Call, tree: Tree, name: str, has_y: bool) -> Side:
    """Room for the sorted copies of the queries or the keys."""
    given, v, rows = call.arguments, call.arguments["v"], tree.tiles * TILE
    x = y = extras = None
    if name in given:
        # float16 lacks the range of mapped features.
        is_wide = call.products == "fp16" and (given["features"] == "elu" or given[name].dtype != v.dtype)
        x = v.new_empty(call.heads, rows, padded(given[name].shape[-1]), dtype=call.dtype if is_wide else call.operands)
    if has_y:
        y = v.new_empty(call.heads, rows, padded(v.shape[-1]), dtype=call.operands)
        extras = v.new_empty(call.heads, 2, rows, dtype=call.dtype)
    return Side(tree, x, y, extras)


def _translated(call: Call, this: Pass, states: Tensor, axis: int | None = None) -> Locals:
    """The far sources' `states` under the mask or, with an `axis`, under its slope by the targets' position."""
    heads, slots = len(states), this.targets.tree.slot_counts[this.field.levels.start]
    found = Locals(states.new_empty(heads, slots, *states.shape[2:]), states.new_empty(heads, slots, dtype=torch.int32))
    call.kernels.translate(this, states, found, axis)
    return found


def _states(call: Call, this: Pass, extras: int) -> Tensor:
    """`[H, slots, proxies, channels]`: the sources' x ⊗ y, with so many of their extras, on their proxies."""
    sources, v = this.sources, call.arguments["v"]
    channels = (1 if sources.x is None else sources.x.shape[2]) * (v.shape[-1] + extras)
    shape = call.heads, sources.tree.slot_counts[this.field.levels.start], proxies.COUNT, padded(channels)
    states: Tensor = v.new_empty(shape, dtype=torch.bfloat16 if this.field.products == "bf16" else call.dtype)
    call.kernels.spread(this, v.shape[-1], extras, states)
    return states


def _forward(call: Call) -> tuple[Tensor, _Kept | tuple[()]]:
    given, kernels, v = call.arguments, call.kernels, call.arguments["v"]
    (batch, length), heads, values = call.clouds[0].shape, call.heads, v.shape[-1]
    out = v.new_empty((length, heads, values) if v.dim() == 3 else (batch, heads, length, values))
    if out.numel() == 0 or v.numel() == 0:
        return out.new_zeros(*out.shape[:-1], values + given.get("row_sums", False)), ()
    trees = call.clouds[0].tree(), call.clouds[1].tree()
    field, centres, features = _field(call, trees), call.centres(), _features(call)
    queries, keys = _side(call, trees[0], "q", False), _side(call, trees[1], "k", True)
    assert keys.y is not None
    width = 1 if keys.x is None else keys.x.shape[2]
    masses = v.new_empty(heads, len(trees[1].nodes), 2 * width + keys.y.shape[2], dtype=call.dtype)
    kernels.stage_keys(keys, given.get("k"), v, features, centres, masses)
    kernels.pool(trees[1], masses)
    if "q" in given:
        kernels.stage_queries(queries, given["q"], features)

    rows = trees[0].tiles * TILE
    sums = Sums(masses.new_empty(heads, rows, keys.y.shape[2]), masses.new_empty(heads, 2, rows))
    this = Pass(field, queries, keys, False, v.new_empty(heads, len(trees[0].nodes), 2, dtype=torch.int32))
    if field.levels:
        kernels.gather_sums(this, _translated(call, this, _states(call, this, 2)), values, sums)
    kernels.sum_pairs(this, sums)
    poison = masses.new_empty(heads, trees[0].tiles, keys.y.shape[2])
    kernels.guard(this, masses, sums, None if "q" in given else _usual_sizes(trees[0], sums), poison)
    if call.dtype != torch.float64:
        kernels.rescue(this, sums, None)
        # Rounded products would hide what a sample looks for, and pairs in a table's whole reach are exact.
        if field.products == "full" and (field.levels or field.coefficients is None):
            kernels.rescue(this, sums, kernels.refute(this, sums, centres, values))
    kernels.finish(queries, sums, centres, poison, field.inverses, out)
    if given.get("row_sums"):
        by_place = sums.extras.new_zeros(heads, batch * length + 1).scatter_(
            1, trees[0].places(heads), sums.extras[:, 0]
        )
        out = with_row_sums(out, by_place[:, 1:].T.unflatten(0, (batch, length)))
    return out, _Kept(field, trees, this.reaches, centres, sums if "q" in given else None)


def _usual_sizes(tree: Tree, sums: Sums) -> Tensor:
    """`[H, clouds]`: the mean of M |u| over each cloud's rows, which FastMult's errors are measured against."""
    by_tile = (sums.extras[:, 1].view(-1, tree.tiles, TILE) * (tree.tokens >= 0)).sum(2)
    return tree.cloud_sums(by_tile) / tree.starts.diff().clamp(min=1)


def _transposed_product(call: Call, grad_out: Tensor) -> Tensor:
    """Mᵀ has doubtful rows of its own, so it is a forward pass with the sides swapped."""
    given, sides = {**call.arguments, "v": grad_out}, dict(zip(call.sides, reversed(call.sides.values()), strict=True))
    if given["mask"].startswith("custom"):
        given["table"] = given["table"].flip(list(range(-given["positions"].shape[-1], 0)))
    return _forward(call._replace(arguments=given, sides=sides))[0]


def _far_gradients(call: Call, this: Pass, states: Tensor, wanted: Gradients) -> Gradients:
    """The far sources' share of the `wanted` gradients, sorted."""
    targets, values = this.targets, call.arguments["v"].shape[-1]
    assert targets.y is not None
    x, y = (
        None if to is None or like is None else torch.empty_like(like, dtype=call.dtype)
        for to, like in [(wanted.x, targets.x), (wanted.y, targets.y)]
    )
    if x is not None or y is not None:
        call.kernels.gather_gradients(this, _translated(call, this, states), values, Gradients(x, y), 0)
    if wanted.positions is None:
        return Gradients(x, y)
    by_positions = Gradients(positions=targets.y.new_zeros(*targets.y.shape[:2], 3, dtype=call.dtype))
    for axis in range(call.arguments["positions"].shape[-1]):
        call.kernels.gather_gradients(this, _translated(call, this, states, axis), values, by_positions, axis)
    return by_positions._replace(x=x, y=y)


def _pull_table_slopes(call: Call, this: Pass, results: Gradients) -> Gradients:
    """Fills the positions' gradient by pairs, as a table's slope is too rough for the proxies, and returns the rest."""
    if results.positions is not None:
        exact, features = this._replace(field=this.field._replace(levels=range(0))), _features(call)
        call.kernels.pull_pairs(exact, features, Gradients(), Gradients(positions=results.positions), None, None)
    return results._replace(positions=None)


def _pull_both_ways(call: Call, passes: tuple[Pass, Pass], results: list[Gradients], for_scale: bool) -> Tensor | None:
    """Fills the `results` of the queries' pass and of the keys'. If it is wanted, returns the shares of the scale's."""
    kernels, has_proxies = call.kernels, bool(passes[0].field.levels)
    is_wanted = [any(x is not None for x in to) for to in results]
    states = [
        _states(call, this, 1) if has_proxies and (needed or for_scale) else None
        for this, needed in zip(passes, is_wanted, strict=True)
    ]
    by_scale: Tensor | None = kernels.room_for_scales(passes[0], states[0]) if for_scale else None
    if for_scale and has_proxies:
        kernels.translate_scales(passes[0], states[0], states[1], by_scale)
    for this, to, spread, needed in zip(passes, results, states, is_wanted, strict=True):
        scales = None if this.mirrored else by_scale
        if needed or scales is not None:
            far = Gradients() if spread is None else _far_gradients(call, this, spread, to)
            kernels.pull_pairs(this, _features(call), far, to, scales, None)
    return by_scale


def _backward(call: Call, kept: _Kept, out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    given, kernels, v = call.arguments, call.kernels, call.arguments["v"]
    if not kept:
        return {name: torch.zeros_like(given[name]) for name in wanted}
    named = {"v": _transposed_product(call, grad_out)} if "q" not in given and "v" in wanted else {}
    if not (wanted := [name for name in wanted if name not in named]):
        return named

    field, features = kept.field, _features(call)
    queries, keys = _side(call, kept.trees[0], "q", True), _side(call, kept.trees[1], "k", True)
    kernels.stage_keys(keys, given.get("k"), v, features, kept.centres, None)
    kernels.stage_pulls(queries, given.get("q"), grad_out[..., : v.shape[-1]], features, kept.sums, kept.centres)
    if given.get("row_sums") and queries.extras is not None:
        by_place = torch.nn.functional.pad(by_token(grad_out)[..., -1].flatten(0, 1).T, (1, 0))
        queries.extras[:, 0] += by_place.gather(1, queries.tree.places(call.heads)) / queries.extras[:, 1]
    named |= {name: given[name].new_empty(by_query_head(given[name], call.heads)) for name in "qkv" if name in wanted}
    moves = [
        like.new_empty(*by_query_head(like, call.heads)[:-1], 3, dtype=call.dtype)
        if prefix + "positions" in wanted
        else None
        for like, prefix in zip((out, v), call.prefixes, strict=True)
    ]
    passes = Pass(field, queries, keys, False, kept.reaches), Pass(field, keys, queries, True, kept.reaches)
    results = [Gradients(named.get("q"), None, moves[0]), Gradients(named.get("k"), named.get("v"), moves[1])]
    if "q" not in given:
        results[1] = results[1]._replace(y=None)
    if field.coefficients is not None and field.levels:
        results = [_pull_table_slopes(call, this, to) for this, to in zip(passes, results, strict=True)]
    by_scale = _pull_both_ways(call, passes, results, "scale" in wanted)

    if by_scale is not None:
        named["scale"] = parameters.scale_gradient(given["scale"], by_scale)
    if "table" in wanted:
        named["table"] = _table_gradient(call, passes[0])
    for prefix, to in zip(call.prefixes, moves, strict=True):
        if to is not None:
            positions = given[prefix + "positions"]
            found = like_positions(by_token(to)[..., : positions.shape[-1]], positions, v.dim() == 4)
            named[prefix + "positions"] = found + named.get(prefix + "positions", 0)
    return named


def _table_gradient(call: Call, this: Pass) -> Tensor:
    assert this.field.coefficients is not None
    by_coefficient = call.kernels.room_for_table(this.field.coefficients)
    exact = this._replace(field=this.field._replace(levels=range(0)))
    call.kernels.pull_pairs(exact, "identity", Gradients(), Gradients(), None, by_coefficient)
    return parameters.table_gradient(call, by_coefficient)


PASSES = Passes(_forward, _backward)
