"""`python -m geoattn.selfcheck`, rehearsed on the CPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
from checks import DEVICE
from geoattn.selfcheck import cases, timings
from geoattn.selfcheck.watch import Launches

pytest.importorskip("triton")

# The checks of proxies repeat what test_local.py does, on inputs that take the interpreter a minute.
SLOW = (
    () if "GEOATTN_FULL_SWEEP" in os.environ or DEVICE != "cpu" else ("gaussian-b", "gaussian-f", "laplace", "poisson")
)


@pytest.mark.parametrize("name", [name for name in cases.CASES if not name.startswith(SLOW)])
def test_check(name):
    if name in cases.NEED_A_GPU and DEVICE == "cpu":
        pytest.skip("needs a GPU")
    with np.errstate(all="ignore"), Launches(lambda _: None) as launches:
        verdict = cases.run(name, DEVICE, launches)
    assert verdict.passed, verdict.summary


@pytest.mark.skipif(DEVICE != "cpu", reason="the command itself times a GPU")
@pytest.mark.parametrize(("name", "rows"), [("network", 1), ("spectral", 4), ("urope", 2)])
def test_timing(name, rows):
    with np.errstate(all="ignore"):
        assert [len(row) for row in timings.measure(name, "cpu")] == [5] * rows


BREAKER = """
import os, sys
if "--worker" in sys.orig_argv:
    os.environ["TRITON_INTERPRET"] = "1"
    from geoattn._device.triton_kernels import common
    start = common.start
    def broken(kernel, programs, arguments, constants):
        if kernel.fn.__name__ == "_pull_keys":
            os._exit(9)
        start(kernel, programs, arguments, constants)
        if kernel.fn.__name__ == "_finish":
            arguments[9].mul_(2)
    common.start = broken
"""


def test_a_failure_names_its_kernel_and_the_rest_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BREAKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    names = ["gaussian-pairs-bfloat16", "uniform-bfloat16", "rope-ragged-float32"]
    command = [sys.executable, "-m", "geoattn.selfcheck", "--rehearse", "--only", *names]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    wrong, right, crashed = (next(line for line in done.stdout.splitlines() if name in line) for name in names)
    assert (
        "FAILED" in wrong
        and "the output is off by 1.0e+00" in wrong
        and "`finish`" in wrong
        and "`centres`" not in wrong
    )
    assert "passed" in right and "in or after the kernel `pull_keys`" in crashed and done.returncode == 1
