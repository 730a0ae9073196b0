"""Parameters that go bad on a device, where the host cannot look at them without waiting.

A kernel replaces each bad entry by NaN, which spoils the output, and sets a flag in the host's memory. The next call
that finds the flag set raises.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from .._tensors import Array

_CAUSES = {
    "scale": "was not a finite length above 0, or was too fine for the rounding of the positions",
    "positions": "had been written to since their PointIndex was built",
    "table": "had an entry that was negative or not finite",
    "frequencies": "were not finite, or turned by over a tenth of a radian in one step of the positions' type",
}


@cache
def _flags(device: torch.device) -> tuple[dict[str, Tensor], Array]:
    """A flag for each cause, and all of them as an array. A GPU can write to pinned memory directly."""
    flags = torch.zeros(len(_CAUSES), dtype=torch.int32, device="cpu", pin_memory=device.type == "cuda")
    return dict(zip(_CAUSES, flags.split(1), strict=True)), flags.numpy()


def flag(name: str, device: torch.device) -> Tensor:
    """The flag that a kernel sets if it finds a bad entry in the argument `name`."""
    return _flags(device)[0][name]


def raise_any(device: torch.device) -> None:
    """Raises once for whatever earlier calls have found by now."""
    flags = _flags(device)[1]
    if np.count_nonzero(flags):
        name = list(_CAUSES)[int(flags.argmax())]
        flags[:] = 0
        raise ValueError(f"`{name}` of an earlier call on {device} {_CAUSES[name]}, so that call's output is NaN")
