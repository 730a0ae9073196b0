"""One layout for packed and stacked tensors, and the way from the host to a device."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .._tensors import Array

# CUDA's limit on the second and third axes of a launch.
MOST_PROGRAMS = 65_535

# The plans, and the kernels that walk them, count in 32 bits.
MOST_ENTRIES = (1 << 31) - 1

Record: TypeAlias = SimpleNamespace
"""A struct of the core's `device` modules, where its fields are documented."""


def by_token(features: Tensor) -> Tensor:
    """A view as `[B, L, H, D]`. A packed batch has B = 1."""
    return features.unsqueeze(0) if features.dim() == 3 else features.transpose(1, 2)


def like_features(tokens: Tensor, features: Tensor) -> Tensor:
    """A view of `[B, L, H, D]` in the layout of `features`."""
    return tokens.squeeze(0) if features.dim() == 3 else tokens.transpose(1, 2)


def cloud_of_each_token(tokens: Tensor, ends: tuple[int, ...]) -> Tensor:
    """`[B, L]`, for `[B, L, ...]` in clouds that have these cumulative ends."""
    rows = torch.arange(tokens.shape[:2].numel(), device=tokens.device)
    return torch.searchsorted(upload(np.array(ends, np.int64), tokens.device), rows, right=True).view(tokens.shape[:2])


def positions_by_token(positions: Tensor, stacked: bool) -> Tensor:
    """A view as `[B, L, H or 1, n]`."""
    return by_token(positions.unsqueeze(1) if positions.dim() == (3 if stacked else 2) else positions)


def like_positions(gradient: Tensor, positions: Tensor, stacked: bool) -> Tensor:
    """From `[B, L, H, n]` to the shape of `positions`."""
    shaped = gradient.new_empty(positions.shape)
    view = positions_by_token(shaped, stacked)
    view.copy_(gradient if view.shape == gradient.shape else gradient.sum(2, keepdim=True))
    return shaped


def allows_tf32() -> bool:
    """Whether PyTorch's own float32 products on a GPU may use it."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)


def upload(array: Array, device: torch.device) -> Tensor:
    # CUDA has taken its copy of pageable memory by the time that it returns, so the host need not wait for it.
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def precise(geometry: Tensor | Array, device: torch.device) -> Tensor:
    """In float64, which for Apple's GPUs means on the host."""
    device = torch.device("cpu") if device.type == "mps" else device
    return (geometry.to(device) if isinstance(geometry, Tensor) else upload(geometry, device)).double()


def upload_all(data: Any, device: torch.device) -> Any:
    """The core's dictionaries of arrays, as `Record`s of tensors."""
    if isinstance(data, dict):
        return Record(**{name: upload_all(field, device) for name, field in data.items()})
    if isinstance(data, list):
        return [upload_all(item, device) for item in data]
    if isinstance(data, np.ndarray):
        if data.size > MOST_ENTRIES:
            raise ValueError(
                f"`positions` has so many pairs in reach that a plan lists {data.size} numbers; expected at most "
                f"{MOST_ENTRIES} on a device, so pass fewer clouds or heads at a time"
            )
        return precise(data, device) if data.dtype == np.float64 else upload(data, device)
    return data


def shares(start: int, stop: int, most: int) -> Iterator[slice]:
    """The fewest even parts of a range that have at most `most` each, or one."""
    count = -((start - stop) // max(most, 1))
    for part in range(count):
        yield slice(start + (stop - start) * part // count, start + (stop - start) * (part + 1) // count)


def size(part: slice) -> int:
    length: int = part.stop - part.start
    return length
