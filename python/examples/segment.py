"""A point-cloud segmenter on synthetic streets, trained under DDP.

    torchrun --standalone --nproc-per-node 2 segment.py

A point's only feature is its height, which cannot tell a pole from a wall. Its neighbours can.
"""

import argparse

import geoattn
import torch
import torch.distributed as dist
from torch import Tensor, nn


def street() -> tuple[Tensor, Tensor]:
    """The positions and classes of a street's points: ground, a wall along it, poles, and a bush."""
    ground, wall, poles, bush = (torch.rand(int(torch.randint(n, 2 * n, ())), 3) for n in (300, 200, 80, 80))
    poles[:, :2] = (20 * torch.rand(3, 2))[torch.randint(3, (len(poles),))] * torch.tensor([1, 0.3])
    parts = [
        ground * torch.tensor([20, 10, 0.1]),
        wall * torch.tensor([20, 0.1, 6]) + torch.tensor([0, 10, 0]),
        poles * torch.tensor([1, 1, 4]),
        bush * 1.5 + torch.rand(3) * torch.tensor([18, 6, 0]),
    ]
    return torch.cat(parts), torch.cat([torch.full((len(part),), label) for label, part in enumerate(parts)])


class Segmenter(nn.Module):
    def __init__(self, channels: int = 32, classes: int = 4) -> None:
        super().__init__()
        mask = geoattn.masks.Gaussian([0.5, 2.0])  # metres; each head goes on to learn its own
        self.embed = nn.Sequential(nn.Linear(1, channels), nn.GELU(), nn.Linear(channels, channels))
        self.attend = nn.ModuleList(geoattn.nn.RelFlexAttention(channels, 2, mask, features="elu") for _ in range(2))
        self.mix = nn.ModuleList(nn.Sequential(nn.Linear(channels, channels), nn.GELU()) for _ in range(2))
        self.classify = nn.Linear(channels, classes)

    def forward(self, positions: Tensor, offsets: Tensor) -> Tensor:
        index = geoattn.PointIndex(positions, offsets)  # sorted once, for all layers
        x = self.embed(positions[:, 2:] - 2)
        for attend, mix in zip(self.attend, self.mix, strict=True):
            x = x + attend(nn.functional.layer_norm(x, x.shape[-1:]), index)
            x = x + mix(x)
        logits: Tensor = self.classify(x)
        return logits


def batch(streets: int) -> tuple[Tensor, Tensor, Tensor]:
    positions, labels = zip(*(street() for _ in range(streets)), strict=True)
    return torch.cat(positions), torch.tensor([len(x) for x in positions]).cumsum(0), torch.cat(labels)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=150)
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    model = nn.parallel.DistributedDataParallel(Segmenter())
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for _ in range(parser.parse_args().steps):
        positions, offsets, labels = batch(2)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(positions, offsets), labels).backward()
        optimiser.step()
    if dist.get_rank() == 0:
        positions, offsets, labels = batch(8)
        with torch.inference_mode():
            print(f"accuracy {(model.module(positions, offsets).argmax(1) == labels).float().mean():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
