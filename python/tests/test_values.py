"""The right numbers, against formulas written here in PyTorch, finite differences and float64."""

import math

import geoattn
import numpy as np
import pytest
import torch
from geoattn import _sdpa, masks
from support import CASES, assert_same, cameras, case, normal, qkv, relative, results, rig
from torch.nn.functional import scaled_dot_product_attention

SCALES = torch.tensor([0.5, 2.0]).double()
FREQUENCIES, WEIGHTS = normal(2, 4, 3) * 0.02, normal(2, 4).abs()


def bump(offsets):
    return (1 - (offsets / 3) ** 2).clamp(min=0).pow(4).prod(-1) * (1 + 0.3 * offsets[..., 0])


@pytest.mark.parametrize(
    ("mask", "formula"),
    [
        (masks.Gaussian(SCALES), lambda d: (-((d.norm(dim=-1) / SCALES[:, None, None]) ** 2) / 2).exp()),
        (masks.Laplace(1.5), lambda d: (-d.norm(dim=-1) / 1.5).exp()),
        (masks.Poisson([[1, 2, 3]]), lambda d: (1 + (d / torch.tensor([1, 2, 3])).square().sum(-1)) ** -2),
        (
            masks.Radial.from_function(lambda r: math.cos(r / 4 * math.pi / 2) ** 2, 4),
            lambda d: (d.norm(dim=-1).clamp(max=4) * math.pi / 8).cos() ** 2,
        ),
        (masks.Custom.from_function(bump, 3), bump),
        (
            masks.Spectral(FREQUENCIES, WEIGHTS),
            lambda d: torch.einsum(
                "hs,hsij->hij", WEIGHTS, (2 * math.pi * torch.einsum("hsn,ijn->hsij", FREQUENCIES, d)).cos()
            ),
        ),
        (masks.Uniform(), lambda d: torch.ones(d.shape[:2]).double()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_relflex_is_its_formula(mask, formula):
    (q, k, v), positions = qkv((300, 2, 9), values=5), normal(300, 3) + 6e6
    same_cloud = torch.block_diag(torch.ones(120, 120), torch.ones(180, 180))
    matrix = (formula(positions[:, None] - positions) * same_cloud).expand(2, -1, -1)
    weights = torch.einsum("ihd,jhd->hij", q.relu(), k.relu()) * matrix
    exact = torch.einsum("hij,jhd->ihd", weights / (weights.sum(-1, keepdim=True) + 1e-6), v)
    index = geoattn.PointIndex(positions, torch.tensor([0, 120, 300], dtype=torch.int32))
    assert relative(geoattn.relflex_attention(q.float(), k.float(), v.float(), index, mask), exact) < 1e-3
    assert relative(geoattn.fast_mult(v.float(), index, mask), torch.einsum("hij,jhd->ihd", matrix, v)) < 1e-3


def test_without_positions_it_is_pytorchs_attention():
    (q, k, v), mask = qkv((2, 3, 70, 9), (2, 3, 90, 9), 4), normal(2, 90) > 0
    got = geoattn.rope_attention(q.float(), k.float(), v.float(), None, key_mask=mask, scale=0.2)
    assert relative(got, scaled_dot_product_attention(q, k, v, mask[:, None, None], scale=0.2)) < 1e-6


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name):
    assert torch.autograd.gradcheck(*case(name, torch.float64), fast_mode=True)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 2e-5), (torch.float16, 3e-3), (torch.bfloat16, 2e-2)])
def test_every_type_matches_float64(name, dtype, within):
    function, inputs = case(name, dtype)
    got = results(function, inputs)
    assert [x.dtype for x in got[1:]] == [x.dtype for x in inputs] and (name == "lift" or got[0].dtype == dtype)
    assert_same(got, results(function, [x.detach().double().requires_grad_() for x in inputs]), within)


def test_packed_and_stacked_agree():
    stacked, positions, views = [x.float() for x in qkv((2, 2, 12, 8))], normal(2, 2, 12, 3), cameras(*rig(2, 2))

    def pack(x):
        return x.transpose(1, 2).flatten(0, 1)

    packed, mask = [pack(x) for x in stacked], masks.Laplace(1.0)
    got = geoattn.relflex_attention(*packed, pack(positions), mask, offsets=[12, 24])
    assert torch.equal(got, pack(geoattn.relflex_attention(*stacked, positions, mask)))
    assert torch.equal(
        geoattn.urope_attention(*packed, views, [3]), pack(geoattn.urope_attention(*stacked, views, [3]))
    )


def test_tokens_at_pixels():
    (intrinsics, poses), inputs = rig(1, 2), [x.float() for x in qkv((1, 2, 12, 8))]
    grid = torch.tensor([[x, y] for y in (8.0, 24.0) for x in (8.0, 24.0, 40.0)])
    exact = geoattn.urope_attention(*inputs, cameras(intrinsics, poses), [3])
    for pixels in (grid, [None, grid[None]]):
        assert relative(geoattn.urope_attention(*inputs, cameras(intrinsics, poses, pixels=pixels), [3]), exact) < 1e-6


# A probability this small drops nothing, but takes the path through PyTorch's attention.
NEVER = 1e-30


@pytest.mark.parametrize("rotate_values", [False, True])
def test_the_dropout_path_is_the_same_attention(rotate_values):
    def urope(p, q, k, v, intrinsics, poses):
        views, anchors = (
            cameras(intrinsics, poses, distortion=[-0.1, 0, 0, 0.01]),
            geoattn.Anchors([2, 7], plain_heads=1),
        )
        options = {"view_mask": normal(2, 3, 3) > -0.3, "key_mask": normal(2, 18) > -1, "rotate_values": rotate_values}
        return geoattn.urope_attention(q, k, v, views, anchors, dropout_p=p, base=30, **options)

    def rope(p, q, k, v, positions):
        options = {"key_mask": normal(13) > -1, "rotate_values": rotate_values}
        return geoattn.rope_attention(q, k, v, positions, offsets=[0, 6, 13], dropout_p=p, scale=0.3, **options)

    intrinsics, poses = rig(2, 3)
    poses[0, 1, :3, :3] = torch.tensor([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])
    for function, inputs in [
        (urope, [*qkv((2, 3, 18, 8)), intrinsics, poses]),
        (rope, [*qkv((13, 2, 6)), normal(13, 3)]),
    ]:
        leaves = [x.requires_grad_() for x in inputs]
        fused, unfused = (results(lambda *x, p=p, f=function: f(p, *x), leaves) for p in (0, NEVER))
        assert_same(unfused, fused, 1e-10)
        assert relative(function(0.5, *leaves), fused[0]) > 0.1


def test_a_query_with_no_key_gets_zeros_whatever_pytorch_gives(monkeypatch):
    def formula(q, k, v, mask, _, scale):
        """As PyTorch documents it, with NaN for such a query."""
        assert q.dim() == 4
        bias = torch.where(mask, 0, -torch.inf) if mask.dtype == torch.bool else mask
        return (q @ k.mT * (scale or q.shape[-1] ** -0.5) + bias).softmax(-1) @ v

    def rope(p, *x):
        return geoattn.rope_attention(*x, normal(9, 3), offsets=[4, 9], key_mask=torch.arange(9) > 5, dropout_p=p)

    def urope(p, *x):
        mask = torch.tensor([[False, False], [True, False]])
        return geoattn.urope_attention(*x, cameras(*rig(1, 2)), [3], view_mask=mask, dropout_p=p)

    monkeypatch.setattr(_sdpa, "scaled_dot_product_attention", formula)
    for function, inputs in [(rope, qkv((9, 2, 6))), (urope, qkv((1, 2, 12, 8)))]:
        leaves = [x.requires_grad_() for x in inputs]
        assert_same(*(results(lambda *x, p=p, f=function: f(p, *x), leaves) for p in (NEVER, 0)), 1e-10)
    out = _sdpa.attend(*qkv((1, 1, 2, 4)), torch.tensor([[-torch.inf, -torch.inf], [0, -torch.inf]]), 0, None)
    assert not out[0, 0, 0].any() and torch.equal(out[0, 0, 1], qkv((1, 1, 2, 4))[2][0, 0, 0])


def test_lists_of_tensors_keep_their_gradients():
    def product(u, scales, join):
        return geoattn.fast_mult(u, normal(9, 3), masks.Gaussian(join(list(scales))))

    def lifted(intrinsics, poses, join):
        return geoattn.lift(cameras(intrinsics, join(list(poses[0]))), [2], 1)

    for function, inputs in [(product, [normal(9, 2, 3), SCALES]), (lifted, rig(1, 2))]:
        leaves = [x.clone().requires_grad_() for x in inputs]
        assert_same(*(results(lambda *x, j=join, f=function: f(*x, j), leaves) for join in (list, torch.stack)))


@pytest.mark.parametrize("p", [0, 0.5])
def test_a_batch_of_no_clouds(p):
    assert geoattn.rope_attention(*qkv((0, 2, 6), values=3), normal(0, 3), offsets=[], dropout_p=p).shape == (0, 2, 3)


def test_a_reversed_array():
    assert masks.Gaussian(np.array([1.0, 2.0])[::-1]).scale.tolist() == [2, 1]


def test_the_default_type_changes_nothing():
    u, positions, mask, got = normal(50, 1, 3).float(), normal(50, 1), masks.Gaussian(1.0), []
    for dtype in (torch.bfloat16, torch.float32):
        torch.set_default_dtype(dtype)
        try:
            with geoattn.backend("torch"):
                out = geoattn.fast_mult(u, positions, mask, engine="grid", tol=1e-5)
            got.append(geoattn.nn.RelFlexAttention(18, 1, mask, rotary="string").rotary.frequencies)
        finally:
            torch.set_default_dtype(torch.float32)
        assert relative(out, geoattn.fast_mult(u.double(), positions, mask)) < 1e-5
    assert torch.equal(*got)


def test_proposed_anchors_split_the_points():
    points = torch.stack([torch.zeros(100), torch.zeros(100), torch.linspace(10, 20, 100)], 1)
    anchors = geoattn.Anchors.propose(cameras(rig(1, 1)[0], torch.eye(4)[None]), 2, points=points)
    assert anchors.depths == pytest.approx([12.5, 17.5], abs=0.1)
