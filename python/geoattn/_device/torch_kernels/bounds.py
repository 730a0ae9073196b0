"""Bounds on the error in each row's sum."""

import torch
from torch import Tensor

from ..local.guarded import ENVELOPE_FIRST, ENVELOPE_SHIFT, FAN
from ..local.plan import TILE, Rows
from ..tensors import Record
from .links import links


def bounds(cuts: Record, queries: Rows, x: Tensor, masses: Tensor) -> Tensor:
    """For each query, Σ envelope(its squared distance to a box) · x·(the box's mass), over its tile's boxes."""
    found, lanes = x.new_zeros(queries.count // TILE, TILE), torch.arange(FAN, device=x.device)
    for tasks, places in links(cuts.tasks, TILE * max(3 * FAN, x.shape[1])):
        (first, bits), tiles = cuts.links[places].long().T[..., None], tasks[:, 0]
        counts = (bits >> lanes & 1).bool()
        boxes = torch.where(counts, first + lanes, 0)
        corners, points = cuts.boxes[boxes].mT[:, :, None], queries.positions[tiles, :3, :, None]
        gaps = (
            torch.maximum(corners[:, :3] - points, points - corners[:, 3:])
            - points.abs() * torch.finfo(torch.float32).eps
        )
        steps = (gaps.clamp(min=0).square().sum(1).view(torch.int32) >> ENVELOPE_SHIFT) - ENVELOPE_FIRST
        errors = cuts.envelopes[
            torch.minimum(tasks[:, 3, None, None] + steps.clamp(min=0), tasks[:, 4, None, None] - 1)
        ]
        scores = x.view(-1, TILE, x.shape[1])[tiles] @ masses[boxes].mT
        found.index_add_(0, tiles, torch.where(counts[:, None], errors * scores, 0).sum(2))
    return found.view(-1)
