"""Attention layers with their projections."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter

from . import _ranks, masks
from ._anchors import Depths, as_anchors
from ._cameras import Cameras
from ._points import Offsets, Points, Positions, as_points
from ._ranks import ProcessGroup
from ._relflex import Favor, relflex_attention
from ._rope import rope
from ._tensors import shape_error
from ._urope import urope_attention

__all__ = ["LearnedMask", "RelFlexAttention", "Rotary", "URoPEAttention"]

_Self = TypeVar("_Self", bound="_Geometry")


class _Geometry(Module):
    """A module whose tensors stay in float32 when the rest of a model is cast to half precision."""

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        def keep(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return tensor.to(moved.device) if moved.dtype.itemsize < min(4, tensor.dtype.itemsize) else moved

        super()._apply(keep, recurse)  # type: ignore[no-untyped-call]
        return self

    def _hold(self, name: str, value: Tensor, learned: bool) -> None:
        value = value.detach().to(torch.float32, copy=True).contiguous()
        if learned:
            self.register_parameter(name, Parameter(value))
        else:
            self.register_buffer(name, value)


class LearnedMask(_Geometry):
    """A mask's parameters as a module. Calling it gives the mask as it now is.

    A Gaussian, Laplace or Poisson mask has `log_scale`, with one for each head even if it started from one number. A
    Radial or Custom mask has `table`, whose entries count by their size, and a fixed `reach`. A Spectral mask has
    `frequencies`, `weights`, and `phases` if it was given any.
    """

    log_scale: Tensor
    table: Tensor
    reach: Tensor
    frequencies: Tensor
    weights: Tensor
    phases: Tensor | None

    def __init__(self, mask: masks.Mask, heads: int, *, learned: bool = True) -> None:
        super().__init__()
        self.kind: Any = type(mask)
        if isinstance(mask, masks._Curve):
            if mask.scale.dim() > 0 and mask.scale.shape[0] not in (1, heads):
                raise ValueError(f"`scale` has {mask.scale.shape[0]} heads; expected 1 or {heads}")
            self._hold("log_scale", mask.scale.double().log().expand(heads, *mask.scale.shape[1:]), learned)
        elif isinstance(mask, masks.Radial | masks.Custom):
            self._hold("table", mask.table, learned)
            self._hold("reach", mask.reach, False)
        elif isinstance(mask, masks.Spectral):
            self.floor = mask.floor
            self._hold("frequencies", mask.frequencies, learned)
            self._hold("weights", mask.weights, learned)
            if mask.phases is None:
                self.phases = None
            else:
                self._hold("phases", mask.phases, learned)
        elif not isinstance(mask, masks.Uniform):
            raise TypeError(f"`mask` is {type(mask).__name__}; expected one of geoattn.masks")

    def forward(self) -> masks.Mask:
        mask: masks.Mask = masks.Uniform()
        if issubclass(self.kind, masks._Curve):
            mask = self.kind(self.log_scale.exp())
        elif issubclass(self.kind, masks.Spectral):
            mask = self.kind(self.frequencies, self.weights, phases=self.phases, floor=self.floor)
        elif not issubclass(self.kind, masks.Uniform):
            # Unlike `abs` or `clamp`, this leaves a gradient at zero and below it, so that no entry is stuck there.
            mask = self.kind(torch.where(self.table < 0, -self.table, self.table), self.reach)
        return mask

    def extra_repr(self) -> str:
        return str(self.kind.__name__)


class Rotary(_Geometry):
    """PointRoPE, or STRING: z ↦ RoPE(r) P z, with learned `frequencies` and P = (I − S)(I + S)⁻¹.

    S is the antisymmetric part of `skew`, doubled, for each head. STRING starts as PointRoPE in another channel order.
    """

    frequencies: Tensor
    skew: Tensor

    def __init__(self, kind: str, heads: int, size: int, *, axes: int = 3, base: float = 100.0) -> None:
        super().__init__()
        if kind not in ("pointrope", "string"):
            raise ValueError(f"`rotary` is {kind!r}; expected 'pointrope', 'string' or None")
        if size < 2 * axes:
            raise ValueError(f"`rotary` has {size} channels a head; expected at least {2 * axes}, a pair for each axis")
        self.kind, self.base = kind, base
        if kind == "string":
            each = size // (2 * axes)
            blocks = torch.block_diag(*[base ** -(torch.arange(each)[:, None] / each)] * axes)
            frequencies = torch.nn.functional.pad(blocks, (0, 0, 0, size // 2 - each * axes))
            self._hold("frequencies", frequencies.expand(heads, -1, -1), True)
            self._hold("skew", torch.zeros(heads, size, size), True)

    def forward(self, q: Tensor, k: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        if self.kind == "pointrope":
            return rope(q, positions, base=self.base), rope(k, positions, base=self.base)
        # In float64, which autocast leaves alone.
        skew = (self.skew - self.skew.mT).double()
        identity = torch.eye(skew.shape[-1], dtype=skew.dtype, device=skew.device)
        cayley = torch.linalg.solve(identity + skew, identity - skew).to(q.dtype)
        formula = "hij,lhj->lhi" if q.dim() == 3 else "hij,bhlj->bhli"
        q, k = torch.einsum(formula, cayley, q), torch.einsum(formula, cayley, k)
        return rope(q, positions, frequencies=self.frequencies), rope(k, positions, frequencies=self.frequencies)

    def extra_repr(self) -> str:
        return f"{self.kind}, base={self.base}"


class _Projected(Module):
    """`qkv` holds q, then k, then v, each head after head, as in timm and Point Transformer V3."""

    def __init__(self, channels: int, heads: int, qkv_bias: bool) -> None:
        super().__init__()
        if heads < 1 or channels < 1 or channels % heads != 0:
            raise ValueError(f"`channels` is {channels}; expected a multiple of the {heads} heads")
        self.channels, self.heads = channels, heads
        self.qkv = Linear(channels, 3 * channels, bias=qkv_bias)
        self.proj = Linear(channels, channels)

    def _split(self, name: str, x: Tensor) -> tuple[Tensor, ...]:
        if x.dim() not in (2, 3) or x.shape[-1] != self.channels:
            raise shape_error(name, x, f"[L, {self.channels}] or [B, L, {self.channels}]")
        fused: Tensor = self.qkv(x).unflatten(-1, (3, self.heads, self.channels // self.heads))
        return fused.unbind(1) if x.dim() == 2 else fused.permute(2, 0, 3, 1, 4).unbind(0)

    def _join(self, out: Tensor) -> Tensor:
        joined: Tensor = self.proj((out if out.dim() == 3 else out.transpose(1, 2)).flatten(-2))
        return joined


class RelFlexAttention(_Projected):
    """RelFlexformer self attention. Its weights are `qkv`, `proj`, and those of `mask` and `rotary`.

    Args:
        mask: The mask to start from. See `LearnedMask`.
        learn_mask: If False, the mask's parameters are buffers.
        rotary: `"pointrope"` or `"string"`, to turn q and k before the feature map. The rotation is then no longer
            relative, so each cloud is centred on its mean for it.
        axes: The number of the positions' axes, for `rotary`.
        base: That of `rotary`'s frequencies, in radians a unit of the positions.

    The other options are those of `relflex_attention`.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        mask: masks.Mask,
        *,
        qkv_bias: bool = True,
        learn_mask: bool = True,
        rotary: str | None = None,
        axes: int = 3,
        base: float = 100.0,
        features: str | Favor = "relu",
        tol: float = 1e-3,
        engine: str = "auto",
    ) -> None:
        super().__init__(channels, heads, qkv_bias)
        self.mask = LearnedMask(mask, heads, learned=learn_mask)
        self.rotary = None if rotary is None else Rotary(rotary, heads, channels // heads, axes=axes, base=base)
        self.features, self.tol, self.engine = features, tol, engine

    def forward(
        self, x: Tensor, positions: Positions, offsets: Offsets = None, *, process_group: ProcessGroup | None = None
    ) -> Tensor:
        """`x` is packed, `[L, channels]`, or stacked, `[B, L, channels]`."""
        q, k, v = self._split("x", x)
        points: Points = as_points(q, positions, offsets)
        if self.rotary is not None:
            sums = points.sums() if process_group is None else _ranks.total(points.sums(), process_group, x.device)
            q, k = self.rotary(q, k, points.centred(sums).positions)
        out = relflex_attention(
            q,
            k,
            v,
            points.positions,
            self.mask(),
            offsets=points.offsets,
            features=self.features,
            tol=self.tol,
            engine=self.engine,
            process_group=process_group,
        )
        return self._join(out)


class URoPEAttention(_Projected):
    """URoPE attention. Its weights are `qkv` and `proj`, and its options those of `urope_attention`."""

    def __init__(
        self,
        channels: int,
        heads: int,
        anchors: Depths,
        *,
        qkv_bias: bool = True,
        base: float = 100.0,
        rotate_values: bool = True,
        scale: float | None = None,
        dropout_p: float = 0.0,
    ) -> None:
        super().__init__(channels, heads, qkv_bias)
        self.anchors = as_anchors(anchors)
        depths, plain = len(self.anchors.depths), self.anchors.plain_heads
        if heads <= plain or (heads - plain) % depths != 0:
            expected = f"depths that evenly divide the rest of the {heads} heads"
            raise ValueError(f"`anchors` has {depths} depths and {plain} plain heads; expected {expected}")
        self.base, self.rotate_values, self.scale, self.dropout_p = base, rotate_values, scale, dropout_p

    def forward(
        self,
        x: Tensor,
        cameras: Cameras,
        *,
        context: Tensor | None = None,
        key_cameras: Cameras | None = None,
        view_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        process_group: ProcessGroup | None = None,
    ) -> Tensor:
        """`x` is `[B, L, channels]`. In cross attention, `context` holds the tokens of `key_cameras`."""
        q, k, v = self._split("x", x)
        if context is not None:
            _, k, v = self._split("context", context)
        out = urope_attention(
            q,
            k,
            v,
            cameras,
            self.anchors,
            key_cameras=key_cameras,
            view_mask=view_mask,
            key_mask=key_mask,
            base=self.base,
            rotate_values=self.rotate_values,
            scale=self.scale,
            dropout_p=self.dropout_p if self.training else 0.0,
            process_group=process_group,
        )
        return self._join(out)

    def extra_repr(self) -> str:
        return repr(self.anchors)
