"""The kernels as PyTorch operations over bounded chunks, for float64 and for devices that Triton does not serve."""

import torch

from ..tensors import allows_tf32
from .far import gather_gradients, gather_sums, spread, translate, translate_scales
from .guard import guard, refute
from .masked import pull_weights, weigh
from .pairs import pull_pairs, rescue, room_for_scales, room_for_table, sum_pairs
from .parameters import centres, verify, vet
from .rotary import turn, turn_back
from .rows import finish, pool, stage_keys, stage_pulls, stage_queries
from .spectral import normalise, pulls, read_x, read_y, summed, waves

# PyTorch's own attention takes ragged and masked batches here, a cloud at a time.
attend = None


def products(features: torch.Tensor) -> str:
    """Half precision is widened."""
    return "tf32" if features.is_cuda and features.dtype != torch.float64 and allows_tf32() else "full"
