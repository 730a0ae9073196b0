"""The attention weights of chosen rows, for inspection."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ._tensors import as_features, shape_error, token_axis

Rows: TypeAlias = Tensor | Sequence[int]

# The rows of one pass, each of which takes a channel of the values.
_AT_ONCE = 64

# The options under which an output would not be the values' weighted sum.
_SWITCHED_OFF = {"rotate_values": False, "dropout_p": 0.0}


def _as_rows(rows: Rows, count: int) -> Tensor:
    chosen = rows.cpu() if isinstance(rows, Tensor) else torch.tensor(rows, device="cpu")
    if chosen.dim() != 1:
        raise shape_error("rows", chosen, "[R], a list of queries")
    if len(chosen) > 0 and (chosen.is_floating_point() or chosen.dtype == torch.bool):
        raise TypeError(f"`rows` is {chosen.dtype}; expected whole numbers")
    if wrong := [row for row in chosen.tolist() if not -count <= row < count]:
        raise ValueError(f"`rows` is {wrong[0]}; expected one of the {count} queries")
    return chosen.long() % max(count, 1)


def attention_weights(
    attention: Callable[..., Tensor], q: Tensor, k: Tensor, *geometry: Any, rows: Rows, **options: Any
) -> Tensor:
    """The weight that some queries give each key in `attention(q, k, v, *geometry, **options)`.

    An output's row is the values' sum under its weights, once any turning of the values is set aside. They are found as
    that row's gradient by the values, in one forward and one backward pass for every 64 rows. So they are as accurate
    as the operator's gradients, and no whole matrix is held.

    Args:
        attention: `relflex_attention`, `softmax_attention`, `urope_attention` or `rope_attention`.
        rows: `[R]`, the queries' places along L.

    Returns:
        `[R, H, keys]` for packed features, with zeros for the keys of other clouds, and `[B, H, R, keys]` for stacked
        ones. They are float32, or float64 if `q` is, and have no gradient.
    """
    q, k = as_features(("q", q), ("k", k), autocast=False)
    axis, dtype = token_axis(q), torch.promote_types(q.dtype, torch.float32)
    chosen, taken = _as_rows(rows, q.shape[axis]), inspect.signature(attention).parameters
    options = options | {name: value for name, value in _SWITCHED_OFF.items() if name in taken}
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(q.device.type, enabled=False):
        q, k = (x.detach().to(dtype, copy=True) for x in (q, k))
        # A key head's gradient would be the sum over the query heads that share it.
        k = k.repeat_interleave(q.shape[1] // k.shape[1], 1) if q.shape[1] % max(k.shape[1], 1) == 0 else k
        found = [k.new_zeros(*k.shape[:-1], 0)]
        for part in chosen.clone().to(q.device).split(_AT_ONCE) if len(chosen) > 0 else ():
            # Any values would do, but an operator can check its accuracy only on some that differ.
            shape, random = (*k.shape[:-1], len(part)), torch.Generator(q.device).manual_seed(0)
            v = torch.randn(shape, generator=random, dtype=dtype, device=q.device, requires_grad=True)
            out = attention(q, k, v, *geometry, **options).index_select(axis, part)
            found += torch.autograd.grad(out.diagonal(dim1=axis, dim2=-1).sum(), v)
    return torch.cat(found, -1).transpose(axis, -1)
