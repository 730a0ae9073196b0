"""What the Python package adds to the Rust kernels alone."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import geoattn
import torch
from common import row, table
from geoattn import _core
from geoattn.selfcheck.inputs import SIZE, cameras, rig
from scenes import DEPTHS, SCALES, attention
from timing import PASSES, Timer, best, ms, normal_qkv, rust, step
from torch import Tensor


def outside_the_core(call: Timer, repeats: int) -> float:
    """The median time of a call less that of its kernels. Two processes differ by more than that from noise alone."""
    inside: list[float] = []

    def timed(kernel: Callable[..., object], *arguments: object) -> object:
        start = time.perf_counter()
        result = kernel(*arguments)
        inside.append(time.perf_counter() - start)
        return result

    def outside() -> float:
        inside.clear()
        return call() - sum(inside)

    with patch.multiple(_core, forward=partial(timed, _core.forward), backward=partial(timed, _core.backward)):
        return statistics.median(outside() for _ in range(repeats))


def compare(name: str, function: Callable[..., Tensor], tensors: dict[str, Tensor], **request: Any) -> None:
    qkv = [tensors[x] for x in "qkv"]
    with rust(**tensors) as ask:
        for title, backward in PASSES.items():
            alone = partial(lambda backward: float(ask(backward=backward, **request)["seconds"]), backward)
            kernel, python = best([alone, step(function, qkv, backward)], 5, max(1, int(0.1 / alone())))
            added = outside_the_core(step(function, qkv, backward), max(5, int(0.3 / kernel)))
            row(name, title, ms(kernel), ms(python), f"{added * 1e6:,.0f} µs, {added / kernel:.1%}")


def overhead() -> None:
    table("Call", "Pass", "Rust alone", "From Python", "Outside the kernel")
    for length in (64, 1024, 16_384):
        tensors = dict(
            zip("qkv", normal_qkv(length, 8, 16), strict=True), positions=torch.rand(length, 3).double() * 30
        )
        function = attention(tensors["positions"], geoattn.masks.Gaussian(SCALES))
        compare(f"Gaussian, {length:,} points", function, tensors, operator="gaussian", scales=SCALES)
        mask = geoattn.masks.Spectral.paper(8)
        tensors |= {"frequencies": mask.frequencies, "weights": mask.weights}
        compare(f"Spectral, {length:,} points", attention(tensors["positions"], mask), tensors, operator="spectral")
    for side in (4, 16):
        intrinsics, poses = rig(3)
        tensors = dict(zip("qkv", normal_qkv(1, 8, 3 * side**2, 32), strict=True), intrinsics=intrinsics, poses=poses)
        function = partial(geoattn.urope_attention, cameras=cameras(intrinsics, poses, side), anchors=DEPTHS)
        request = {"operator": "urope", "size": SIZE, "patches": side, "depths": DEPTHS}
        compare(f"URoPE, 3 × {side**2} tokens", function, tensors, **request)
