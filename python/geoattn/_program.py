"""What `python -m geoattn.train` and `python -m geoattn.eval` share."""

import sys
from collections.abc import Callable

import torch

from . import _core


def choose_device(name: str | None, local_rank: int = 0) -> torch.device:
    """The device of that name or, without one, this rank's GPU if there are any. It becomes the current one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda":
            device = torch.device("cuda", local_rank if device.index is None else device.index)
            torch.cuda.set_device(device)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, AttributeError, ImportError) as error:
        raise ValueError(f"the device {name or 'cuda'!r} cannot be used: {str(error).splitlines()[0]}") from None
    return device


def run(main: Callable[[list[str]], None]) -> None:
    """Runs a command on the process's arguments. As in the program, bad input exits with 2, and a failure with 1."""
    _core.act_as_program()
    try:
        main(sys.argv[1:])
    except (ValueError, OSError, MemoryError) as error:
        _core.say(f"error: {error}")
        sys.exit(2 if isinstance(error, ValueError) else 1)
