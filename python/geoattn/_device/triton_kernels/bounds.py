"""Bounds on the error in each row's sum."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..local import guarded, plan
from ..local.plan import Rows
from ..tensors import Record
from .common import block, dot, launch, matrix_cells

_TILE, _FAN, _SHIFT, _FIRST = map(
    tl.constexpr, (plan.TILE, guarded.FAN, guarded.ENVELOPE_SHIFT, guarded.ENVELOPE_FIRST)
)
_ROUNDING = tl.constexpr(torch.finfo(torch.float32).eps)


@triton.jit
def _bounds(
    tasks: tl.tensor,
    links: tl.tensor,
    boxes: tl.tensor,
    envelopes: tl.tensor,
    positions: tl.tensor,
    x: tl.tensor,
    masses: tl.tensor,
    to: tl.tensor,
    X: tl.constexpr,
    BLOCK_X: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> None:
    task, within, lanes = tasks + tl.program_id(0) * 5, tl.arange(0, _TILE), tl.arange(0, _FAN)
    tile, first_step, last_step = tl.load(task).to(tl.int64), tl.load(task + 3), tl.load(task + 4) - 1
    found = tl.zeros([_TILE], tl.float32)
    for first in range(0, X, BLOCK_X):
        channels, total = first + tl.arange(0, BLOCK_X), tl.zeros([_TILE, BLOCK_X], tl.float32)
        for link in range(tl.load(task + 1), tl.load(task + 2)):
            own, counts = (
                tl.load(links + 2 * link).to(tl.int64) + lanes,
                (tl.load(links + 2 * link + 1) >> lanes & 1) != 0,
            )
            square = tl.zeros([_TILE, _FAN], tl.float32)
            for axis in tl.static_range(3):
                point = tl.load(positions + (tile * 9 + axis) * _TILE + within)[:, None]
                low, high = (
                    tl.load(boxes + own * 6 + axis, counts, 0.0),
                    tl.load(boxes + own * 6 + 3 + axis, counts, 0.0),
                )
                gap = tl.maximum(low[None, :] - point, point - high[None, :]) - tl.abs(point) * _ROUNDING
                square += tl.maximum(gap, 0.0) * tl.maximum(gap, 0.0)
            steps = tl.maximum((square.to(tl.int32, bitcast=True) >> _SHIFT) - _FIRST, 0)
            errors = tl.load(envelopes + tl.minimum(first_step + steps, last_step))
            mass = tl.load(matrix_cells(masses, X, own, channels), counts[:, None] & (channels < X)[None, :], 0.0)
            total = dot(errors, mass, total, PRODUCTS)
        own_x = tl.load(matrix_cells(x, X, tile * _TILE + within, channels), (channels < X)[None, :], 0.0)
        found += tl.sum(total * own_x.to(tl.float32), 1)
    tl.store(to + tile * _TILE + within, found)


def bounds(cuts: Record, queries: Rows, x: Tensor, masses: Tensor) -> Tensor:
    """A bound needs no more than two digits."""
    found, products = x.new_zeros(queries.count, dtype=torch.float32), "bf16" if x.dtype == torch.bfloat16 else "tf32"
    lists = cuts.tasks, cuts.links, cuts.boxes, cuts.envelopes, queries.positions
    launch(_bounds, (len(cuts.tasks),), *lists, x, masses, found, x.shape[1], block(x.shape[1], 64), products)
    return found
