"""FINUFFT as the peer of FastMult."""

from collections.abc import Iterator
from itertools import product

import finufft
import numpy as np
from numpy.typing import NDArray
from timing import THREADS

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]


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
        """Rearranges `[L, C]` as the `[C / 2, L]` that FINUFFT wants, two real channels to a complex one."""
        return np.ascontiguousarray(np.ascontiguousarray(u).view(np.complex64).T)

    @staticmethod
    def unpack(packed: NDArray[np.complex64]) -> Floats:
        return np.ascontiguousarray(packed.T).view(np.float32)

    def __call__(self, packed: NDArray[np.complex64]) -> NDArray[np.complex64]:
        modes = finufft.nufft3d1(*self.points, packed, self.transform.shape, isign=-1, **self.options)
        out: NDArray[np.complex64] = finufft.nufft3d2(*self.points, modes * self.transform, isign=1, **self.options)
        return out
