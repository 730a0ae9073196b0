"""The kernels as PyTorch operations over bounded chunks, for float64 and for devices that Triton does not serve."""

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
    """Half precision is widened."""
    return "tf32" if features.is_cuda and features.dtype != torch.float64 and allows_tf32() else "full"
