"""The clouds, masks and sizes that the benchmarks share."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import geoattn
import laspy
import numpy as np
import torch
from geoattn import masks
from PIL import Image
from scipy.spatial.transform import Rotation
from torch import Tensor

SCALES = [0.1 * 2**head for head in range(8)]
VOXEL = 0.02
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


def driving_labels(data: Path) -> Tensor:
    """The driving scan's classes, numbered from 0."""
    codes = np.fromfile(data / "segmentation/semantickitti/sequences/00/labels/000000.label", np.uint32) & 0xFFFF
    return torch.from_numpy(np.unique(codes, return_inverse=True)[1])


def room(data: Path) -> Tensor:
    """The RGB-D frames of one room joined, with the first point of each voxel."""
    folder = data / "rgbd/posed_room"
    camera, frames = json.loads((folder / "intrinsics.json").read_text()), []
    for number, pose in enumerate(np.loadtxt(folder / "pose.txt"), 1):
        depths = np.asarray(Image.open(folder / f"depth/{number}.png")) / camera["depth_units_per_metre"]
        rows, columns = depths.nonzero()
        rays = np.c_[(columns - camera["cx"]) / camera["fx"], (rows - camera["cy"]) / camera["fy"], np.ones(len(rows))]
        frames.append(Rotation.from_quat(pose[3:]).apply(rays * depths[rows, columns, None]) + pose[:3])
    points = np.concatenate(frames)
    return torch.from_numpy(points[np.sort(np.unique(points // VOXEL, axis=0, return_index=True)[1])])
