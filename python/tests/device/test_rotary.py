"""`rope`, `rope_attention` and URoPE on a device."""

import geoattn
import pytest
import torch
from checks import DEVICE, HALVES, check, kept
from geoattn._device.rotary import fused, groups
from support import cameras, mixed_cameras, normal, qkv, results, rig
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


def with_holes(depths):
    places = torch.arange(depths.shape[-1], device=depths.device)
    return depths.masked_fill(places % 5 == 1, 0).masked_fill(places % 7 == 2, torch.nan)


@pytest.mark.parametrize(("key_heads", "share"), [(1, 0.2), (2, 0.1), (3, 2.0)])
def test_lenses_depths_and_shared_heads_in_any_cut(backend, monkeypatch, key_heads, share):
    def attend(q, k, v, intrinsics, poses, depths):
        anchors, views = geoattn.Anchors([2, 7], plain_heads=2), mixed_cameras(intrinsics, poses)
        return geoattn.urope_attention(q, k, v, views, anchors, depths=with_holes(depths), base=9)

    monkeypatch.setattr(groups, "FEWEST_NUMBERS", 0)
    monkeypatch.setattr(groups, "_SHARE", share)
    intrinsics, poses = (x[:1] for x in wide_rig())
    check(attend, qkv((1, 6, 36, 10), (1, key_heads, 36, 10)), [intrinsics, poses, normal(1, 6, 36).abs() + 1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pixels_past_a_fisheyes_rim_land_on_themselves(backend, dtype):
    intrinsics, poses = rig(1, 1)
    intrinsics[..., :2, :2] /= 8

    def attend(*features):
        return geoattn.urope_attention(*features, cameras(intrinsics, poses, lens="fisheye", patches=(4, 3)), [3])

    check(attend, qkv((1, 1, 12, 8)), [], dtype)


def test_lift_takes_depths():
    def lifted(intrinsics, poses, depths):
        return geoattn.lift(
            mixed_cameras(intrinsics, poses), geoattn.Anchors([2], plain_heads=1), 3, depths=with_holes(depths)
        )

    with geoattn.backend("torch"):
        check(lifted, [], [*rig(1, 4), normal(2, 36).abs() + 1], torch.float64)


@pytest.mark.parametrize("bad", [-1.0, torch.inf])
def test_a_bad_depth_spoils_its_head_alone(backend, bad):
    depths, anchors = torch.ones(1, 3, 36), geoattn.Anchors([2], plain_heads=1)
    depths[0, 1:, 7] = bad
    features = [x.float().to(DEVICE) for x in qkv((1, 3, 36, 4))]
    out = geoattn.urope_attention(*features, mixed_cameras(*rig(1, 4)), anchors, depths=depths.to(DEVICE))
    assert out[0, 1].isnan().all() and out[0, ::2].isfinite().all()


@pytest.mark.parametrize("names", ["is_causal", "is_causal key_mask", "attn_mask", "is_causal key_mask attn_mask"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_masks_on_pairs(backend, monkeypatch, names, is_packed):
    monkeypatch.setattr(groups, "MOST_LOGITS", 3000)
    masks = {"is_causal": True, "key_mask": torch.arange(90) % 7 > 0, "attn_mask": normal(2, 80, 90) > -0.5}
    options = {name: masks[name] for name in names.split()} | {"key_positions": normal(90, 2, seed=5)}
    options |= {"offsets": [5, 80], "key_offsets": [21, 90]} if is_packed else {}
    features = qkv((80, 2, 6), (90, 1, 6)) if is_packed else qkv((1, 2, 80, 6), (1, 1, 90, 6))
    for dtype in [torch.float32] if backend == "triton" else [torch.float32, torch.float64]:
        check(lambda *x: geoattn.rope_attention(*x, **options), features, [normal(80, 2)], dtype)
