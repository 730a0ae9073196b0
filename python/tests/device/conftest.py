"""These tests run on a GPU if there is one. Otherwise Triton's interpreter runs the same kernels on CPU tensors."""

from importlib.util import find_spec

import geoattn
import numpy as np
import pytest
import torch


@pytest.fixture(params=["triton", "torch"])
def backend(request):
    if request.param == "triton" and find_spec("triton") is None:
        pytest.skip("needs Triton")
    # On the CPU this mode fills new tensors with NaN, so that what no kernel writes shows.
    torch.use_deterministic_algorithms(not torch.cuda.is_available(), warn_only=True)
    with geoattn.backend(request.param), np.errstate(all="ignore"):
        yield request.param
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session", autouse=True)
def _interpreter():
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available() and find_spec("triton") is not None:
            from hastening import hasten
            from watching import watch

            hasten(patch)
            watch(patch)
        yield
