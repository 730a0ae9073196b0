"""Summing tokens into states, `[clouds, H, 2S + 1, X, Y + 1]`, and reading them."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import torch
from torch import Tensor

from ..call import EPSILON
from ..spectral.side import Side
from ..tensors import shares
from .links import MOST

_Rows: TypeAlias = tuple[int, slice]


def waves(positions: Tensor, frequencies: Tensor, to: Tensor) -> None:
    """From `[B, L, H, n]` and `[H, S, n]` in float64."""
    for rows in shares(0, to.shape[1], MOST * to.shape[1] // max(to.numel(), 1)):
        angles = math.tau * torch.einsum("blhn,hsn->blhs", positions[:, rows], frequencies).frac()
        to[:, rows] = torch.stack([angles.cos(), angles.sin()], -1).flatten(3).to(to.dtype)


def _chunks(side: Side, like: Tensor, width: int) -> Iterator[tuple[int, _Rows, Tensor, Tensor]]:
    """Each chunk's cloud, rows, waves and weights, for products with `width` channels."""
    for cloud, entry, start, end in side.tasks.listed.tolist():
        for rows in ((entry, own) for own in shares(start, end, 4 * MOST // (side.waves.shape[2:].numel() * width))):
            yield cloud, rows, side.waves[rows], like.new_ones(1, 1, 3) if side.weights is None else side.weights[rows]


def _outer(waves: Tensor, x: Tensor) -> Tensor:
    """`[H, L, 2S · channels]`."""
    return (waves[..., None] * x[:, :, None]).flatten(2).transpose(0, 1)


def summed(side: Side) -> Tensor:
    assert side.y is not None
    heads, count = side.waves.shape[2:]
    shape = side.tasks.clouds, heads, count + 1, side.x.shape[3], side.y.shape[3] + 1
    state = side.y.new_zeros(shape, dtype=torch.promote_types(side.y.dtype, torch.float32))
    for cloud, rows, waves, weights in _chunks(side, state, side.x.shape[3]):
        x, (a, b, c) = side.features(side.x[rows]).to(state), weights[..., :3].split(1, -1)
        y = torch.cat([a * side.y[rows], b.expand(*x.shape[:2], 1)], -1)
        state[cloud, :, :-1] += (_outer(waves, x).mT @ y.transpose(0, 1)).unflatten(1, (count, -1))
        state[cloud, :, -1, :, -1] += (c * x).sum(0)
    return state


def normalise(side: Side, state: Tensor, guards: Tensor | None, slopes: Tensor) -> None:
    """Writes each query's `slopes`: the factor of its numerator, and that factor's logarithmic derivatives by the row
    sum, by the unmasked row sum and by the head's guard. Without `guards` the mask is not signed."""
    for cloud, rows, waves, _ in _chunks(side, state, side.x.shape[3]):
        each = torch.einsum("lhx,hmx->lhm", side.features(side.x[rows]).to(state), state[cloud, ..., -1])
        sums, unmasked = (each[..., :-1] * waves).sum(-1), each[..., -1]
        if guards is None:
            factor = 1 / (sums + EPSILON)
            slopes[rows] = torch.stack([factor, -factor, 0 * factor, 0 * factor], -1)
            continue
        floor, inverse = guards * unmasked + EPSILON, torch.where(sums == 0, 0, 1 / sums)
        is_low = sums.abs() < floor
        factor, by_floor = torch.where(is_low, sums / floor / floor, inverse), torch.where(is_low, -2 / floor, 0)
        by_sum = torch.where(is_low, inverse, -inverse)
        slopes[rows] = torch.stack([factor, by_sum, by_floor * guards, by_floor * unmasked], -1)


def pulls(slopes: Tensor, out: Tensor, grad_out: Tensor) -> Tensor:
    """The queries' weights, and the gradient of the guard."""
    along = (out.to(slopes) * grad_out).sum(-1, keepdim=True)
    return torch.cat([slopes[..., :1], slopes[..., 1:] * along], -1)


def read_y(side: Side, state: Tensor, to: Tensor) -> None:
    """Writes Σₘ waveₘ a x · state[m, :, :Y]."""
    for cloud, rows, waves, weights in _chunks(side, state, side.x.shape[3]):
        outer = _outer(waves * weights[..., :1], side.features(side.x[rows]).to(state))
        to[rows] = (outer @ state[cloud, :, :-1, :, :-1].flatten(1, 2)).transpose(0, 1)


def read_x(side: Side, state: Tensor, to: Tensor) -> None:
    """Writes Σₘ waveₘ state[m] · [a y, b] + c state[2S, :, Y], taken back through the feature map."""
    assert side.y is not None
    for cloud, rows, waves, weights in _chunks(side, state, state.shape[4]):
        a, b, c = weights[..., :3].split(1, -1)
        y = torch.cat([a * side.y[rows], b.expand(*waves.shape[:2], 1)], -1)
        by_phi = (_outer(waves, y) @ state[cloud, :, :-1].mT.flatten(1, 2)).transpose(0, 1)
        to[rows] = side.features.pull_back(side.x[rows], by_phi + c * state[cloud, :, -1, :, -1])
