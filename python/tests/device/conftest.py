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
    torch.use_deterministic_algorithms(not torch.cuda.is_available())
    with geoattn.backend(request.param), np.errstate(all="ignore"):
        yield request.param
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session", autouse=True)
def _quicker_interpreter():
    """It patches the whole language anew at each call of a function within a kernel, which is most of its time."""
    if torch.cuda.is_available() or find_spec("triton") is None:
        yield
        return
    from triton.runtime import interpreter

    patched, patch_language, launch = set(), interpreter._patch_lang, interpreter.GridExecutor.__call__

    def once_a_module(function):
        is_new = function.__module__ not in patched
        patched.add(function.__module__)
        return patch_language(function) if is_new else None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter, "_patch_lang", once_a_module)
        patch.setattr(interpreter.GridExecutor, "__call__", lambda *x, **o: patched.clear() or launch(*x, **o))
        yield
