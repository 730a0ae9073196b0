"""The URoPE authors' class."""

import warnings

import torch
from torch import Tensor

from .. import _sdpa
from .._anchors import Anchors
from .._cameras import Cameras
from .._tensors import as_features, as_number, shape_error
from .._urope import Settings, unfused, urope_attention


class URoPEDotProductAttention(torch.nn.Module):
    """The URoPE authors' class, argument for argument, so that a model trained with it gives the same results.

    It keeps their numerical choices: lifting ignores skew, and positions are clamped to [−64, 96] patches whatever
    the grid. For a new model, use `geoattn.urope_attention`. It departs from their class in these ways:

    - `is_causal` is causal over all tokens. In theirs, every query then sees only the first view.
    - `attn_mask` may have PyTorch's shapes, as well as their `[B·V, 1, P, L]`.
    - `axes="opencv"` is for hosts whose poses are so. Theirs are always taken as OpenGL's.
    - `freq_base` and `freq_scale` are ignored, as in theirs, but with a warning.
    - k and v may have fewer heads than q, with or without `enable_gqa`.
    - Geometry is float64, and a pose more than 1e-3 from rigid is refused.
    """

    def __init__(
        self,
        head_num: int,
        head_dim: int,
        patches_x: int,
        patches_y: int,
        image_width: int,
        image_height: int,
        min_depth: float = 2.0,
        max_depth: float = 20.0,
        freq_base: float = 100.0,
        freq_scale: float = 1.0,
        group_size: int = 4,
        leaveout_head: int = 0,
        *,
        axes: str = "opengl",
    ) -> None:
        super().__init__()
        if (freq_base, freq_scale) != (100.0, 1.0):
            message = "`freq_base` and `freq_scale` are ignored, as in the authors' code; urope_attention has `base`"
            warnings.warn(message, stacklevel=2)
        if group_size < 1 or not 0 <= leaveout_head < head_num or (head_num - leaveout_head) % group_size != 0:
            expected = f"a divisor of the {head_num} heads less the {leaveout_head} that are left out"
            raise ValueError(f"`group_size` is {group_size}; expected {expected}")
        self.head_num, self.head_dim, self.group_size, self.leaveout_head = (
            head_num,
            head_dim,
            group_size,
            leaveout_head,
        )
        self.patches_x, self.patches_y = patches_x, patches_y
        self.image_width, self.image_height = image_width, image_height
        self.min_depth, self.max_depth, self.axes = min_depth, max_depth, axes
        self.depth_num = (head_num - leaveout_head) // group_size

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        viewmats: Tensor,
        Ks: Tensor,
        *,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """`q`, `k` and `v` are `[B, H, V·P, D]`, `viewmats` `[B, V, 4, 4]`, world to camera, and `Ks` in pixels."""
        q, k, v = as_features(("q", q), ("k", k), ("v", v))
        if q.dim() != 4 or q.shape[1] != self.head_num:
            raise shape_error("q", q, f"[B, {self.head_num}, L, D]")
        size, patches = (self.image_width, self.image_height), (self.patches_x, self.patches_y)
        cameras = Cameras(Ks, viewmats, size, patches, axes=self.axes, pose="world_to_camera")
        cameras._convention += " authors"
        step = (self.max_depth - self.min_depth) / self.depth_num
        anchors = Anchors([self.min_depth + at * step for at in range(self.depth_num)], plain_heads=self.leaveout_head)
        if attn_mask is None and not is_causal and dropout_p == 0:
            return urope_attention(q, k, v, cameras, anchors, scale=scale)
        masks = [_rows(attn_mask, is_causal, q, at, cameras._poses.shape[1]) for at in range(cameras._poses.shape[1])]
        return unfused(
            q, k, v, cameras, cameras, anchors, masks, Settings(scale=as_number("scale", scale), dropout_p=dropout_p)
        )


def _rows(mask: Tensor | None, is_causal: bool, q: Tensor, view: int, views: int) -> Tensor | None:
    """The mask for the queries of one view."""
    rigs, length, each = q.shape[0], q.shape[2], q.shape[2] // views
    if mask is not None:
        mask = mask.unsqueeze(0) if mask.dim() == 1 else mask
        if mask.dim() == 4 and views > 1 and mask.shape[0] == rigs * views:
            mask = mask[view::views]
        if mask.shape[-2] == length:
            mask = mask[..., view * each : (view + 1) * each, :]
        mask = mask.to(q.dtype) if mask.is_floating_point() else mask
    return _sdpa.joined(
        mask, torch.ones(each, length, dtype=torch.bool, device=q.device).tril(view * each) if is_causal else None
    )
