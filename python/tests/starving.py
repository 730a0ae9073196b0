"""Runs the operators under ever less of a cap on the address space, until each has room. Only Linux has this cap."""

import resource
from pathlib import Path

import geoattn
import torch
from geoattn import masks
from support import cameras, normal, rig

POINTS = 300_000
positions, x = normal(POINTS, 3) * torch.tensor([30, 30, 0.3]), normal(POINTS, 1, 16).float().requires_grad_()
views = normal(1, 1, 2 * 40 * 40, 256).float().requires_grad_()

CALLS = {
    "gaussian": lambda: geoattn.relflex_attention(x, x, x, positions, masks.Gaussian(1.0), tol=1e-2),
    "spectral": lambda: geoattn.relflex_attention(x, x, x, positions, masks.Spectral.paper(1)),
    "urope": lambda: geoattn.urope_attention(views, views, views, cameras(*rig(1, 2), patches=(40, 40)), [3.0]),
}


def has_room(call, megabytes):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), limits[1]))
    try:
        out = call()
        torch.autograd.grad(out, [x, views], out, allow_unused=True)
    except MemoryError:
        return False
    except RuntimeError as error:
        # PyTorch's own word for it.
        assert "allocate memory" in str(error), error
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return True


if __name__ == "__main__":
    torch.set_num_threads(2)
    # PyTorch starts its threads and imports much of itself at first use, neither of which it survives without memory.
    CALLS["spectral"]().sum().backward()
    for name, call in CALLS.items():
        refusals = next(count for count in range(200) if has_room(call, 40 * count))
        print(name, "had room after", refusals, "refusals")
