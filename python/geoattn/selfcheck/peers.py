"""What geoattn is timed against, each in the fastest form that we found in PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention


def spectral(positions: Tensor, frequencies: Tensor, weights: Tensor, chunk: int) -> Callable[..., Tensor]:
    """Spectral attention on `[H, L, D]` as two matrix products, over chunks that stay in the cache."""
    points, waves, factors = (x.to(positions.device, torch.float32) for x in (positions, frequencies, weights))
    guard = 0.01 * factors.abs().sum(1)[:, None, None]
    # The columns of ones that give the rows' sums. Tensor cores want whole multiples of eight.
    ones = 8 if positions.is_cuda else 1

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        angles = 2 * torch.pi * points @ waves.mT
        bases = torch.cat([angles.cos(), angles.sin()], -1).to(v.dtype).split(chunk, 1)
        state, total, outs = factors.new_zeros(1), factors.new_zeros(1), []
        for basis, keys, values in zip(bases, k.split(chunk, 1), v.split(chunk, 1), strict=True):
            features = keys.relu()
            state = state + (basis[..., None] * features[:, :, None]).flatten(2).mT @ pad(values, (0, ones), value=1)
            total = total + features.sum(1)
        state = (state * factors.repeat(1, 2).repeat_interleave(q.shape[-1], 1)[..., None]).to(v.dtype)
        for basis, queries in zip(bases, q.split(chunk, 1), strict=True):
            features = queries.relu()
            numerators, sums = ((basis[..., None] * features[:, :, None]).flatten(2) @ state).split(
                [v.shape[2], ones], 2
            )
            sums, floors = sums[..., :1], guard * (features @ total[..., None].to(v.dtype)) + 1e-6
            outs.append(numerators * (sums / torch.maximum(sums.square(), floors.square())).to(v.dtype))
        return torch.cat(outs, 1)

    return attend


def softmax(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q, k, v)


def windows(qkv: list[Tensor], window: int) -> list[Tensor]:
    """`[L, H, D]` as a batch of windows. Neither this nor the sort before it is timed."""
    rows = torch.arange(-(-len(qkv[0]) // window) * window) % len(qkv[0])
    return [x[rows].unflatten(0, (-1, window)).transpose(1, 2).contiguous() for x in qkv]
