"""Which kernels a call runs on."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from ._tensors import Arguments

_NAMES = ("auto", "rust", "triton", "torch")

# A plain global, because `torch.compile` can guard on one.
chosen = "auto"


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Picks the kernels for the calls within it, in all threads, and for their backward passes.

    Args:
        name: `"rust"` takes CPU tensors. `"triton"` takes CUDA tensors or, under `TRITON_INTERPRET=1`, CPU tensors.
            `"torch"` is chunked PyTorch operations, on any device. With `"auto"`, the default, the device decides.
    """
    global chosen
    if name not in _NAMES:
        raise ValueError(f"`name` is {name!r}; expected one of {', '.join(_NAMES)}")
    before, chosen = chosen, name
    try:
        yield
    finally:
        chosen = before


def takes_rust(tensor: Tensor) -> bool:
    """Whether a call that is made now on a tensor in this place runs in the core."""
    return chosen == "rust" or (chosen == "auto" and tensor.is_cpu)


def is_rust(arguments: Arguments) -> bool:
    name: str = arguments["backend"]
    return name == "rust" or (name == "auto" and arguments["v"].is_cpu)


def kernels(name: str, features: Tensor) -> ModuleType:
    """The set of kernels for a backend and some features: Triton's, which has no float64, or PyTorch's."""
    obstacle = None if name == "torch" else _obstacle(features.device)
    if obstacle is not None and name == "triton":
        raise ValueError(f"the backend is 'triton', but {obstacle}")
    if obstacle is not None:
        _say_once(f"{obstacle}, so geoattn runs as chunked PyTorch operations, which is slower")
    uses_triton = name != "torch" and obstacle is None and features.dtype != torch.float64
    return import_module(f"{__package__}._device.{'triton' if uses_triton else 'torch'}_kernels")


def is_interpreted() -> bool:
    """Whether Triton runs kernels in its interpreter."""
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def _obstacle(device: torch.device) -> str | None:
    """Why Triton cannot serve a device."""
    if find_spec("triton") is None:
        return "Triton is not installed"
    triton = import_module("triton")
    if is_interpreted():
        return None
    if device.type == "cpu":
        return "the features are on the CPU, and TRITON_INTERPRET=1 is not set"
    if device.type != "cuda" or torch.version.hip is not None or torch.cuda.get_device_capability(device) < (8, 0):
        return f"{device} is not an NVIDIA GPU of compute capability 8.0 or later"
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        # Its launcher is built on first use, which takes a C compiler and Python's headers.
        return f"Triton cannot start ({error})"
    return None


@cache
def _say_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)
