"""All that is public, which must keep working. To add a line here is to make that promise."""

import inspect

import geoattn
import pytest
import torch
from geoattn import compat, masks, models, nn
from support import cameras, normal, rig

CLOUDS = "key_positions=None, offsets=None, key_offsets=None"
ROTARY = "base=100.0, wavelengths=None, frequencies=None"
SPACED = "near, far, count, *, plain_heads=0"
VIEWS = "key_cameras=None, view_mask=None, key_mask=None"
SOFTMAX = "base=100.0, rotate_values=True, scale=None, dropout_p=0.0"
HEADS = "qkv_bias=True, key_heads=None, qk_norm=False"
WEIGHTS = "self, *inputs, rows, **options"
ON_CLOUDS = (
    "self, x, positions, offsets=None, *, context=None, key_positions=None, key_offsets=None, key_mask=None, "
    "extra_tokens=0, process_group=None"
)

# `import geoattn` does not load these.
PROGRAMS = "eval", "hdf5", "selfcheck", "submit", "train"

SIGNATURES = {
    "Anchors": "depths, *, plain_heads=0",
    "Anchors.inverse": SPACED,
    "Anchors.log": SPACED,
    "Anchors.propose": "cameras, count, *, points=None, plain_heads=0",
    "Anchors.uniform": SPACED,
    "Cameras": "intrinsics, poses, size, patches, *, axes, pose, lens='pinhole', distortion=None, "
    "extra_tokens=0, pixels=None",
    "Cameras.from_projection": "matrices, size, patches, *, extra_tokens=0, pixels=None",
    "Cameras.to": "self, device",
    "Favor": "count, seed=0",
    "PointIndex": "positions, offsets=None",
    "PointIndex.to": "self, device",
    "attention_weights": "attention, q, k, *geometry, rows, **options",
    "backend": "name",
    "fast_mult": f"u, positions, mask, *, {CLOUDS}, key_mask=None, tol=0.001, engine='auto'",
    "lift": "cameras, anchors, heads, *, depths=None",
    "relflex_attention": f"q, k, v, positions, mask, *, {CLOUDS}, key_mask=None, features='relu', tol=0.001, "
    "engine='auto', process_group=None",
    "rope": f"x, positions, *, {ROTARY}",
    "rope_attention": f"q, k, v, positions, *, {CLOUDS}, key_mask=None, attn_mask=None, is_causal=False, {ROTARY}, "
    "rotate_values=False, scale=None, dropout_p=0.0",
    "softmax_attention": f"q, k, v, positions, mask, *, {CLOUDS}, key_mask=None, scale=None, tol=0.001",
    "urope_attention": f"q, k, v, cameras, anchors, *, depths=None, {VIEWS}, {SOFTMAX}, process_group=None",
    "masks.Ball": "radius",
    "masks.Custom": "table, reach",
    "masks.Custom.from_function": "f, reach, *, axes=3",
    "masks.Gaussian": "scale",
    "masks.Laplace": "scale",
    "masks.Mask": "",
    "masks.Poisson": "scale",
    "masks.Radial": "table, reach",
    "masks.Radial.from_function": "f, reach",
    "masks.Spectral": "frequencies, weights, *, phases=None, floor=0.01",
    "masks.Spectral.paper": "heads, *, axes=3, decay=1.0, seed=0",
    "masks.Uniform": "",
    "models.Examples": "task, data=(), *, preset=None, reading=None, **settings",
    "models.Examples.loss": "self, network, batch",
    "models.Examples.network": "self",
    "models.PointNetwork": "inputs, classes, *, targets=1, widths=(32, 64, 96, 128), blocks=(1, 1, 2, 2), "
    "attention='relflex', mask='gaussian', rotary='none', tol=0.01, extent=64.0, seed=0, ground=None",
    "models.PointNetwork.forward": "self, features, positions, offsets=None, *, cells=None, cell_sizes=None",
    "models.Renderer": "image_width, *, encoding='urope', width=64, layers=5, heads=4, expansion=2, "
    "mlp_width=None, qk_norm=False, patch=4, anchors=4, anchors_by='head'",
    "models.Renderer.forward": "self, images, intrinsics, poses, *, size=None, lens='pinhole', distortion=None",
    "models.evaluate": "network, data=(), *, reading=None",
    "models.label": "network, cloud, *, reading=None",
    "models.load": "run",
    "models.save": "network, run",
    "nn.RelFlexAttention": f"channels, heads, mask, *, {HEADS}, learn_mask=True, rotary=None, relative_rotary=False, "
    "axes=3, base=100.0, features='relu', tol=0.001, engine='auto'",
    "nn.RelFlexAttention.attention_weights": WEIGHTS,
    "nn.RelFlexAttention.forward": ON_CLOUDS,
    "nn.SoftmaxAttention": f"channels, heads, mask, *, {HEADS}, learn_mask=True, rotary=None, axes=3, base=100.0, "
    "scale=None, tol=0.001",
    "nn.SoftmaxAttention.attention_weights": WEIGHTS,
    "nn.SoftmaxAttention.forward": ON_CLOUDS,
    "nn.URoPEAttention": f"channels, heads, anchors, *, {HEADS}, {SOFTMAX}",
    "nn.URoPEAttention.attention_weights": WEIGHTS,
    "nn.URoPEAttention.forward": f"self, x, cameras, *, depths=None, context=None, {VIEWS}, process_group=None",
    "compat.PointceptAttention.attention_weights": WEIGHTS,
    "compat.PointceptAttention": "channels, num_heads, patch_size=None, qkv_bias=True, qk_scale=None, attn_drop=0.0, "
    "proj_drop=0.0, order_index=0, enable_rpe=False, enable_flash=True, upcast_attention=True, upcast_softmax=True, "
    "rope_base=None, shift_coords=None, jitter_coords=None, rescale_coords=None, "
    "*, rope_freq=None, attention='relflex', mask=None, **options",
    "compat.PointceptAttention.forward": "self, point",
    "compat.URoPEDotProductAttention": "head_num, head_dim, patches_x, patches_y, image_width, image_height, "
    "min_depth=2.0, max_depth=20.0, freq_base=100.0, freq_scale=1.0, group_size=4, leaveout_head=0, *, axes='opengl'",
    "compat.URoPEDotProductAttention.forward": "self, q, k, v, viewmats, Ks, *, attn_mask=None, dropout_p=0.0, "
    "is_causal=False, scale=None, enable_gqa=False",
}


def public(thing):
    inherited = set(dir(torch.nn.Module())) - {"forward"} if hasattr(thing, "state_dict") else ()
    return [name for name in dir(thing) if not name.startswith("_") and name not in (*inherited, *PROGRAMS)]


def callables(owner, prefix=""):
    for name in public(owner):
        member = getattr(owner, name)
        if callable(member):
            yield prefix + name, member
        if inspect.ismodule(member) or inspect.isclass(member):
            yield from callables(member, f"{prefix}{name}.")


def arguments(function):
    parameters = [x.replace(annotation=x.empty) for x in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))[1:-1]


@pytest.mark.parametrize("module", [geoattn, masks, models, nn, compat], ids=lambda module: module.__name__)
def test_no_name_leaks(module):
    assert public(module) == sorted(set(module.__all__) - {"__version__"})


def test_the_functions_and_their_arguments():
    found = dict(callables(geoattn))
    assert {name: arguments(function) for name, function in found.items()} == SIGNATURES
    assert [name for name, function in found.items() if not function.__doc__] == []


def test_the_attributes():
    layer = nn.RelFlexAttention(12, 2, masks.Spectral.paper(2), rotary="string")
    for thing, names in [
        (cameras(*rig(1, 2)), "view_tokens"),
        (geoattn.Anchors([1]), "depths plain_heads"),
        (geoattn.PointIndex(normal(2, 3)), "offsets positions"),
        (masks.Gaussian(1), "scale"),
        (masks.Radial([1, 0], 1), "reach table"),
        (masks.Spectral.paper(2), "floor frequencies phases weights"),
        (layer, "channels engine features heads k_norm key_heads mask proj q_norm qkv relative_rotary rotary tol"),
        (layer.mask, "frequencies phases weights"),
        (layer.rotary, "frequencies skew"),
        (
            nn.URoPEAttention(12, 2, [1]),
            "anchors base channels dropout_p heads k_norm key_heads proj q_norm qkv rotate_values scale",
        ),
    ]:
        assert [name for name in public(thing) if not inspect.ismethod(getattr(thing, name))] == names.split()


def test_geometry_describes_itself():
    assert repr(cameras(*rig(3, 2))) == "<Cameras: 3 × 2 views, 12 tokens a rig>"
    assert repr(geoattn.PointIndex(normal(9, 3), [4, 9])) == "<PointIndex: positions [9, 3] in 2 clouds>"
