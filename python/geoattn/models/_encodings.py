"""The ways in which the renderer's attention learns where its tokens are.

Each takes the rigs of the queries and of the keys, and returns attention between them on `[B, H, L, D]`. One that
learns depths takes a fourth argument, with what the attention's `depth_layer` reads from each key.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import Linear
from torch.nn.functional import pad, scaled_dot_product_attention

from .._device.tensors import precise
from .._lift import lift
from .._rope import rope_attention, turned
from .._urope import urope_attention
from ._layers import linear
from ._rayrope import FIRST_SPAN, rayrope
from ._rig import Rig

Attend: TypeAlias = Callable[..., Tensor]

ENCODINGS = "urope", "urope-learned", "rayrope", "plucker", "rope6d", "prope", "gta"

# The depths that the anchors divide evenly in their inverse, in units of the scene's median depth.
_DEPTHS = 0.5, 2.5

# The radians a unit of the first and the last head of 6D RoPE, whose heads may have only one pair for each axis.
_RATES = 1.0, 12.0

# Where a point is put that the queries' camera has behind it, in patches.
_AWAY = 1e3


class Encoding(NamedTuple):
    name: str
    heads: int
    head_size: int
    anchors: int
    anchors_by: str
    base: float

    def between(self, queries: Rig, keys: Rig) -> Attend:
        if self.name in ("urope", "urope-learned"):
            return (_urope_by_head if self.anchors_by == "head" else _urope_by_channel)(self, queries, keys)
        if self.name == "rayrope":
            return rayrope(self.head_size, queries, keys)
        if self.name == "plucker":
            return scaled_dot_product_attention
        return (_rope6d if self.name == "rope6d" else _projective)(self, queries, keys)

    def depth_layer(self) -> Linear | None:
        """A new layer that reads from each token how deep it lies, for an encoding that learns that."""
        width = self.heads * self.head_size
        if self.name == "rayrope":
            return linear(width, 2, FIRST_SPAN)
        return linear(width, self.anchors) if self.name == "urope-learned" else None

    def depths(self) -> list[float]:
        shares = [(at + 0.5) / self.anchors for at in range(self.anchors)]
        return [1 / ((1 - share) / _DEPTHS[0] + share / _DEPTHS[1]) for share in shares]


def _urope_by_head(encoding: Encoding, queries: Rig, keys: Rig) -> Attend:
    """URoPE with each head at one anchor. `moves` take each key off its anchors, by a factor of up to e."""
    cameras, key_cameras, anchors = queries.cameras(), None if keys is queries else keys.cameras(), encoding.depths()
    at_anchors = keys.poses.new_tensor(anchors)

    def attend(q: Tensor, k: Tensor, v: Tensor, moves: Tensor | None = None) -> Tensor:
        depths = None
        if moves is not None:
            depths = at_anchors * precise(moves, q.device).tanh().exp()
            depths = depths.repeat_interleave(encoding.heads // encoding.anchors, 2).mT
        return urope_attention(q, k, v, cameras, anchors, key_cameras=key_cameras, depths=depths, base=encoding.base)

    return attend


def _urope_by_channel(encoding: Encoding, queries: Rig, keys: Rig) -> Attend:
    """URoPE with all anchors in every head, each in its share of the channels."""
    keys.check_pinholes("URoPE by channel")
    if keys.distortion is not None:
        raise ValueError("`anchors_by` is 'channel', for which the PyTorch network takes no distortion")
    lifted = lift(keys.cameras(), encoding.depths(), encoding.anchors).transpose(1, 2)
    to_pixels = queries.intrinsics @ queries.to_cameras()[..., :3, :]
    images = torch.einsum("bvij,blaj->vblai", to_pixels, pad(lifted, (0, 1), value=1))
    landed = (images[..., :2] / images[..., 2:] / queries.patch).clamp(-_AWAY, _AWAY)
    landed = landed.where(images[..., 2:] > 0, _AWAY).flatten(-2)
    places = (queries.places() + 0.5).repeat(1, encoding.anchors).split(queries.counts())

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        outs = [
            rope_attention(rows, k, v, own, key_positions=seen, base=encoding.base, rotate_values=True)
            for rows, own, seen in zip(q.split(queries.counts(), 2), places, landed, strict=True)
        ]
        return torch.cat(outs, 2)

    return attend


def _rope6d(encoding: Encoding, queries: Rig, keys: Rig) -> Attend:
    """RoPE on each patch's camera centre and direction."""
    heads, each = encoding.heads, encoding.head_size // 12
    rates = torch.logspace(0, 1, each * heads, _RATES[1] / _RATES[0], dtype=torch.float64).view(each, heads) * _RATES[0]
    frequencies = (rates.T[:, :, None, None] * torch.eye(6)).flatten(1, 2)
    frequencies = pad(frequencies, (0, 0, 0, encoding.head_size // 2 - 6 * each)).to(keys.poses)
    places, key_places = (torch.cat(rig.rays(), -1) for rig in (queries, keys))
    return lambda q, k, v: rope_attention(
        q, k, v, places, key_positions=key_places, frequencies=frequencies, rotate_values=True
    )


def _projections(rig: Rig, with_intrinsics: bool) -> Tensor:
    """`[B, V, 4, 4]`: from the world to each camera or, with the intrinsics, to its image."""
    to_cameras = rig.to_cameras()
    if not with_intrinsics:
        return to_cameras
    rig.check_pinholes("prope")
    return torch.cat([rig.unit_intrinsics() @ to_cameras[..., :3, :], to_cameras[..., 3:, :]], -2)


def _projective(encoding: Encoding, queries: Rig, keys: Rig) -> Attend:
    """PRoPE and GTA: half of each head is mapped by its camera's 4 × 4 matrix, and half is turned by its patch."""
    own, theirs = (_projections(rig, encoding.name == "prope") for rig in (queries, keys))
    own, inverse = queries.by_token(own).float(), keys.by_token(torch.linalg.inv_ex(theirs).inverse).float()
    places, key_places = queries.places(), keys.places()

    def mapped(x: Tensor, matrices: Tensor, places: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        with torch.autocast(x.device.type, enabled=False):
            first = torch.einsum("blij,bhlfj->bhlfi", matrices.to(x.device), first.float().unflatten(-1, (-1, 4)))
        return torch.cat([first.flatten(-2).to(x.dtype), turned(second, places, encoding.base)], -1)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (mapped(x, inverse, -key_places) for x in (k, v))
        return mapped(scaled_dot_product_attention(mapped(q, own.mT, -places), k, v), own, places)

    return attend
