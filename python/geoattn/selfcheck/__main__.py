"""Checks every operator on this machine's GPU against float64, then times three workloads beside PyTorch."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from .. import __version__
from . import cases, timings
from .watch import Launches

# The seconds that all checks together may take, and each timing. A first run mostly compiles.
_CHECKS_LIMIT, _TIMING_LIMITS = 200, {"network": 110, "spectral": 115, "urope": 40}

# The checks that run at once, each in a process with its own CUDA context.
_MOST_PROCESSES = 8


def _work(name: str, device: str) -> None:
    """Runs one check or timing, and prints a line of JSON before each kernel and at the end."""
    if name in timings.WORKLOADS:
        print(json.dumps({"rows": timings.measure(name, device)}))
        return
    with Launches(lambda kernel: print(json.dumps({"kernel": kernel}), flush=True)) as launches:
        verdict = cases.run(name, device, launches)
    print(json.dumps({"summary": verdict.summary, "passed": verdict.passed}))


def _in_a_process(name: str, is_rehearsal: bool, seconds: float) -> dict[str, Any]:
    """What `_work` printed, or why it stopped. A kernel that faults spoils its process, and no other."""
    command = [sys.executable, "-m", __package__, "--worker", name, *["--rehearse"] * is_rehearsal]
    if seconds <= 0:
        return {"summary": "not run, as time was up", "passed": False, "kernels": []}
    try:
        done = subprocess.run(command, capture_output=True, timeout=None if is_rehearsal else seconds, check=False)
        printed, errors = done.stdout, done.stderr.decode(errors="replace").strip().splitlines()
        cause = next((line for line in reversed(errors) if "Error" in line), f"exit status {done.returncode}")
    except subprocess.TimeoutExpired as expired:
        printed, cause = expired.stdout or b"", "time was up; a second run finds its kernels compiled"
    lines = [json.loads(line) for line in printed.splitlines() if line.startswith(b"{")]
    kernels = [line["kernel"] for line in lines if "kernel" in line]
    if lines and "kernel" not in lines[-1]:
        return {**lines[-1], "kernels": kernels}
    where = f" in or after the kernel `{kernels[-1]}`" if kernels else ""
    return {"summary": f"stopped{where}: {cause}", "passed": False, "kernels": []}


def _row(*cells: str) -> None:
    print("|", " | ".join(cell.replace("|", "/") for cell in cells), "|", flush=True)


def _table(*columns: str) -> None:
    print()
    _row(*columns)
    _row(*["---"] * len(columns))


def _check(names: list[str], is_rehearsal: bool) -> bool:
    deadline = time.monotonic() + _CHECKS_LIMIT
    with ThreadPoolExecutor(min(_MOST_PROCESSES, os.cpu_count() or 1)) as pool:
        found = list(
            pool.map(lambda x: _in_a_process(x, is_rehearsal, is_rehearsal or deadline - time.monotonic()), names)
        )
    trusted = {kernel for result in found if result["passed"] for kernel in result["kernels"]}
    _table("Check", "Result", "Details")
    for name, result in zip(names, found, strict=True):
        launched, details = list(dict.fromkeys(result["kernels"])), result["summary"]
        if launched and not result["passed"]:
            suspects = [kernel for kernel in launched if kernel not in trusted] or launched
            details += "; look at " + ", ".join(f"`{kernel}`" for kernel in suspects)
        _row(name, "passed" if result["passed"] else "**FAILED**", details)
    return all(result["passed"] for result in found)


def _time(names: list[str], is_rehearsal: bool) -> bool:
    _table("Work, forward + backward in bfloat16", "geoattn", "Peer", "Measured", "Target on an H100")
    have_run = True
    for name in names:
        result = _in_a_process(name, is_rehearsal, _TIMING_LIMITS[name])
        for cells in result.get("rows") or [[name, "**FAILED**", "", result["summary"], ""]]:
            _row(*cells)
        have_run &= "rows" in result
    return have_run


def main() -> None:
    names = [*cases.CASES, *timings.WORKLOADS]
    parser = argparse.ArgumentParser("python -m geoattn.selfcheck", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument(
        "--rehearse", action="store_true", help="run small inputs in Triton's interpreter, without a GPU"
    )
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    elif not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --rehearse runs the checks in Triton's interpreter")
    if given.worker:
        _work(given.worker, "cpu" if given.rehearse else "cuda")
        return
    place = "A rehearsal on the CPU, whose times mean nothing" if given.rehearse else torch.cuda.get_device_name()
    print(f"{place}. PyTorch {torch.__version__}, geoattn {__version__}. All inputs are synthetic.", flush=True)
    checks, workloads = ([name for name in kind if name in given.only] for kind in (cases.CASES, timings.WORKLOADS))
    if given.rehearse and (skipped := cases.NEED_A_GPU.intersection(checks)):
        print("Skipped without a GPU:", *skipped)
        checks = [name for name in checks if name not in skipped]
    results = [run(chosen, given.rehearse) for run, chosen in [(_check, checks), (_time, workloads)] if chosen]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
