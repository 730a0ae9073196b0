"""The peers that geoattn is timed against, each in the fastest form that we found."""

from collections.abc import Callable, Iterator
from itertools import product

import finufft
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import pad, scaled_dot_product_attention

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Work = Callable[[], object]

THREADS = 2


def step(function: Callable[..., torch.Tensor], inputs: list[torch.Tensor], backward: bool) -> Work:
    """One call of `function`, and with `backward` the gradients of all its inputs."""
    leaves = [x.detach().requires_grad_(backward) for x in inputs]

    def run() -> object:
        with torch.set_grad_enabled(backward):
            out = function(*leaves)
            return torch.autograd.grad(out, leaves, inputs[-1]) if backward else out

    return run


def spectral(positions: Doubles, frequencies: Doubles, weights: Doubles, chunk: int) -> Callable[..., torch.Tensor]:
    """Spectral attention on `[H, L, D]` as two matrix products, over chunks that stay in the cache."""
    points, waves, factors = (torch.from_numpy(x).float() for x in (positions, frequencies, weights))
    guard = 0.01 * factors.abs().sum(1)[:, None, None]

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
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


def softmax(qkv: list[Floats], window: int, backward: bool) -> Work:
    """Softmax attention in windows. Cutting `[L, H, D]` into windows, and the sort before that, are not timed."""
    rows = np.arange(-(-len(qkv[0]) // window) * window) % len(qkv[0])
    windows = [torch.from_numpy(x[rows]).unflatten(0, (-1, window)).transpose(1, 2).contiguous() for x in qkv]
    return step(scaled_dot_product_attention, windows, backward)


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
