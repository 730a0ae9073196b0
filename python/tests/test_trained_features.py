"""The promises on features and values like a trained network's, in the core and on the path that a device takes."""

import geoattn
import pytest
import torch
from geoattn import masks
from support import normal, qkv, relative

pytestmark = pytest.mark.parametrize("backend", ["rust", "torch"])


def slab(points, sides):
    return torch.rand(points, 3, generator=torch.Generator().manual_seed(0)).double() * torch.tensor(sides)


def check(backend, attend, features, parameters=(), tol=1e-3):
    """The output and every gradient, against float64."""

    def results(name, dtype):
        inputs = [x.clone().requires_grad_() for x in [*(x.float().to(dtype) for x in features), *parameters]]
        with geoattn.backend(name):
            out = attend(*inputs)
            return [out, *torch.autograd.grad(out, inputs, normal(*out.shape, seed=9).float().to(out))]

    errors = list(map(relative, results(backend, torch.float32), results("rust", torch.float64)))
    assert errors[0] <= tol and all(error <= 10 * tol for error in errors), errors


def gaussian(positions, **options):
    return lambda q, k, v, scale: geoattn.relflex_attention(q, k, v, positions, masks.Gaussian(scale), **options)


def scales(scale):
    return [torch.full((1, 3), scale).double()]


def test_sparse_queries_keep_their_gradient_beside_a_learned_scale(backend):
    q, k, v = qkv((1500, 1, 16), values=4)
    check(backend, gaussian(slab(1500, [10, 10, 1]), engine="grid"), [q - 2, k - 2, v], scales(2.0))


def test_features_that_vary_by_region(backend):
    positions, (q, k, v) = slab(1500, [30, 4, 1]), qkv((1500, 1, 16), values=4)
    kinds = normal(2, 4, 1, 16, seed=5)[:, (positions[:, 0] // 8).long()] - 0.7
    check(backend, gaussian(positions, engine="grid"), [kinds[0] + q / 10, kinds[1] + k / 10, v], scales(1.0))


@pytest.mark.parametrize("features", ["relu", geoattn.Favor(8)])
def test_values_with_a_large_mean(backend, features):
    positions, (q, k, v) = slab(600, [12, 12, 1]), qkv((600, 2, 8), values=4)
    options = {"offsets": [250, 250, 600], "tol": 1e-5, "features": features}
    check(backend, gaussian(positions, **options), [q, k, v + 1000], scales(2.0), 1e-5)
    for mask in [masks.Uniform(), masks.Spectral(normal(2, 3, 3) * 0.005, torch.ones(2, 3))]:
        stacked = [x.view(2, 300, 2, -1).transpose(1, 2) for x in (q, k, v + 1000)]

        def attend(*inputs, mask=mask):
            return geoattn.relflex_attention(*inputs, positions.view(2, 300, 3), mask, features=features, tol=1e-5)

        check(backend, attend, stacked, tol=1e-5)


@pytest.mark.parametrize(("engine", "height", "size"), [("pairs", 3.5, 1e4), ("grid", 3.0, 1e4), ("grid", 6.0, 1e8)])
def test_one_huge_value(backend, engine, height, size):
    positions, (q, k, v) = slab(1500, [40, 40, 0.2]), qkv((1500, 1, 16), values=4)
    positions[0], q[0], v[0] = torch.tensor([20, 20, height]), -1, v[0] * size
    check(backend, gaussian(positions, engine=engine), [q, k, v], scales(1.0))


def test_favor_is_scaled_in_each_cloud(backend):
    positions, (q, k, v) = slab(300, [20, 2, 2]), qkv((300, 2, 16), values=3)
    options = {"offsets": [100, 100, 300], "features": geoattn.Favor(21, 2), "tol": 1e-4}
    check(backend, gaussian(positions, **options), [4 * q, 4 * k, v], scales(1.0), 1e-4)
    with geoattn.backend(backend):
        inputs = [x.float() for x in (30 * q, 30 * k, 1 + 0 * v)]
        assert (geoattn.relflex_attention(*inputs, positions, masks.Uniform(), **options) - 1).abs().max() < 1e-5


def test_a_sum_that_fails_every_check_ends_exact(backend):
    """Each key has a twin with the opposite value, a hair away."""
    places = torch.arange(3000)
    positions, u = (places // 2 * 0.02 + places % 2 * 1e-3).double()[:, None], (1.0 - places % 2 * 2)[:, None, None]
    with geoattn.backend(backend):
        out = geoattn.fast_mult(u, positions, masks.Gaussian(1.0), tol=1e-5, engine="grid")
    assert (out - geoattn.fast_mult(u.double(), positions, masks.Gaussian(1.0))).abs().max() < 1e-5
