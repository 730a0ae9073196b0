"""The kernels in Triton. `torch_kernels` says what each one computes."""

import torch

from ..tensors import allows_tf32
from .bounds import bounds
from .grid import convolve, gather, splines, spread
from .pairs import pairs
from .rotary import turn, turn_back
from .spectral import normalise, pulls, read_x, read_y, summed, waves

__all__ = [
    "bounds",
    "convolve",
    "gather",
    "normalise",
    "pairs",
    "products",
    "pulls",
    "read_x",
    "read_y",
    "splines",
    "spread",
    "summed",
    "turn",
    "turn_back",
    "waves",
]


def products(features: torch.Tensor) -> str:
    """float32 follows PyTorch's setting. float16 takes TF32, which has its precision, as sums would leave its range."""
    if features.dtype == torch.bfloat16:
        return "bf16"
    return "tf32" if features.dtype == torch.float16 or allows_tf32() else "full"
