"""Point Transformer V3's and LitePT's attention."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from .. import masks
from .._points import PointIndex, as_points
from .._relflex import Favor
from ..nn import RelFlexAttention, _softmax
from ..nn._layer import Step
from ..nn._sides import Sides

# In voxels: the narrowest head takes in a point's own neighbours, and the widest about a window of 1,024 points.
_SCALES = 2.0, 16.0

_Constructor = TypeVar("_Constructor", bound=Callable[..., None])


def _in_either_order(constructor: _Constructor) -> _Constructor:
    """LitePT has `rope_freq` as its fourth argument, where Point Transformer V3 has the flag `qkv_bias`."""

    @functools.wraps(constructor)
    def construct(self: Any, *values: Any, **named: Any) -> None:
        if len(values) > 3 and values[3] not in (True, False):
            constructor(self, *values[:3], *values[4:], rope_freq=values[3], **named)
        else:
            constructor(self, *values, **named)

    return cast(_Constructor, construct)


def _index_of(point: Any, voxels: Tensor) -> PointIndex:
    """The index of a stage's points. Its first layer builds it, and leaves it on the `Point` for the others."""
    if torch.compiler.is_compiling():
        return PointIndex(voxels, point.offset)
    index = getattr(point, "geoattn_index", None)
    if not isinstance(index, PointIndex) or index.positions is not voxels or index.offsets is not point.offset:
        index = point.geoattn_index = PointIndex(voxels, point.offset)
    return index


class PointceptAttention(RelFlexAttention):
    """Stands in for `SerializedAttention` and `PointROPEAttention`: it takes a `Point`, and returns it with new `feat`.

    Every point attends to its whole cloud under `mask`, whose scales are in voxels of `grid_coord`. Those double with
    each pooling, whereas a fixed scale in metres would leave deep stages attending to themselves. The arguments may
    come in either class's order.

    Args:
        qkv_bias: As before.
        proj_drop: As before.
        rope_freq: If given, q and k are turned by PointRoPE with this base, at `grid_coord`, as in LitePT.
        rope_base: The same at `coord`, as in Point Transformer V3's third variant.
        shift_coords: In training, the rotation's positions are shifted by up to this much along each axis,
        jitter_coords: then stretched along each axis by a factor between this and its inverse,
        rescale_coords: and then scaled as a whole, likewise. The mask's positions stay as they are.
        attn_drop: No longer applies, as the weights are never formed. Above zero it warns.
        qk_scale: The factor of softmax's logits, or of those that `Favor` features estimate. Other features have none.
        patch_size: No longer applies, as there are no windows. Nor do `order_index`, `enable_rpe`, `enable_flash`,
            `upcast_attention` and `upcast_softmax`.
        attention: `"relflex"`, or `"softmax"` for `softmax_attention`, which suits pretrained weights.
        mask: By default, Gaussians from 2 to 16 voxels, with a learned scale for each head.
        options: Those of `geoattn.nn.RelFlexAttention`.
    """

    @_in_either_order
    def __init__(
        self,
        channels: int,
        num_heads: int,
        patch_size: int | None = None,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        attn_drop: float = 0.0,
        proj_drop: float = 0.0,
        order_index: int = 0,
        enable_rpe: bool = False,
        enable_flash: bool = True,
        upcast_attention: bool = True,
        upcast_softmax: bool = True,
        rope_base: float | None = None,
        shift_coords: float | None = None,
        jitter_coords: float | None = None,
        rescale_coords: float | None = None,
        *,
        rope_freq: float | None = None,
        attention: str = "relflex",
        mask: masks.Mask | None = None,
        **options: Any,
    ) -> None:
        if attention not in ("relflex", "softmax"):
            raise ValueError(f"`attention` is {attention!r}; expected 'relflex' or 'softmax'")
        if attention == "softmax" and (spare := sorted({"features", "engine", "relative_rotary"} & options.keys())):
            raise ValueError(f"`{spare[0]}` is given beside softmax; expected it only with attention='relflex'")
        if attn_drop != 0:
            warnings.warn("`attn_drop` is ignored: the attention weights are never formed", stacklevel=3)
        if rope_base and rope_freq is not None:
            raise ValueError(
                "`rope_base` is given beside `rope_freq`; expected one of them, for `coord` or `grid_coord`"
            )
        if rope_base or rope_freq is not None:
            options = {"rotary": "pointrope", "base": rope_base or rope_freq, **options}
        shares = [head / (num_heads - 1) if num_heads > 1 else 0.5 for head in range(num_heads)]
        mask = mask or masks.Gaussian([_SCALES[0] * (_SCALES[1] / _SCALES[0]) ** share for share in shares])
        super().__init__(channels, num_heads, mask, qkv_bias=qkv_bias, **options)
        self.attention, self.proj_drop = attention, torch.nn.Dropout(proj_drop)
        self.qk_scale, self._turned_at = qk_scale, "coord" if rope_base else "grid_coord"
        self.shift_coords, self.jitter_coords, self.rescale_coords = shift_coords, jitter_coords, rescale_coords

    def forward(self, point: Any) -> Any:  # type: ignore[override]
        """`point` has `feat`, `[L, channels]`, `grid_coord`, `[L, 3]`, and `offset`, `[clouds]`."""
        point.feat = self.proj_drop(self._run(self._step(point)))
        return point

    def _step(self, point: Any) -> Step:  # type: ignore[override]
        voxels = getattr(point, "grid_coord", None)
        if not isinstance(voxels, Tensor):
            raise ValueError(
                "`point` has no `grid_coord`; its `serialization` or `sparsify` makes one from `grid_size`"
            )
        q, k, v = self._project(point.feat, None, None)
        sides = Sides(as_points(q, _index_of(point, voxels), None))
        if self.rotary is not None:
            points = as_points(q, getattr(point, self._turned_at), point.offset)
            positions = self._augmented(points.centred(points.sums()).positions)
            sides = sides.turned_by(functools.partial(self.rotary, positions=positions))
        if self.attention == "softmax":
            scale = self.qk_scale or None
            return Step(functools.partial(_softmax.attend, sides, self.mask(), scale, self.tol), q, k, v)
        if self.qk_scale and isinstance(self.features, Favor):
            gain = math.sqrt(self.qk_scale * math.sqrt(q.shape[-1]))
            q, k = q * gain, k * gain
        return Step(self._attention(sides), q, k, v)

    def _augmented(self, positions: Tensor) -> Tensor:
        def drawn(count: int, most: float) -> Tensor:
            return positions.new_empty(count).uniform_(-most, most)

        if self.training and (self.shift_coords or 0) > 0:
            positions = positions + drawn(3, self.shift_coords or 0)
        for count, factor in [(3, self.jitter_coords or 1), (1, self.rescale_coords or 1)]:
            if self.training and factor > 1:
                positions = positions * drawn(count, math.log(factor)).exp()
        return positions

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Softmax weights fit `qkv` and `proj`. They load, and the mask stays as it is. Linear attention warns."""
        ours = {name: x for name, x in self.state_dict(prefix=prefix).items() if name.startswith(prefix + "mask.")}
        is_foreign = prefix + "qkv.weight" in state_dict and not any(name in state_dict for name in ours)
        if is_foreign and ours and self.attention != "softmax":
            message = "these weights were trained with softmax; they need retraining, unless attention='softmax'"
            warnings.warn(message, stacklevel=2)
        if is_foreign:
            for name in [name for name in state_dict if name.startswith((prefix + "rpe.", prefix + "rope."))]:
                del state_dict[name]
            for name, value in self.state_dict(prefix=prefix).items():
                if name.startswith((prefix + "mask.", prefix + "rotary.")):
                    state_dict.setdefault(name, value)
        super()._load_from_state_dict(state_dict, prefix, *rest)
