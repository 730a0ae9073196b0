"""RelFlexformer on the features of a trained network. Random ones flatter the guard, which rescues few rows."""

from pathlib import Path

import torch
from common import row, table
from geoattn import masks
from geoattn.nn import RelFlexAttention
from geoattn.selfcheck.peers import softmax, windows
from scenes import SCALES, attention, driving_labels, driving_scan
from timing import PASSES, best, ms, normal_qkv, step
from torch import Tensor, nn

CHANNELS, STEPS, POINTS = 128, 300, 2048


class Block(nn.Module):
    """Attention under the eight Gaussians, and an MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(CHANNELS)
        self.attention = RelFlexAttention(CHANNELS, len(SCALES), masks.Gaussian(SCALES), learn_mask=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(CHANNELS), nn.Linear(CHANNELS, CHANNELS), nn.GELU(), nn.Linear(CHANNELS, CHANNELS)
        )

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        x = x + self.attention(self.norm(x), positions)
        return x + self.mlp(x)  # type: ignore[no-any-return]


def trained_qkv(positions: Tensor, labels: Tensor) -> tuple[list[Tensor], float]:
    """Fits two blocks to samples of a scan. Returns the second's q, k and v on the whole scan, and the accuracy."""
    inputs = torch.cat([positions / torch.tensor([20, 20, 1]), positions.norm(dim=1, keepdim=True).log()], 1).float()
    embed = nn.Sequential(nn.Linear(4, CHANNELS), nn.GELU(), nn.Linear(CHANNELS, CHANNELS))
    first, second, head = Block(), Block(), nn.Linear(CHANNELS, int(labels.max()) + 1)
    optimiser = torch.optim.AdamW(nn.ModuleList([embed, first, second, head]).parameters(), 3e-3)
    for _ in range(STEPS):
        rows = torch.randperm(len(positions))[:POINTS]
        x = second(first(embed(inputs[rows]), positions[rows]), positions[rows])
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(x), labels[rows]).backward()
        optimiser.step()
    with torch.no_grad():
        x = first(embed(inputs), positions)
        qkv = second.attention.qkv(second.norm(x)).unflatten(1, (3, len(SCALES), -1)).unbind(1)
        return [x.contiguous() for x in qkv], float((head(second(x, positions)).argmax(1) == labels).float().mean())


def trained(data: Path) -> None:
    positions = driving_scan(data)
    qkv, accuracy = trained_qkv(positions, driving_labels(data))
    zeros = float((torch.stack(qkv[:2]) <= 0).float().mean())
    print(f"\nThe network labels {accuracy:.0%} of the scan rightly, and {zeros:.0%} of its features are zero.")
    table("Pass", "Trained", "Random", "Softmax in windows", "Trained, × its time")
    for name, backward in PASSES.items():
        cases = qkv, normal_qkv(*qkv[0].shape)
        timers = [step(attention(positions, masks.Gaussian(SCALES)), case, backward) for case in cases]
        ours, random, peer = best([*timers, step(softmax, windows(qkv, 1024), backward)], 3)
        row(name, ms(ours), ms(random), ms(peer), f"{ours / peer:.2f}×")
