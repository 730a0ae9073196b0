"""A decoder-only transformer in the manner of LVSM: the target's tokens hold only rays, and come out as pixels."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import LayerNorm, Module, ModuleList, Parameter
from torch.nn.functional import pad, rms_norm

from .._device.tensors import precise
from .._tensors import count, shape_error
from ._encodings import ENCODINGS, Attend, Encoding
from ._layers import Mlp, check_choice, linear, without_autocast
from ._rig import Rig

# The first bias of queries and keys. As the two share it, a rotary embedding makes attention local from the first step.
_FOCUS = 2.0

# The feature that marks a token of the target.
_TARGET_FLAG = 4.0


def to_levels(colours: Tensor) -> Tensor:
    """Colours from 0 to 1, as the network takes and gives them."""
    return 4 * colours - 2


def to_patches(image: Tensor, patch: int) -> Tensor:
    """`[B, rows, columns, C]` as `[B, patches, patch² C]`, both row by row."""
    blocks: Tensor = image.unflatten(2, (-1, patch)).unflatten(1, (-1, patch))
    return blocks.transpose(2, 3).flatten(3).flatten(1, 2)


def _rms_norm(x: Tensor, gain: Tensor | None) -> Tensor:
    """Scales each head to a root mean square of 1, and then by the `gain`. Without one, `x` stays as it is."""
    return x if gain is None else rms_norm(x.to(gain.dtype), list(gain.shape), gain, 1e-5).to(x.dtype)


class _Attention(Module):
    def __init__(self, encoding: Encoding, qk_norm: bool) -> None:
        super().__init__()
        width, heads = encoding.heads * encoding.head_size, encoding.heads
        self.heads, self.norm, self.depth = heads, LayerNorm(width), encoding.depth_layer()
        self.q, self.k = linear(width, width, _FOCUS), linear(width, width, _FOCUS)
        self.v, self.out = linear(width, width), linear(width, width)
        self.q_gain, self.k_gain = (Parameter(torch.ones(width // heads)) if qk_norm else None for _ in range(2))

    def forward(self, x: Tensor, asking: int, attend: Attend) -> Tensor:
        """The last `asking` tokens of `x`, plus what they find among all."""
        normed = self.norm(x)
        sides = self.q(normed[:, -asking:]), self.k(normed), self.v(normed)
        q, k, v = (side.unflatten(2, (self.heads, -1)).transpose(1, 2) for side in sides)
        q, k = _rms_norm(q, self.q_gain), _rms_norm(k, self.k_gain)
        found = attend(q, k, v) if self.depth is None else attend(q, k, v, without_autocast(self.depth, normed))
        out: Tensor = x[:, -asking:] + self.out(found.transpose(1, 2).flatten(2))
        return out


class _Feed(Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm, self.mlp = LayerNorm(width), Mlp(width, hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = x + self.mlp(self.norm(x))
        return out


class Renderer(Module):
    """The network of `views`. Its `state_dict` holds a run's weights, under their names.

    Args:
        image_width: The width that it is trained at, in pixels. It sets the slowest rotation.
        encoding: `"urope"`, `"urope-learned"`, `"rayrope"`, `"plucker"`, `"rope6d"`, `"prope"` or `"gta"`.
        width: The channels. Each of the `heads` takes a multiple of 8, from 16 on.
        expansion: The width of the MLPs, in multiples of `width`.
        mlp_width: Instead, their width itself.
        qk_norm: Whether each head's queries and keys pass through an RMS norm.
        patch: The side of a token's patch, in pixels.
        anchors: The number of URoPE's depths, which divides `heads`.
        anchors_by: `"head"`, or `"channel"` for all anchors in every head.
    """

    def __init__(
        self,
        image_width: int,
        *,
        encoding: str = "urope",
        width: int = 64,
        layers: int = 5,
        heads: int = 4,
        expansion: int = 2,
        mlp_width: int | None = None,
        qk_norm: bool = False,
        patch: int = 4,
        anchors: int = 4,
        anchors_by: str = "head",
    ) -> None:
        super().__init__()
        check_choice("encoding", encoding, ENCODINGS)
        check_choice("anchors_by", anchors_by, ("head",) if encoding == "urope-learned" else ("head", "channel"))
        if heads % count("anchors", anchors, 1):
            raise ValueError(f"`anchors` is {anchors}; expected a divisor of the {heads} heads")
        if width % (8 * count("heads", heads, 1)) or width < 16 * heads:
            raise ValueError(f"`width` is {width}; expected for each of the {heads} heads a multiple of 8, from 16 on")
        self._patch, layers = count("patch", patch, 1), count("layers", layers, 1)
        # The slowest pair of channels then turns by a radian or two across an image, however small it is.
        base = float(max(image_width // patch, 2))
        self._encoding = Encoding(encoding, heads, width // heads, anchors, anchors_by, base)
        self.embed = linear(1 + patch**2 * (9 if encoding == "plucker" else 6), width)
        self.attention = ModuleList(_Attention(self._encoding, qk_norm) for _ in range(layers))
        self.feed = ModuleList(_Feed(width, mlp_width or expansion * width) for _ in range(layers))
        self.norm, self.head = LayerNorm(width), linear(width, 3 * patch**2)

    def forward(
        self,
        images: Tensor | Sequence[Tensor],
        intrinsics: Tensor,
        poses: Tensor,
        *,
        size: tuple[int, int] | None = None,
        lens: str | Sequence[str] = "pinhole",
        distortion: Tensor | None = None,
    ) -> Tensor:
        """The image of the last camera, `[B, 3, rows, columns]`, from those of the others. It is not clamped.

        Args:
            images: `[B, V, 3, rows, columns]` from 0 to 1, or for each view `[B, 3, rows, columns]`, in whole patches.
            intrinsics: `[B, V + 1, 3, 3]`, in pixels.
            poses: `[B, V + 1, 4, 4]`, from each camera to the world, in OpenCV's axes. Their unit is the scene's median
                depth. `"plucker"` and `"rope6d"` also expect the world's frame to be the mean of the V cameras'.
            size: The (width, height) to render. By default it is the first image's.
            lens: One name, or one for each of the V + 1 views, as for `Cameras`.
            distortion: `[B, V + 1, k]`, as for `Cameras`.
        """
        context, patch = list(images.unbind(1) if isinstance(images, Tensor) else images), self._patch
        rig = self._rig(context, intrinsics, poses, size, lens, distortion)
        x, last = without_autocast(self.embed, self._features(context, rig)), len(self.attention) - 1
        attend = self._encoding.between(rig, rig) if last else None
        for attention, feed in zip(self.attention[:last], self.feed[:last], strict=True):
            x = feed(attention(x, x.shape[1], attend))
        # Nothing reads the context's tokens after the last layer, so there only the target's ask.
        x = self.feed[last](self.attention[last](x, rig.counts()[-1], self._encoding.between(rig.target(), rig)))
        (columns, rows), levels = rig.grids()[-1], without_autocast(self.head, self.norm(x))
        image = levels.view(-1, rows, columns, patch, patch, 3).permute(0, 5, 1, 3, 2, 4)
        return image.reshape(-1, 3, rows * patch, columns * patch) / 4 + 0.5

    def _rig(
        self,
        context: list[Tensor],
        intrinsics: Tensor,
        poses: Tensor,
        size: tuple[int, int] | None,
        lens: str | Sequence[str],
        distortion: Tensor | None,
    ) -> Rig:
        if not context or any(image.dim() != 4 or image.shape[:2] != (len(context[0]), 3) for image in context):
            found = [list(image.shape) for image in context]
            raise ValueError(f"`images` has views of shapes {found}; expected [B, 3, rows, columns] for each")
        if not context[0].is_floating_point():
            raise TypeError(f"`images` is {context[0].dtype}; expected floats from 0 to 1")
        leading, device = [len(context[0]), len(context) + 1], context[0].device
        for name, given, side in (("intrinsics", intrinsics, 3), ("poses", poses, 4)):
            if list(given.shape) != [*leading, side, side]:
                raise shape_error(name, given, f"{[*leading, side, side]}, for each image and last for the target")
        sizes = [(image.shape[3], image.shape[2]) for image in context]
        sizes.append(size or sizes[0])
        if any(side % self._patch for pair in sizes for side in pair):
            raise ValueError(f"`images` and `size` have the sizes {sizes}; expected multiples of {self._patch}")
        distortion = None if distortion is None else precise(distortion, device).expand(*leading, -1)
        lenses = [lens] * len(sizes) if isinstance(lens, str) else list(lens)
        return Rig(precise(intrinsics, device), precise(poses, device), lenses, distortion, sizes, self._patch)

    def _features(self, context: list[Tensor], rig: Rig) -> Tensor:
        """`[B, L, inputs]`: a flag for the target, and each pixel's colour and ray.

        Plücker rays are in the world's frame, and others in their own camera's.
        """
        is_plucker = self._encoding.name == "plucker"
        pixels = replace(rig if is_plucker else rig.unposed(), patch=1)
        centres, rays = pixels.rays()
        moments = [torch.linalg.cross(centres, rays)] if is_plucker else []
        lines = (2 * torch.cat([*moments, rays[..., :2], rays[..., 2:] - 1], -1)).float().to(context[0].device)
        tokens = []
        for image, view, (width, _) in zip([*context, None], lines.split(pixels.counts(), 1), rig.sizes, strict=True):
            view = view.unflatten(1, (-1, width))
            view = pad(view, (3, 0)) if image is None else torch.cat([to_levels(image.movedim(1, -1)), view], -1)
            tokens.append(pad(to_patches(view, rig.patch), (1, 0), value=_TARGET_FLAG if image is None else 0))
        return torch.cat(tokens, 1)
