"""RelFlexformer attention and FastMult."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from . import _core, _masks, _points, _ranks
from ._device import local, spectral
from ._device.call import Passes
from ._device.favor import with_favor
from ._library import define_kernel, like_queries
from ._masks import Mask, Spectral, Uniform, as_mask
from ._points import Offsets, Positions, as_key_points, as_points
from ._ranks import ProcessGroup
from ._rounding import is_rounded
from ._tensors import Arguments, as_features, count, is_real


@dataclass(frozen=True)
class Favor:
    """Positive orthogonal random features for the softmax kernel.

    Args:
        count: The number of features, up to 4,096.
        seed: It fixes their directions, which are never redrawn.
    """

    count: int
    seed: int = 0


_MASK_ARGUMENTS = "mask", "scale", "table", "frequencies", "weights", "phases", "floor"


def _check_rounding(arguments: Arguments) -> None:
    if any(is_rounded(arguments.get(name)) for name in ("positions", "key_positions")):
        _points.check_rounding(arguments, _masks.finest_lengths(arguments), "the mask's scale")


def _build(arguments: Arguments) -> tuple[_core.Operator, object]:
    places = _points.places(arguments)
    mask = _masks.build(*[arguments[name] for name in _MASK_ARGUMENTS])
    _check_rounding(arguments)
    features = (arguments["features"], arguments["count"], arguments["seed"]) if "q" in arguments else None
    all_reduce = partial(_ranks.add_up, group) if (group := arguments.get("group")) else None
    return _core.Operator.linear(places[:2], mask, features, arguments["tol"], arguments["engine"], all_reduce), places


def _passes(arguments: Arguments) -> Passes:
    passes = spectral.PASSES if arguments["scale"] is None else local.PASSES
    return with_favor(passes) if arguments.get("features") == "Favor" else passes


def _product_shape(arguments: Arguments) -> Sequence[int]:
    u, positions = arguments["v"], arguments["positions"]
    return (positions.shape[0], *u.shape[1:]) if u.dim() == 3 else (*u.shape[:2], positions.shape[-2], u.shape[-1])


_SHARED = f"{_points.SCHEMA}, {_masks.SCHEMA}, float tol, str engine"
_attention = define_kernel(
    "relflex_attention",
    f"Tensor q, Tensor k, Tensor v, {_SHARED}, str features, int count, int seed, str group",
    like_queries,
    _build,
    _passes,
    agree=_ranks.on_any,
)
_fast_mult = define_kernel("fast_mult", f"Tensor v, {_SHARED}", _product_shape, _build, _passes)


def relflex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    positions: Positions,
    mask: Mask,
    *,
    key_positions: Positions | None = None,
    offsets: Offsets = None,
    key_offsets: Offsets = None,
    features: str | Favor = "relu",
    tol: float = 1e-3,
    engine: str = "auto",
    process_group: ProcessGroup | None = None,
) -> Tensor:
    """Linear attention under a mask: Σⱼ wᵢⱼ vⱼ / (Σⱼ wᵢⱼ + 1e-6), with wᵢⱼ = φ(qᵢ)·φ(kⱼ) · f(rᵢ − rⱼ).

    Args:
        q: `[L, H, D]` or `[B, H, L, D]`, with D up to 256.
        k: Like `q`, with a row for each key.
        v: Like `k`, of any width.
        positions: Those of the queries, or a `PointIndex`: `[L, n]` or `[L, H, n]` when packed, and `[B, L, n]` or
            `[B, H, L, n]` when stacked. Local masks take n from 1 to 3.
        mask: One of `geoattn.masks`.
        key_positions: Those of the keys, in cross attention.
        offsets: `[clouds]`, each packed cloud's cumulative end.
        key_offsets: The same among the keys, in cross attention.
        features: φ: `"relu"`, `"elu"` (elu + 1), `"identity"` or a `Favor`.
        tol: The output's largest relative L2 error, from 1e-5 to 1e-2. Gradients are within ten times that.
        engine: `"auto"`, or `"spectral"`, `"grid"` or `"pairs"` to overrule the planner.
        process_group: The ranks that each hold a part of every cloud. Each gets the rows of its own queries.

    Returns:
        A row for each query, as wide as `v`.
    """
    q, k, v = as_features(("q", q), ("k", k), ("v", v))
    queries, keys = as_points(q, positions, offsets), as_key_points(k, key_positions, key_offsets)
    flat_mask, group = as_mask(mask)._flatten(queries.positions.shape[-1]), ""
    if process_group is not None and is_real(q):
        # Between ranks the positions travel in float64.
        sides = {"positions": queries.positions, "key_positions": None if keys is None else keys.positions}
        _check_rounding(dict(zip(_MASK_ARGUMENTS, flat_mask, strict=True)) | sides)
    # The float64 reference has no states to sum.
    if process_group is not None and isinstance(mask, (Spectral, Uniform)) and q.dtype != torch.float64:
        sums = _ranks.total((queries if keys is None else keys).sums().detach(), process_group, q.device)
        queries, keys = queries.centred(sums), None if keys is None else keys.centred(sums)
        group = process_group.group_name
    elif process_group is not None:
        k, v, keys = _ranks.gather_points(k, v, queries if keys is None else keys, process_group)
    if isinstance(features, Favor):
        feature_map = "Favor", count("count", features.count), count("seed", features.seed)
    elif isinstance(features, str):
        feature_map = features, 0, 0
    else:
        raise TypeError(f"`features` is {type(features).__name__}; expected a name or a geoattn.Favor")
    return _attention(q, k, v, *_points.flatten(queries, keys), *flat_mask, tol, engine, *feature_map, group)


def fast_mult(
    u: Tensor,
    positions: Positions,
    mask: Mask,
    *,
    key_positions: Positions | None = None,
    offsets: Offsets = None,
    key_offsets: Offsets = None,
    tol: float = 1e-3,
    engine: str = "auto",
) -> Tensor:
    """The product M u, with Mᵢⱼ = f(rᵢ − rⱼ).

    Args:
        u: `[L, H, C]` or `[B, H, L, C]`, with a row for each key.
        tol: The error is at most `tol` times the norm of M u for random u, and of M |u| for any u.

    The other arguments are those of `relflex_attention`.

    Returns:
        A row for each query, as wide as `u`.
    """
    (u,) = as_features(("u", u))
    queries, keys = as_points(u, positions, offsets), as_key_points(u, key_positions, key_offsets)
    flat_mask = as_mask(mask)._flatten(queries.positions.shape[-1])
    return _fast_mult(u, *_points.flatten(queries, keys), *flat_mask, tol, engine)
