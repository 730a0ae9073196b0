"""The local masks as PyTorch operations, on offsets in scales."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ..tensors import upload

CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    "gaussian": lambda square: (square / -2).exp(),
    "laplace": lambda square: (-distance(square)).exp(),
    "poisson": lambda square: (1 + square) ** -2,
}
"""Each built-in curve, as a function of the squared distance."""

LOGS: dict[str, Callable[[Tensor], Tensor]] = {
    "gaussian": lambda square: square / -2,
    "laplace": lambda square: -distance(square),
    "poisson": lambda square: -2 * square.log1p(),
}
"""The natural logarithms of the `CURVES`, which stay finite where those underflow."""


def distance(square: Tensor) -> Tensor:
    """The square root, whose slope at zero counts as zero."""
    return torch.where(square > 0, square, 1).sqrt() * (square > 0) if square.requires_grad else square.sqrt()


def coefficients(table: Tensor, axes: int, is_radial: bool) -> Tensor:
    """`[H or 1, ...]`: the B-spline of a table with so many axes a head. It is linear in the table.

    The ends that count as zero are cleared, and each axis is continued by one entry in a straight line at both ends.
    """
    table = table.reshape(-1, *table.shape[-axes:])
    for axis, length in enumerate(table.shape[1:], 1):
        counts = np.ones(length, np.float32)
        counts[0], counts[-1] = is_radial, 0
        table = table.movedim(axis, -1) * upload(counts, table.device)
        ends = 2 * table[..., :1] - table[..., 1:2], -table[..., -2:-1]
        table = torch.cat([ends[0], table, ends[1]], -1).movedim(-1, axis)
    return table.contiguous()


def spline(coefficients: Tensor, heads: Tensor, coordinates: list[Tensor]) -> Tensor:
    """The `heads`' tables at coordinates that run from 0 to 1 over them, and zero outside."""
    first, taps = heads % len(coefficients) * coefficients.stride(0), []
    is_inside: Tensor | bool = True
    for x, length, stride in zip(coordinates, coefficients.shape[1:], coefficients.stride()[1:], strict=True):
        at = x.nan_to_num().clamp(0, 1) * (length - 3)
        cell = at.detach().floor().clamp(max=length - 4)
        t, u = at - cell, 1 - (at - cell)
        weights = [u**3, 4 - t * t * (6 - 3 * t), 4 - u * u * (6 - 3 * u), t**3]
        taps.append([(tap * stride, weight / 6) for tap, weight in enumerate(weights)])
        first, is_inside = first + cell.long() * stride, is_inside & (x < 1) & (x >= 0)
    total = torch.zeros_like(coordinates[0])
    for chosen in product(*taps):
        term = coefficients.view(-1)[first + sum(step for step, _ in chosen)]
        for _, weight in chosen:
            term = term * weight
        total = total + term
    return total * is_inside


def at(kind: str, coefficients: Tensor | None, heads: Tensor, offsets: list[Tensor]) -> Tensor:
    """A mask at the offsets query − key along three axes."""
    if kind == "custom" and coefficients is not None:
        return spline(coefficients, heads, [(x + 1) / 2 for x in offsets[: coefficients.dim() - 1]])
    square = torch.addcmul(torch.addcmul(offsets[0].square(), offsets[1], offsets[1]), offsets[2], offsets[2])
    return CURVES[kind](square) if coefficients is None else spline(coefficients, heads, [distance(square)])
