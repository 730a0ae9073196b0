"""The two layers."""

from torch import Tensor
from torch.nn import Linear, Module

from .. import _ranks
from .._anchors import Depths, as_anchors
from .._cameras import Cameras
from .._masks import Mask
from .._points import Offsets, Points, Positions, as_points
from .._ranks import ProcessGroup
from .._relflex import Favor, relflex_attention
from .._tensors import shape_error
from .._urope import urope_attention
from ._mask import LearnedMask
from ._rotary import Rotary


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
        channels: The width of the input and the output.
        heads: A divisor of `channels`.
        mask: The mask to start from; `layer.mask()` gives it as it now is. Gaussian, Laplace and Poisson masks learn
            `log_scale`, with one for each head even if they start from one number. Radial and Custom masks learn
            `table`, whose entries count by their size. Spectral masks learn `frequencies`, `weights`, and `phases` if
            they were given any.
        qkv_bias: Whether `qkv` has a bias.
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
        mask: Mask,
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
        """`x` and the result are packed, `[L, channels]`, or stacked, `[B, L, channels]`.

        The other arguments are those of `relflex_attention`.
        """
        q, k, v = self._split("x", x)
        points: Points = as_points(q, positions, offsets)
        if self.rotary is not None:
            points = points.shared()
            points.check_rounding(q, 1.0, "the unit in which `rotary` turns by a radian")
            sums = points.sums() if process_group is None else _ranks.total(points.sums(), process_group, x.device)
            q, k = self.rotary(q, k, points.centred(sums).positions)
        return self._attend(q, k, v, points, process_group)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, points: Points, process_group: ProcessGroup | None) -> Tensor:
        out = relflex_attention(
            q,
            k,
            v,
            points,
            self.mask(),
            features=self.features,
            tol=self.tol,
            engine=self.engine,
            process_group=process_group,
        )
        return self._join(out)


class URoPEAttention(_Projected):
    """URoPE attention. Its weights are `qkv` and `proj`.

    Args:
        channels: The width of the input and the output.
        heads: A divisor of `channels`.
        anchors: `Anchors`, or a list of depths. They are not among the weights.
        qkv_bias: Whether `qkv` has a bias.
        dropout_p: It applies in training only.

    The other options are those of `urope_attention`.
    """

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
        """`x` and the result are `[B, L, channels]`. In cross attention, `context` holds the tokens of `key_cameras`.

        The other arguments are those of `urope_attention`.
        """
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
