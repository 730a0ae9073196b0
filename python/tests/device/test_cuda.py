"""CUDA's limits and its streams, as far as they can be tested without it."""

import weakref
from unittest.mock import Mock

import geoattn
import numpy as np
import pytest
import torch
from checks import DEVICE
from geoattn import _streams, masks
from geoattn._device import index, tensors
from geoattn._device.rotary import attention, groups
from geoattn._device.rotary.groups import Group
from geoattn._device.tensors import size
from support import CASES, normal
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel


@pytest.mark.parametrize(("batch", "heads", "length"), [(200_000, 1, 4), (1, 70_000, 2), (4000, 16, 4096)])
def test_groups_fit_the_fused_kernels(batch, heads, length):
    whole = Group(slice(0, batch), slice(0, 1), slice(0, length), slice(0, length))
    parts = list(groups.cut([whole], heads, 1, 8, 2 * batch * heads * length, True))
    counts = [size(part.rigs) * size(part.heads) for part in parts]
    assert sum(counts) == batch * heads and max(counts) < 1 << 16 and max(counts) * max(length, 128) * 32 < 1 << 31


def test_rows_past_the_kernels_count_are_refused(monkeypatch):
    monkeypatch.setattr(index, "MOST_TOKENS", 99)
    with geoattn.backend("torch"), pytest.raises(ValueError, match="fills 164 rows; expected at most 99"):
        geoattn.fast_mult(normal(100, 1, 1).float().to(DEVICE), normal(100, 3), masks.Gaussian(1.0))


def test_a_second_stream_follows_the_work_that_filled_a_cache(monkeypatch):
    cache, (first, second), make = _streams.Cache(1), (Mock(), Mock()), Mock(return_value=(torch.ones(1), 3))
    for stream in (first, first, second, second):
        monkeypatch.setattr(_streams, "_current", lambda stream=stream: stream)
        assert cache.get("key", make) is make.return_value
    assert make.call_count == 1 and not first.wait_event.called
    second.wait_event.assert_called_once_with(first.record_event.return_value)


def test_a_capture_keeps_what_it_reads_and_caches_nothing_new(monkeypatch):
    cache = _streams.Cache(1)
    read = weakref.ref(cache.get("read", lambda: torch.ones(1)))
    with monkeypatch.context() as patch:
        patch.setattr(_streams, "is_capturing", lambda: True)
        assert cache.get("read", Mock()) is read() and cache.get("new", lambda: 1) == 1
        with pytest.raises(RuntimeError, match="make the same call once before the capture"):
            tensors.upload(np.arange(3) + 0.123, torch.device("cpu"))
    assert cache.get("new", lambda: 2) == 2 and read() is not None


def test_leaving_out_cudnn_turns_nothing_on():
    cuda = torch.backends.cuda
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]), attention._without_cudnn():
        assert (cuda.cudnn_sdp_enabled(), cuda.flash_sdp_enabled(), cuda.math_sdp_enabled()) == (False, False, True)


@pytest.mark.parametrize("name", [name for name in CASES if name != "lift"])
def test_tracing_with_features_on_a_device_and_geometry_on_the_host(name):
    function, features, geometry = CASES[name]
    shape = function(*features, *geometry).shape
    with FakeTensorMode() as mode:
        out = function(*(torch.empty(x.shape, device="meta") for x in features), *map(mode.from_tensor, geometry))
    assert (out.shape, out.device.type) == (shape, "meta")
