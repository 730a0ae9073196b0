"""Softmax attention under a mask."""

from collections.abc import Sequence

from torch import Tensor

from . import _core, _masks, _points
from ._device import masked
from ._library import define_kernel
from ._masks import Mask, as_mask
from ._points import Offsets, Points, Positions, as_key_points, as_points
from ._rope import as_key_mask, flat_key_mask
from ._tensors import Arguments, as_features, as_number


def _build(arguments: Arguments) -> tuple[_core.Operator, object]:
    places, mask = _points.places(arguments), _masks.build_checked(arguments)
    settings = arguments["logit_scale"], arguments["tol"], arguments["log_sums"]
    return _core.Operator.masked(places[:2], mask, flat_key_mask(arguments), *settings), places


def _shape(arguments: Arguments) -> Sequence[int]:
    return (*arguments["q"].shape[:-1], arguments["v"].shape[-1] + int(arguments["log_sums"]))


_attention = define_kernel(
    "softmax_attention",
    f"Tensor q, Tensor k, Tensor v, {_points.SCHEMA}, {_masks.SCHEMA}, Tensor? key_mask, float? logit_scale, "
    "float tol, bool log_sums",
    _shape,
    _build,
    lambda _: masked.PASSES,
)


def softmax_attention(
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
    scale: float | None = None,
    tol: float = 1e-3,
) -> Tensor:
    """Softmax attention under a mask: Σⱼ wᵢⱼ vⱼ / Σⱼ wᵢⱼ, with wᵢⱼ = exp(`scale` · qᵢ·kⱼ) · f(rᵢ − rⱼ).

    A row with no weight is zero. The time is in proportion to the pairs of points whose weight can count.

    Args:
        mask: One of `geoattn.masks` but `Spectral`, which is signed.
        scale: The factor on the logits; 1/√D by default.

    The other arguments are those of `relflex_attention`.

    Returns:
        A row for each query, as wide as `v`.
    """
    q, k, v = as_features(("q", q), ("k", k), ("v", v))
    queries, keys = as_points(q, positions, offsets), as_key_points(k, key_positions, key_offsets)
    return attend(q, k, v, queries, keys, mask, as_key_mask(key_mask, k), scale, tol)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: Points,
    keys: Points | None,
    mask: Mask,
    key_mask: Tensor | None,
    scale: float | None,
    tol: float,
    log_sums: bool = False,
) -> Tensor:
    """`softmax_attention` on checked features. With `log_sums`, one more channel holds each row's ln Σⱼ wᵢⱼ."""
    flat = *_points.flatten(queries, keys), *as_mask(mask)._flatten(queries.positions.shape[-1]), key_mask
    return _attention(q, k, v, *flat, None if scale is None else as_number("scale", scale), tol, log_sums)
