"""The peers that only the CPU's benchmarks have, each in the fastest form that we found."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from geoattn.selfcheck.peers import softmax
from torch import Tensor
from torch.nn.functional import linear, pad


def copying(intrinsics: Tensor, poses: Tensor, size: int, side: int, depths: list[float]) -> Callable[..., Tensor]:
    """URoPE with a turned copy of K and V for every view of the queries, which then form a batch.

    The angles' sines and cosines are made beforehand, and are not timed.
    """
    centres = torch.cartesian_prod(*[torch.arange(side).double() + 0.5] * 2).flip(-1)
    rays = pad(centres * size / side, (0, 1), value=1) @ intrinsics.inverse().mT
    points = pad(torch.tensor(depths)[:, None, None, None] * rays, (0, 1), value=1) @ poses.inverse().mT
    g = points.flatten(1, 2) @ (intrinsics @ poses[:, :3]).mT[:, None]
    landed = (g[..., :2] / g[..., 2:].abs().clamp(min=1e-5) * side / size).clamp(-64, side + 64)

    @cache
    def waves(channels: int) -> list[tuple[Tensor, Tensor]]:
        frequencies = 100 ** -(torch.arange(channels // 4) / (channels // 4))
        angles = [-positions[..., None] * frequencies for positions in (centres, landed[:, :, None])]
        return [(x.cos().float(), x.sin().float()) for x in angles]

    def turn(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        a, b = x.unflatten(-1, (2, 2, -1)).unbind(-2)
        return torch.stack([a * cos - b * sin, a * sin + b * cos], -2).flatten(-3)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        (cos, sin), keys = waves(q.shape[-1])
        k, v = (turn(x.unflatten(1, (len(depths), -1)), *keys).flatten(1, 2) for x in (k, v))
        out = softmax(turn(q[0].unflatten(1, (len(poses), -1)).transpose(0, 1), cos, sin), k, v)
        return turn(out, cos, -sin).transpose(0, 1).flatten(1, 2)[None]

    return attend


def products(size: int) -> dict[str, Callable[[], object]]:
    """One square float32 product, by each library at hand. On some processors, only one of them uses AVX-512."""
    a = torch.randn(size, size)
    b, c = a.clone(), a.clone()
    found: dict[str, Callable[[], object]] = {
        "PyTorch": lambda: torch.mm(a, b, out=c),
        "NumPy": lambda: np.matmul(a.numpy(), b.numpy(), out=c.numpy()),
    }
    if torch.backends.mkldnn.is_available():
        found["oneDNN"] = partial(linear, a.to_mkldnn(), b.to_mkldnn())
    return found
