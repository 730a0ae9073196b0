"""A transformer block across the views of a rig, and the proof that the world's frame does not matter to it."""

import geoattn
import torch
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(2))
        self.attend = geoattn.nn.URoPEAttention(channels, heads, geoattn.Anchors.uniform(near=2, far=20, count=4))
        self.mix = nn.Sequential(nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels))

    def forward(self, x: Tensor, cameras: geoattn.Cameras) -> Tensor:
        x = x + self.attend(self.norms[0](x), cameras)
        return torch.add(x, self.mix(self.norms[1](x)))


def rig(poses: Tensor) -> geoattn.Cameras:
    intrinsics = torch.tensor([[200.0, 0, 128], [0, 200, 96], [0, 0, 1]])
    return geoattn.Cameras(
        intrinsics, poses, size=(256, 192), patches=(16, 12), axes="opencv", pose="camera_to_world", extra_tokens=1
    )


def main() -> None:
    poses = torch.eye(4, dtype=torch.float64).repeat(2, 3, 1, 1)  # two scenes of three views
    poses[..., :3, 3] = torch.randn(2, 3, 3)
    block, tokens = Block(channels=128, heads=8), torch.randn(2, 3 * (1 + 16 * 12), 128)

    out = block(tokens, rig(poses.requires_grad_()))
    out.square().mean().backward()
    assert poses.grad is not None
    print(f"the poses' gradient {poses.grad.norm():.1e}")

    to_map = torch.tensor([[0, -1, 0, 7e5], [1, 0, 0, 6e6], [0, 0, 1, 0], [0, 0, 0, 1]], dtype=torch.float64)
    print(f"change in map coordinates {(block(tokens, rig(to_map @ poses)) - out).abs().max():.1e}")


if __name__ == "__main__":
    main()
