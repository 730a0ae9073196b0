"""The clouds, masks and sizes that the benchmarks share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import geoattn
import laspy
import numpy as np
import torch
from geoattn import masks
from torch import Tensor

SCALES = [0.1 * 2**head for head in range(8)]
DEPTHS = [2.0, 6.5, 11.0, 15.5]
SPECTRAL_HEADS = [(8, 16), (8, 32), (4, 64)]
# Views, patches along a side, heads and their size.
RIGS = [(3, 32, 16, 48), (16, 16, 8, 64), (64, 8, 8, 32)]


def attention(positions: Tensor | geoattn.PointIndex, mask: masks.Mask) -> Callable[..., Tensor]:
    return partial(geoattn.relflex_attention, positions=positions, mask=mask)


def driving_scan(data: Path) -> Tensor:
    path = data / "segmentation/semantickitti/sequences/00/velodyne/000000.bin"
    return torch.from_numpy(np.fromfile(path, np.float32).reshape(-1, 4)[:, :3]).double()


def airborne_scan(data: Path) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(laspy.read(data / "segmentation/ign_lidarhd/77050_627755.laz").xyz))
