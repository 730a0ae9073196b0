"""The operators among PyTorch's machinery."""

import contextlib
import copy
import gc
import os
import pickle
import sys
import threading
import time
from pathlib import Path

import geoattn
import pytest
import torch
from geoattn import _core, _library, _points, masks
from support import CASES, assert_same, cameras, case, normal, qkv, results, rig
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


class Calls(TorchDispatchMode):
    """Notes every operator that is called, with its arguments."""

    def __init__(self):
        super().__init__()
        self.all = []

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        self.all.append((operator, arguments))
        return operator(*arguments, **options or {})


@pytest.mark.parametrize("name", CASES)
def test_opcheck(name):
    function, inputs = case(name)
    with Calls() as calls:
        results(function, inputs)
    ours = [call for call in calls.all if call[0].namespace == "geoattn"]
    assert len(ours) == 2
    for (operator, arguments), is_forward in zip(ours, [True, False], strict=True):
        leaves = [
            x.detach().clone().requires_grad_(is_forward and x.requires_grad) if isinstance(x, torch.Tensor) else x
            for x in arguments
        ]
        torch.library.opcheck(operator, leaves)


@pytest.mark.parametrize("name", CASES)
def test_tracing_whole(name):
    function, inputs = case(name)
    exact = results(function, inputs)
    assert_same(results(torch.compile(function, fullgraph=True, backend="aot_eager"), inputs), exact)

    class Wrapper(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    for strict in (False, True):
        assert_same(results(torch.export.export(Wrapper(), tuple(inputs), strict=strict).module(), inputs), exact)


def test_compiling_once_serves_any_number_of_points():
    layer = geoattn.nn.RelFlexAttention(24, 2, masks.Gaussian(1.0), rotary="string")
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for at, ends in enumerate([[9, 20, 30, 50, 101], [7, 40, 77], [0, 20, 60, 300]]):
        x, positions = normal(ends[-1], 24).float().requires_grad_(), normal(ends[-1], 3)
        with torch.inference_mode():
            offsets = torch.tensor(ends)
        with torch._dynamo.config.patch(error_on_recompile=at > 0):
            got = results(lambda x, *_, p=positions, o=offsets: compiled(x, p, o), [x, *layer.parameters()])
        assert_same(got, results(lambda x, *_, p=positions, o=offsets: layer(x, p, o), [x, *layer.parameters()]), 1e-4)


def test_an_exported_layer_takes_any_number_of_points():
    layer, length = geoattn.nn.RelFlexAttention(24, 2, masks.Laplace(1.0)), {0: torch.export.Dim("points")}
    exported = torch.export.export(layer, (normal(40, 24).float(), normal(40, 3)), dynamic_shapes=(length, length))
    inputs = normal(70, 24).float(), normal(70, 3)
    assert torch.equal(exported.module()(*inputs), layer(*inputs))


def test_dropout_compiles_whole():
    """A probability this small drops nothing."""

    def attend(q, k, v, positions, intrinsics, poses):
        options = {"key_mask": torch.arange(12) > 2, "dropout_p": 1e-30}
        q = geoattn.rope_attention(q, k, v, positions, **options)
        return geoattn.urope_attention(q, k, v, cameras(intrinsics, poses), geoattn.Anchors.log(2, 9, 2), **options)

    inputs = [x.requires_grad_() for x in [*qkv((1, 2, 12, 8)), normal(12, 3), *rig(1, 2)]]
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    assert_same(results(compiled, inputs), results(attend, inputs), 1e-10)


def test_a_compiled_layer_takes_cameras():
    layer = geoattn.nn.URoPEAttention(16, 2, [2.0, 5.0])
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for views, patches in [(2, (3, 2)), (2, (4, 5)), (3, (2, 2))]:
        placed, x = cameras(*rig(1, views), patches=patches), normal(2, views * patches[0] * patches[1], 16).float()
        assert torch.equal(compiled(x, placed), layer(x, placed))


@pytest.mark.parametrize("name", CASES)
def test_a_plain_call_gives_what_the_operator_does_and_a_profiler_sees_that(name):
    function, inputs = case(name)
    with torch.autograd.profiler.profile() as profile:
        watched = results(function, inputs)
    assert len({event.name for event in profile.function_events if event.name.startswith("geoattn::")}) == 2
    assert_same(results(function, inputs), watched)


@pytest.mark.parametrize("name", CASES)
def test_checkpoints_offloading_and_inference(name):
    function, inputs = case(name)
    exact = results(function, inputs)
    assert_same(results(lambda *x: checkpoint(function, *x, use_reentrant=False), inputs), exact)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
        assert_same(results(function, inputs), exact)
    with torch.inference_mode():
        assert torch.equal(function(*(x.clone() for x in inputs)), exact[0])


@pytest.mark.parametrize("name", ["gaussian", "fast_mult", "rope_attention", "urope"])
def test_autocast_leaves_geometry_alone(name):
    function, inputs = case(name)
    features = len(CASES[name][1])
    inputs[features:] = [x.float() for x in inputs[features:]]
    with torch.autocast("cpu", torch.bfloat16):
        got = function(*inputs)
    assert torch.equal(got, function(*(x.bfloat16() for x in inputs[:features]), *inputs[features:]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fused_features_reach_the_core_in_place(dtype, monkeypatch):
    fused, seen, forward = normal(50, 3, 2, 8, dtype=dtype).requires_grad_(), [], _core.forward
    monkeypatch.setattr(_core, "forward", lambda *given: seen.append(given[1]) or forward(*given))
    geoattn.relflex_attention(*fused.unbind(1), normal(50, 3), masks.Gaussian(1)).sum().backward()
    assert [[x.ctypes.data for x in call] for call in seen] == [[x.data_ptr() for x in fused.unbind(1)]]


def test_what_is_kept_goes_with_the_output():
    function, inputs = case("gaussian")
    gc.collect()
    before, out = len(_library._saved), function(*inputs)
    assert len(_library._saved) == before + 1
    out.sum().backward()
    del out
    assert len(_library._saved) == before


def test_an_index_is_reused_until_its_positions_change():
    positions, inputs, mask = normal(500, 3), [x.float() for x in qkv((500, 1, 4))], masks.Gaussian(0.3)
    index = geoattn.PointIndex(positions)
    first, out = _points._slot(positions).index, geoattn.relflex_attention(*inputs, index, mask)
    assert _points._slot(positions).index is first
    for restored in (copy.deepcopy(index), pickle.loads(pickle.dumps(index))):
        assert torch.equal(geoattn.relflex_attention(*inputs, restored, mask), out)
    positions.numpy()[:] *= 2
    assert torch.equal(
        geoattn.relflex_attention(*inputs, index, mask), geoattn.relflex_attention(*inputs, positions + 0, mask)
    )
    assert not torch.equal(geoattn.relflex_attention(*inputs, index, mask), out)


def test_the_gil_is_released(monkeypatch):
    """Python only hands the GIL over unasked after the switch interval, which here is longer than the test."""
    inputs, forward, steps, go = [x.float() for x in qkv((1, 4, 4000, 32))], _core.forward, [], threading.Event()
    other = threading.Thread(target=lambda: go.wait() and steps.append("other"))

    def watched(*given):
        go.set()
        out = forward(*given)
        steps.append("kernel")
        return out

    monkeypatch.setattr(_core, "forward", watched)
    interval = sys.getswitchinterval()
    try:
        sys.setswitchinterval(1000)
        other.start()
        geoattn.rope_attention(*inputs, None)
    finally:
        sys.setswitchinterval(interval)
    assert steps == ["other", "kernel"]


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="counts threads in /proc")
def test_it_follows_pytorchs_threads():
    (function, inputs), before, outs = case("urope"), torch.get_num_threads(), []
    try:
        for threads in (1, 5):
            torch.set_num_threads(threads)
            outs.append(function(*inputs))
    finally:
        torch.set_num_threads(before)
    deadline = time.monotonic() + 30
    while "geoattn-4" not in thread_names() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert "geoattn-4" in thread_names() and torch.equal(*outs)


def thread_names():
    names = set()
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.add((task / "comm").read_text().strip())
    return names


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_after_the_parent():
    function, inputs = case("gaussian")
    before = torch.get_num_threads()
    try:
        # Workers ask for one thread, so this is the pool that they would wrongly reuse.
        torch.set_num_threads(1)
        exact = function(*inputs).detach()
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
        outs = list(torch.utils.data.DataLoader(range(4), collate_fn=lambda _: function(*inputs).detach(), **options))
    finally:
        torch.set_num_threads(before)
    assert len(outs) == 4 and all(torch.equal(out, exact) for out in outs)
