"""The kernels in Triton. `torch_kernels` says what each one computes."""

import torch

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


def products(dtype: torch.dtype) -> str:
    """float32 follows PyTorch's setting. float16 takes TF32, which has its precision, as sums would leave its range."""
    matmul = torch.backends.cuda.matmul
    allows_tf32 = matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    return "bf16" if dtype == torch.bfloat16 else "tf32" if dtype == torch.float16 or allows_tf32 else "full"
