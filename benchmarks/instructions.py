"""The core on the machine's two widest instruction sets, without Python's call."""

from functools import partial
from pathlib import Path

import torch
from common import row, table
from geoattn import masks
from geoattn.selfcheck.inputs import SIZE, rig
from scenes import DEPTHS, RIGS, SCALES, SPECTRAL_HEADS, airborne_scan, driving_scan
from timing import PASSES, best, ms, normal_qkv, rust
from torch import Tensor


def compare(name: str, qkv: list[Tensor], arrays: dict[str, Tensor], **request: object) -> None:
    with rust(**dict(zip("qkv", qkv, strict=True)), **arrays) as ask:

        def seconds(backward: bool, step: int) -> float:
            return float(ask(**request, backward=backward, narrower=step)["seconds"])

        names, cells = [ask(**request, backward=False, narrower=step)["set"] for step in (0, 1)], []
        for backward in PASSES.values():
            wide, narrow = best([partial(seconds, backward, step) for step in (0, 1)], 4)
            cells += [ms(wide), ms(narrow), f"{narrow / wide:.2f}×"]
    row(name, " and ".join(names), *cells)


def instructions(data: Path) -> None:
    table("Work", "Sets", "Forward, wide", "Narrow", "Ratio", "Forward + backward, wide", "Narrow", "Ratio")
    scan, tile = driving_scan(data), airborne_scan(data)
    compare("The scan", normal_qkv(len(scan), 8, 16), {"positions": scan}, operator="gaussian", scales=SCALES)
    compare("FastMult", normal_qkv(len(tile), 1, 272), {"positions": tile}, operator="fastmult", scale=3.0)
    for heads, size in SPECTRAL_HEADS:
        mask = masks.Spectral.paper(heads)
        arrays = {"positions": torch.rand(65_536, 3).double(), "frequencies": mask.frequencies, "weights": mask.weights}
        compare(f"Spectral, {heads} × {size}", normal_qkv(65_536, heads, size), arrays, operator="spectral")
    for views, side, heads, size in RIGS:
        arrays = dict(zip(["intrinsics", "poses"], rig(views), strict=True))
        qkv = normal_qkv(1, heads, views * side**2, size)
        compare(f"URoPE, {views} views", qkv, arrays, operator="urope", size=SIZE, patches=side, depths=DEPTHS)
