"""What a layer costs the host on a GPU's path, with the kernels' launches intercepted. It needs no GPU."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import geoattn
import torch
from common import row, table
from geoattn import _backend
from geoattn.selfcheck.watch import count_work
from scenes import driving_scan
from timing import ms


def _median_time(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return statistics.median(once() for _ in range(repeats))


def launches(data: Path) -> None:
    positions, threads = driving_scan(data).float(), torch.get_num_threads()
    torch.set_num_threads(1)
    table("Layer with learned scales, forward + backward", "Waits", "Bytes uploaded", "Launches", "Host time")
    # Nothing is computed, so Triton needs neither a GPU nor its interpreter.
    with geoattn.backend("triton"), patch.object(_backend, "_obstacle", lambda _: None):
        index = geoattn.PointIndex(positions)
        for dtype in (torch.bfloat16, torch.float32):
            layer = geoattn.nn.RelFlexAttention(64, 4, geoattn.masks.Gaussian([0.1, 0.4, 1.6, 6.4])).to(dtype)
            x = torch.randn(len(positions), 64, dtype=dtype, requires_grad=True)
            qkv = [x.detach().view(-1, 4, 16).requires_grad_() for _ in range(3)]

            def whole(layer: torch.nn.Module = layer, x: torch.Tensor = x) -> None:
                torch.autograd.grad(layer(x, index), [x, *layer.parameters()], x)

            def without_projections(mask: torch.nn.Module = layer.mask, qkv: list[torch.Tensor] = qkv) -> None:
                out = geoattn.relflex_attention(qkv[0], qkv[1], qkv[2], index, mask())
                torch.autograd.grad(out, [*qkv, *mask.parameters()], qkv[2])

            count_work(whole)
            work = count_work(whole)
            with patch("geoattn._device.triton_kernels.common.start", lambda *_: None):
                seconds = _median_time(without_projections, 200)
            counts = f"{len(work.kernels) + len(work.operations)}, of which {len(work.kernels)} are Triton's"
            row(f"{len(positions):,} points, {dtype}", len(work.waits), work.uploaded, counts, ms(seconds))
    torch.set_num_threads(threads)
