"""What the kernels need to know of a mask at each distance: how large it is, and how nearly a polynomial.

Envelopes are `[H or 1, 3, BINS]`. For two boxes whose squared gap falls in a bin, they hold

0. the mask's largest value between them;
1. the largest squared half diagonal at which the boxes are far, or −1 if they never are;
2. the polynomials' error, divided by the cube of that squared half diagonal.

Distances are in scales, so a built-in curve's envelopes do not depend on anything that is learned. A gap finds its bin
by its float's leading bits, which every kernel does alike. That keeps them in agreement about which nodes are far.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import _streams
from ..._tensors import Array
from ..tensors import upload
from . import masks
from .proxies import DEGREE

# Sixteen bins to a power of two, for squared gaps from 2⁻⁴⁰ to 2⁴⁰.
BIN_SHIFT, FIRST_BIN, BINS = 19, (127 - 40) << 4, 80 << 4

# The least gap in each bin.
_GAPS = np.sqrt(((np.arange(BINS, dtype=np.int32) + FIRST_BIN) << BIN_SHIFT).view(np.float32), dtype=float)
_GAPS[0] = 0

# In tolerances: the share of a curve's mass that lies beyond the reach of pairs, and beyond that of the proxies.
_PAIRS_TAIL, _FAR_TAIL = 1 / 2, 1 / 8

# In tolerances: the largest error of the polynomial on one box. Its root mean square is several times smaller.
_FIT_ERROR = 0.4

# From a gap and a curve's value there to what the polynomials' error is measured against. That may fall more slowly
# than the curve, as long as its sum over space stays a few times the curve's. Near a cusp, the gradients need an error
# that is small beside the distance.
_ALLOWANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "gaussian": lambda _, value: value.sqrt(),
    "laplace": lambda gap, value: value**0.6 * (2 * gap).clamp(max=1),
    "poisson": lambda gap, value: value * (1 + gap).clamp(max=16),
}

# A Radial table with more entries could hide a ridge between the places where it is tried, and goes by pairs.
_MOST_ENTRIES = 1025

# The half diagonals that are tried, for curves and for Radial tables.
_SIZES, _RADIAL_SIZES = 2 ** np.arange(-22, 14, 0.25), 2 ** np.arange(-10, 1, 0.5)


def bin_past(gap: float) -> int:
    """The first bin in which all gaps are at least this."""
    return int(np.searchsorted(_GAPS, gap))


def _from_here_on(values: Tensor, axis: int) -> Tensor:
    return values.flip(axis).cummax(axis).values.flip(axis)


def _lines(gaps: Array, sizes: Array) -> Array:
    """`[3, gaps, sizes, DEGREE + 2]`: the distances of Chebyshev's points on a box's diagonal, which points at the
    mask's centre, or across that direction, or runs mostly to one side of its nearest point."""
    along, gap = sizes[:, None] * np.cos(np.linspace(0, math.pi, DEGREE + 2)), gaps[:, None, None]
    return np.stack([gap + along + along[:, :1], np.hypot(gap, along), np.hypot(gap, along + along[:, :1] / 2)])


def _fit_errors(on_lines: Tensor) -> Tensor:
    """The error of the best polynomial through a mask's values on `_lines`, which is their mean with alternating signs.

    Each entry is the worst over that gap and all wider ones, and over that size and all smaller ones.
    """
    signs = np.array([0.5, *(-1.0) ** np.arange(1, DEGREE + 1), 0.5])
    errors = (on_lines * upload(signs.astype(np.float32), on_lines.device)).sum(-1).abs() / (DEGREE + 1)
    return _from_here_on(errors.amax(-3).cummax(-1).values, -2)


def _largest(errors: Tensor, allowed: Tensor, sizes: Array) -> Tensor:
    """The largest size whose error is allowed. Between those that were tried, the error grows as the sixth power."""
    growth = (allowed[..., None] / errors).nan_to_num(0) ** (1 / (DEGREE + 1))
    tried = upload(sizes.astype(np.float32), errors.device)
    return (tried * growth.clamp(max=sizes[1] / sizes[0]) * (growth >= 1)).amax(-1)


def _stacked(values: Tensor, largest: Tensor, allowed: Tensor, far_reach: int) -> Tensor:
    """Envelopes, from their entries up to the last bin in which the mask is not zero."""
    squares = largest.square()
    errors = (allowed / squares**3).nan_to_num(0).clamp(max=1e30)
    rows = [(values, 0), (squares[..., :far_reach], -1), (errors, 0)]
    return torch.stack([pad(row, (0, BINS - row.shape[-1]), value=rest) for row, rest in rows], -2).float()


@cache
def _errors_of_curve(kind: str) -> Tensor:
    return _fit_errors(masks.CURVES[kind](torch.from_numpy(_lines(_GAPS, _SIZES) ** 2)))


@_streams.cached(256)
def of_curve(kind: str, tol: float, axes: int, device: torch.device) -> tuple[Tensor, int]:
    """A curve's envelopes, and the bin from which tiles do not meet unless the guard gives them a longer reach."""
    gaps = torch.from_numpy(_GAPS)
    values = masks.CURVES[kind](gaps.square())
    tails = (values * gaps**axes).flip(0).cumsum(0).flip(0)
    reach, far_reach = (int((tails > share * tol * tails[0]).sum()) for share in (_PAIRS_TAIL, _FAR_TAIL))
    allowed = _FIT_ERROR * tol * _ALLOWANCES[kind](gaps, values)
    found = _stacked(values, _largest(_errors_of_curve(kind), allowed, _SIZES), allowed, far_reach)
    return upload(found[None].numpy(), device), reach


@_streams.cached(16)
def _radial_lines(device: torch.device) -> Tensor:
    return upload(_lines(_GAPS[bin_past(_RADIAL_SIZES[0]) : bin_past(1)], _RADIAL_SIZES).astype(np.float32), device)


def _of_radial(coefficients: Tensor, tol: float) -> Tensor:
    """A Radial table's envelopes. Gaps under the least size that is tried go by pairs."""
    lines, heads = _radial_lines(coefficients.device), torch.arange(len(coefficients), device=coefficients.device)
    on_lines = masks.spline(coefficients, heads.view(-1, 1, 1, 1, 1), [lines.expand(len(heads), -1, -1, -1, -1)])
    values, gaps = _from_here_on(on_lines.amax((1, 3, 4)), -1), lines[0, :, 0, -1]
    allowed = _FIT_ERROR * tol * (values * values[:, :1]).sqrt()
    largest = _largest(_fit_errors(on_lines), allowed, _RADIAL_SIZES)
    # The lines of smaller boxes leave too much of the table untried.
    largest, skipped = largest * (32 * largest > gaps), (bin_past(_RADIAL_SIZES[0]), 0)
    return _stacked(pad(values, skipped, "replicate"), pad(largest, skipped), pad(allowed, skipped), BINS)


def _of_custom(coefficients: Tensor, tol: float, reach: int) -> Tensor:
    """A Custom table's envelopes, with one size for all gaps. Sixth differences give the error over six steps."""
    flat, sizes = coefficients.flatten(1), []
    allowed = _FIT_ERROR * tol * flat.square().sum(1) / flat.abs().sum(1)
    for axis, length in enumerate(coefficients.shape[1:], 1):
        lines, errors = coefficients.movedim(axis, -1)[..., 1:-1], []
        for step in 1 << np.arange(max(length // 16, 1).bit_length()):
            differences = pad(lines, ((DEGREE + 1) * step,) * 2)
            for _ in range(DEGREE + 1):
                differences = differences[..., step:] - differences[..., :-step]
            errors.append(differences.flatten(1).abs().amax(1) / 2 ** (DEGREE + 1))
        passes = (torch.stack(errors, 1).cummax(1).values <= allowed[:, None]).sum(1)
        # Where even single steps fail there is a kink, whose error falls in proportion to the size.
        steps = torch.where(passes > 0, 2.0 ** (passes - 1), allowed / errors[0] / 2)
        sizes.append(steps * (DEGREE + 1) / (length - 3))
    values, largest = flat.amax(1), torch.stack(sizes).amin(0).nan_to_num(0)
    values, largest, allowed = (row[:, None].expand(-1, reach) for row in (values, largest, allowed))
    return _stacked(values, largest, allowed, reach)


def of_table(coefficients: Tensor, is_radial: bool, tol: float, uses_proxies: bool) -> tuple[Tensor, int]:
    """A table's envelopes, worked out on its device, and the bin from which it is zero."""
    reach = bin_past(1 if is_radial else math.sqrt(coefficients.dim() - 1))
    if not uses_proxies or (is_radial and coefficients.shape[1] - 2 > _MOST_ENTRIES):
        # No tile is cut short and no node is far, so there is no error to bound.
        return upload(np.repeat(np.array([[[0], [-1], [0]]], np.float32), BINS, 2), coefficients.device), reach
    return _of_radial(coefficients, tol) if is_radial else _of_custom(coefficients, tol, reach), reach
