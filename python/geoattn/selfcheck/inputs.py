"""Synthetic clouds and rigs."""

import torch
from torch import Tensor

from .._cameras import Cameras

# The side of the images, in pixels.
SIZE = 256


def normal(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def room(count: int, seed: int) -> Tensor:
    """`[count, 3]` distinct voxels on the floor, the walls and the furniture of a room, as an indoor scan has."""
    generator, side = torch.Generator().manual_seed(seed), max(4.0, (count / 2.5) ** 0.5)
    sides = torch.cat([torch.tensor([[1.0, 1.0, 0.5]]), 0.05 + 0.2 * torch.rand(12, 3, generator=generator)]) * side
    corners = (sides[0] - sides) * torch.rand(13, 3, generator=generator) * torch.tensor([1, 1, 0])
    areas = sides.prod(1, keepdim=True) / sides
    faces = torch.multinomial(areas.flatten(), 8 * count, True, generator=generator)
    places, is_high = torch.rand(len(faces), 3, generator=generator), torch.rand(len(faces), generator=generator) < 0.5
    # The room has no ceiling.
    places[torch.arange(len(faces)), faces % 3] = (is_high & (faces != 2)).float()
    voxels = (corners[faces // 3] + places * sides[faces // 3]).long()
    keys = torch.unique(voxels[:, 0] << 40 | voxels[:, 1] << 20 | voxels[:, 2])[:count]
    keys = keys[torch.randperm(len(keys), generator=generator)]
    return torch.stack([keys >> 40, keys >> 20 & 0xFFFFF, keys & 0xFFFFF], 1).int()


def rig(views: int, length: float = 0.0) -> tuple[Tensor, Tensor]:
    """Intrinsics and world-to-camera poses of views that look roughly one way, from along a street."""
    turns, poses = torch.randn(views, 3, 3).double() * 0.15, torch.eye(4).double().repeat(views, 1, 1)
    centres = torch.randn(views, 3).double() + torch.linspace(0, length, views)[:, None] * torch.tensor([1, 0, 0])
    poses[:, :3, :3] = torch.matrix_exp(turns - turns.mT)
    poses[:, :3, 3:] = -poses[:, :3, :3] @ centres[..., None]
    return torch.tensor([[SIZE, 0, SIZE / 2], [0, SIZE, SIZE / 2], [0, 0, 1]]).double().repeat(views, 1, 1), poses


def cameras(intrinsics: Tensor, poses: Tensor, side: int, distortion: list[float] | None = None) -> Cameras:
    """Cameras in OpenCV's axes, with so many patches along each side of an image."""
    options = {"axes": "opencv", "pose": "world_to_camera"}
    return Cameras(intrinsics, poses, (SIZE, SIZE), (side, side), distortion=distortion, **options)  # type: ignore[arg-type]
