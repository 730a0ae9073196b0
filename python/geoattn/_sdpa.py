"""PyTorch's attention, for dropout and for masks that the kernels do not take."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def check_dropout(dropout_p: float) -> None:
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"`dropout_p` is {dropout_p}; expected a probability")


def joined(mask: Tensor | None, attended: Tensor | None) -> Tensor | None:
    """A mask of PyTorch's, which may hold numbers to add to the logits, with only the `attended` pairs left."""
    if mask is None or attended is None:
        return attended if mask is None else mask
    return mask & attended if mask.dtype == torch.bool else torch.where(attended, mask, -torch.inf)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout_p: float, scale: float | None) -> Tensor:
    """Attention on `[B, H, L, D]`, the only layout that the fused kernels take. A query with no key gets zeros.

    PyTorch does not promise that: its formula gives NaN, and some of its kernels the mean of the masked values.
    """
    if mask is None:
        return scaled_dot_product_attention(q, k, v, None, dropout_p, scale=scale)
    is_boolean = mask.dtype == torch.bool
    has_none = (~mask if is_boolean else mask == -torch.inf).all(-1, keepdim=True)
    mask = mask | has_none if is_boolean else mask.masked_fill(has_none, 0)
    return scaled_dot_product_attention(q, k, v, mask, dropout_p, scale=scale).masked_fill(has_none, 0)
