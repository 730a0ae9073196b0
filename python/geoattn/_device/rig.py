"""Cameras on a device. Building them waits for the device once, and their rays are then worked out there."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _handles, _streams, _views
from .._tensors import Arguments
from .._views import FISHEYE, PANORAMA, PINHOLE, Projections
from . import lenses
from .tensors import precise, precise_device, upload

_TENSORS = "intrinsics", "poses", "distortion", "pixels"


class _Tokens(NamedTuple):
    """What does not depend on the poses or the intrinsics."""

    views: Tensor
    """`[L]`: each token's view."""
    gains: Tensor
    """`[V, 3]`: from homogeneous pixels to homogeneous patches."""
    pixels: Tensor
    """`[B or 1, L, 3]`, homogeneous."""
    lenses: Tensor
    """`[L, 1]`: each token's lens."""


def _tokens(layout: list[int], pixels: Tensor | None, device: torch.device) -> _Tokens:
    fields, lengths = np.reshape(layout, (-1, _views.FIELDS)), np.array(_views.view_tokens(layout), np.int64)
    given = fields[:, 5].clip(min=0)
    table = upload(np.column_stack([fields, lengths.cumsum() - lengths, given.cumsum() - given]), device)
    tokens = torch.arange(int(lengths.sum()), device=device)
    views = torch.searchsorted(upload(lengths.cumsum(), device), tokens, right=True)
    sizes, grids, extra, count, kinds, start, first_given = table[views].split([2, 2, 1, 1, 1, 1, 1], 1)
    places = tokens[:, None] - start - extra
    cells = torch.cat([places % grids[:, :1], places // grids[:, :1]], 1).double()
    found = ((cells + 0.5) * sizes / grids)[None]
    if pixels is not None and pixels.shape[1] > 0:
        chosen = precise(pixels, device)[:, (first_given + places).clamp(0, pixels.shape[1] - 1)[:, 0]]
        found = torch.where(count < 0, found, chosen)
    gains = upload(np.column_stack([fields[:, 2:4] / fields[:, :2], np.ones(len(fields))]), device)
    return _Tokens(views, gains, pad(torch.where(places < 0, sizes.double() / 2, found), (0, 1), value=1), kinds)


def _inverse(matrices: Tensor) -> Tensor:
    """Inverts 3 × 3 matrices by cofactors. The library's inverse waits for the device, to see whether it failed."""
    cofactors = torch.linalg.cross(matrices.roll(-1, -2), matrices.roll(1, -2))
    inverse: Tensor = cofactors.mT / (matrices[..., :1, :] * cofactors[..., :1, :]).sum(-1, keepdim=True)
    return inverse


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(-1)


def _with_unit_depth(matrices: Tensor) -> Tensor:
    return matrices / matrices[..., 2:, :].square().sum(-1, keepdim=True).sqrt()


def _on_host(tensors: list[Tensor | None]) -> list[Tensor | None]:
    """Copies in their own types, by one transfer."""
    away = [x.detach() for x in tensors if x is not None and not x.is_cpu]
    flat = [x.flatten().to(precise_device(x.device)).double() for x in away]
    parts = iter(torch.cat(flat).cpu().split([x.numel() for x in away]) if away else [])
    return [
        x if x is None else x.detach().clone() if x.is_cpu else next(parts).view(x.shape).to(x.dtype) for x in tensors
    ]


class Built:
    """Cameras that the core has accepted, with a copy on the host, and a cache of all that is made from them."""

    def __init__(self, given: Arguments, device: torch.device) -> None:
        self.device, self.cache = precise_device(device), _streams.Cache(8)
        self.on_host = given | dict(zip(_TENSORS, _on_host([given[name] for name in _TENSORS]), strict=True))
        self.ideal: Tensor | None = None
        """With distortion, `[B, L, 2]`: where each token would lie in its own view without it, in patches."""
        self.fisheyes: tuple[Tensor, Tensor] | None = None
        """With fisheyes: each view's bend, `[B, V, 5]`, and each token's angle from its axis, `[B, L, 1]`."""
        kinds = _views.lenses(given["layout"])
        if given["distortion"] is None and FISHEYE not in kinds:
            _views.check(self.on_host)
            return
        flat, (rigs, views) = torch.from_numpy(_views.build(self.on_host).projections()), given["poses"].shape[:2]
        found = Projections.of(flat.view(rigs, len(flat) // max(rigs, 1)), views)
        if given["distortion"] is not None and PINHOLE in kinds:
            self.ideal = precise(found.positions, device)
        if FISHEYE in kinds:
            lengths = torch.tensor(_views.view_tokens(given["layout"]), device="cpu")
            rays = _times(found.before.repeat_interleave(lengths, 1), found.rays)
            angles = torch.atan2(rays[..., :2].norm(dim=-1, keepdim=True), rays[..., 2:])
            self.fisheyes = precise(found.bends, device), precise(angles, device)


class Rig(NamedTuple):
    """The queries' or the keys' cameras in one call."""

    built: Built
    given: Arguments
    """The arguments of the cameras' schema, without their prefix."""

    @classmethod
    def of(cls, arguments: Arguments, prefix: str, device: torch.device) -> "Rig":
        given = {name: arguments[prefix + name] for name in _views.NAMES}
        sources, handle = [given[name] for name in _TENSORS], arguments[prefix + "handle"]
        return cls(_handles.built(handle, sources, device, lambda: Built(given, device), rereads_learned=True), given)

    def on_host(self) -> Arguments:
        """The arguments as they were when the cameras were built, for the core to check."""
        rigs, copies = len(self.given["poses"]), {name: self.built.on_host[name] for name in _TENSORS}
        return self.given | {name: x.expand(rigs, *x.shape[1:]) for name, x in copies.items() if x is not None}

    def matrices(self) -> dict[str, Tensor]:
        """The poses and any intrinsics as they now are, in float64."""
        names = [name for name in ("poses", "intrinsics") if self.given[name] is not None]
        return {name: precise(self.given[name].detach(), self.built.device) for name in names}

    def projections(self) -> Tensor:
        """What `project` gives for the matrices as they now are. All layers share that of cameras which stay put."""
        tensors = [x for name in _TENSORS if (x := self.given[name]) is not None]
        # An optimiser, inference mode and a graph's replay can all write to a tensor without leaving a trace.
        if any(x.requires_grad or x.is_inference() for x in tensors) or _streams.is_capturing():
            return self.project(self.matrices())
        key = self.given["convention"], len(self.given["poses"])
        return self.built.cache.get(key, lambda: self.project(self.matrices()))

    def project(self, matrices: dict[str, Tensor]) -> Tensor:
        """The flat form of `Projections`, differentiably."""
        given, device, convention = self.given, self.built.device, self.given["convention"]
        if given["pixels"] is None:
            tokens = self.built.cache.get("tokens", lambda: _tokens(given["layout"], None, device))
        else:
            tokens = _tokens(given["layout"], given["pixels"], device)
        block, last = matrices["poses"][..., :3, :3], matrices["poses"][..., :3, 3]
        flip = upload(np.array([[1.0], [-1.0], [-1.0]]) ** ("opengl" in convention), device)
        if "camera_to_world" in convention:
            centres, turns = last, flip * _inverse(block)
        else:
            centres = -_times(_inverse(block), last)
            turns = _with_unit_depth(block) if convention == "projection" else flip * block
        if (k := matrices.get("intrinsics")) is None:
            k = torch.eye(3, dtype=block.dtype, device=device).expand_as(block)
        fields = np.reshape(given["layout"], (-1, _views.FIELDS))
        if PANORAMA in (kinds := fields[:, -1, None, None]):
            k = torch.where(
                upload(kinds == PANORAMA, device), upload(lenses.panorama_intrinsics(fields[:, :2]), device), k
            )
        k = _with_unit_depth(k) * k[..., 2:, 2:].sign()
        starts, lifting = centres, k
        if "authors" in convention:
            # Their code lifts without the skew, and transposes the pose. The gradients are those of an inverse.
            to_world = _inverse(turns)
            to_world = to_world + (turns.mT - to_world).detach()
            starts = centres + (_times(to_world, _times(turns, centres)) - centres).detach()
            lifting = k * upload(np.array([[1.0, 0, 1], [1, 1, 1], [1, 1, 1]]), device)
        else:
            to_world = _inverse(turns)

        rays, places = self._rays(tokens, k, lifting)
        before, after = tokens.gains[..., None] * (k @ turns), upload(np.eye(3), device).expand_as(k)
        if (kinds != PINHOLE).any():
            is_pinhole = upload(kinds == PINHOLE, device)
            before, after = (
                torch.where(is_pinhole, before, turns),
                torch.where(is_pinhole, after, tokens.gains[..., None] * k),
            )
        bends = upload(np.zeros(5), device) if self.built.fisheyes is None else self.built.fisheyes[0]
        by_view = torch.cat([centres, before.flatten(2), after.flatten(2), bends.expand(*k.shape[:2], -1)], 2)
        by_token = torch.cat([places, starts[:, tokens.views], _times(to_world[:, tokens.views], rays)], 2)
        return torch.cat([by_view.flatten(1), by_token.flatten(1)], 1)

    def _rays(self, tokens: _Tokens, k: Tensor, lifting: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's ray in its camera's frame, and where that lands in its own view. `lifting` is the K for rays."""
        built, unproject, gains = self.built, _inverse(lifting)[:, tokens.views], tokens.gains[tokens.views]
        rays = landed = image = _times(unproject, tokens.pixels)
        if built.ideal is not None:
            coefficients = pad(precise(self.given["distortion"], built.device), (0, 8))[:, tokens.views, :8]
            start = _times(unproject.detach(), pad(built.ideal, (0, 1), value=1) / gains)
            start = start[..., :2] * (image[..., 2:].detach() / start[..., 2:])
            ideal = lenses.undistorted(start, image[..., :2], coefficients * (tokens.lenses == PINHOLE))
            rays = landed = torch.cat([ideal, image[..., 2:]], -1)
        if built.fisheyes is not None:
            is_fisheye, bends = tokens.lenses == FISHEYE, built.fisheyes[0][:, tokens.views]
            bent = lenses.fisheye_rays(built.fisheyes[1], image, bends)
            rays, landed = (
                torch.where(is_fisheye, bent, rays),
                torch.where(is_fisheye, lenses.fisheye_landing(bent, bends), landed),
            )
        if PANORAMA in _views.lenses(self.given["layout"]):
            is_panorama, bent = tokens.lenses == PANORAMA, lenses.panorama_rays(image)
            rays, landed = (
                torch.where(is_panorama, bent, rays),
                torch.where(is_panorama, lenses.panorama_landing(bent), landed),
            )
        if landed is image:
            return rays, (tokens.pixels * gains)[..., :2].expand(len(k), -1, -1)
        places = _times(k[:, tokens.views], landed) * gains
        return rays, places[..., :2] / places[..., 2:]
