"""How some tokens are turned, channel by channel: x[c] ↦ x[c] cos α[c] + x[partner of c] sin α[c]."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import _streams
from .. import lenses
from ..call import recording
from ..tensors import precise, upload

# How far a key may land before the start of a grid, or past its end, in patches.
MARGIN = 64

# The parts of each view of a `Lens`.
VIEW_PARTS = [3, 9, 2, 1, 1, 9, 5]


class Lens(NamedTuple):
    """Lifts tokens along their rays, and projects them into the queries' views."""

    rays: Tensor
    """Each token's step in the world for a unit of depth, `[B, L, H, 3]`."""
    depths: Tensor
    """Each token's depth, `[B, L, H]`."""
    views: Tensor
    """`[B, V, 30]`: a centre, the matrix before the lens, the greatest x and y, δ and η of the divisor max(|z|, δ) + η,
    the matrix after the lens, and a fisheye's bend."""
    kinds: list[int]
    """Each view's lens. The views that are turned for together have the same."""


class Turn(NamedTuple):
    """Geometry is float64."""

    frequencies: Tensor
    """`[H, W, n]`, in turns a unit. Partners have opposite ones, and a channel that passes unchanged has zeros."""
    partners: Tensor
    points: Tensor
    """`[B, L, H, n]` positions or, with a lens, the starts of the rays."""
    lens: Lens | None = None
    chosen: Tensor | None = None
    """The tokens that are taken, if not all."""
    by_view: list[Tensor] | None = None
    """Each view's `frequencies`, where views differ. Those that are turned for together have the same."""

    @classmethod
    def of(cls, pairs: tuple[int, Tensor], width: int, points: Tensor, heads: int, device: torch.device) -> "Turn":
        """The turn for a block's number of pairs and the pairs' frequencies, `[H or 1, pairs, n]`, in radians."""
        half, frequencies = pairs
        pair_of, signs, partners = _channels(half, frequencies.shape[1], width, device)
        still = frequencies.new_zeros(len(frequencies), 1, frequencies.shape[2])
        table = torch.cat([frequencies, still], 1)[:, pair_of] * signs
        return cls(table.expand(heads, -1, -1), partners, points.expand(-1, -1, heads, -1))

    def part(self, rigs: slice, tokens: slice, heads: slice, views: slice, chosen: Tensor | None = None) -> "Turn":
        lens, at = self.lens, (rigs, tokens, heads)
        lens = lens and Lens(lens.rays[at], lens.depths[at], lens.views[rigs, views], lens.kinds[views])
        frequencies = self.frequencies if self.by_view is None else self.by_view[views.start]
        return Turn(frequencies[heads], self.partners, self.points[at], lens, chosen)

    def still(self) -> "Turn":
        """The same tokens, copied as they are."""
        return Turn(self.frequencies[..., :0], self.partners, self.points[..., :0], None, self.chosen)

    def angles(self) -> Tensor:
        """α in turns: `[B, V or 1, L, H, W]`."""
        tokens = slice(None) if self.chosen is None else self.chosen.to(self.points.device)
        positions = self.points[:, None, tokens]
        if (lens := self.lens) is not None:
            lifted = positions + lens.depths[:, None, tokens, :, None] * lens.rays[:, None, tokens]
            centres, before, high, least, added, after, bends = lens.views[:, :, None, None].split(VIEW_PARTS, -1)
            g = torch.einsum("bvij,bvlhj->bvlhi", before[:, :, 0, 0].unflatten(-1, (3, 3)), lifted - centres)
            g = lenses.to_patches(lens.kinds[0], g, after[:, :, 0].unflatten(-1, (3, 3)), bends)
            positions = (g[..., :2] / (g[..., 2:].abs().clamp(min=least) + added)).clamp(min=-MARGIN).clamp(max=high)
        return torch.einsum("bvlhn,hwn->bvlhw", positions, self.frequencies)

    def pull_back(self, pairs: list[tuple[Tensor, Tensor]], leaves: list[Tensor]) -> None:
        """Adds to the `grad` of the geometry's leaves, given turned tokens and their gradients."""
        dtype = torch.promote_types(pairs[0][0].dtype, torch.float32)
        by_angle = torch.stack([x[..., self.partners].to(dtype) * by_x for x, by_x in pairs]).sum(0)
        with recording():
            angles = self.angles()
        if angles.requires_grad:
            by_angle = precise(math.tau * by_angle, by_angle.device).sum_to_size(angles.shape)
            torch.autograd.backward(angles, by_angle, retain_graph=True, inputs=leaves)


@_streams.cached(64)
def _channels(half: int, pairs: int, width: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each channel: its pair, what takes that pair's frequency to its own, and its partner."""
    channels, half = np.arange(width), max(half, 1)
    signs = np.where(channels < 2 * pairs, channels // half % 2 * 2 - 1, 0)
    pair_of = np.where(signs != 0, channels // (2 * half) * half + channels % half, pairs)
    factors = precise(signs[:, None] / math.tau, device)
    return upload(pair_of, factors.device), factors, upload((channels - signs * half).astype(np.int32), device)
