"""The memory of a cloud that is split across ranks. Under torchrun it is one rank, or alone the whole cloud."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import geoattn
import numpy as np
import torch
import torch.distributed as dist
from common import row, table
from geoattn import masks

SCANS = 4
MASKS: dict[str, Callable[[], masks.Mask]] = {
    "Gaussians of 0.1 to 0.8 m": lambda: masks.Gaussian(torch.logspace(0, 3, 8, base=2) * 0.1),
    "Gaussians of 0.1 to 12.8 m": lambda: masks.Gaussian(torch.logspace(0, 7, 8, base=2) * 0.1),
    "Gaussians of 12.8 m": lambda: masks.Gaussian(12.8),
}


def resident(field: str) -> int:
    """The bytes that the process now has in memory under `VmRSS`, and the most that it has had under `VmHWM`."""
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def peak(scan: torch.Tensor, mask: masks.Mask) -> int:
    """The memory that one forward and backward pass adds at most, with its inputs and gradients."""
    is_split = dist.get_world_size() > 1
    length = float(scan[:, 0].max() - scan[:, 0].min())
    Path("/proc/self/clear_refs").write_text("5")
    before, copies = resident("VmRSS"), [dist.get_rank()] if is_split else range(SCANS)
    positions = torch.cat([scan + torch.tensor([copy * length, 0, 0]) for copy in copies])
    q, k, v, pull = (torch.randn(len(positions), 8, 16, requires_grad=at < 3) for at in range(4))
    out = geoattn.relflex_attention(q, k, v, positions, mask, process_group=dist.group.WORLD if is_split else None)
    torch.autograd.grad(out, [q, k, v], pull)
    return resident("VmHWM") - before


def one_rank(path: str) -> None:
    dist.init_process_group("gloo")
    scan = torch.from_numpy(np.fromfile(path, np.float32).reshape(-1, 4)[:, :3]).double()
    # The first call loads code and starts threads.
    peak(scan[::100], masks.Gaussian(1.0))
    peaks = torch.tensor([peak(scan, mask()) for mask in MASKS.values()])
    dist.all_reduce(peaks, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        print(json.dumps(peaks.tolist()))
    dist.destroy_process_group()


def ranks(data: Path) -> None:
    def peaks(count: int) -> list[int]:
        launcher = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={count}",
        ]
        scan = data / "segmentation/semantickitti/sequences/00/velodyne/000000.bin"
        # With a fixed threshold the allocator gives large blocks back, so one mask's peak does not hide the next one's.
        settings = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": "65536", "GLOO_SOCKET_IFNAME": "lo"}
        output = subprocess.check_output([sys.executable, *launcher, __file__, scan], env=os.environ | settings)
        found: list[int] = json.loads(output)
        return found

    table("Mask", "One process", "The largest of four ranks", "Share")
    for name, whole, part in zip(MASKS, peaks(1), peaks(SCANS), strict=True):
        row(name, f"{whole / 1e9:.2f} GB", f"{part / 1e9:.2f} GB", f"{part / whole:.0%}")


if __name__ == "__main__":
    one_rank(sys.argv[1])
