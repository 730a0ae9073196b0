"""Timing in turns, and the Rust kernels alone."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import ROOT
from torch import Tensor

THREADS = 2
PASSES = {"forward": False, "forward + backward": True}

Timer = Callable[[], float]


def timer(work: Callable[[], object]) -> Timer:
    def run() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return run


def step(function: Callable[..., Tensor], inputs: Sequence[Tensor], backward: bool) -> Timer:
    """One call of `function`, and with `backward` the gradients of all its inputs. The third is like its output."""
    leaves = [x.detach().requires_grad_(backward) for x in inputs]

    def run() -> object:
        out = function(*leaves)
        return torch.autograd.grad(out, leaves, inputs[2]) if backward else out

    return timer(run)


def best(timers: Sequence[Timer], rounds: int = 7, repeats: int = 1) -> list[float]:
    """The least time of each, over rounds in which all take a turn.

    Short calls are repeated within a turn, so that all but the first find their threads awake.
    """

    def turn(run: Timer) -> float:
        # OpenMP's and OpenBLAS's threads spin for a while after their work, on the cores that the next one needs.
        time.sleep(0.15)
        return min(run() for _ in range(repeats))

    return [min(times) for times in zip(*([turn(run) for run in timers] for _ in range(rounds)), strict=True)]


@contextmanager
def rust(**tensors: Tensor) -> Iterator[Callable[..., dict[str, Any]]]:
    """A process that runs the core alone on these tensors. It answers a request with `seconds` and peak `bytes`."""
    command, pipe = [ROOT / "target/release/geoattn-bench-driver"], subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child,
    ):
        for name, tensor in tensors.items():
            np.save(Path(folder, name), tensor.numpy())

        def ask(**request: object) -> dict[str, Any]:
            assert child.stdin and child.stdout
            print(json.dumps({"folder": folder, **request}), file=child.stdin, flush=True)
            answer: dict[str, Any] = json.loads(child.stdout.readline())
            return answer

        yield ask


def normal_qkv(*shape: int) -> list[Tensor]:
    return [torch.randn(shape) for _ in range(3)]


def relative(got: Tensor, exact: Tensor) -> float:
    return float((got - exact).norm() / exact.norm())


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.02 else 2}f} ms"
