"""A layer only launches kernels: it never waits for the device, and uploads nothing that grows with the cloud.

CPU tensors stand in for a device's, and the kernels are counted rather than started.
"""

from types import SimpleNamespace

import geoattn
import numpy as np
import pytest
import torch
from geoattn import _backend, masks
from geoattn.compat import PointceptAttention
from geoattn.nn import RelFlexAttention, SoftmaxAttention, URoPEAttention
from geoattn.selfcheck.inputs import room
from geoattn.selfcheck.watch import count_work
from support import SHARED, cameras, normal, rig

pytest.importorskip("triton")

SCAN = SHARED / "data/segmentation/semantickitti/sequences/00/velodyne/000000.bin"


@pytest.fixture(autouse=True)
def _as_on_a_device(monkeypatch):
    monkeypatch.setattr(_backend, "_obstacle", lambda _: None)
    with geoattn.backend("triton"):
        yield


def step(layer, x, *geometry, leaves=(), **options):
    x = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(layer(x, *geometry, **options), [x, *layer.parameters(), *leaves], x)


def on_a_new_cloud(layer, positions, dtype=torch.float32):
    """The work of a layer that has already met another cloud, and whose weights have changed since."""
    for points in (positions[: len(positions) // 2], positions):
        index = geoattn.PointIndex(points, torch.tensor([len(points) // 3, len(points)]))
        work = count_work(step(layer, torch.zeros(len(points), layer.channels, dtype=dtype), index))
        for weights in layer.parameters():
            weights.data *= 1.01
    return work


@pytest.mark.skipif(not SCAN.exists(), reason="needs the shared scan")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_learned_gaussians_on_a_real_scan(dtype):
    positions = torch.from_numpy(np.fromfile(SCAN, np.float32).reshape(-1, 4)[:, :3])
    work = on_a_new_cloud(RelFlexAttention(32, 2, masks.Gaussian([0.2, 3.2])).to(dtype), positions, dtype)
    assert len(positions) > 100_000 and "_translate" in work.kernels
    assert work.waits == [] and work.uploaded < 64_000 and len(work.kernels) + len(work.operations) <= 40


LAYERS = {
    "laplace": lambda: RelFlexAttention(32, 2, masks.Laplace([[2, 3, 4]]), features="elu"),
    "poisson": lambda: RelFlexAttention(32, 2, masks.Poisson(4), features=geoattn.Favor(8)),
    "radial": lambda: RelFlexAttention(32, 2, masks.Radial(torch.ones(9), 9)),
    "custom": lambda: RelFlexAttention(32, 2, masks.Custom(torch.ones(5, 5, 5), 9)),
    "spectral": lambda: RelFlexAttention(32, 2, masks.Spectral.paper(2)),
    "uniform": lambda: RelFlexAttention(32, 2, masks.Uniform(), rotary="pointrope"),
    "string": lambda: RelFlexAttention(32, 2, masks.Gaussian(4), rotary="string"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_every_mask(name):
    work = on_a_new_cloud(LAYERS[name](), room(20_000, 0))
    # A table's reach has no gradient, so on the CPU it counts as the host's, and is read.
    assert work.waits == [] or (name in ("radial", "custom") and work.waits == ["cpu", "numpy"])
    assert work.kernels and work.uploaded < 64_000


@pytest.mark.parametrize("kind", [RelFlexAttention, SoftmaxAttention])
def test_every_option(kind):
    options = {"relative_rotary": True, "features": "elu"} if kind is RelFlexAttention else {}
    layer = kind(32, 2, masks.Gaussian(4), key_heads=1, qk_norm=True, rotary="pointrope", **options)
    index, kept = geoattn.PointIndex(room(20_000, 0)), torch.arange(20_000) % 3 > 0
    run = step(layer, torch.zeros(20_000, 32), index, key_mask=kept, extra_tokens=2)
    count_work(run)
    work = count_work(run)
    assert work.waits == [] and work.uploaded < 64_000


def test_building_an_index_waits_once():
    positions = normal(50_000, 3).float()
    work = count_work(lambda: geoattn.PointIndex(positions))
    assert len(work.waits) == 1 and work.uploaded < 1000


def test_the_layers_of_a_stage_share_its_index():
    voxels, layers = room(5000, 0), [PointceptAttention(32, 2, rope_freq=100.0) for _ in range(2)]
    point = SimpleNamespace(feat=torch.zeros(5000, 32), grid_coord=voxels, offset=torch.tensor([2000, 5000]))
    first, second = (count_work(lambda layer=layer: layer(point)) for layer in layers)
    assert "sort" in first.operations and "sort" not in second.operations and second.waits == []


@pytest.mark.parametrize("is_masked", [False, True])
def test_urope_with_learned_cameras(is_masked):
    matrices, layer = [x.requires_grad_() for x in rig(2, 3)], URoPEAttention(16, 2, [2.0, 5.0])
    options = {"key_mask": normal(2, 3 * 24 * 16) > 0} if is_masked else {}
    for _ in range(2):
        views = cameras(*matrices, patches=(24, 16), distortion=[-0.1, 0, 0, 0])
        work = count_work(step(layer, torch.zeros(2, 3 * 24 * 16, 16), views, leaves=matrices, **options))
    assert work.waits == [] and work.uploaded < 1000


def test_a_ragged_batch_is_one_call():
    index, x = geoattn.PointIndex(normal(3000, 3), list(range(30, 3001, 30))), torch.zeros(3000, 2, 12).requires_grad_()
    frequencies, mask = normal(2, 6, 3).requires_grad_(), normal(3000) > 0

    def attend():
        out = geoattn.rope_attention(x, x, x, index, key_mask=mask, frequencies=frequencies)
        torch.autograd.grad(out, [x, frequencies], out)

    count_work(attend)
    work = count_work(attend)
    assert work.waits == [] and [work.kernels.count(x) for x in ("_attend", "_pull_queries", "_pull_keys")] == [1] * 3


def test_the_count_sees_what_it_looks_for():
    x = torch.ones(9)
    work = count_work(lambda: (x.sum().item(), x[x > 0], x.tolist(), torch.from_numpy(np.ones(100))))
    assert work.waits == ["_local_scalar_dense", "index", "tolist"] and work.uploaded == 800


def test_the_fallback_takes_few_operations():
    layer, positions = RelFlexAttention(16, 1, masks.Gaussian(3.0)), room(20_000, 0)
    with geoattn.backend("torch"):
        work = count_work(step(layer, normal(20_000, 16).float(), geoattn.PointIndex(positions)))
    assert len(work.operations) < 3000
