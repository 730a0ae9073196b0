"""The kernels, compiled for two generations of GPU."""

import json
import os
import re
from pathlib import Path

import geoattn
import pytest
from support import run

pytest.importorskip("triton")

HERE = Path(__file__).parent

# The bytes that one program may have. Other cards of compute capability 8 have less than the A100: this is theirs.
SHARED_MEMORY = {80: 99 << 10, 90: 227 << 10}

# The bytes that a thread of a bfloat16 kernel may spill. For sm_80 the assembler trades a few for a third program.
SPILLED = {80: 24, 90: 0}

SOURCES = "".join(path.read_text("utf-8") for path in Path(geoattn.__file__).parent.glob("_device/triton_kernels/*.py"))
KERNELS = set(re.findall(r"@kernel\ndef (\w+)", SOURCES))

# The other branches take minutes to compile, and so does each further architecture.
SWEEP = [(architecture, calls) for calls in ("benchmark", "others", "ones") for architecture in (90, 80)]


@pytest.mark.parametrize(("architecture", "calls"), SWEEP if "GEOATTN_FULL_SWEEP" in os.environ else SWEEP[:1])
def test_every_kernel_compiles_and_fits(architecture, calls, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent), prepend=os.pathsep)
    kernels = list(map(json.loads, run(HERE / "compiling.py", str(architecture), calls).splitlines()))
    assert kernels and [x for x in kernels if x["shared"] > SHARED_MEMORY[architecture]] == []
    if calls == "benchmark":
        assert [x for x in kernels if x["spilled"] > SPILLED[architecture] and x["bfloat16"]] == []
        assert {x["kernel"] for x in kernels} == KERNELS
        on_tensor_cores = {x["kernel"] for x in kernels if "bf16" in x["products"]}
        assert on_tensor_cores >= {"_sum_products", "_read", "_pairs", "_spread", "_translate", "_gather", "_attend"}
    if calls == "others":
        on_tensor_cores = {x["kernel"] for x in kernels if "f16" in x["products"]}
        assert on_tensor_cores >= {"_sum_products", "_read", "_pairs", "_spread", "_translate", "_gather", "_attend"}
