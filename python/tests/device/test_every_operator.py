"""What holds for all operators on a device."""

import gc
import importlib.util
import warnings
import weakref

import geoattn
import pytest
import test_errors
import torch
from checks import DEVICE, WITHIN, check
from geoattn import _backend, masks
from geoattn._device import call
from support import CASES, assert_same, case, normal, qkv, results
from torch.utils.checkpoint import checkpoint

NAMES = [name for name in CASES if name != "lift"]


def on_device(name):
    function, inputs = case(name)
    return function, [x.detach().to(DEVICE).requires_grad_() for x in inputs]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", WITHIN)
def test_every_type_matches_float64(backend, name, dtype):
    check(*CASES[name], dtype)


@pytest.mark.parametrize("name", NAMES)
def test_a_gradient_alone_is_the_same(backend, name):
    function, inputs = on_device(name)
    for at, exact in enumerate(results(function, inputs)[1:]):
        fixed = [x.detach() for x in inputs]
        alone = results(lambda x, at=at, fixed=fixed: function(*fixed[:at], x, *fixed[at + 1 :]), [inputs[at]])
        assert_same(alone[1:], [exact], 1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_among_pytorchs_machinery(name):
    function, inputs = on_device(name)
    with geoattn.backend("torch"):
        with torch.inference_mode():
            inferred = function(*(x.clone() for x in inputs))
        exact, pull = results(function, inputs), normal(*inferred.shape).to(inferred)
        assert_same([inferred], exact[:1], 1e-6)
        assert_same(results(torch.compile(function, fullgraph=True, backend="aot_eager"), inputs), exact, 1e-6)
        assert_same(results(lambda *x: checkpoint(function, *x, use_reentrant=False), inputs), exact, 1e-6)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
            assert_same(results(function, inputs), exact, 1e-6)
        out = function(*inputs)
        assert_same(*(torch.autograd.grad(out, inputs, pull, retain_graph=True) for _ in range(2)), 1e-6)
        with torch.autocast(DEVICE, torch.bfloat16):
            halved = function(*inputs)
        assert torch.equal(halved, function(*(x.to(halved) if x.dtype == torch.float32 else x for x in inputs)))


@pytest.mark.parametrize("name", NAMES)
def test_what_is_kept_holds_no_features_and_goes_with_the_output(backend, name):
    function, inputs = on_device(name)
    gc.collect()
    before, features = len(call._kept), [x.detach().clone() for x in inputs[: len(CASES[name][1])]]
    out, alive = function(*features, *(x.detach() for x in inputs[len(features) :])), list(map(weakref.ref, features))
    del features
    assert len(call._kept) == before + 1 and all(x() is None for x in alive)
    del out
    if backend == "triton":
        # The interpreter's frames hold a kernel's arguments in cycles.
        gc.collect()
    assert len(call._kept) == before


@pytest.mark.skipif(DEVICE != "cpu", reason="its tensors are on the CPU")
@pytest.mark.parametrize("message", test_errors.VALUES)
def test_refusals_are_the_same(message):
    with geoattn.backend("torch"):
        test_errors.test_refusal(message)


@pytest.mark.parametrize("shapes", [((0, 2, 8), (5, 2, 8)), ((5, 2, 8), (0, 2, 8)), ((0, 2, 3, 8), (0, 2, 4, 8))])
def test_nothing_to_attend(backend, shapes):
    inputs = [x.float().to(DEVICE).requires_grad_() for x in qkv(*shapes)]
    places, key_places = (
        normal(*(shape[:1] if len(shape) == 3 else shape[:3:2]), 3).requires_grad_() for shape in shapes
    )
    for attend in [
        lambda *x: geoattn.relflex_attention(*x[:4], masks.Gaussian(1.0), key_positions=x[4]),
        lambda *x: geoattn.relflex_attention(*x[:4], masks.Spectral.paper(2), key_positions=x[4]),
        lambda *x: geoattn.rope_attention(*x[:4], key_positions=x[4]),
    ]:
        found = results(attend, [*inputs, places, key_places])
        assert [x.shape for x in found] == [x.shape for x in (inputs[0], *inputs, places, key_places)]
        assert not any(x.any() for x in found)


def test_without_triton_it_says_so_once(monkeypatch):
    monkeypatch.setattr(
        _backend, "find_spec", lambda name: None if name == "triton" else importlib.util.find_spec(name)
    )
    monkeypatch.setattr(_backend, "_obstacle", _backend._obstacle.__wrapped__)
    monkeypatch.setattr(_backend, "is_rust", lambda _: False)
    _backend._say_once.cache_clear()
    function, inputs = on_device("gaussian")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = [results(function, inputs) for _ in range(2)]
    assert [str(one.message).split(",")[0] for one in caught] == ["Triton is not installed"]
    with geoattn.backend("torch"):
        assert_same(got[0], results(function, inputs), 1e-6)
    with geoattn.backend("triton"), pytest.raises(ValueError, match="Triton is not installed"):
        function(*inputs)


def test_a_backend_is_named_and_ends():
    with pytest.raises(ValueError, match="`name` is 'cuda'"), geoattn.backend("cuda"):
        pass
    with pytest.raises(KeyError), geoattn.backend("torch"):
        raise KeyError
    assert _backend.chosen == "auto"
