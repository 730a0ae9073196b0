"""Summing tokens into states, `[clouds, H, 2S + 1, X, Y + 1]`, and reading them."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import torch
from torch import Tensor

from ..call import EPSILON
from ..spectral.side import Side
from ..tensors import for_query_heads, shares
from .chunks import MOST

_Rows: TypeAlias = tuple[int, slice]


def waves(positions: Tensor, frequencies: Tensor, to: Tensor) -> None:
    """Writes each token's cosines and sines, from positions `[B, L, H, n]` and frequencies `[H, S, n]` in float64."""
    for rows in shares(0, to.shape[1], MOST // 8 * to.shape[1] // max(to.numel(), 1)):
        angles = math.tau * torch.einsum("blhn,hsn->blhs", positions[:, rows], frequencies).frac()
        to[:, rows] = torch.stack([angles.cos(), angles.sin()], -1).flatten(3).to(to.dtype)


def _chunks(side: Side, like: Tensor, width: int) -> Iterator[tuple[int, _Rows, Tensor, Tensor]]:
    """Each chunk's cloud, rows, waves and weights, for products with `width` channels."""
    for cloud, entry, start, end in side.tasks.listed.tolist():
        for rows in ((entry, part) for part in shares(start, end, MOST // (side.waves.shape[2:].numel() * width))):
            yield cloud, rows, side.waves[rows], like.new_ones(1, 1, 3) if side.weights is None else side.weights[rows]


def _outer(waves: Tensor, x: Tensor) -> Tensor:
    """Each token's outer product of its waves and channels, as `[H, L, 2S · channels]`."""
    return (waves[..., None] * x[:, :, None]).flatten(2).transpose(0, 1)


def _centred(side: Side, cloud: int, rows: _Rows) -> Tensor:
    assert side.y is not None
    y = for_query_heads(side.y[rows], side.waves.shape[2])
    return y if side.centres is None else y - side.centres[cloud]


def _x(side: Side, rows: _Rows) -> Tensor:
    return for_query_heads(side.x[rows], side.waves.shape[2])


def summed(side: Side) -> Tensor:
    assert side.y is not None
    heads, count = side.waves.shape[2:]
    shape = side.tasks.clouds, heads, count + 1, side.x.shape[3], side.y.shape[3] + 1
    state = side.y.new_zeros(shape, dtype=torch.promote_types(side.y.dtype, torch.float32))
    for cloud, rows, waves, weights in _chunks(side, state, side.x.shape[3]):
        x, (a, b, c) = side.features(_x(side, rows)).to(state), weights[..., :3].split(1, -1)
        y = torch.cat([a * _centred(side, cloud, rows), b.expand(*x.shape[:2], 1)], -1)
        state[cloud, :, :-1] += (_outer(waves, x).mT @ y.transpose(0, 1)).unflatten(1, (count, -1))
        state[cloud, :, -1, :, -1] += (c * x).sum(0)
    return state


def normalise(side: Side, state: Tensor, guards: Tensor | None, slopes: Tensor) -> None:
    """Writes each query's `slopes`. Without `guards` the mask is not signed.

    They are the factor of its numerator; that factor's logarithmic derivatives by the row sum, by the unmasked row sum
    and by the head's guard; the factor times the row sum, which is what the values' centre counts for in the output;
    and the derivative of that by the row sum.
    """
    for cloud, rows, waves, _ in _chunks(side, state, side.x.shape[3]):
        each = torch.einsum("lhx,hmx->lhm", side.features(_x(side, rows)).to(state), state[cloud, ..., -1])
        sums, unmasked = (each[..., :-1] * waves).sum(-1), each[..., -1]
        if guards is None:
            factor = 1 / (sums + EPSILON)
            slopes[rows] = torch.stack(
                [factor, -factor, 0 * factor, 0 * factor, factor * sums, EPSILON * factor**2], -1
            )
            continue
        floor, inverse = guards * unmasked + EPSILON, torch.where(sums == 0, 0, 1 / sums)
        is_low = sums.abs() < floor
        factor, by_floor = torch.where(is_low, sums / floor / floor, inverse), torch.where(is_low, -2 / floor, 0)
        by_sum = torch.where(is_low, inverse, -inverse)
        rest = factor * sums, 2 * factor * is_low
        slopes[rows] = torch.stack([factor, by_sum, by_floor * guards, by_floor * unmasked, *rest], -1)


def pulls(slopes: Tensor, out: Tensor, grad_out: Tensor, centres: Tensor | None, clouds: Tensor) -> Tensor:
    """The queries' weights, and the gradient of the guard. `out` is that of the values less their `centres`."""
    along = (out.to(slopes) * grad_out).sum(-1, keepdim=True)
    common = 0 if centres is None else (centres[clouds] * grad_out).sum(-1, keepdim=True)
    by_sum = slopes[..., 1:2] * along + slopes[..., 5:] * common
    return torch.cat([slopes[..., :1], by_sum, slopes[..., 2:4] * (along + slopes[..., 4:5] * common)], -1)


def read_y(side: Side, state: Tensor, to: Tensor, centred: Tensor | None = None) -> None:
    """Writes Σₘ waveₘ a x · state[m, :, :Y]. If `centred` gets that, `to` gets it with the centres put back."""
    for cloud, rows, waves, weights in _chunks(side, state, side.x.shape[3]):
        outer = _outer(waves * weights[..., :1], side.features(_x(side, rows)).to(state))
        found = (outer @ state[cloud, :, :-1, :, :-1].flatten(1, 2)).transpose(0, 1)
        if centred is not None and side.centres is not None:
            centred[rows], found = found, found + weights[..., 4:5] * side.centres[cloud]
        to[rows] = found


def read_x(side: Side, state: Tensor, to: Tensor) -> None:
    """Writes Σₘ waveₘ state[m] · [a y, b] + c state[2S, :, Y], taken back through the feature map."""
    for cloud, rows, waves, weights in _chunks(side, state, state.shape[4]):
        a, b, c = weights[..., :3].split(1, -1)
        y = torch.cat([a * _centred(side, cloud, rows), b.expand(*waves.shape[:2], 1)], -1)
        by_phi = (_outer(waves, y) @ state[cloud, :, :-1].mT.flatten(1, 2)).transpose(0, 1)
        to[rows] = side.features.pull_back(_x(side, rows), by_phi + c * state[cloud, :, -1, :, -1])
