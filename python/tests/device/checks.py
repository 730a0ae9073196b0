"""Comparing a device's results with the core's float64 references."""

import geoattn
import torch
from geoattn._device import call
from support import assert_same, results

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Of the outputs and all gradients. float16 is mostly the rounding of its products, and bfloat16 too.
WITHIN = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
HALVES = [torch.float16, torch.bfloat16]


def kept(out):
    """What the forward pass that gave this output keeps for the backward one."""
    return call._kept[out.untyped_storage()][1]


def both(function, features, geometry=(), dtype=torch.float32):
    """The output and the gradients of all inputs, from the device and from the reference."""
    inputs = [*(x.to(dtype) for x in features), *geometry]
    got = results(function, [x.detach().to(DEVICE).requires_grad_() for x in inputs])
    assert [x.dtype for x in got] == [dtype, *(x.dtype for x in inputs)]
    with geoattn.backend("rust"):
        return [x.cpu() for x in got], results(function, [x.detach().double().requires_grad_() for x in inputs])


def check(function, features, geometry=(), dtype=torch.float32, tol=0.0):
    """With a `tol`, it checks the three promises that go with one."""
    got, exact = both(function, features, geometry, dtype)
    rounding = WITHIN[dtype] if dtype in HALVES or tol == 0 else 0
    assert_same(got[:1], exact[:1], tol + rounding / 2)
    assert_same(got[1:], exact[1:], 10 * tol + rounding)
    if tol > 0 and len(features) == 3:
        assert (got[0] - exact[0]).abs().max() <= (10 * tol + rounding) * features[2].abs().max()
