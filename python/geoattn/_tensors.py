"""Checking tensors, and passing them to the core and back without copies."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import _transforms
from ._limits import check_room

Array: TypeAlias = NDArray[Any]
Numbers: TypeAlias = Tensor | Array | float | Sequence[Any]

Arguments: TypeAlias = dict[str, Any]
"""One call's arguments, by the names in its schema."""

_Number = TypeVar("_Number", bound=float | None)

FEATURE_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def to_core(features: Tensor) -> Array:
    """A view of the same memory. NumPy has no bfloat16, so that travels as int16."""
    return (features.view(torch.int16) if features.dtype == torch.bfloat16 else features).numpy(force=True)


def from_core(array: Array, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(array)
    tensor = tensor.view(like.dtype) if tensor.dtype == torch.int16 else tensor
    return tensor if tensor.dtype == like.dtype and like.is_cpu else tensor.to(like)


def qkv_of(arguments: Arguments) -> list[Tensor]:
    """An operator with one tensor has it three times."""
    return [arguments[name] for name in ("qkv" if "q" in arguments else "vvv")]


@overload
def doubles(geometry: Tensor) -> Array: ...
@overload
def doubles(geometry: Tensor | None) -> Array | None: ...
def doubles(geometry: Tensor | None) -> Array | None:
    if geometry is None:
        return None
    check_room("a copy of the geometry", 8 * geometry.numel())
    return (geometry if geometry.dtype == torch.float64 else geometry.cpu().double()).numpy(force=True)


def _holds_tensors(value: object) -> bool:
    return isinstance(value, (list, tuple)) and any(isinstance(x, Tensor) or _holds_tensors(x) for x in value)


def as_geometry(name: str, value: Numbers) -> Tensor:
    """A tensor as it is, and anything else in float64 on the host, whatever the default device."""
    if not isinstance(value, Tensor):
        if _holds_tensors(value):
            # `torch.tensor` would cut them off from their gradients.
            return torch.stack([as_geometry(name, x).to("cpu", torch.float64) for x in value])  # type: ignore[union-attr]
        # PyTorch takes no negative strides, which `[::-1]` gives.
        numbers = value.copy() if isinstance(value, np.ndarray) else value
        try:
            return torch.tensor(numbers, dtype=torch.float64, device="cpu")
        except (TypeError, ValueError) as error:
            raise TypeError(f"`{name}` is {type(value).__name__}; expected an array of numbers ({error})") from None
    if value.dtype == torch.bool or value.is_complex():
        raise TypeError(f"`{name}` is {value.dtype}; expected real numbers")
    return value


def as_constant(name: str, value: Numbers) -> Tensor:
    """Geometry that has no gradient. Asking for one is an error rather than a silent zero."""
    tensor = as_geometry(name, value)
    if tensor.requires_grad:
        raise ValueError(f"`{name}` asks for a gradient, which it does not have; detach it")
    return tensor


def as_number(name: str, value: _Number) -> _Number | float:
    """A setting that has no gradient, which `float` alone would drop in silence."""
    return float(as_constant(name, value)) if isinstance(value, Tensor) else value


def as_booleans(name: str, value: Tensor | Sequence[Any]) -> Tensor:
    mask = value if isinstance(value, Tensor) else torch.tensor(value)
    if mask.dtype != torch.bool:
        raise TypeError(f"`{name}` is {mask.dtype}; expected torch.bool, where True attends")
    return mask


def as_features(*named: tuple[str, Tensor], autocast: bool = True) -> list[Tensor]:
    """Checks that they share a layout and a type. Under autocast they take its type, as in PyTorch's attention."""
    tensors: list[Tensor] = []
    for name, tensor in named:
        if not isinstance(tensor, Tensor) or tensor.dtype not in FEATURE_TYPES:
            found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"`{name}` is {found}; expected a tensor of float32, bfloat16, float16 or float64")
        device = tensor.device.type
        if autocast and device != "meta" and torch.is_autocast_enabled(device) and tensor.dtype != torch.float64:
            tensor = tensor.to(torch.get_autocast_dtype(device))
        if tensor.dim() not in (3, 4) or (tensors and tensor.dim() != tensors[0].dim()):
            raise shape_error(name, tensor, "[L, H, D] or [B, H, L, D], the same for all features")
        if tensors and tensor.dtype != tensors[0].dtype:
            raise TypeError(f"`{name}` is {tensor.dtype}; expected {tensors[0].dtype}, as `{named[0][0]}`")
        tensors.append(tensor)
    return tensors


def shape_error(name: str, tensor: Tensor, expected: str) -> ValueError:
    return ValueError(f"`{name}` has shape {list(tensor.shape)}; expected {expected}")


def count(name: str, value: int, least: int = 0) -> int:
    if value < least or value % 1 != 0:
        raise ValueError(f"`{name}` is {value}; expected a whole number, at least {least}")
    if not torch.compiler.is_compiling() and value >= 1 << 63:
        raise ValueError(f"`{name}` is {value}; expected a whole number below 2⁶³")
    return value if isinstance(value, (int, torch.SymInt)) else int(value)


def is_real(tensor: Tensor) -> bool:
    """Whether a tensor's values can be read, which they cannot while tracing or under `torch.func`."""
    if torch.compiler.is_compiling() or _transforms.are_active():
        return False
    return type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta


def token_axis(features: Tensor) -> int:
    return 0 if features.dim() == 3 else 2
