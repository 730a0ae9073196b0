"""The timed workloads: forward + backward in bfloat16, by the wall clock, with new geometry at every step."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import geoattn

from . import peers
from .inputs import cameras, rig, room
from .network import ENCODER, Network

_Step = Callable[[int], object]


class _Bench(NamedTuple):
    device: str

    def size(self, full: int, tiny: int) -> int:
        """A rehearsal takes tiny inputs."""
        return full if self.device == "cuda" else tiny

    def qkv(self, *shape: int) -> list[Tensor]:
        return [torch.randn(shape, device=self.device, dtype=torch.bfloat16) for _ in range(3)]

    def _wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def times(self, *steps: _Step) -> list[float]:
        """The seconds that each takes a step: the median of some rounds in turns, after one to warm up.

        The device is waited for only at the ends of a turn, as in a training loop. A step is given its number.
        """
        count, rounds = self.size(8, 1), []
        for _ in range(self.size(6, 1)):
            turns = []
            for step in steps:
                self._wait()
                start = time.perf_counter()
                for number in range(count):
                    step(number)
                self._wait()
                turns.append((time.perf_counter() - start) / count)
            rounds.append(turns)
        return [statistics.median(times) for times in zip(*rounds[1:] or rounds, strict=True)]

    def peak(self, step: _Step, inputs: Sequence[Tensor]) -> int:
        """The most bytes on the device during a step, its inputs included."""
        if self.device != "cuda":
            return 1
        torch.cuda.reset_peak_memory_stats()
        others = torch.cuda.memory_allocated() - sum(x.nbytes for x in inputs)
        step(0)
        return torch.cuda.max_memory_allocated() - others


def _both_passes(attend: Callable[..., Tensor], qkv: Sequence[Tensor]) -> None:
    leaves = [x.detach().requires_grad_() for x in qkv]
    torch.autograd.grad(attend(*leaves), leaves, qkv[2])


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"


def _network(bench: _Bench) -> list[list[str]]:
    clouds = [room(bench.size(100_000, 40), seed).to(bench.device) for seed in range(bench.size(8, 1))]

    def trainer(is_masked: bool) -> _Step:
        network = Network(is_masked, bench.size(len(ENCODER), 2)).to(bench.device)
        optimiser = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)

        def step(number: int) -> None:
            with torch.autocast(bench.device, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(network(clouds[number]), clouds[number][:, 2].long() % 20)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

        return step

    ours, peer = bench.times(trainer(True), trainer(False))
    work = f"A training step with PTv3's layers, {len(clouds[0]):,} points, learned Gaussians"
    return [
        [work, _ms(ours), f"Softmax in windows of 1,024: {_ms(peer)}", f"{ours / peer:.2f}× its time", "At most 1.5×"]
    ]


def _spectral(bench: _Bench) -> list[list[str]]:
    length, heads, rows = bench.size(262_144, 64), bench.size(8, 1), []
    clouds, paper = torch.rand(8, length, 3, device=bench.device) / 6, geoattn.masks.Spectral.paper(heads)
    mask = geoattn.masks.Spectral(paper.frequencies.to(bench.device), paper.weights.to(bench.device))
    forms = [peers.spectral(clouds[0], mask.frequencies, mask.weights, length // parts) for parts in (1, 4, 16)]
    forms += [torch.compile(form, dynamic=False) for form in forms[: bench.size(2, 0)]]

    def ours(qkv: list[Tensor], number: int) -> None:
        _both_passes(partial(geoattn.relflex_attention, positions=clouds[number], mask=mask), qkv)

    def peer(attend: Callable[..., Tensor], qkv: list[Tensor]) -> _Step:
        return lambda _: _both_passes(attend, qkv)

    for size in (16, 32):
        qkv = bench.qkv(length, heads, size)
        by_head, windowed = [x.transpose(0, 1).contiguous() for x in qkv], peer(peers.softmax, peers.windows(qkv, 1024))
        time, windows, *others = bench.times(partial(ours, qkv), windowed, *(peer(form, by_head) for form in forms))
        work, best = f"Spectral, {length:,} points, {heads} heads of {size}", min(others)
        rows.append(
            [work, _ms(time), f"The best PyTorch form: {_ms(best)}", f"{best / time:.1f}× faster", "At least 3×"]
        )
        rows.append(
            [work, _ms(time), f"Softmax in windows: {_ms(windows)}", f"{time / windows:.2f}× its time", "At most 1×"]
        )
    return rows


def _urope_rows(bench: _Bench, views: int) -> list[list[str]]:
    batch, side, heads = bench.size(8, 1), bench.size(32, 2), bench.size(16, 4)
    rigs = [[x.unflatten(0, (batch, views)).to(bench.device) for x in rig(batch * views)] for _ in range(8)]
    qkv = bench.qkv(batch, heads, views * side**2, 48)

    def ours(number: int) -> None:
        views = cameras(rigs[number][0], rigs[number][1], side)
        _both_passes(partial(geoattn.urope_attention, cameras=views, anchors=[2.0, 6.5, 11.0, 15.5]), qkv)

    def plain(_: int) -> None:
        _both_passes(peers.softmax, qkv)

    (time, peer), memory = bench.times(ours, plain), bench.peak(ours, qkv) / bench.peak(plain, qkv)
    work, measured = (
        f"URoPE, {views} views of {side**2:,} tokens",
        f"{time / peer:.2f}× its time, {memory:.2f}× its memory",
    )
    return [[work, _ms(time), f"Plain fused attention: {_ms(peer)}", measured, "At most 1.25× and 1.5×"]]


def _urope(bench: _Bench) -> list[list[str]]:
    return _urope_rows(bench, 3) + _urope_rows(bench, bench.size(16, 2))


WORKLOADS = {"network": _network, "spectral": _spectral, "urope": _urope}


def measure(name: str, device: str) -> list[list[str]]:
    """One workload's rows of the table."""
    torch.manual_seed(0)
    with geoattn.backend("triton"):
        return WORKLOADS[name](_Bench(device))
