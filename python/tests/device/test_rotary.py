"""`rope`, `rope_attention` and URoPE on a device."""

import geoattn
import pytest
import torch
from checks import DEVICE, HALVES, check, kept
from geoattn._device.rotary import fused, groups
from support import cameras, normal, qkv, results, rig
from torch.nn.attention import SDPBackend, sdpa_kernel

PATCHES = [(3, 2), (3, 2), (3, 2), (5, 3)]


def urope(q, k, v, intrinsics, poses, **options):
    views = cameras(intrinsics, poses, patches=PATCHES, distortion=[-0.1, 0, 0, 0.01], extra_tokens=1)
    return geoattn.urope_attention(q, k, v, views, geoattn.Anchors([2, 7], plain_heads=1), base=30, **options)


def wide_rig():
    """One view looks sideways, so that keys land behind it and beyond the clamp."""
    intrinsics, poses = rig(2, 4)
    poses[0, 1, :3, :3] = torch.tensor([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])
    return [intrinsics, poses]


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("rotate_values", [False, True])
def test_urope(backend, dtype, rotate_values):
    def attend(*inputs):
        return urope(*inputs, rotate_values=rotate_values)

    check(attend, qkv((2, 3, 37, 14), values=14 if rotate_values else 19), wide_rig(), dtype)


@pytest.mark.parametrize(
    "options",
    [
        {"view_mask": torch.ones(4, 4).tril(-1).bool()},
        {"view_mask": normal(2, 4, 4) > -0.3, "key_mask": normal(2, 37) > -1},
        {"key_mask": normal(2, 37) * torch.tensor([[0], [1]]) > 0},
    ],
    ids=["causal", "both", "keys"],
)
def test_masks(backend, options):
    check(lambda *inputs: urope(*inputs, **options), qkv((2, 3, 37, 8)), wide_rig())


@pytest.mark.parametrize("share", [0.01, 0.25, 0.6])
def test_any_cut_into_groups_is_the_same(backend, monkeypatch, share):
    monkeypatch.setattr(groups, "FEWEST_NUMBERS", 0)
    monkeypatch.setattr(groups, "_SHARE", share)
    check(urope, qkv((2, 3, 37, 8)), wide_rig())


def test_an_unfused_attention_is_cut_and_repeated(monkeypatch):
    monkeypatch.setattr(groups, "MOST_LOGITS", 150)
    with geoattn.backend("torch"), sdpa_kernel(SDPBackend.MATH):
        check(urope, qkv((2, 3, 37, 8)), wide_rig(), torch.float64)
        out = geoattn.rope_attention(*(x.float().to(DEVICE) for x in qkv((1, 1, 300, 8))), None)
        assert kept(out).graphs == [None]


def test_attention_runs_once_and_no_copy_is_kept(backend, monkeypatch):
    sizes, attention = [], fused.scaled_dot_product_attention
    monkeypatch.setattr(groups, "FEWEST_NUMBERS", 0)
    monkeypatch.setattr(
        fused, "scaled_dot_product_attention", lambda *x, **o: sizes.append(x[1].numel()) or attention(*x, **o)
    )
    inputs = [x.float().to(DEVICE).requires_grad_() for x in qkv((2, 2, 48, 8))]
    out = results(lambda *x: geoattn.urope_attention(*x, cameras(*rig(2, 8)), [3]), inputs)[0]
    assert sum(sizes) == 8 * inputs[1].numel() and max(sizes) <= inputs[1].numel()
    graphs = kept(out).graphs
    assert {storage.nbytes() for graph in graphs for storage in graph._storages} == {0}


def test_a_far_origin_and_the_authors_class(backend):
    intrinsics, poses = rig(1, 2)
    far = poses.clone()
    far[..., :3, 3] -= poses[..., :3, :3] @ torch.tensor([5e6, -3e6, 1e3]).double()
    check(lambda *x: geoattn.urope_attention(*x, cameras(intrinsics, far), [3]), qkv((1, 2, 12, 8)))
    theirs = geoattn.compat.URoPEDotProductAttention(3, 8, 3, 2, 48, 32, group_size=1, leaveout_head=1)
    check(theirs, qkv((1, 3, 12, 8)), [poses, intrinsics])


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_rope_far_from_the_origin(backend, dtype):
    check(
        lambda x, at: geoattn.rope(x[..., ::2], at, wavelengths=(0.5, 40)),
        [normal(70, 3, 46)],
        [normal(70, 3) + 6e6],
        dtype,
    )


def test_learned_frequencies_across_ragged_clouds(backend):
    def attend(q, k, v, places, key_places, frequencies):
        options = {"offsets": [3, 3, 40, 45], "key_offsets": [0, 9, 70, 71], "key_mask": normal(71) > -1}
        return geoattn.rope_attention(
            q, k, v, places, key_positions=key_places, frequencies=frequencies, scale=0.4, **options
        )

    check(attend, qkv((45, 2, 7), (71, 2, 7), 3), [normal(45, 2) + 6e6, normal(71, 2, 2) + 6e6, normal(1, 3, 2)])


def test_plain_attention(backend):
    check(lambda *x: geoattn.rope_attention(*x, None, key_mask=normal(2, 9) > 0), qkv((2, 3, 7, 5), (2, 3, 9, 5), 4))


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_ragged_clouds_of_several_tiles(backend, dtype):
    def attend(q, k, v):
        options = {"offsets": [0, 130, 131, 200], "key_offsets": [5, 75, 75, 210], "key_positions": normal(210, 3)}
        return geoattn.rope_attention(q, k, v, normal(200, 3), **options)

    check(attend, qkv((200, 2, 14), (210, 2, 14), 19), [], dtype)


def test_keys_that_are_masked_out_may_hold_anything(backend):
    (q, k, v), mask = (x.float().to(DEVICE) for x in qkv((2, 2, 150, 6))), (torch.arange(150) > 100).to(DEVICE)
    spoilt = [x.masked_fill(~mask[:, None], torch.nan).requires_grad_() for x in (k, v)]
    out = geoattn.rope_attention(q, *spoilt, normal(150, 3), key_mask=mask)
    assert torch.equal(out, geoattn.rope_attention(q, k, v, normal(150, 3), key_mask=mask))
    assert all(x.isfinite().all() for x in torch.autograd.grad(out.sum(), spoilt))
