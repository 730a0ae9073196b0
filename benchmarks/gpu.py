"""Checks the GPU's results against the float64 references, then times forward + backward in bfloat16 beside PyTorch."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import geoattn
import peers
import torch
from common import DATA, row, table
from geoattn import masks
from scenes import DEPTHS, SCALES, attention, cameras, driving_scan, rig
from timing import best, ms, normal_qkv, relative, step
from torch import Tensor

# Of the output and of the gradients. It is the rounding of bfloat16 products.
WITHIN = 3e-2

Attend = Callable[..., Tensor]


class Run(NamedTuple):
    is_rehearsal: bool
    """Tiny inputs in Triton's interpreter, which shows that this program works, and nothing about speed."""

    @property
    def device(self) -> str:
        return "cpu" if self.is_rehearsal else "cuda"

    def size(self, full: int, tiny: int) -> int:
        return tiny if self.is_rehearsal else full

    def qkv(self, *shape: int) -> list[Tensor]:
        return [x.to(self.device, torch.bfloat16) for x in normal_qkv(*shape)]

    def times(self, *work: tuple[Attend, Sequence[Tensor]]) -> list[float]:
        return best([step(*one, True) for one in work], self.size(5, 1), self.size(5, 1))

    def peak(self, attend: Attend, qkv: list[Tensor]) -> int:
        """The most bytes on the device during a step, the inputs included."""
        if self.is_rehearsal:
            return 1
        torch.cuda.reset_peak_memory_stats()
        others = torch.cuda.memory_allocated() - sum(x.nbytes for x in qkv)
        step(attend, qkv, True)()
        return torch.cuda.max_memory_allocated() - others


def checked(ours: Attend, exact: Attend, qkv: list[Tensor], rows: tuple[slice, ...], keys: slice = slice(None)) -> str:
    """The worst error. The loss takes some `rows`, so the reference needs only those queries and their `keys`."""

    def results(attend: Attend, inputs: list[Tensor], own: tuple[slice, ...]) -> list[Tensor]:
        leaves = [x.detach().requires_grad_() for x in inputs]
        out = attend(*leaves)[own]
        return [out.detach(), *torch.autograd.grad(out, leaves, qkv[2][rows].to(out))]

    def on_host(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
        return [x.cpu().double() for x in (q[rows], k[keys], v[keys])]

    out, *gradients = results(ours, qkv, rows)
    with geoattn.backend("rust"):
        wanted = results(exact, on_host(*qkv), ())
    errors = list(map(relative, [out.cpu(), *on_host(*gradients)], wanted))
    if not all(error <= WITHIN for error in errors):
        raise SystemExit(f"the errors of the output and of the gradients of q, k and v are {errors}; expected {WITHIN}")
    return f"{max(errors):.1e}"


def checked_cloud(ours: Attend, positions: Tensor, mask: masks.Mask, qkv: list[Tensor]) -> str:
    rows = slice(None, None, -(-len(positions) // 128))
    return checked(ours, partial(attention(positions[rows], mask), key_positions=positions), qkv, (rows,))


def spectral(run: Run) -> None:
    length, heads = run.size(262_144, 64), run.size(8, 1)
    positions, mask = torch.rand(length, 3).double(), masks.Spectral.paper(heads)
    there = positions.to(run.device)
    table("Spectral, D", "Error", "geoattn", "Best PyTorch form", "Speed-up (≥ 3)", "Softmax in windows", "Ratio (≤ 1)")
    for size in (16, 32):
        qkv, attend = run.qkv(length, heads, size), attention(there, mask)
        error, by_head = checked_cloud(attend, positions, mask, qkv), [x.transpose(0, 1).contiguous() for x in qkv]
        forms = [peers.spectral(there, mask.frequencies, mask.weights, length // parts) for parts in (1, 4, 16)]
        forms += [] if run.is_rehearsal else [torch.compile(form, dynamic=False) for form in forms]
        windows = peers.softmax, peers.windows(qkv, 1024)
        ours, windowed, *others = run.times((attend, qkv), windows, *((form, by_head) for form in forms))
        peer = min(others)
        row(size, error, ms(ours), ms(peer), f"{peer / ours:.1f}×", ms(windowed), f"{ours / windowed:.2f}×")


def scan(run: Run, positions: Tensor) -> None:
    heads = run.size(8, 1)
    qkv, mask, there = run.qkv(len(positions), heads, 16), masks.Gaussian(SCALES[-heads:]), positions.to(run.device)
    # The same tensor would find the live index, and its plan.
    reused, fresh = attention(geoattn.PointIndex(there), mask), attention(there.clone(), mask)
    error, full = checked_cloud(reused, positions, mask, qkv), (peers.softmax, peers.windows(qkv, len(positions)))
    ours, planned, peer = run.times((reused, qkv), (fresh, qkv), full)
    table("Gaussians, points", "Error", "geoattn", "With a new index", "Full softmax", "Speed-up (≥ 10)")
    row(f"{len(positions):,}", error, ms(ours), ms(planned), ms(peer), f"{peer / ours:.1f}×")


def urope(run: Run) -> None:
    batch, side, heads = run.size(8, 1), run.size(32, 2), run.size(16, 4)
    table("URoPE, views", "Error", "geoattn", "Plain attention", "Time (≤ 1.4)", "Peak memory (≤ 1.5)")
    for views in (3, run.size(16, 2)):
        intrinsics, poses = (x.unflatten(0, (batch, views)) for x in rig(batch * views))
        qkv, attend = run.qkv(batch, heads, views * side**2, 48), partial(geoattn.urope_attention, anchors=DEPTHS)
        ours = partial(attend, cameras=cameras(intrinsics.to(run.device), poses.to(run.device), side))
        # The last view of the last rig.
        own, keys = (cameras(intrinsics[-1:, at], poses[-1:, at], side) for at in (slice(-1, None), slice(None)))
        rows = slice(-1, None), slice(None), slice(-(side**2), None)
        error = checked(ours, partial(attend, cameras=own, key_cameras=keys), qkv, rows, rows[0])
        time, plain = run.times((ours, qkv), (peers.softmax, qkv))
        memory = run.peak(ours, qkv) / run.peak(peers.softmax, qkv)
        row(views, error, ms(time), ms(plain), f"{time / plain:.2f}×", f"{memory:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the scan")
    parser.add_argument("--rehearse", action="store_true", help="tiny inputs on the CPU, under TRITON_INTERPRET=1")
    arguments = parser.parse_args()
    run = Run(arguments.rehearse)
    if not run.is_rehearsal and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    print("A rehearsal: its times mean nothing" if run.is_rehearsal else torch.cuda.get_device_name())
    torch.manual_seed(0)
    with geoattn.backend("triton"):
        spectral(run)
        urope(run)
        scan(run, torch.rand(64, 3).double() * 30 if run.is_rehearsal else driving_scan(arguments.data))


if __name__ == "__main__":
    main()
