"""Rotary embeddings along any number of axes, alone and in softmax attention."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import _core, _points, _sdpa
from ._device import rotary
from ._device.tensors import for_query_heads
from ._library import check_call, define_kernel, like_queries
from ._limits import check_room
from ._points import Offsets, Points, Positions, as_key_points, as_points
from ._tensors import (
    Arguments,
    Array,
    Numbers,
    as_booleans,
    as_features,
    as_geometry,
    as_number,
    doubles,
    shape_error,
    token_axis,
)

_FREQUENCIES = "float base, float[]? wavelengths, Tensor? frequencies"
SOFTMAX = "bool rotate_values, float? scale, Tensor? key_mask"


def _frequencies(arguments: Arguments) -> tuple[float, list[float] | None, Array | None]:
    return arguments["base"], arguments["wavelengths"], doubles(arguments["frequencies"])


def softmax_settings(arguments: Arguments) -> tuple[bool, float | None, Array | None]:
    return arguments["rotate_values"], arguments["scale"], flat_key_mask(arguments)


def _check_rounding(arguments: Arguments) -> None:
    frequencies, lengths = doubles(arguments["frequencies"]), rotary.fastest_turn(arguments)
    lengths = lengths if frequencies is None else 1 / np.abs(frequencies).max((0, 1), initial=1e-300)
    _points.check_rounding(arguments, lengths, rotary.FASTEST_TURN)


def _build_turn(arguments: Arguments) -> tuple[_core.Operator, object]:
    operator = _core.Operator.turn(_points.places(arguments).queries, _frequencies(arguments))
    _check_rounding(arguments)
    return operator, None


def _compact(mask: Tensor | None) -> Array | None:
    """A mask for the core to copy, with one entry along each axis that was only expanded."""
    if mask is None:
        return None
    mask = mask[tuple(slice(None) if stride else slice(1) for stride in mask.stride())]
    check_room("a copy of `attn_mask`", mask.numel())
    return mask.numpy(force=True)


def _build_attention(arguments: Arguments) -> tuple[_core.Operator, object]:
    places = _points.places(arguments)
    pairs = arguments["is_causal"], _compact(arguments["attn_mask"])
    operator = _core.Operator.rope(places[:2], _frequencies(arguments), softmax_settings(arguments), *pairs)
    _check_rounding(arguments)
    return operator, places


_turn = define_kernel(
    "rope",
    f"Tensor v, {_points.schema()}, bool is_checked, {_FREQUENCIES}",
    lambda arguments: arguments["v"].shape,
    _build_turn,
    lambda _: rotary.ROPE,
    needs_out=False,
)
_SCHEMA = (
    f"Tensor q, Tensor k, Tensor v, {_points.SCHEMA}, {_FREQUENCIES}, {SOFTMAX}, bool is_causal, Tensor? attn_mask"
)
_attention = define_kernel("rope_attention", _SCHEMA, like_queries, _build_attention, lambda _: rotary.ROPE_ATTENTION)


def _flatten(base: float, wavelengths: tuple[float, float] | None, frequencies: Numbers | None) -> tuple[Any, ...]:
    base = as_number("base", base)
    if wavelengths is None:
        return base, None, None if frequencies is None else as_geometry("frequencies", frequencies)
    if frequencies is not None or len(wavelengths) != 2:
        raise ValueError(
            f"`wavelengths` is {wavelengths}; expected (shortest, longest), and no `frequencies` beside it"
        )
    return base, [float(as_number("wavelengths", x)) for x in wavelengths], None


def flat_key_mask(arguments: Arguments) -> Array | None:
    """A call's key mask as the core takes it, with an entry for each key of the whole batch."""
    return None if arguments["key_mask"] is None else arguments["key_mask"].reshape(-1).cpu().numpy()


def as_key_mask(mask: Tensor | None, k: Tensor) -> Tensor | None:
    """`[L]` for packed keys, and `[B, L]` for stacked ones."""
    if mask is None:
        return None
    mask, shape = as_booleans("key_mask", mask), [k.shape[0]] if k.dim() == 3 else [k.shape[0], k.shape[2]]
    if list(mask.shape) not in (shape, shape[-1:], [1, shape[-1]][-len(shape) :]):
        raise shape_error("key_mask", mask, f"{shape}, an entry for each key")
    return mask.expand(shape)


def _as_attn_mask(mask: Tensor | None, q: Tensor, k: Tensor) -> Tensor | None:
    """`[B, H, queries, keys]`, where any axis may have one entry for all. Packed features are a batch of one."""
    if mask is None:
        return None
    if not isinstance(mask, Tensor) or not (mask.dtype == torch.bool or mask.is_floating_point()):
        found = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(
            f"`attn_mask` is {found}; expected torch.bool, where True attends, or floats to add to the logits"
        )
    shape = [q.shape[1], q.shape[0], k.shape[0]] if q.dim() == 3 else [*q.shape[:3], k.shape[2]]
    if mask.dim() > len(shape) or any(x != 1 and x != n for x, n in zip(mask.shape[::-1], shape[::-1], strict=False)):
        raise shape_error("attn_mask", mask, f"one that broadcasts to {shape}, the queries by the keys")
    return mask[(None,) * (4 - mask.dim())]


def rope(
    x: Tensor,
    positions: Positions,
    *,
    base: float = 100.0,
    wavelengths: tuple[float, float] | None = None,
    frequencies: Numbers | None = None,
) -> Tensor:
    """Turns each token of `x`, `[L, H, D]` or `[B, H, L, D]`, by its position.

    With n axes, each takes a block of 2Q channels, Q = ⌊D / 2n⌋, in which channel j pairs with channel j + Q. Channels
    left over pass unchanged.

    Args:
        positions: As in `relflex_attention`, with any number of axes.
        base: ωⱼ = `base`^(−j/Q) radians a unit. Three axes with 100 over voxels are PointRoPE.
        wavelengths: Instead, Q wavelengths in even ratios from the shortest to the longest, in the positions' units.
        frequencies: Instead, learned ones, `[H, D/2, n]`, in radians a unit. Channel j then pairs with j + D/2.

    Returns:
        A tensor like `x`. Autocast does not change its type.
    """
    (x,) = as_features(("x", x), autocast=False)
    return _turn(x, *as_points(x, positions, None).flatten(), False, *_flatten(base, wavelengths, frequencies))


def turned(x: Tensor, positions: Tensor, base: float = 100.0, frequencies: Tensor | None = None) -> Tensor:
    """`rope` at float64 positions that come from checked geometry, so that a device need not be waited for."""
    return _turn(x, as_points(x, positions, None).positions, None, None, True, base, None, frequencies)


def rope_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    positions: Positions | None,
    *,
    key_positions: Positions | None = None,
    offsets: Offsets = None,
    key_offsets: Offsets = None,
    key_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    base: float = 100.0,
    wavelengths: tuple[float, float] | None = None,
    frequencies: Numbers | None = None,
    rotate_values: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    """Softmax attention between tokens that `rope` has turned. A query with no key to attend to gets zeros.

    Tensors, positions and offsets are as in `relflex_attention`, and frequencies as in `rope`. With `positions=None`
    it is plain softmax attention. `k` and `v` may have fewer heads than `q`, each of which serves a run of `q`'s;
    positions and frequencies that differ by head count `q`'s. A pair attends only if all masks let it.

    Args:
        key_mask: `[L]` or `[B, L]`; True attends.
        attn_mask: As in PyTorch, it broadcasts to `[B, H, queries, keys]`. Beside packed features it broadcasts to
            `[H, queries, keys]`, through all clouds. True attends. Floats are added to the logits, and have a gradient;
            they take the path of `dropout_p`.
        is_causal: Query i of each cloud attends only to its keys 0 to i, and the rest costs nothing.
        rotate_values: Turns values with their keys, and the output back with its query.
        scale: The logits' factor, 1/√D by default.
        dropout_p: Above zero, the tokens are turned first and PyTorch's own attention does the rest.

    Returns:
        A row for each query, as wide as `v`.
    """
    q, k, v = as_features(("q", q), ("k", k), ("v", v))
    if positions is None:
        positions = _nowhere(q)
        if key_positions is None and (key_offsets is not None or offsets is None):
            key_positions = _nowhere(k)
    queries, keys = as_points(q, positions, offsets), as_key_points(k, key_positions, key_offsets)
    key_mask, turning = as_key_mask(key_mask, k), _flatten(base, wavelengths, frequencies)
    scale, attn_mask = as_number("scale", scale), _as_attn_mask(attn_mask, q, k)
    values = q, k, v, *_points.flatten(queries, keys), *turning, rotate_values, scale, key_mask, bool(is_causal)
    if dropout_p == 0 and (attn_mask is None or attn_mask.dtype == torch.bool):
        return _attention(*values, attn_mask)

    _sdpa.check_dropout(dropout_p)
    check_call(_SCHEMA, _build_attention, *values, None)
    keys, (k, v) = queries if keys is None else keys, (for_query_heads(x, q.shape[1]) for x in (k, v))
    q, k = _turn(q, *queries.flatten(), False, *turning), _turn(k, *keys.flatten(), False, *turning)
    v = _turn(v, *keys.flatten(), False, *turning) if rotate_values else v
    out = _by_pytorch(q, k, v, queries, keys, _Masks(key_mask, attn_mask, is_causal), scale, dropout_p)
    return _turn(out, -queries.positions.double(), None, None, True, *turning) if rotate_values else out


def _nowhere(features: Tensor) -> Tensor:
    return torch.zeros(features.shape[token_axis(features)], 0, device=features.device)


class _Masks(NamedTuple):
    keys: Tensor | None
    pairs: Tensor | None
    is_causal: bool

    def of(self, q: Tensor, k: Tensor, rows: slice, columns: slice) -> Tensor | None:
        """All as one mask of PyTorch's, for the stacked `q` and `k` that are these rows and columns of the whole."""
        mask = self.pairs
        if mask is not None:
            mask = mask[:, :, rows if mask.shape[2] > 1 else slice(None), columns if mask.shape[3] > 1 else slice(None)]
            mask = mask.to(q.device, q.dtype if mask.is_floating_point() else torch.bool)
        if self.keys is not None:
            mask = _sdpa.joined(mask, torch.atleast_2d(self.keys).to(q.device)[:, None, None, columns])
        if self.is_causal:
            mask = _sdpa.joined(mask, torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril())
        return mask


def _by_pytorch(
    q: Tensor, k: Tensor, v: Tensor, queries: Points, keys: Points, masks: _Masks, scale: float | None, p: float
) -> Tensor:
    if queries.stacked:
        return _sdpa.attend(q, k, v, masks.of(q, k, slice(None), slice(None)), p, scale)

    def spans(points: Points) -> list[slice]:
        ends = [points.positions.shape[0]] if points.offsets is None else points.offsets.tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    outs = [v[:0]]
    for rows, columns in zip(spans(queries), spans(keys), strict=True):
        a, b, c = (x.transpose(0, 1)[None] for x in (q[rows], k[columns], v[columns]))
        outs.append(_sdpa.attend(a, b, c, masks.of(a, b, rows, columns), p, scale)[0].transpose(0, 1))
    return torch.cat(outs)
