"""Lenses, known depths, shared key heads and masks on pairs, on the CPU."""

import math

import geoattn
import pytest
import torch
from support import assert_same, cameras, mixed_cameras, normal, qkv, relative, results, rig
from torch.nn.functional import scaled_dot_product_attention

# Too small to drop anything, but it takes the path through PyTorch's attention.
NO_DROPOUT = 1e-300


def leaves(*tensors):
    return [x.clone().requires_grad_() for x in tensors]


def test_rays_pass_a_right_angle():
    intrinsics, pose = torch.tensor([[8.0, 0, 24], [0, 8, 16], [0, 0, 1]]), torch.eye(4)[None]
    pixel = torch.tensor([[24 + 6 * math.pi, 16]], dtype=torch.float64)
    fisheye = geoattn.lift(cameras(intrinsics, pose, lens="fisheye", pixels=pixel), [2**0.5], 1)
    panorama = geoattn.lift(cameras(None, pose, lens="panorama", pixels=torch.tensor([[42.0, 16]])), [2**0.5], 1)
    assert_same([fisheye.flatten(), panorama.flatten()], [torch.tensor([1.0, 0, -1])] * 2, 1e-14)


def test_a_panoramas_intrinsics_may_hold_anything():
    intrinsics, poses = rig(1, 4)
    exact = geoattn.lift(mixed_cameras(intrinsics, poses), [2], 1)
    intrinsics[:, 2] = 0
    for backend in ("rust", "torch"):
        with geoattn.backend(backend):
            got, by_intrinsics = results(lambda k: geoattn.lift(mixed_cameras(k, poses), [2], 1), leaves(intrinsics))
        assert relative(got, exact) < 1e-12 and not by_intrinsics[:, 2].any() and by_intrinsics.isfinite().all()


def test_pytorchs_attention_gives_the_same_on_a_mixed_rig():
    def attend(dropout_p):
        def function(q, k, v, intrinsics, poses, depths):
            views, anchors = mixed_cameras(intrinsics, poses), geoattn.Anchors([2, 7], plain_heads=2)
            return geoattn.urope_attention(q, k, v, views, anchors, depths=depths.relu(), dropout_p=dropout_p)

        return results(function, leaves(*qkv((2, 4, 36, 10), (2, 2, 36, 10)), *rig(1, 4), normal(2, 4, 36) + 1))

    assert_same(attend(NO_DROPOUT), attend(0), 1e-10)


def test_depths_come_in_any_layout():
    (q, k, v), views = qkv((2, 2, 12, 8)), cameras(*rig(2, 2))
    by_scene, packed = torch.tensor([[2.0, 3], [40, 50]]), [x.transpose(1, 2).flatten(0, 1) for x in (q, k, v)]
    out = geoattn.urope_attention(q, k, v, views, [1], depths=by_scene[..., None])
    for at, anchors in enumerate(by_scene):
        alone = cameras(*(x[at] for x in rig(2, 2)))
        assert (
            relative(out[at], geoattn.urope_attention(q[at, None], k[at, None], v[at, None], alone, anchors)[0]) < 1e-12
        )
    by_row = geoattn.urope_attention(*packed, views, [1], depths=by_scene.repeat_interleave(12, 0))
    assert relative(by_row, out.transpose(1, 2).flatten(0, 1)) < 1e-12
    sensed = torch.arange(24).view(2, 12) % 5
    exact = geoattn.urope_attention(*packed, views, [9], depths=sensed.double().masked_fill(sensed == 0, 9))
    for depths in (sensed, sensed.flatten(), sensed.numpy().astype("uint16"), sensed.half()):
        assert torch.equal(geoattn.urope_attention(*packed, views, [9], depths=depths), exact)
    with pytest.raises(ValueError, match=r"`depths` is -1\.0 for key 0"):
        geoattn.lift(views, [1], 1, depths=sensed - 1)


@pytest.mark.parametrize("dropout_p", [0, NO_DROPOUT])
@pytest.mark.parametrize("kind", ["causal", "booleans", "floats"])
def test_masks_on_pairs_are_pytorchs(kind, dropout_p):
    places, key_places, kept = (
        normal(2, 7, 2),
        normal(2, 9, 2, seed=5),
        (normal(2, 1, 7, 9) > 0) | torch.eye(7, 9).bool(),
    )

    def masks(bias):
        return {"is_causal": True} if kind == "causal" else {"attn_mask": kept if kind == "booleans" else bias}

    def ours(q, k, v, bias=None):
        return geoattn.rope_attention(q, k, v, places, key_positions=key_places, dropout_p=dropout_p, **masks(bias))

    def theirs(q, k, v, bias=None):
        q, k = geoattn.rope(q, places), geoattn.rope(k, key_places)
        return scaled_dot_product_attention(q, k, v, enable_gqa=True, **masks(bias))

    inputs = leaves(*qkv((2, 4, 7, 8), (2, 2, 9, 8), 3), *([normal(4, 7, 9)] if kind == "floats" else []))
    assert_same(results(ours, inputs), results(theirs, inputs), 1e-12)


def test_all_masks_hold_across_packed_clouds():
    def attend(attn_mask):
        masks = {"attn_mask": attn_mask, "is_causal": True, "key_mask": torch.arange(12) % 5 > 0}
        return results(lambda *x: geoattn.rope_attention(*x, normal(12, 3), offsets=[5, 12], **masks), inputs)

    inputs, kept = leaves(*qkv((12, 2, 6), (12, 1, 6))), normal(12, 12) > -0.5
    assert_same(attend(kept.expand(2, -1, -1)), attend(kept.double().log()), 1e-12)
    assert not attend(kept)[0][[0, 5]].any()
