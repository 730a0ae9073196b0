"""Softmax under a mask on a device, with inputs that defeat a cut-off by distance."""

from functools import partial

import geoattn
import pytest
import torch
from checks import DEVICE, check
from geoattn import _masked, masks
from geoattn._points import as_key_points, as_points
from support import assert_same, normal, qkv


def strip(count, length, seed=0):
    return (normal(count, 3, seed=seed).erf() + 1) * torch.tensor([length / 2, 0.5, 0.1])


def attend(mask, q, k, v, positions, *parameters, **options):
    return geoattn.softmax_attention(q, k, v, positions, mask(*parameters), **options)


@pytest.mark.parametrize(
    ("mask", "parameter"),
    [
        (masks.Laplace, torch.tensor([[0.3, 0.5, 0.2]])),
        (masks.Poisson, torch.tensor(0.4)),
        (partial(masks.Radial, reach=3.0), torch.tensor([1.0, 1, 0.5, 0, 0, 0, 0])),
        (partial(masks.Custom, reach=2.0), normal(5, 6).abs()),
    ],
)
def test_each_mask_with_its_gradients(backend, mask, parameter):
    function = partial(attend, mask, offsets=[3, 70], tol=1e-4)
    # The interpreter takes four times as long over a table of three axes.
    positions = strip(70, 9)[:, : 2 if parameter.shape == (5, 6) else 3] + 6e6
    check(function, qkv((70, 1, 5), values=3), [positions, parameter.double()], tol=1e-4)


@pytest.mark.parametrize(("large", "factor"), [(1, 60.0), (2, 1e12)])
def test_a_far_key_counts_if_its_logit_or_its_value_is_large(backend, large, factor):
    features = qkv((250, 1, 8))
    features[large][77] *= factor
    check(partial(attend, masks.Gaussian), features, [strip(250, 24), torch.ones(1).double()], tol=1e-3)


def test_tiles_that_cannot_count_are_left_out():
    from geoattn._device.torch_kernels import masked

    pairs, chunks = [], masked._chunks
    with pytest.MonkeyPatch.context() as patch, geoattn.backend("torch"):
        patch.setattr(masked, "_chunks", lambda *x: pairs.append(x[3].shape[1]) or chunks(*x))
        check(partial(attend, masks.Gaussian), qkv((1280, 1, 4)), [strip(1280, 200), torch.ones(1).double()], tol=1e-3)
    assert sum(pairs) < 3 * 20 * 5


@pytest.mark.parametrize("mask", [masks.Gaussian, masks.Laplace])
def test_queries_far_from_every_key_still_attend(backend, mask):
    def across(q, k, v, positions, key_positions, scale):
        return attend(mask, q, k, v, positions, scale, key_positions=key_positions)

    queries = strip(40, 4, seed=1) + torch.tensor([0, 0, 100.0]) * (torch.arange(40) % 3 == 0)[:, None]
    queries[7] = 1e4
    check(across, qkv((40, 1, 4), (100, 1, 4)), [queries, strip(100, 4), torch.tensor([0.5]).double()], tol=1e-3)


@pytest.mark.parametrize("step", [1.0, 0.1])
def test_a_ball_holds_the_points_on_its_edge(backend, step):
    voxels = torch.cartesian_prod(torch.arange(11.0), torch.arange(11.0)).double() * step
    check(partial(attend, lambda: masks.Ball(5 * step), positions=voxels), qkv((121, 1, 2)))


def test_log_sums_empty_rows_and_hidden_keys(backend):
    kept, features = torch.arange(90) % 4 > 0, qkv((30, 4, 3), (90, 2, 3))
    features[1][0] = features[2][4] = torch.nan

    def with_sums(mask, q, k, v, *scale):
        queries, keys = as_points(q, strip(30, 20, seed=1), [25, 30]), as_key_points(k, strip(90, 9), [90, 90])
        out = _masked.attend(q, k, v, queries, keys, mask(*scale), kept, 0.7, 1e-5, log_sums=True)
        assert out[25:, :, -1].isneginf().all()
        return out.nan_to_num(torch.nan, neginf=0)

    check(partial(with_sums, lambda: masks.Ball([1.0, 2.0, 0.5, 1.5])), features)
    check(partial(with_sums, masks.Laplace), features, [torch.tensor([1.0, 2.0, 0.5, 1.5]).double()])


def test_no_mask_is_plain_attention(backend):
    q, k, v = (x.float().to(DEVICE) for x in qkv((2, 2, 70, 4)))
    out = geoattn.softmax_attention(q, k, v, normal(70, 5), masks.Uniform())
    assert_same([out], [torch.nn.functional.scaled_dot_product_attention(q, k, v)], 2e-6)


@pytest.mark.parametrize(("tensor", "spoilt"), [(0, 4), (1, 600), (2, 150)])
def test_a_nan_shows_in_its_cloud_alone(backend, tensor, spoilt):
    features = [x.float().to(DEVICE) for x in qkv((160, 1, 4))]
    features[tensor][33, 0, 1] = torch.nan
    features = [x.requires_grad_() for x in features]
    out = geoattn.softmax_attention(*features, strip(160, 300), masks.Gaussian(1.0), offsets=[10, 160])
    assert out.isnan().sum() == spoilt and not out[:10].isnan().any()
    by_q, *others = torch.autograd.grad(out, features, torch.ones_like(out))
    assert by_q[33].isnan().all() and not any(gradient[:10].isnan().any() for gradient in (by_q, *others))
