"""The kernels in Triton. `torch_kernels` says what each one computes."""

import torch

from ..tensors import allows_tf32
from .far import gather_gradients, gather_sums, spread, translate, translate_scales
from .guard import guard, refute
from .masked import pull_weights, weigh
from .pairs import pull_pairs, rescue, room_for_scales, room_for_table, sum_pairs
from .parameters import centres, verify, vet
from .rotary import turn, turn_back
from .rows import finish, pool, stage_keys, stage_pulls, stage_queries
from .softmax import attend
from .spectral import normalise, pulls, read_x, read_y, summed, waves


def products(features: torch.Tensor) -> str:
    """Half precision takes its own tensor cores, and float32 follows PyTorch's setting."""
    if features.dtype == torch.float32:
        return "tf32" if allows_tf32() else "full"
    return "bf16" if features.dtype == torch.bfloat16 else "fp16"
