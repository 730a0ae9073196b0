"""A network with Point Transformer V3's 22 layers, widths and poolings, under either kind of attention.

It leaves out that model's sparse convolutions, which would add the same time to both kinds.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .._masks import Gaussian
from .._points import PointIndex
from ..nn import RelFlexAttention
from .peers import softmax

# For each stage, the blocks and their width. Heads have 16 channels.
ENCODER, DECODER = [(2, 32), (2, 64), (2, 128), (6, 256), (2, 512)], [(2, 64), (2, 64), (2, 128), (2, 256)]

_WINDOW, _CLASSES = 1024, 20


def _codes(voxels: Tensor) -> Tensor:
    """Places along a Z-order curve, for coordinates below 1,024."""
    spread = voxels.long()
    for shift, mask in [(16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)]:
        spread = (spread | spread << shift) & mask
    return spread[:, 0] << 2 | spread[:, 1] << 1 | spread[:, 2]


class Windowed(nn.Module):
    """Fused softmax attention within windows along the curve."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)

    @staticmethod
    def prepare(voxels: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of each window, and each point's place among them."""
        order, window = _codes(voxels).argsort(), min(_WINDOW, len(voxels))
        places = torch.arange(-(-len(order) // window) * window, device=order.device)
        return order[places % len(order)].view(-1, window), torch.empty_like(order).scatter_(
            0, order, places[: len(order)]
        )

    def forward(self, x: Tensor, windows: tuple[Tensor, Tensor]) -> Tensor:
        q, k, v = self.qkv(x)[windows[0]].unflatten(2, (3, -1, 16)).permute(2, 0, 3, 1, 4)
        out: Tensor = self.proj(softmax(q, k, v).transpose(1, 2).reshape(-1, x.shape[1])[windows[1]])
        return out


def masked(channels: int) -> nn.Module:
    """RelFlexformer attention under learned Gaussians of 2 to 16 voxels, which `PointceptAttention` starts from."""
    heads = channels // 16
    return RelFlexAttention(channels, heads, Gaussian(2 * 8 ** torch.linspace(0, 1, heads)))


class _Block(nn.Module):
    def __init__(self, channels: int, attention: nn.Module) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(channels), attention
        widened = nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels)
        self.mlp = nn.Sequential(nn.LayerNorm(channels), *widened)

    def forward(self, x: Tensor, geometry: Any) -> Tensor:
        x = x + self.attention(self.norm(x), geometry)
        out: Tensor = x + self.mlp(x)
        return out


class Network(nn.Module):
    """A U-Net that labels voxels. Each stage's geometry is prepared in every forward pass, for all of its layers."""

    def __init__(self, is_masked: bool, stages: int = len(ENCODER)) -> None:
        super().__init__()
        attention: Callable[[int], nn.Module] = masked if is_masked else Windowed
        self.prepare: Callable[[Tensor], Any] = PointIndex if is_masked else Windowed.prepare
        encoder, decoder = ENCODER[:stages], DECODER[: stages - 1]
        self.encoder, self.decoder = (
            nn.ModuleList(nn.ModuleList(_Block(width, attention(width)) for _ in range(count)) for count, width in part)
            for part in (encoder, decoder)
        )
        down, up = [width for _, width in encoder], [*(width for _, width in decoder), encoder[-1][1]]
        self.down = nn.ModuleList(nn.Linear(*widths) for widths in pairwise([3, *down]))
        self.up = nn.ModuleList(nn.Linear(coarse, fine) for fine, coarse in pairwise(up))
        self.skips = nn.ModuleList(nn.Linear(*widths) for widths in zip(down, up[:-1], strict=False))
        self.head = nn.Linear(up[0], _CLASSES)

    def forward(self, voxels: Tensor) -> Tensor:
        x, parents = voxels.float() / 100, None
        stages: list[tuple[Tensor, Any, Any]] = []
        blocks: Any
        for down, blocks in zip(self.down, self.encoder, strict=True):
            x = down(x)
            if len(stages) > 0:
                codes, parents = torch.unique(_codes(voxels >> 1), return_inverse=True)
                voxels = voxels.new_empty(len(codes), 3).index_copy_(0, parents, voxels >> 1)
                rows = parents[:, None].expand_as(x)
                x = x.new_zeros(len(codes), x.shape[1]).scatter_reduce(0, rows, x, "amax", include_self=False)
            geometry = self.prepare(voxels)
            for block in blocks:
                x = block(x, geometry)
            stages.append((x, geometry, parents))
        for stage in reversed(range(len(self.decoder))):
            (skipped, geometry, _), blocks = stages[stage], self.decoder[stage]
            x = self.up[stage](x)[stages[stage + 1][2]] + self.skips[stage](skipped)
            for block in blocks:
                x = block(x, geometry)
        logits: Tensor = self.head(x)
        return logits
