"""The layer for the tokens of images."""

from functools import partial
from typing import Any

from torch import Tensor

from .._anchors import Depths, as_anchors
from .._cameras import Cameras
from .._ranks import ProcessGroup
from .._tensors import Numbers
from .._urope import urope_attention
from ._layer import Layer, Step


class URoPEAttention(Layer):
    """URoPE attention. Its weights are `qkv`, `proj`, and with `qk_norm` those of `q_norm` and `k_norm`.

    Class and register tokens are the `extra_tokens` of the `Cameras`. They see, and are seen by, every token.

    Args:
        channels: The width of the input and the output.
        heads: A divisor of `channels`.
        anchors: `Anchors`, or a list of depths. They are not among the weights.
        qkv_bias: Whether `qkv` has a bias.
        key_heads: A divisor of `heads`, for k and v to have fewer heads than q.
        qk_norm: Whether each head's q and k go through an RMS norm with a learned gain, before they are turned.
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
        key_heads: int | None = None,
        qk_norm: bool = False,
        base: float = 100.0,
        rotate_values: bool = True,
        scale: float | None = None,
        dropout_p: float = 0.0,
    ) -> None:
        super().__init__(channels, heads, qkv_bias, key_heads, qk_norm)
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
        depths: Numbers | None = None,
        context: Tensor | None = None,
        key_cameras: Cameras | None = None,
        view_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        process_group: ProcessGroup | None = None,
    ) -> Tensor:
        """`x` and the result are `[B, L, channels]`. In cross attention, `context` holds the tokens of `key_cameras`.

        The other arguments are those of `urope_attention`.
        """
        masks = {"view_mask": view_mask, "key_mask": key_mask, "process_group": process_group}
        return self._run(self._step(x, cameras, depths=depths, context=context, key_cameras=key_cameras, **masks))

    def _step(self, x: Tensor, cameras: Cameras, *, context: Tensor | None = None, **options: Any) -> Step:
        attention = partial(
            urope_attention,
            cameras=cameras,
            anchors=self.anchors,
            base=self.base,
            rotate_values=self.rotate_values,
            scale=self.scale,
            dropout_p=self.dropout_p if self.training else 0.0,
            **options,
        )
        return Step(attention, *self._project(x, context, options.get("key_mask")))

    def extra_repr(self) -> str:
        return repr(self.anchors)
