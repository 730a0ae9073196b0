"""`geoattn.compat`."""

import geoattn
import pytest
import torch
from geoattn.compat import PointceptAttention, URoPEDotProductAttention
from safetensors import safe_open
from support import SHARED, motions, normal, qkv, relative, rig


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
@pytest.mark.parametrize("name", ["basic", "d48_h16", "leaveout", "nonsquare", "ring", "single"])
@pytest.mark.parametrize("masked", [False, True])
def test_the_authors_vectors(name, masked):
    with safe_open(SHARED / f"vectors/urope_{name}.safetensors", "pt") as file:
        settings, names = file.metadata(), file.keys()
        given = {key: file.get_tensor(key) for key in names}
    whole = [
        "head_num",
        "head_dim",
        "patches_x",
        "patches_y",
        "image_width",
        "image_height",
        "group_size",
        "leaveout_head",
    ]
    depths = {key: float(settings[key]) for key in ("min_depth", "max_depth")}
    attention = URoPEDotProductAttention(**{key: int(settings[key]) for key in whole}, **depths)
    leaves = {key: given[key].requires_grad_() for key in ("q", "k", "v", "Ks")}
    leaves["twist"] = torch.zeros_like(given["grad_twist"], dtype=torch.float64, requires_grad=True)
    mask = {"attn_mask": torch.zeros(1, given["k"].shape[2])} if masked else {}
    poses = motions(leaves["twist"]) @ given["viewmats"].double()
    out = attention(given["q"], given["k"], given["v"], viewmats=poses, Ks=given["Ks"], **mask)
    out.backward(given["grad_out"])
    within = 2e-4 if name == "ring" else 2e-5
    assert relative(out, given["out"]) < within
    for key in "qkv" if name == "single" else leaves:
        entries = (..., [0, 1, 0, 1], [0, 1, 2, 2]) if key == "Ks" else ...
        assert relative(leaves[key].grad[entries], given["grad_" + key][entries]) < within, key


def attend(inputs=None, flip=(1, -1, -1, 1), axes="opengl", **options):
    """Two rigs of three views of six tokens."""
    intrinsics, poses = rig(2, 3)
    attention = URoPEDotProductAttention(2, 8, 3, 2, 48, 32, group_size=1, axes=axes)
    return attention(*inputs or qkv((2, 2, 18, 8)), torch.tensor(flip)[:, None] * poses, intrinsics, **options)


def test_opencv_axes():
    assert relative(attend(flip=(1, 1, 1, 1), axes="opencv"), attend()) < 1e-12


def test_masks_in_both_shapes():
    mask = normal(2, 1, 18, 18) > -0.5
    theirs = mask.unflatten(2, (3, 6)).transpose(1, 2).flatten(0, 1)
    assert torch.equal(attend(attn_mask=theirs), attend(attn_mask=mask))
    assert (
        relative(
            attend(attn_mask=torch.zeros(18, 18).masked_fill(~mask[0, 0], -torch.inf))[0], attend(attn_mask=mask)[0]
        )
        < 1e-12
    )
    assert relative(attend(attn_mask=mask), attend()) > 0.1


def test_causal_is_causal():
    assert torch.equal(attend(is_causal=True), attend(attn_mask=torch.ones(18, 18).tril().bool()))
    q, k, v = qkv((2, 2, 18, 8))
    v[:, :, 9] += 1
    changed = (attend([q, k, v], is_causal=True) != attend(is_causal=True)).any(-1)
    assert not changed[..., :9].any() and changed[..., 9:].all()


def test_ignored_frequencies_warn():
    with pytest.warns(UserWarning, match="`freq_base` and `freq_scale` are ignored"):
        URoPEDotProductAttention(4, 8, 3, 2, 48, 32, freq_base=10.0)


class Point(dict):
    """A dictionary with attributes, as Pointcept's is."""

    __getattr__, __setattr__ = dict.get, dict.__setitem__


def point(metres=0.02):
    voxels = (normal(200, 3) * 6).int()
    with torch.inference_mode():
        offset = torch.tensor([80, 200])
    return Point(feat=normal(200, 36).float().requires_grad_(), grid_coord=voxels, coord=voxels * metres, offset=offset)


@pytest.mark.parametrize(
    "extra",
    [
        {"enable_rpe": False, "enable_flash": True, "upcast_attention": False, "upcast_softmax": False},
        {"rope_freq": 100.0},
    ],
)
def test_pointcept_calls_it_as_its_own(extra):
    shared = {
        "patch_size": 1024,
        "qkv_bias": True,
        "qk_scale": None,
        "attn_drop": 0.0,
        "proj_drop": 0.0,
        "order_index": 1,
    }
    attention, given = PointceptAttention(channels=36, num_heads=2, **shared, **extra), point()
    assert attention(given) is given and given.feat.shape == (200, 36)
    given.feat.square().sum().backward()
    assert all(x.grad.abs().sum() > 0 for x in attention.parameters())
    assert torch.equal(attention(point(metres=0.32)).feat, given.feat)
    with pytest.raises(ValueError, match="no `grid_coord`"):
        attention(Point(feat=given.feat, offset=given.offset))


def test_softmax_weights_load_with_a_warning(recwarn):
    model, softmax = torch.nn.ModuleDict({"attn": PointceptAttention(36, 2)}), torch.nn.ModuleDict()
    softmax["attn"] = torch.nn.ModuleDict({"qkv": torch.nn.Linear(36, 108), "proj": torch.nn.Linear(36, 36)})
    model.load_state_dict(model.state_dict())
    assert not recwarn
    with pytest.warns(UserWarning, match="need retraining"):
        model.load_state_dict({**softmax.state_dict(), "attn.rpe.rpe_table": torch.zeros(3, 2)})
    assert torch.equal(model["attn"].qkv.weight, softmax["attn"]["qkv"].weight)
    assert model["attn"].mask.log_scale.exp().tolist() == pytest.approx([2, 16])
    with pytest.warns(UserWarning, match="`attn_drop` is ignored"):
        PointceptAttention(36, 2, attn_drop=0.1)


@pytest.mark.parametrize("mask", [geoattn.masks.Ball(1000.0), geoattn.masks.Gaussian(1e5)], ids=["ball", "gaussian"])
def test_softmax_under_a_wide_mask_is_the_pretrained_attention(mask, recwarn):
    pretrained = torch.nn.ModuleDict({"qkv": torch.nn.Linear(36, 108), "proj": torch.nn.Linear(36, 36)})
    attention, given = PointceptAttention(36, 2, qk_scale=0.7, attention="softmax", mask=mask), point()
    attention.load_state_dict({**pretrained.state_dict(), "rpe.rpe_table": torch.zeros(3, 2)})
    q, k, v = pretrained["qkv"](given.feat[80:]).view(120, 3, 2, 18).permute(1, 2, 0, 3)
    weights = (0.7 * q @ k.mT).softmax(-1)
    assert relative(attention.attention_weights(given, rows=[80])[0, :, 80:], weights[:, 0]) < 1e-4
    assert relative(attention(given).feat[80:], pretrained["proj"]((weights @ v).transpose(0, 1).flatten(1))) < 1e-4
    assert not recwarn


def test_pointcept_offers_the_layers_options():
    options = {"rope_freq": 100.0, "relative_rotary": True, "features": "elu", "key_heads": 1, "qk_norm": True}
    attention, moved = PointceptAttention(36, 2, **options), point()
    moved.grid_coord[:80] += 1000
    moved.offset = torch.tensor([200])
    assert relative(attention(moved).feat, attention(point()).feat) < 2e-3
    with pytest.raises(ValueError, match="`features` is given beside softmax"):
        PointceptAttention(36, 2, attention="softmax", features="elu")
    with pytest.raises(ValueError, match="`attention` is 'flash'"):
        PointceptAttention(36, 2, attention="flash")


def test_litepts_order_of_arguments():
    for attention in [
        PointceptAttention(36, 2, 1024, 50.0, False, None, 0.0, 0.25),
        PointceptAttention(36, 2, 1024, 50, qkv_bias=False, proj_drop=0.25),
    ]:
        assert attention.qkv.bias is None and attention.proj_drop.p == 0.25 and "base=50" in repr(attention.rotary)
    assert PointceptAttention(36, 2, 1024, False).rotary is None


def test_the_third_variants_rotation_is_at_coord_and_is_shaken_in_training():
    options = {"rope_base": 10, "shift_coords": 1.0, "jitter_coords": 1.2, "rescale_coords": 1.2}
    attention, litept = PointceptAttention(36, 2, 1024, **options), PointceptAttention(36, 2, 1024, rope_freq=10)
    litept.load_state_dict(attention.state_dict())
    assert not torch.equal(attention(point()).feat, attention(point()).feat)
    attention.eval()
    assert relative(attention(point(metres=1)).feat, litept(point()).feat) < 1e-6
    assert relative(attention(point(metres=0.1)).feat, litept(point()).feat) > 1e-2
    assert PointceptAttention(36, 2, rope_base=None, shift_coords=None).rotary is None


def test_favor_takes_the_logits_factor():
    usual, halved = (PointceptAttention(32, 2, qk_scale=scale, features=geoattn.Favor(8)) for scale in (None, 1 / 16))
    halved.load_state_dict(usual.state_dict())
    for weights in usual.qkv.parameters():
        weights.data[:64] /= 2
    feat = normal(200, 32).float()
    assert relative(*(layer(Point(point(), feat=feat)).feat for layer in (usual, halved))) < 1e-5
