"""`geoattn.nn`."""

import copy
import pickle

import geoattn
import pytest
import torch
from geoattn import masks
from geoattn.nn import RelFlexAttention, URoPEAttention
from support import cameras, normal, relative, rig

POINTS = normal(60, 3) * 2, torch.tensor([25, 60])
LAYERS = {
    "gaussian": lambda: RelFlexAttention(24, 2, masks.Gaussian(1.37), rotary="pointrope"),
    "poisson": lambda: RelFlexAttention(24, 2, masks.Poisson([[1.1, 2.3, 3.7]]), rotary="string"),
    "radial": lambda: RelFlexAttention(24, 2, masks.Radial.from_function(lambda r: (1 - r / 5) ** 2, 5.0)),
    "spectral": lambda: RelFlexAttention(24, 2, masks.Spectral.paper(2), features=geoattn.Favor(16)),
    "performer": lambda: RelFlexAttention(24, 2, masks.Uniform(), qkv_bias=False),
    "urope": lambda: URoPEAttention(24, 2, geoattn.Anchors.log(1.37, 9, 2)),
}


def apply(layer, dtype=torch.float32):
    if isinstance(layer, URoPEAttention):
        return layer(normal(2, 12, 24, dtype=dtype), cameras(*rig(2, 2)))
    return layer(normal(60, 24, dtype=dtype), *POINTS)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", LAYERS)
def test_every_parameter_learns_and_survives(name):
    layer = LAYERS[name]()
    before = copy.deepcopy(layer.state_dict())
    apply(layer).square().sum().backward()
    torch.optim.Adam(layer.parameters(), lr=0.01).step()
    assert not any(torch.equal(before[key], value) for key, value in layer.named_parameters())

    loaded = LAYERS[name]()
    loaded.load_state_dict(layer.state_dict())
    for restored in (loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(apply(restored), apply(layer))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_casting_keeps_the_geometry(name, dtype):
    layer = LAYERS[name]()
    cast = torch.nn.Sequential(copy.deepcopy(layer)).to(dtype)[0]
    for key, value in cast.state_dict().items():
        if key.startswith(("mask", "rotary")):
            assert torch.equal(value.float(), layer.state_dict()[key])
        else:
            assert value.dtype == dtype
    out = apply(cast, dtype)
    out.sum().backward()
    assert out.dtype == dtype and (name == "spectral" or relative(out, apply(layer)) < 0.03)


@pytest.mark.parametrize("name", LAYERS)
def test_autocast(name):
    with torch.autocast("cpu", torch.bfloat16):
        out = apply(layer := LAYERS[name]())
    out.sum().backward()
    assert out.dtype == torch.bfloat16 and all(x.grad.isfinite().all() for x in layer.parameters())


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_made_on_the_default_device(name):
    with torch.device("meta"):
        empty = LAYERS[name]()
    assert all(x.is_meta for x in empty.state_dict().values())
    layer = LAYERS[name]()
    empty.to_empty(device="cpu").load_state_dict(layer.state_dict())
    assert torch.equal(apply(empty), apply(layer))


def test_the_weights_have_their_names_and_meaning():
    layer = RelFlexAttention(24, 2, masks.Laplace(2.0))
    assert list(layer.state_dict()) == ["qkv.weight", "qkv.bias", "proj.weight", "proj.bias", "mask.log_scale"]
    assert layer.mask.log_scale.exp().tolist() == pytest.approx([2, 2])
    q, k, v = layer.qkv(normal(60, 24).float()).view(60, 3, 2, 12).unbind(1)
    out = geoattn.relflex_attention(q, k, v, POINTS[0], masks.Laplace(2.0), offsets=POINTS[1])
    assert relative(apply(layer), layer.proj(out.flatten(1))) < 1e-6
    assert not list(RelFlexAttention(24, 2, masks.Laplace(2.0), learn_mask=False).mask.parameters())


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_rotary_layers_ignore_where_each_cloud_is(name):
    layer, x, positions = LAYERS[name](), normal(2, 30, 24).float(), normal(2, 30, 3)
    moved = positions + torch.tensor([[[6e6, 0, 0]], [[0, -100, 3]]]).double()
    assert relative(layer(x.flatten(0, 1), moved.flatten(0, 1), [30, 60]), layer(x, positions).flatten(0, 1)) < 1e-5


def test_string_turns_by_an_orthogonal_matrix():
    rotary, q = LAYERS["poisson"]().rotary, normal(5, 2, 12).float()
    rotary.skew.data = normal(2, 12, 12).float()
    skew, eye = rotary.skew - rotary.skew.mT, torch.eye(12)
    expected = torch.einsum("hij,lhj->lhi", (eye - skew) @ (eye + skew).inverse(), q)
    assert relative(rotary(q, q, torch.zeros(5, 3))[0], expected) < 1e-5


def test_urope_attends_to_a_context_and_drops_only_in_training():
    layer, x, (intrinsics, poses) = URoPEAttention(24, 2, [3.0], dropout_p=0.5), normal(1, 12, 24).float(), rig(1, 2)
    both, last = cameras(intrinsics, poses), cameras(intrinsics[:, 1:], poses[:, 1:])
    assert not torch.equal(layer(x, both), layer(x, both))
    assert relative(layer.eval()(x[:, 6:], last, context=x, key_cameras=both), layer(x, both)[:, 6:]) < 1e-6


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_from_the_meta_device_resets_to_its_start(name):
    with torch.device("meta"):
        empty = LAYERS[name]()
    for module in empty.to_empty(device="cpu").modules():
        if [*module.parameters(recurse=False), *module.buffers(recurse=False)]:
            module.reset_parameters()
    for key, value in LAYERS[name]().state_dict().items():
        assert key.startswith(("qkv", "proj")) or torch.equal(empty.state_dict()[key], value)


@pytest.mark.parametrize("name", ["poisson", "radial", "spectral"])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adam, torch.optim.SGD])
def test_weight_decay_leaves_the_geometry_to_its_gradient(name, kind):
    """A copy of a layer under one group with decay takes the steps of one whose geometry is in a group without."""
    plain = LAYERS[name]()
    layer = copy.deepcopy(plain)
    geometry = {key: x for key, x in plain.named_parameters() if key.startswith(("mask", "rotary"))}
    rest = [x for key, x in plain.named_parameters() if key not in geometry]
    groups = [{"params": rest}, {"params": list(geometry.values()), "weight_decay": 0}]
    for module, weights in [(plain, groups), (layer, layer.parameters())]:
        optimiser = kind(weights, lr=0.01, weight_decay=0.5)

        def loss(module=module):
            module.zero_grad()
            apply(module).square().mean().backward()

        for _ in range(3):
            optimiser.step(loss)
    assert all(torch.equal(a, b) for a, b in zip(layer.parameters(), plain.parameters(), strict=True))
    assert [group["params"] for group in optimiser.state_dict()["param_groups"]] == [
        list(range(len(rest) + len(geometry)))
    ]
