"""A layer's linear attention under a mask, with its rotation and its extra tokens.

The relative rotary turns the features, and in the numerator alone:

    outᵢ = Σⱼ Rᵢφ(qᵢ)·Rⱼφ(kⱼ) fᵢⱼ vⱼ / (Σⱼ φ(qᵢ)·φ(kⱼ) fᵢⱼ + ε)

Turned features are signed, and the engines' bounds need non-negative ones. But with ⁺ for ReLU,

    a·b = [a, −a]⁺·[b, −b]⁺ − [−a, a]⁺·[b, −b]⁺

So the numerator is the difference of two attentions, each times its row sums.
"""

# PyTorch 2.5 cannot compile a function that evaluates an inner one's annotations.
from __future__ import annotations

import torch
from torch import Tensor

from .. import _relflex
from .._device.call import EPSILON
from .._device.favor import directions_for, key_exponents
from .._device.tensors import by_token, for_query_heads, like_features
from .._masks import Mask, Spectral, Uniform
from .._points import Points
from .._relflex import Favor, Settings
from ._sides import Sides, Turn

# The channels of a head that the operator takes.
MOST_FEATURES = 256


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _favor(sides: Sides, favor: Favor, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """FAVOR's features, scaled as the operator would, but once for all keys, so that row sums can be compared."""
    if favor.count > MOST_FEATURES:
        raise ValueError(
            f"`features` has a count of {favor.count}; expected at most {MOST_FEATURES} beside extra tokens"
        )
    queries, keys = _widened(by_token(q)), _widened(by_token(k))
    points = [side.packed() for side in (sides.queries, sides.queries if sides.keys is None else sides.keys)]
    query_clouds, key_clouds = (side.clouds().to(q.device) for side in points)
    with torch.autocast(q.device.type, enabled=False):
        of_keys = key_exponents(keys, favor.count, favor.seed).flatten(0, 1)
        of_queries = (queries @ directions_for(queries, favor.count, favor.seed).T).flatten(0, 1)
    if sides.key_mask is not None:
        of_keys = of_keys.where(sides.key_mask.to(k.device).reshape(-1, 1, 1), -torch.inf)
    peaks = of_keys.new_full(
        (1 if points[1].offsets is None else len(points[1].offsets), *of_keys.shape[1:]), -torch.inf
    )
    peaks = peaks.scatter_reduce(0, key_clouds.view(-1, 1, 1).expand_as(of_keys), of_keys, "amax").nan_to_num(0, 0, 0)
    of_queries = of_queries + for_query_heads(peaks, q.shape[1])[query_clouds]
    phi_q, phi_k = (of_queries - of_queries.amax(-1, keepdim=True)).exp(), (of_keys - peaks[key_clouds]).exp()
    return like_features(phi_q.unflatten(0, queries.shape[:2]), q), like_features(phi_k.unflatten(0, keys.shape[:2]), k)


def _relative(sides: Sides, turn: Turn, mask: Mask, settings: Settings, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention under the relative rotary, with the denominator's row sums as its last channel."""
    key_mask, is_signed = sides.placed_keys(), isinstance(mask, Spectral)

    def with_sums(q: Tensor, k: Tensor, v: Tensor, mask: Mask, features: str) -> tuple[Tensor, Tensor]:
        given = mask, key_mask, settings.changed(features=features), True
        both = _widened(_relflex.attend(q, k, v, sides.queries, sides.keys, *given))
        return both[..., :-1], both[..., -1:]

    a, b = turn(*(torch.where(x > 0, x + 1, x.clamp(max=0).exp()).to(x.dtype) for x in (q, k)))
    # Without its floor, a signed mask's output is the plain ratio, from which the numerator follows.
    plain = (
        Spectral(mask.frequencies, mask.weights, phases=mask.phases, floor=0) if isinstance(mask, Spectral) else mask
    )
    keys = torch.cat([b, -b], -1)
    parts = [with_sums(torch.cat(halves, -1), keys, v, plain, "relu") for halves in ([a, -a], [-a, a])]
    alike, opposed = (out * (sums if is_signed else sums + EPSILON) for out, sums in parts)
    # Under a signed mask, values of 1 give the numerator's factor times the row sum. Elsewhere any channel will do.
    faded, sums = with_sums(q, k, torch.ones_like(v[..., :1]) if is_signed else v[..., :1], mask, "elu")
    factors = faded / sums.where(sums != 0, 1) if is_signed else 1 / (sums + EPSILON)
    return torch.cat([(alike - opposed) * factors, sums], -1)


def _join(first: Tensor, second: Tensor) -> Tensor:
    """Attention to the keys of both, from two outputs that end in their row sums. A signed sum counts by its size."""
    first, second = _widened(first), _widened(second)
    a, b = (x[..., -1:].abs() + EPSILON for x in (first, second))
    return (first[..., :-1] * a + second[..., :-1] * b) / (a + b - EPSILON)


def attend(sides: Sides, mask: Mask, settings: Settings, is_relative: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    relative_turn, dtype = sides.turn if is_relative else None, v.dtype
    if sides.turn is not None and not is_relative:
        q, k = sides.turn(q, k)
    if relative_turn is None and not sides.has_extra_tokens():
        return _relflex.attend(q, k, v, sides.queries, sides.keys, mask, sides.key_mask, settings)

    if isinstance(settings.features, Favor):
        (q, k), v, settings = (
            _favor(sides, settings.features, q, k),
            _widened(v),
            settings.changed(features="identity"),
        )
    # Row sums outgrow float16.
    qkv = [x.float() if x.dtype == torch.float16 else x for x in (q, k, v)]
    if relative_turn is None:
        placed = _relflex.attend(
            qkv[0], qkv[1], qkv[2], sides.queries, sides.keys, mask, sides.placed_keys(), settings, True
        )
    else:
        placed = _relative(sides, relative_turn, mask, settings, *qkv)

    def unmasked(q: Tensor, k: Tensor, v: Tensor, queries: Points, keys: Points, key_mask: Tensor | None) -> Tensor:
        return _relflex.attend(q, k, v, queries, keys, Uniform(), key_mask, settings.changed(engine="auto"), True)

    return sides.with_extra_tokens(qkv, placed, unmasked, _join).to(dtype)
