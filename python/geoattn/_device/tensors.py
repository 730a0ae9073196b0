"""One layout for packed and stacked tensors, and the way from the host to a device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .. import _streams
from .._tensors import Array

# CUDA's limit on the second and third axes of a launch.
MOST_PROGRAMS = 65_535

# An array of up to so many bytes is uploaded once, and found again by its contents.
_SMALL = 1 << 17

_uploads = _streams.Cache(256)


def by_token(features: Tensor) -> Tensor:
    """A view as `[B, L, H, D]`. A packed batch has B = 1."""
    return features.unsqueeze(0) if features.dim() == 3 else features.transpose(1, 2)


def like_features(tokens: Tensor, features: Tensor) -> Tensor:
    """A view of `[B, L, H, D]` in the layout of `features`."""
    return tokens.squeeze(0) if features.dim() == 3 else tokens.transpose(1, 2)


def for_query_heads(x: Tensor, heads: int, axis: int = 1) -> Tensor:
    """`x`, with each of the key heads along an axis repeated for the query heads that share it."""
    return x if x.shape[axis] == heads else x.repeat_interleave(heads // x.shape[axis], axis)


def by_query_head(features: Tensor, heads: int) -> tuple[int, ...]:
    """The shape of the `features` with so many heads."""
    return features.shape[0], heads, *features.shape[2:]


def positions_by_token(positions: Tensor, stacked: bool) -> Tensor:
    """A view as `[B, L, H or 1, n]`."""
    return by_token(positions.unsqueeze(1) if positions.dim() == (3 if stacked else 2) else positions)


def like_positions(gradient: Tensor, positions: Tensor, stacked: bool) -> Tensor:
    """Brings a gradient, `[B, L, H, n]`, to the shape of `positions`, summing over heads that share them."""
    shaped = gradient.new_empty(positions.shape)
    view = positions_by_token(shaped, stacked)
    view.copy_(gradient if view.shape == gradient.shape else gradient.sum(2, keepdim=True))
    return shaped


def allows_tf32() -> bool:
    """Whether PyTorch's own float32 products on a GPU may use it."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)


def _copy(array: Array, device: torch.device) -> Tensor:
    if _streams.is_capturing():
        raise RuntimeError(
            "a CUDA graph cannot upload from the host; make the same call once before the capture, with its PointIndex "
            "or Cameras, and keep large tables on the device"
        )
    # CUDA has taken its copy of pageable memory by the time that it returns, so the host need not wait for it.
    return torch.from_numpy(array.copy()).to(device, non_blocking=device.type == "cuda")


def upload(array: Array, device: torch.device) -> Tensor:
    """The array on a device, without a wait. Others may share the result, so it must not be written to."""
    if array.nbytes > _SMALL:
        return _copy(array, device)
    return _uploads.get((array.tobytes(), array.dtype, array.shape, device), lambda: _copy(array, device))


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor on a device, without a wait if it comes from the host. It then has no gradient."""
    if tensor.is_cpu and device.type != "cpu":
        return upload((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True), device)
    return tensor.to(device)


def precise_device(device: torch.device) -> torch.device:
    """Where float64 geometry lives, which for Apple's GPUs is the host."""
    return torch.device("cpu") if device.type == "mps" else device


def precise(geometry: Tensor | Array, device: torch.device) -> Tensor:
    """Geometry in float64, for features on `device`."""
    device = precise_device(device)
    return (moved(geometry, device) if isinstance(geometry, Tensor) else upload(geometry, device)).double()


def shares(start: int, stop: int, most: int) -> Iterator[slice]:
    """The fewest even parts of a range that have at most `most` each, or one."""
    count = -((start - stop) // max(most, 1))
    for part in range(count):
        yield slice(start + (stop - start) * part // count, start + (stop - start) * (part + 1) // count)


def size(part: slice) -> int:
    length: int = part.stop - part.start
    return length
