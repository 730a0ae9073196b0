"""RelFlexformer attention and FastMult."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from . import _core, _halo, _masks, _points, _ranks
from ._device import local, spectral
from ._device.call import Passes
from ._device.favor import with_favor
from ._device.keys import with_keys
from ._library import check_call, define_kernel
from ._masks import Mask, Spectral, Uniform, as_mask
from ._points import Offsets, Points, Positions, as_key_points, as_points
from ._ranks import ProcessGroup
from ._rope import as_key_mask, flat_key_mask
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


_FEATURE_ARGUMENTS = "features", "count", "seed"


def _build(arguments: Arguments) -> tuple[_core.Operator, object]:
    places, mask = _points.places(arguments), _masks.build_checked(arguments)
    features = itemgetter(*_FEATURE_ARGUMENTS, "row_sums")(arguments) if "q" in arguments else None
    all_reduce = partial(_ranks.add_up, group) if (group := arguments.get("group")) else None
    settings = arguments["tol"], arguments["engine"], all_reduce
    return _core.Operator.linear(places[:2], mask, flat_key_mask(arguments), features, *settings), places


def _passes(arguments: Arguments) -> Passes:
    passes = with_keys(spectral.PASSES if arguments["scale"] is None else local.PASSES)
    return with_favor(passes) if arguments.get("features") == "Favor" else passes


def _attention_shape(arguments: Arguments) -> Sequence[int]:
    return (*arguments["q"].shape[:-1], arguments["v"].shape[-1] + int(arguments["row_sums"]))


def _product_shape(arguments: Arguments) -> Sequence[int]:
    u, positions = arguments["v"], arguments["positions"]
    return (positions.shape[0], *u.shape[1:]) if u.dim() == 3 else (*u.shape[:2], positions.shape[-2], u.shape[-1])


_SHARED = f"{_points.SCHEMA}, {_masks.SCHEMA}, Tensor? key_mask, float tol, str engine"
_SCHEMA = f"Tensor q, Tensor k, Tensor v, {_SHARED}, str features, int count, int seed, bool row_sums, str group"
_attention = define_kernel("relflex_attention", _SCHEMA, _attention_shape, _build, _passes, agree=_ranks.on_any)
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
    key_mask: Tensor | None = None,
    features: str | Favor = "relu",
    tol: float = 1e-3,
    engine: str = "auto",
    process_group: ProcessGroup | None = None,
) -> Tensor:
    """Linear attention under a mask: Σⱼ wᵢⱼ vⱼ / (Σⱼ wᵢⱼ + 1e-6), with wᵢⱼ = φ(qᵢ)·φ(kⱼ) · f(rᵢ − rⱼ).

    Args:
        q: `[L, H, D]` or `[B, H, L, D]`, with D up to 256.
        k: Like `q`, with a row for each key. It may have fewer heads, by a whole factor: consecutive query heads then
            share one, without a copy. Positions and the mask count the queries' heads.
        v: Like `k`, of any width.
        positions: Those of the queries, or a `PointIndex`: `[L, n]` or `[L, H, n]` when packed, and `[B, L, n]` or
            `[B, H, L, n]` when stacked. Local masks take n from 1 to 3.
        mask: One of `geoattn.masks`.
        key_positions: Those of the keys, in cross attention.
        offsets: `[clouds]`, each packed cloud's cumulative end.
        key_offsets: The same among the keys, in cross attention.
        key_mask: `[L]` or `[B, L]`; True attends. Another key may hold anything, NaN included, and its gradients are
            zero. Its position must still be finite.
        features: φ: `"relu"`, `"elu"` (elu + 1), `"identity"` or a `Favor`.
        tol: The output's largest relative L2 error, from 1e-5 to 1e-2. Gradients are within ten times that.
        engine: `"auto"`, or `"spectral"`, `"grid"` or `"pairs"` to overrule the planner.
        process_group: The ranks that each hold a part of every cloud. Each gets the rows of its own queries.

    Returns:
        A row for each query, as wide as `v`.
    """
    q, k, v = as_features(("q", q), ("k", k), ("v", v))
    queries, keys = as_points(q, positions, offsets), as_key_points(k, key_positions, key_offsets)
    return attend(
        q, k, v, queries, keys, mask, as_key_mask(key_mask, k), Settings(features, tol, engine, process_group)
    )


class Settings(NamedTuple):
    """The options of `relflex_attention` that all of a layer's calls share."""

    features: str | Favor
    tol: float
    engine: str
    process_group: ProcessGroup | None

    def changed(self, features: str | Favor | None = None, engine: str | None = None) -> "Settings":
        """The same with other `features` or another `engine`. PyTorch 2.5 cannot compile `_replace`."""
        features = self.features if features is None else features
        return Settings(features, self.tol, self.engine if engine is None else engine, self.process_group)


def _flatten_features(features: str | Favor) -> tuple[str, int, int]:
    if isinstance(features, Favor):
        return "Favor", count("count", features.count), count("seed", features.seed)
    if not isinstance(features, str):
        raise TypeError(f"`features` is {type(features).__name__}; expected a name or a geoattn.Favor")
    return features, 0, 0


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: Points,
    keys: Points | None,
    mask: Mask,
    key_mask: Tensor | None,
    settings: Settings,
    row_sums: bool = False,
) -> Tensor:
    """`relflex_attention` on checked features. With `row_sums`, one more channel holds each row's Σⱼ wᵢⱼ."""
    flat_mask, feature_map = as_mask(mask)._flatten(queries.positions.shape[-1]), _flatten_features(settings.features)
    (_, tol, engine, ranks), group = settings, ""
    options = tol, engine, *feature_map, row_sums
    if ranks is not None and is_real(q):
        # Between ranks the positions travel in float64.
        sides = {"positions": queries.positions, "key_positions": None if keys is None else keys.positions}
        _masks.check_rounding(dict(zip(_masks.ARGUMENTS, flat_mask, strict=True)) | sides)
    # The float64 reference has no states to sum.
    if ranks is not None and isinstance(mask, (Spectral, Uniform)) and q.dtype != torch.float64:
        sums = _ranks.total((queries if keys is None else keys).sums().detach(), ranks, q.device)
        queries, keys = queries.centred(sums), None if keys is None else keys.centred(sums)
        group = ranks.group_name
    elif ranks is not None:
        check_call(_SCHEMA, _build, q, k, v, *_points.flatten(queries, keys), *flat_mask, key_mask, *options, "")

        def attend_part(part: _halo.Part) -> Tensor:
            (k, v, keys, key_mask), flat_mask = part.keys, itemgetter(*_masks.ARGUMENTS)(part.given)
            return _attention(part.q, k, v, *_points.flatten(part.queries, keys), *flat_mask, key_mask, *options, "")

        given = dict(zip([*_masks.ARGUMENTS, *_FEATURE_ARGUMENTS, "tol"], [*flat_mask, *feature_map, tol], strict=True))
        own = _halo.Part(q, queries, _halo.Keys(k, v, queries if keys is None else keys, key_mask), given)
        return _halo.attend_across(own, ranks, attend_part)
    return _attention(q, k, v, *_points.flatten(queries, keys), *flat_mask, key_mask, *options, group)


def fast_mult(
    u: Tensor,
    positions: Positions,
    mask: Mask,
    *,
    key_positions: Positions | None = None,
    offsets: Offsets = None,
    key_offsets: Offsets = None,
    key_mask: Tensor | None = None,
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
    return _fast_mult(u, *_points.flatten(queries, keys), *flat_mask, as_key_mask(key_mask, u), tol, engine)
