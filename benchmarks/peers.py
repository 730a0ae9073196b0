"""The peers that geoattn is timed against, each in the fastest form that we found."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

import finufft
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Work = Callable[[], object]

THREADS = 2


def spectral(positions: Tensor, frequencies: Tensor, weights: Tensor, chunk: int) -> Callable[..., Tensor]:
    """Spectral attention on `[H, L, D]` as two matrix products, over chunks that stay in the cache."""
    points, waves, factors = (x.float() for x in (positions, frequencies, weights))
    guard = 0.01 * factors.abs().sum(1)[:, None, None]

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        angles = 2 * torch.pi * points @ waves.mT
        bases = torch.cat([angles.cos(), angles.sin()], -1).split(chunk, 1)
        state, total, outs = torch.zeros(()), torch.zeros(()), []
        for basis, keys, values in zip(bases, k.split(chunk, 1), v.split(chunk, 1), strict=True):
            features = keys.relu()
            state = state + (basis[..., None] * features[:, :, None]).flatten(2).mT @ pad(values, (0, 1), value=1)
            total = total + features.sum(1)
        state = state * factors.repeat(1, 2).repeat_interleave(q.shape[-1], 1)[..., None]
        for basis, queries in zip(bases, q.split(chunk, 1), strict=True):
            features = queries.relu()
            numerators, sums = ((basis[..., None] * features[:, :, None]).flatten(2) @ state).split(v.shape[-1], -1)
            floors = guard * (features @ total[..., None]) + 1e-6
            outs.append(numerators * (sums / torch.maximum(sums.square(), floors.square())))
        return torch.cat(outs, 1)

    return attend


def softmax(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q, k, v)


def windows(qkv: list[Tensor], window: int) -> list[Tensor]:
    """`[L, H, D]` as a batch of windows. Neither this nor the sort before it is timed."""
    rows = torch.arange(-(-len(qkv[0]) // window) * window) % len(qkv[0])
    return [x[rows].unflatten(0, (-1, window)).transpose(1, 2).contiguous() for x in qkv]


def copying(intrinsics: Tensor, poses: Tensor, size: int, side: int, depths: list[float]) -> Callable[..., Tensor]:
    """URoPE with a turned copy of K and V for every view of the queries, which then form a batch.

    The angles' sines and cosines are made beforehand, and are not timed.
    """
    own = torch.cartesian_prod(*[torch.arange(side).double() + 0.5] * 2).flip(-1)
    rays = pad(own * size / side, (0, 1), value=1) @ intrinsics.inverse().mT
    points = pad(torch.tensor(depths)[:, None, None, None] * rays, (0, 1), value=1) @ poses.inverse().mT
    g = points.flatten(1, 2) @ (intrinsics @ poses[:, :3]).mT[:, None]
    landed = (g[..., :2] / g[..., 2:].abs().clamp(min=1e-5) * side / size).clamp(-64, side + 64)

    @cache
    def waves(channels: int) -> list[tuple[Tensor, Tensor]]:
        frequencies = 100 ** -(torch.arange(channels // 4) / (channels // 4))
        angles = [-positions[..., None] * frequencies for positions in (own, landed[:, :, None])]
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


def products(size: int) -> list[Work]:
    """One square float32 product, by each BLAS at hand."""
    a = torch.randn(size, size)
    b, c = a.clone(), a.clone()
    return [lambda: torch.mm(a, b, out=c), lambda: np.matmul(a.numpy(), b.numpy(), out=c.numpy())]


class Nufft:
    """FastMult under a Gaussian by FINUFFT: type 1, the mask's transform, type 2."""

    def __init__(self, positions: Doubles, scale: float, reach: float, eps: float, upsampling: float) -> None:
        """The mask is cut off at `reach` scales in space, and at as many in frequency."""
        centred = positions - (positions.min(0) + positions.max(0)) / 2
        periods = np.ptp(positions, axis=0) + reach * scale
        self.points = np.ascontiguousarray((2 * np.pi * centred / periods).T, dtype=np.float32)
        steps = 2 * np.pi * scale / periods
        halves = (reach / steps).astype(int)
        x, y, z = (
            step / np.sqrt(2 * np.pi) * np.exp(-((step * np.arange(-half, half + 1)) ** 2) / 2)
            for step, half in zip(steps, halves, strict=True)
        )
        self.transform = np.einsum("i,j,k->ijk", x, y, z).astype(np.float32)
        self.options = {"eps": eps, "upsampfac": upsampling, "nthreads": THREADS, "showwarn": 0}
        self.name = f"reach {reach}, eps {eps:g}, upsampling {upsampling}"

    @staticmethod
    def settings(positions: Doubles, scale: float) -> Iterator["Nufft"]:
        for reach, eps, upsampling in product([3.8, 4.2, 4.6], [1e-2, 3e-3, 1e-3, 3e-4, 1e-4], [1.25, 2.0]):
            yield Nufft(positions, scale, reach, eps, upsampling)

    @staticmethod
    def pack(u: Floats) -> NDArray[np.complex64]:
        """From `[L, C]` to the `[C / 2, L]` that FINUFFT wants, two real channels to a complex one."""
        return np.ascontiguousarray(np.ascontiguousarray(u).view(np.complex64).T)

    @staticmethod
    def unpack(packed: NDArray[np.complex64]) -> Floats:
        return np.ascontiguousarray(packed.T).view(np.float32)

    def __call__(self, packed: NDArray[np.complex64]) -> NDArray[np.complex64]:
        modes = finufft.nufft3d1(*self.points, packed, self.transform.shape, isign=-1, **self.options)
        out: NDArray[np.complex64] = finufft.nufft3d2(*self.points, modes * self.transform, isign=1, **self.options)
        return out
