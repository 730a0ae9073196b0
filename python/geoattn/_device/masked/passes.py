"""Softmax under a mask: the steps around the two kernels, in each pass."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..call import Call, Passes
from ..index import Clouds
from ..keys import kept_keys, with_keys
from ..local import parameters
from ..local.sums import LEAST_OUTPUT, Gradients, padded
from ..local.sums import Side as Staged
from ..tensors import by_token, like_features, like_positions, precise
from ..tree import GROUP, TILE, Tree
from .sums import Bias, Rows, Side

# The share of the tolerance that the weights which are left out may add up to, beside the least output that counts.
_LOST_SHARE = 0.4


class _Kept(NamedTuple):
    bias: Bias
    centres: Tensor | None
    key_strengths: Tensor
    rows: Rows
    sums: Tensor
    """The sorted outputs, less the values' centres."""
    spoilt: Tensor
    """`[H, clouds]`: NaN where the scale or one of a cloud's keys is not finite, and otherwise 0."""


def _bias(call: Call) -> Bias:
    given, coefficients, ball = call.arguments, None, None
    kind, scale = given["mask"].removesuffix("_by_head"), given["scale"]
    if scale is None:
        kind, inverses = "gaussian", given["v"].new_zeros(call.heads, 3, dtype=call.dtype)
    else:
        inverses = parameters.inverse_scales(call)
    if given["table"] is not None:
        coefficients = parameters.spline(call, call.table())
        inverses = inverses + 0 * coefficients.sum()
    if kind == "ball":
        radii = precise(scale, call.device)
        radii = (radii if radii.dim() == 2 else radii.reshape(-1, 1)).expand(call.heads, given["positions"].shape[-1])
        ball = torch.cat([pad(radii[:, :1] / radii, (0, 3 - radii.shape[1])), radii[:, :1]], 1)
    # float64 is exact: every query meets every key.
    halvings = 1e30 if call.dtype == torch.float64 else -math.log2(_LOST_SHARE * LEAST_OUTPUT * given["tol"])
    logit_scale = (given["logit_scale"] or given["q"].shape[-1] ** -0.5) * math.log2(math.e)
    is_isotropic = scale is None or scale.dim() < 2
    return Bias(kind, inverses, is_isotropic, coefficients, ball, logit_scale, halvings, given["tol"], call.products)


def _room(call: Call, tree: Tree, has_y: bool) -> Staged:
    """Room for the sorted copies of the queries or the keys."""
    q, v, rows = call.arguments["q"], call.arguments["v"], tree.tiles * TILE
    x, y = (v.new_empty(call.heads, rows, padded(like.shape[-1]), dtype=call.operands) for like in (q, v))
    return Staged(tree, x, y, v.new_empty(call.heads, 2, rows, dtype=call.dtype)) if has_y else Staged(tree, x)


def _strengths(clouds: Clouds, x: Tensor, offsets: Tensor) -> Tensor:
    """`Side.strengths`, from the sorted rows and their offsets. A row that is not finite has no output to improve."""
    tree = clouds.tree()

    def groups() -> Tensor:
        return (tree.firsts[tree.nodes[: tree.tiles, 0], GROUP] + (tree.nodes[: tree.tiles, 1] >> 2 * GROUP)).long()

    norms = torch.linalg.vector_norm(x, dim=2, dtype=offsets.dtype).nan_to_num(0, 0)
    by_tile = torch.stack([norms, offsets], 2).unflatten(1, (-1, TILE)).amax(2)
    by_node = pad(by_tile, (0, 0, 0, len(tree.nodes) - tree.tiles), value=-torch.inf)
    return by_node.scatter_reduce_(
        1, clouds.cached("groups", groups)[None, :, None].expand_as(by_tile), by_tile, "amax"
    )


def _unsorted(clouds: Clouds, rows: Tensor) -> Tensor:
    """Sorted rows, `[H, rows, C]`, as `[B, L, H, C]`."""

    def places() -> Tensor:
        tokens = clouds.tree().places(len(clouds.tree().tokens))
        numbers = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        return tokens.new_zeros(len(tokens), math.prod(clouds.shape) + 1).scatter_(1, tokens, numbers)[:, 1:]

    listed = clouds.cached("places", places)[..., None].expand(len(rows), -1, rows.shape[2])
    return rows.gather(1, listed).transpose(0, 1).view(*clouds.shape, len(rows), rows.shape[2])


def _as_features(clouds: Clouds, rows: Tensor, like: Tensor) -> Tensor:
    return like_features(_unsorted(clouds, rows), like).to(like.dtype).contiguous()


def _forward(call: Call) -> tuple[Tensor, _Kept | tuple[()]]:
    given, kernels, (ours, theirs) = call.arguments, call.kernels, call.clouds
    q, v, values = given["q"], given["v"], given["v"].shape[-1]
    if q.numel() == 0 or v.numel() == 0:
        return pad(v.new_zeros(*q.shape[:-1], values), (0, int(given["log_sums"])), value=-torch.inf), ()
    bias, centres = _bias(call), call.centres()
    queries, keys = _room(call, ours.tree(), False), _room(call, theirs.tree(), True)
    assert queries.x is not None and keys.x is not None and keys.y is not None and keys.extras is not None
    width, tokens = keys.x.shape[2], keys.tree.tokens.flatten(1)
    masses = v.new_empty(call.heads, len(keys.tree.nodes), 2 * width + keys.y.shape[2], dtype=call.dtype)
    kernels.stage_keys(keys, given["k"], v, "identity", centres, masses)
    kernels.stage_queries(queries, q, "identity")
    if (kept := kept_keys(call)) is not None:
        keys.extras.mul_(kept.flatten()[tokens.clamp(min=0)][:, None])

    # A key whose values are larger than its cloud's mean counts from further away.
    counts, sizes = keys.tree.cloud_sums(keys.extras.unflatten(2, (-1, TILE)).sum(3).mT).unbind(2)
    hidden, outliers = keys.extras[:, 0].log2(), keys.extras[:, 1] / keys.tree.by_row(sizes / counts)
    key_strengths = _strengths(theirs, keys.x, hidden + outliers.nan_to_num(1, 1).clamp(min=1).log2())
    sums = masses.new_empty(call.heads, queries.x.shape[1], keys.y.shape[2])
    precision = torch.float64 if queries.tree.points.device == v.device else call.dtype
    rows = Rows(hidden, sums.new_empty(sums.shape[:2], dtype=precision))
    query_side = Side(queries.tree, queries.x, None, _strengths(ours, queries.x, sums.new_zeros(sums.shape[:2])))
    kernels.weigh(bias, query_side, Side(keys.tree, keys.x, keys.y, key_strengths), rows, sums)

    # A NaN shows wherever the dense sum would show it, even if its key is out of every query's reach.
    poison = 0 * keys.tree.cloud_sums(masses[:, : keys.tree.tiles])
    spoilt = poison[..., :width].sum(2) + 0 * bias.inverses.sum(1, keepdim=True)
    by_channel = poison[..., 2 * width : 2 * width + values] + spoilt[..., None]
    out = sums[..., :values] + queries.tree.by_row(by_channel)
    if centres is not None:
        out.addcmul_(queries.tree.by_row(centres.transpose(0, 1)), (rows.log_sums < torch.inf)[..., None])
    out += 0 * queries.x.sum(2, keepdim=True, dtype=call.dtype)
    if given["log_sums"]:
        natural = (rows.log_sums * math.log(2)).nan_to_num(torch.nan, -torch.inf)
        out = torch.cat([out, natural.to(out.dtype)[..., None]], 2)
    return _as_features(ours, out, v), _Kept(bias, centres, key_strengths, rows, sums, spoilt)


def _backward(call: Call, kept: _Kept, _out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    given, kernels, (ours, theirs), v = call.arguments, call.kernels, call.clouds, call.arguments["v"]
    if not kept:
        return {name: torch.zeros_like(given[name]) for name in wanted}
    bias, staged = kept.bias, [_room(call, clouds.tree(), True) for clouds in call.clouds]
    kernels.stage_pulls(staged[0], given["q"], grad_out[..., : v.shape[-1]], "identity", None, None)
    kernels.stage_keys(staged[1], given["k"], v, "identity", kept.centres, None)
    (_, q, pulls, _), (_, k, values, _) = staged
    assert q is not None and pulls is not None and k is not None and values is not None
    by_log_sums = kept.sums.new_zeros(kept.sums.shape[:2])
    if given["log_sums"]:
        tokens = ours.tree().places(call.heads)
        by_log_sums += pad(by_token(grad_out)[..., -1].flatten(0, 1).T, (1, 0)).gather(1, tokens)
    means = (pulls * kept.sums).sum(2) - by_log_sums
    offsets = (-kept.rows.log_sums).to(call.dtype).nan_to_num(-torch.inf, torch.inf, -torch.inf)
    sides = (
        Side(ours.tree(), q, pulls, _strengths(ours, q, offsets)),
        Side(theirs.tree(), k, values, kept.key_strengths),
    )
    rows, named = kept.rows._replace(means=means, pulls=by_log_sums), {}

    scales = means.new_empty(call.heads, ours.tree().tiles, 3) if "scale" in wanted else None
    table = kernels.room_for_table(bias.coefficients) if "table" in wanted else None
    for mirrored, names in [(False, ["q", "", "positions"]), (True, ["k", "v", call.prefixes[1] + "positions"])]:
        targets, clouds = sides[mirrored], call.clouds[mirrored]
        widths = [k.shape[2], values.shape[2], 3]
        to = [
            means.new_empty(*targets.x.shape[:2], n) if x in wanted else None
            for x, n in zip(names, widths, strict=True)
        ]
        shares = (None, None) if mirrored else (scales, table)
        if any(x is not None for x in (*to, *shares)):
            kernels.pull_weights(bias, targets, sides[not mirrored], rows, mirrored, Gradients(*to), *shares)
        spoilt = targets.tree.by_row(kept.spoilt)[..., None]
        for name, gradient in zip(names[:2], to, strict=False):
            if gradient is not None:
                named[name] = _as_features(clouds, gradient[..., : given[name].shape[-1]].add_(spoilt), v)
        if to[2] is not None:
            positions = given[names[2]]
            moves = pad(_unsorted(clouds, to[2].add_(spoilt)), (0, positions.shape[-1] - 3))
            named[names[2]] = like_positions(moves, positions, v.dim() == 4) + named.get(names[2], 0)
    if scales is not None:
        named["scale"] = parameters.scale_gradient(given["scale"], scales) + kept.spoilt.sum()
    if table is not None:
        named["table"] = parameters.table_gradient(call, table) + kept.spoilt.sum()
    return named


PASSES = with_keys(Passes(_forward, _backward))
