"""RayRoPE (Wu, Jeon, Chang, Tuzel and Tulsiani, arXiv:2601.15275), with its authors' defaults.

A layer reads m and σ from each token, which then lies between the depths exp(m − σ) and exp(m + σ). In the frame of a
query's view it has the coordinates of its camera's centre, and of some rays of its patch at each of the two depths.
Channels j and j + D/2 are a complex number, which is multiplied by the mean of e^(iθ) over the angles between the two.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from .._device.tensors import precise
from ._rig import Rig

# The first biases of m and σ, with which a token may lie anywhere from 0.05 to 20.
FIRST_SPAN = 0.0, 3.0

# The least and the greatest logarithm of a depth, and the greatest depth that a coordinate tells apart.
_LOG_DEPTHS = math.log(0.01), 3.0
_DEEPEST = 10.0

# The longest periods of a centre's and of a ray's coordinates, and the ratio of each period to the next.
_CENTRE_PERIODS, _RAY_PERIODS, _BASE = [4.0] * 3, [8.0, 8.0, 80.0], 3.0

# The rays of a patch, as offsets from its first corner in its sides: three corners, or else the centre.
_CORNERS, _CENTRE = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]], [[0.5, 0.5]]


def _means(centres: Tensor, origins: Tensor, steps: Tensor, depths: Tensor, pairs: int) -> tuple[Tensor, Tensor]:
    """The real and the imaginary part of each token's means, `[B, 1, L, pairs]`.

    A ray's point at one of the `depths`, `[B, L, 2]`, has g = origin + depth · step. `steps` is `[B, L, rays, 3]`.
    """
    g = origins[:, :, None, None] + depths[..., None, None] * steps[:, :, None]
    of_rays = torch.cat([normalize(g, dim=-1, eps=1e-6)[..., :2], g[..., 2:].abs().clamp(max=_DEEPEST)], -1)
    coordinates = torch.cat([centres[:, :, None].expand(-1, -1, 2, -1), of_rays.flatten(-2)], -1)
    periods = _CENTRE_PERIODS + _RAY_PERIODS * steps.shape[2]
    rates = [[math.tau / period * _BASE**at for period in periods] for at in range(pairs // len(periods))]
    angles = (coordinates[..., None, :] * g.new_tensor(rates)).flatten(-2)
    # Pairs that no coordinate has pass unchanged.
    near, far = pad(angles, (0, pairs - angles.shape[-1]))[:, None].unbind(3)
    middle, size = (near + far) / 2, torch.sinc((far - near) / math.tau)
    return size * middle.cos(), size * middle.sin()


def _multiplied(x: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * real - second * imaginary, first * imaginary + second * real], -1).to(x.dtype)


def rayrope(head_size: int, queries: Rig, keys: Rig) -> Callable[..., Tensor]:
    """Attention that also takes each key's m and σ, `[B, L, 2]`. The queries' views are the last of the keys'."""
    keys.check_pinholes("rayrope")
    offsets = keys.poses.new_tensor(_CORNERS if head_size % 24 == 0 else _CENTRE)
    pixels = pad((keys.places()[:, None] + offsets) * keys.patch, (0, 1), value=1)
    to_world = keys.poses[..., :3, :3] @ torch.linalg.inv_ex(keys.intrinsics).inverse
    rays, starts = pixels @ keys.by_token(to_world).mT, keys.by_token(keys.poses[..., :3, 3])
    sightings = []
    for to_camera, to_image in zip(queries.to_cameras().unbind(1), queries.unit_intrinsics().unbind(1), strict=True):
        centres = pad(starts, (0, 1), value=1) @ to_camera[:, :3].mT
        sightings.append((centres, centres @ to_image.mT, rays @ (to_image @ to_camera[:, :3, :3]).mT[:, None]))

    def attend(q: Tensor, k: Tensor, v: Tensor, spans: Tensor) -> Tensor:
        m, sigma = precise(spans, spans.device).unbind(-1)
        depths = torch.stack([m - sigma, m + sigma], -1).clamp(*_LOG_DEPTHS).exp()
        outs, first = [], k.shape[2] - q.shape[2]
        for rows, sighting in zip(q.split(queries.counts(), 2), sightings, strict=True):
            real, imaginary = (part.float().to(q.device) for part in _means(*sighting, depths, head_size // 2))
            own_real, own_imaginary = (part[:, :, first : first + rows.shape[2]] for part in (real, imaginary))
            turned_k, turned_v = (_multiplied(x, real, -imaginary) for x in (k, v))
            turned_q = _multiplied(rows, own_real, -own_imaginary)
            out = torch.nn.functional.scaled_dot_product_attention(turned_q, turned_k, turned_v)
            outs.append(_multiplied(out, own_real, own_imaginary))
            first += rows.shape[2]
        return torch.cat(outs, 2)

    return attend
