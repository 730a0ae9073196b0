"""What all layers share: the projections to the heads and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear, Module, RMSNorm

from .._rope import as_key_mask
from .._tensors import as_features, shape_error
from .._weights import Rows, attention_weights


class Step(NamedTuple):
    """One call of a layer, between its projections."""

    attention: Callable[..., Tensor]
    """A function of q, k and v, which has been given the geometry."""
    q: Tensor
    k: Tensor
    v: Tensor


class Layer(Module):
    """`qkv` holds q, then k, then v, each head after head, as in timm and Point Transformer V3."""

    def __init__(self, channels: int, heads: int, qkv_bias: bool, key_heads: int | None, qk_norm: bool) -> None:
        super().__init__()
        if heads < 1 or channels < 1 or channels % heads != 0:
            raise ValueError(f"`channels` is {channels}; expected a multiple of the {heads} heads")
        key_heads, size = heads if key_heads is None else key_heads, channels // heads
        if key_heads < 1 or heads % key_heads != 0:
            raise ValueError(f"`key_heads` is {key_heads}; expected a divisor of the {heads} heads")
        self.channels, self.heads, self.key_heads = channels, heads, key_heads
        self.qkv = Linear(channels, (heads + 2 * key_heads) * size, bias=qkv_bias)
        self.proj = Linear(channels, channels)
        self.q_norm, self.k_norm = (RMSNorm(size, eps=1e-5) if qk_norm else None for _ in "qk")

    def attention_weights(self, *inputs: Any, rows: Rows, **options: Any) -> Tensor:
        """The weight that the queries in `rows` give each key, as in `geoattn.attention_weights`.

        The other arguments are those of `forward`.
        """
        # A backward pass follows, for which nothing that was made in inference mode can be saved.
        with torch.inference_mode(False), torch.no_grad():
            attention, q, k, _ = self._step(*inputs, **options)
        return attention_weights(attention, q, k, rows=rows)

    _step: Callable[..., Step]
    """Takes the arguments of `forward`."""

    def _split(self, name: str, x: Tensor) -> list[Tensor]:
        if x.dim() not in (2, 3) or x.shape[-1] != self.channels:
            raise shape_error(name, x, f"[L, {self.channels}] or [B, L, {self.channels}]")
        fused = self.qkv(x).unflatten(-1, (-1, self.channels // self.heads))
        parts = fused.split([self.heads, self.key_heads, self.key_heads], -2)
        return [part if x.dim() == 2 else part.transpose(1, 2) for part in parts]

    def _project(self, x: Tensor, context: Tensor | None, key_mask: Tensor | None) -> list[Tensor]:
        """q from `x`, and k and v from the `context` if there is one."""
        q, k, v = self._split("x", x)
        if context is not None:
            # NaN in a masked row would reach the projection's gradient, even times zero.
            if context.dim() in (2, 3) and (kept := as_key_mask(key_mask, context.unsqueeze(1))) is not None:
                context = context.where(kept[..., None].to(context.device, non_blocking=not context.is_cpu), 0)
            _, k, v = self._split("context", context)
        if self.q_norm is not None and self.k_norm is not None:
            q, k = (norm(y.to(norm.weight.dtype)).to(y.dtype) for norm, y in [(self.q_norm, q), (self.k_norm, k)])
        return as_features(("q", q), ("k", k), ("v", v))

    def _run(self, step: Step) -> Tensor:
        out = step.attention(step.q, step.k, step.v)
        joined: Tensor = self.proj((out if out.dim() == 3 else out.transpose(1, 2)).flatten(-2))
        return joined
