"""The kernels, compiled for two generations of GPU, and the GPU's benchmark."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geoattn
import pytest
from support import run

pytest.importorskip("triton")

HERE = Path(__file__).parent

# The bytes that one program may have. Other cards of compute capability 8 have less than the A100: this is theirs.
SHARED_MEMORY = {80: 99 << 10, 90: 227 << 10}

SOURCES = "".join(path.read_text() for path in Path(geoattn.__file__).parent.glob("_device/triton_kernels/*.py"))
KERNELS = set(re.findall(r"launch\(\s*(_\w+)", SOURCES))


def needs(architecture, calls):
    return list(map(json.loads, run(HERE / "compiling.py", str(architecture), calls).splitlines()))


@pytest.mark.parametrize("calls", ["benchmark", "others"])
def test_every_kernel_compiles_and_fits(calls, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent))
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(needs, SHARED_MEMORY, [calls] * 2))
    for kernels, room in zip(found, SHARED_MEMORY.values(), strict=True):
        assert [x for x in kernels if x["shared"] > room] == []
        if calls == "benchmark":
            assert [x for x in kernels if x["spilled"] > 0] == []
            assert {x["kernel"] for x in kernels} == KERNELS
            on_tensor_cores = {x["kernel"] for x in kernels if x["products"]}
            assert on_tensor_cores >= {"_sum_products", "_read", "_pairs", "_spread", "_gather"}


def test_the_benchmark_passes_its_own_checks(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert run(HERE.parents[2] / "benchmarks/gpu.py", "--rehearse").count("×") == 9
