"""3D queries in metres attend to the six cameras of a vehicle, given as `lidar2img` matrices."""

import math

import geoattn
import torch
from torch import Tensor

HEADS, SIZE, PATCHES = 8, 48, (50, 28)


def lidar2img(yaw: float) -> Tensor:
    """From the LiDAR's frame (x ahead, z up) to the pixels of a camera that faces `yaw`."""
    sin, cos = math.sin(yaw), math.cos(yaw)
    pose = torch.tensor([[sin, -cos, 0, 0], [0, 0, -1, -0.3], [cos, sin, 0, -0.5], [0, 0, 0, 1]])
    return torch.tensor([[630.0, 0, 400, 0], [0, 630, 224, 0], [0, 0, 1, 0], [0, 0, 0, 1]]) @ pose


def main() -> None:
    matrices = torch.stack([lidar2img(view * math.pi / 3) for view in range(6)])
    cameras = geoattn.Cameras.from_projection(matrices[None], size=(800, 448), patches=PATCHES)
    lifted = geoattn.lift(cameras, geoattn.Anchors.log(near=3, far=60, count=HEADS), HEADS)  # [1, H, L, 3]
    points = torch.tensor([[[13.9, 0.0, 0.0], [-5.0, 8.6, -1.0], [-14.5, -25.1, 0.5]]])

    # With equal q and k, position alone decides. Each value names its token's camera.
    views = torch.arange(6).repeat_interleave(PATCHES[0] * PATCHES[1])
    q, k = torch.ones(1, HEADS, 3, SIZE), torch.ones(1, HEADS, len(views), SIZE)
    v = torch.eye(6)[views].expand(1, HEADS, -1, -1)
    out = geoattn.rope_attention(q, k, v, points, key_positions=lifted, wavelengths=(4, 400), scale=0.5)
    for point, shares in zip(points[0], out[0].mean(0), strict=True):
        print(f"({point[0]:.0f}, {point[1]:.0f}) m attends to camera {shares.argmax()}: {shares.max():.0%}")


if __name__ == "__main__":
    main()
