"""The pairs engine: listed tiles of targets against listed tiles of sources."""

from itertools import product

import torch
from torch import Tensor

from ..call import recording
from ..local.plan import TILE, Profile
from ..local.sums import Pass
from ..tensors import Record, precise
from .links import links


def _table(profile: Profile, coefficients: Tensor, jobs: Tensor, coordinates: list[Tensor]) -> Tensor:
    """At coordinates that run from 0 to 1 over the table."""
    heads = profile.heads[jobs].long() % len(coefficients)
    first, stride, axes = (heads * coefficients.shape[1])[:, None, None], 1, []
    inside: Tensor | int = 1
    for x, length in zip(coordinates, profile.lengths, strict=True):
        at = x.clamp(0, 1) * (length - 3)
        cell = at.detach().floor().clamp(max=length - 4)
        t, u = at - cell, 1 - (at - cell)
        weights = [u**3, 4 - t * t * (6 - 3 * t), 4 - u * u * (6 - 3 * u), t**3]
        axes.append([(tap * stride, weight / 6) for tap, weight in enumerate(weights)])
        first, stride, inside = first + cell.long() * stride, stride * length, inside * (x < 1) * (x >= 0)
    total = torch.zeros_like(coordinates[0])
    for taps in product(*axes):
        term = coefficients.view(-1)[first + sum(step for step, _ in taps)]
        for _, weight in taps:
            term = term * weight
        total = total + term
    return total * inside


def _mask(profile: Profile, coefficients: Tensor, jobs: Tensor, offsets: Tensor, square: Tensor) -> Tensor:
    if profile.kind == "gaussian":
        return (square / -2).exp()
    if profile.kind == "poisson":
        return (1 + square) ** -2
    if profile.kind == "custom":
        return _table(profile, coefficients, jobs, list((offsets[: len(profile.lengths)] + 1) / 2))
    # The slope at zero counts as zero.
    distance = torch.where(square > 0, square, 1).sqrt() * (square > 0)
    return (-distance).exp() if profile.kind == "laplace" else _table(profile, coefficients, jobs, [distance])


def _near_part(whole: Tensor, square: Tensor, numbers: Tensor, terms: int) -> Tensor:
    limit, gain, offset, *coefficients = numbers.T[..., None, None]
    z, smooth = square.clamp(max=limit) * gain + offset, torch.zeros_like(square)
    for coefficient in coefficients[-terms:]:
        smooth = smooth * z + coefficient
    return (whole - smooth).mul(square < limit)


def pairs(listed: Record, near_parts: Tensor, this: Pass) -> None:
    """Adds a list's share of a pass to its results."""
    targets, sources, results, profile = this.targets, this.sources, this.results, this.profile
    assert sources.y is not None
    has_geometry = any(x is not None for x in results[2:])
    width = max(TILE, *(x.shape[1] for x in sources[1:] if x is not None))

    def tiles(matrix: Tensor | None) -> Tensor:
        assert matrix is not None
        return matrix.view(-1, TILE, matrix.shape[1])

    for tasks, places in links(listed.tasks, TILE * max(width, TILE * 4 ** len(profile.lengths))):
        own, jobs, other = tasks[:, 0], tasks[:, 3], listed.sources[places].long()
        here, there = (
            side.rows.positions[at, :6].to(sources.y).transpose(0, 1) for side, at in [(targets, own), (sources, other)]
        )
        offsets = (here[:3, ..., None] - there[:3, :, None]) + (here[3:, ..., None] - there[3:, :, None])
        coefficients = profile.coefficients.detach().requires_grad_(results.table is not None)
        with recording():
            argument = offsets.requires_grad_(has_geometry) * (-1 if this.mirrored else 1)
            square = argument.square().sum(0)
            mask = _mask(profile, coefficients, jobs, argument, square)
            mask = _near_part(mask, square, near_parts[jobs], listed.near) if listed.near else mask
        scores = 1 if sources.x is None else tiles(targets.x)[own] @ tiles(sources.x)[other].mT
        if results.y is not None:
            tiles(results.y).index_add_(0, own, (scores * mask) @ tiles(sources.y)[other])
        if results.x is None and not has_geometry:
            continue
        pulls = tiles(targets.y)[own] @ tiles(sources.y)[other].mT
        if results.x is not None:
            tiles(results.x).index_add_(0, own, (pulls * mask) @ tiles(sources.x)[other])
        if has_geometry:
            leaves = [offsets] if results.table is None else [offsets, coefficients]
            by_offset, *by_table = torch.autograd.grad(mask, leaves, scores * pulls)
            for to, share in [(results.positions, by_offset), (results.scales, -by_offset * offsets)]:
                if to is not None:
                    tiles(to).index_add_(0, own, share.sum(3).permute(1, 2, 0))
            if results.table is not None:
                results.table.add_(precise(by_table[0], offsets.device))
