"""Cameras on a device. Building them waits for the device once, and their rays are then worked out there."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _handles, _streams, _views
from .._tensors import Arguments
from .._views import Projections
from .tensors import precise, precise_device, upload

_TENSORS = "intrinsics", "poses", "distortion", "pixels"

# Newton's method starts from the rays that the core found, so it only follows what the intrinsics have learned since.
_NEWTON_STEPS = 3


class _Tokens(NamedTuple):
    """What does not depend on the poses or the intrinsics."""

    views: Tensor
    """`[L]`: each token's view."""
    gains: Tensor
    """`[V, 3]`: from homogeneous pixels to homogeneous patches."""
    pixels: Tensor
    """`[B or 1, L, 3]`, homogeneous."""


def _tokens(layout: list[int], pixels: Tensor | None, device: torch.device) -> _Tokens:
    fields, lengths = np.reshape(layout, (-1, _views.FIELDS)), np.array(_views.view_tokens(layout), np.int64)
    given = fields[:, 5].clip(min=0)
    table = upload(np.column_stack([fields, lengths.cumsum() - lengths, given.cumsum() - given]), device)
    tokens = torch.arange(int(lengths.sum()), device=device)
    views = torch.searchsorted(upload(lengths.cumsum(), device), tokens, right=True)
    sizes, grids, extra, count, start, first_given = table[views].split([2, 2, 1, 1, 1, 1], 1)
    places = tokens[:, None] - start - extra
    cells = torch.cat([places % grids[:, :1], places // grids[:, :1]], 1).double()
    found = ((cells + 0.5) * sizes / grids)[None]
    if pixels is not None and pixels.shape[1] > 0:
        chosen = precise(pixels, device)[:, (first_given + places).clamp(0, pixels.shape[1] - 1)[:, 0]]
        found = torch.where(count < 0, found, chosen)
    gains = upload(np.column_stack([fields[:, 2:4] / fields[:, :2], np.ones(len(fields))]), device)
    return _Tokens(views, gains, pad(torch.where(places < 0, sizes.double() / 2, found), (0, 1), value=1))


def _inverse(matrices: Tensor) -> Tensor:
    """Inverts 3 × 3 matrices by cofactors. The library's inverse waits for the device, to see whether it failed."""
    cofactors = torch.linalg.cross(matrices.roll(-1, -2), matrices.roll(1, -2))
    inverse: Tensor = cofactors.mT / (matrices[..., :1, :] * cofactors[..., :1, :]).sum(-1, keepdim=True)
    return inverse


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(-1)


def _with_unit_depth(matrices: Tensor) -> Tensor:
    return matrices / matrices[..., 2:, :].square().sum(-1, keepdim=True).sqrt()


def _newton_step(point: Tensor, seen: Tensor, coefficients: Tensor) -> Tensor:
    """Moves `point` towards the one that OpenCV's radial-tangential model takes to `seen`."""
    k1, k2, p1, p2, k3, k4, k5, k6 = coefficients.unbind(-1)
    (x, y), square = point.unbind(-1), point.square().sum(-1)
    below = 1 + square * (k4 + square * (k5 + square * k6))
    factor = (1 + square * (k1 + square * (k2 + square * k3))) / below
    slope = (k1 + square * (2 * k2 + 3 * square * k3) - factor * (k4 + square * (2 * k5 + 3 * square * k6))) / below
    shared = factor + 2 * (p1 * y + p2 * x)
    off_x, off_y = seen[..., 0] - (x * shared + p2 * square), seen[..., 1] - (y * shared + p1 * square)
    along_x, along_y = shared + x * (2 * slope * x + 4 * p2), shared + y * (2 * slope * y + 4 * p1)
    mixed = 2 * (slope * x * y + p1 * x + p2 * y)
    step = torch.stack([along_y * off_x - mixed * off_y, along_x * off_y - mixed * off_x], -1)
    return point + step / (along_x * along_y - mixed * mixed)[..., None]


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
        if given["distortion"] is None:
            _views.check(self.on_host)
        else:
            flat = torch.from_numpy(_views.build(self.on_host).projections())
            rigs, views = given["poses"].shape[:2]
            self.ideal = precise(Projections.of(flat.view(rigs, len(flat) // max(rigs, 1)), views).positions, device)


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

        unproject, gains = _inverse(lifting)[:, tokens.views], tokens.gains[tokens.views]
        rays, places = _times(unproject, tokens.pixels), (tokens.pixels * gains)[..., :2].expand(len(block), -1, -1)
        if self.built.ideal is not None:
            coefficients = pad(precise(given["distortion"], device), (0, 8))[:, tokens.views, :8]
            ideal = _times(unproject.detach(), pad(self.built.ideal, (0, 1), value=1) / gains)
            ideal = ideal[..., :2] * (rays[..., 2:].detach() / ideal[..., 2:])
            for _ in range(_NEWTON_STEPS):
                ideal = _newton_step(ideal.detach(), rays[..., :2], coefficients)
            rays = torch.cat([ideal, rays[..., 2:]], -1)
            places = _times(k[:, tokens.views], rays) * gains
            places = places[..., :2] / places[..., 2:]
        by_view = torch.cat([centres, (tokens.gains[..., None] * (k @ turns)).flatten(2)], 2)
        by_token = torch.cat([places, starts[:, tokens.views], _times(to_world[:, tokens.views], rays)], 2)
        return torch.cat([by_view.flatten(1), by_token.flatten(1)], 1)
