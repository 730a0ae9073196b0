"""Refusing on a device what the core would refuse, without reading anything there.

The core is shown the call with stand-ins for all that lives on the device. A call that differs from an accepted one
only in its number of points is not shown again.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _core
from .._tensors import Arguments, qkv_of, token_axis
from .index import Clouds
from .rig import Rig

Build: TypeAlias = Callable[[Arguments], tuple[_core.Operator, Any]]
"""A function from a call's arguments to the core's operator and its geometry, which lives as long as the output."""

_MOST_ACCEPTED = 4096

_accepted: set[Hashable] = set()


def is_on_host(geometry: Tensor, features: Tensor) -> bool:
    """Whether to read a parameter now. Beside features on the CPU, a learned one is treated as a device's would be."""
    return geometry.is_cpu and not (features.is_cpu and geometry.requires_grad)


def _form(arguments: Arguments, build: Build) -> Hashable:
    """The call without its values. Of its numbers of points and of clouds, it keeps only which are equal."""
    v, counts = arguments["v"], {0: 0}
    free = dict.fromkeys("qkv", token_axis(v)) | {"key_mask": -1, "offsets": 0, "key_offsets": 0}
    free |= dict.fromkeys(["positions", "key_positions"], 0 if v.dim() == 3 else -2)

    def outline(name: str, value: Any) -> Hashable:
        if not isinstance(value, Tensor):
            return tuple(value) if isinstance(value, list) else value
        shape = list(value.shape)
        if name in free and "positions" in arguments:
            shape[free[name]] = counts.setdefault(shape[free[name]], len(counts))
        return tuple(shape)

    counts[1] = 1
    return build, *(outline(name, value) for name, value in arguments.items())


def _stand_ins(arguments: Arguments, sides: dict[str, Clouds | Rig]) -> Arguments:
    shown = dict(arguments)
    for name, value in arguments.items():
        if not isinstance(value, Tensor) or name in ("q", "k", "v"):
            continue
        # Depths change from call to call, so the first call must not be the only one that refuses bad ones.
        if name == "depths" or not is_on_host(value, arguments["v"]):
            shown[name] = torch.ones((), dtype=value.dtype, device="cpu").expand(value.shape)
    for prefix, side in sides.items():
        if isinstance(side, Rig):
            shown |= {prefix + name: value for name, value in side.on_host().items()}
            continue
        shown[prefix + "positions"] = torch.zeros((), dtype=torch.float64, device="cpu").expand(side.positions.shape)
        shown[prefix + "offsets"] = None if side.index.ends is None else torch.tensor(side.ends, device="cpu")
    return shown


def check(arguments: Arguments, sides: dict[str, Clouds | Rig], build: Build) -> None:
    """`sides` has the geometry under each prefix of the arguments."""
    if (form := _form(arguments, build)) not in _accepted:
        _core.check(build(_stand_ins(arguments, sides))[0], [tuple(x.shape) for x in qkv_of(arguments)])
        if len(_accepted) >= _MOST_ACCEPTED:
            _accepted.clear()
        _accepted.add(form)
