"""The layers' options, against their formulas written out densely in float64."""

import copy
import math
import re

import geoattn
import pytest
import torch
from geoattn import _core, masks
from geoattn.nn import RelFlexAttention, SoftmaxAttention, URoPEAttention
from support import assert_same, cameras, normal, relative, results, rig

GAUSSIANS = masks.Gaussian([1.0, 1.5, 2.0, 3.0])
WAVES = masks.Spectral(normal(4, 3, 3) * 0.01, normal(4, 3).abs() + 0.2, phases=normal(4, 3) * 0.1)
RELATIVE = {"relative_rotary": True, "features": "elu"}
LAYERS = {
    "relu": (RelFlexAttention, GAUSSIANS, {}),
    "turned": (RelFlexAttention, GAUSSIANS, {"rotary": "string", "features": "elu", "engine": "pairs"}),
    "favor": (RelFlexAttention, GAUSSIANS, {"features": geoattn.Favor(9, 1)}),
    "relative": (RelFlexAttention, GAUSSIANS, {"rotary": "string", **RELATIVE}),
    "waves": (RelFlexAttention, WAVES, {"rotary": "pointrope", **RELATIVE}),
    "softmax": (SoftmaxAttention, GAUSSIANS, {"rotary": "string", "scale": 0.3}),
    "ball": (SoftmaxAttention, masks.Ball(1.5), {}),
}
# The first cloud is empty, and the second too short for two extra tokens.
ENDS, KEY_ENDS = [0, 1, 21, 50], [3, 4, 30, 44]


def built(name, **options):
    torch.manual_seed(0)
    kind, mask, own = LAYERS[name]
    layer = kind(24, 4, mask, **{"key_heads": 2, "qk_norm": True, "tol": 1e-5, **own, **options})
    for key, weight in layer.named_parameters():
        weight.data += (0.002 if key == "mask.frequencies" else 0.1) * torch.randn_like(weight)
    return layer


def mask_between(mask, offsets):
    """`[H, queries, keys]`."""
    if isinstance(mask, masks.Ball):
        return (offsets.norm(dim=-1) <= mask.radius).double().expand(4, -1, -1)
    if isinstance(mask, masks.Spectral):
        angles = math.tau * torch.einsum("ijn,hsn->hijs", offsets, mask.frequencies) + mask.phases[:, None, None]
        return (angles.cos() * mask.weights[:, None, None]).sum(-1)
    return (-offsets.square().sum(-1) / mask.scale[:, None, None] ** 2 / 2).exp()


def features_of(features, q, k):
    if not isinstance(features, geoattn.Favor):
        return (x.relu() if features == "relu" else torch.nn.functional.elu(x) + 1 for x in (q, k))
    directions = torch.from_numpy(_core.favor_directions(features.count, 6, features.seed)).T
    of_keys = k @ directions - k.square().sum(-1, keepdim=True) / 2 / math.sqrt(6)
    of_queries = q @ directions + of_keys.amax(0).repeat_interleave(2, 0)
    return (of_queries - of_queries.amax(-1, keepdim=True)).exp(), (of_keys - of_keys.amax(0)).exp()


def dense(layer, x, at, context, keys_at, kept, extra):
    """One cloud's output and weights."""

    def heads(tokens, start, count, norm=None):
        part = layer.qkv(tokens)[:, start : start + 6 * count].unflatten(1, (count, 6))
        return part if norm is None else part * (part.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * norm.weight

    def products(q, k):
        return torch.einsum("ihd,jhd->hij", q, k.repeat_interleave(2, 1))

    is_extra = [torch.arange(len(x)) < extra[0], (torch.arange(len(context)) < extra[1])[kept]]
    context, keys_at = context[kept], keys_at[kept]
    q, k, v = heads(x, 0, 4, layer.q_norm), heads(context, 24, 2, layer.k_norm), heads(context, 36, 2)
    is_free, centre = is_extra[0][:, None] | is_extra[1], keys_at[~is_extra[1]].mean(0).nan_to_num()
    mask = mask_between(layer.mask(), at[:, None] - keys_at).where(~is_free, 1)

    def turn(q, k):
        centred = [(x - centre).where(~free[:, None], 0) for x, free in zip((at, keys_at), is_extra, strict=True)]
        return (q, k) if layer.rotary is None else layer.rotary(q, k, *centred)

    if isinstance(layer, SoftmaxAttention):
        weights = (products(q, k).where(is_free, products(*turn(q, k))) * (layer.scale or 6**-0.5)).exp() * mask
        weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-300)
    else:
        phi = (
            list(features_of(layer.features, *((q, k) if layer.relative_rotary else turn(q, k)))) if len(k) else (q, k)
        )
        weights = products(*phi).where(is_free, products(*turn(*phi))) if layer.relative_rotary else products(*phi)
        weights = weights * mask / ((products(*phi) * mask).sum(-1, keepdim=True) + 1e-6)
    return layer.proj(torch.einsum("hij,jhd->ihd", weights, v.repeat_interleave(2, 1)).flatten(1)), weights


def by_cloud(layer, x, at, ends, context, keys_at, key_ends, kept, extra):
    def spans(ends):
        return map(slice, [0, *ends], ends)

    pairs = [(a, b) for a, b in zip(spans(ends), spans(key_ends), strict=True) if a.stop > a.start]
    return torch.cat([dense(layer, x[a], at[a], context[b], keys_at[b], kept[b], extra)[0] for a, b in pairs])


def compare(layer, function, formula, inputs, within):
    exact_layer = copy.deepcopy(layer).double()
    leaves = [x.detach().to(torch.float32 if x.shape[-1] == 24 else x.dtype).requires_grad_() for x in inputs]
    got = results(lambda *x: function(layer, *x[: len(inputs)]), [*leaves, *layer.parameters()])
    leaves = [x.detach().double().requires_grad_() for x in leaves]
    exact = results(
        lambda *x: formula(exact_layer, *x[: len(inputs)]) + 0 * sum(y.nansum() for y in x),
        [*leaves, *exact_layer.parameters()],
    )
    assert_same(got, exact, within)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("backend", ["rust", "torch"])
@pytest.mark.parametrize("extra", [(0, 0), (1, 2)])
def test_cross_attention_of_packed_clouds(name, backend, extra):
    kept = torch.arange(44) % 5 != 0

    def function(layer, x, context, at, keys_at):
        options = {"key_positions": keys_at, "key_offsets": KEY_ENDS, "key_mask": kept, "extra_tokens": extra}
        with geoattn.backend(backend):
            return layer(x, at, ENDS, context=context, **options)

    def formula(layer, x, context, at, keys_at):
        return by_cloud(layer, x, at, ENDS, context, keys_at, KEY_ENDS, kept, extra)

    context = normal(44, 24, seed=1).where(kept[:, None], torch.nan)
    compare(built(name), function, formula, [normal(50, 24), context, normal(50, 3), normal(44, 3, seed=2)], 2e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_self_attention_of_stacked_clouds_with_extra_tokens(name):
    kept = torch.arange(50) % 7 != 6

    def formula(layer, x, at):
        x, at = x.flatten(0, 1), at.flatten(0, 1)
        return by_cloud(layer, x, at, [25, 50], x, at, [25, 50], kept, (2, 2)).view(2, 25, 24)

    def function(layer, x, at):
        return layer(x, at, key_mask=kept.view(2, 25), extra_tokens=2)

    # The points lie in map coordinates, and the extra tokens at the origin.
    positions = (normal(2, 25, 3) + 6e6).where(torch.arange(25)[:, None] >= 2, 0)
    compare(built(name), function, formula, [normal(2, 25, 24), positions], 2e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layers_weights_are_those_of_its_formula(name):
    layer, x, at, rows = built(name), normal(30, 24), normal(30, 3), [0, 7, -1]
    exact = dense(copy.deepcopy(layer).double(), x, at, x, at, torch.ones(30).bool(), (1, 1))[1]
    with torch.inference_mode():
        got = layer.attention_weights(x.float(), at, extra_tokens=1, rows=rows)
    assert relative(got, exact[:, rows].transpose(0, 1)) < 1e-4


@pytest.mark.parametrize("rotary", ["pointrope", "string"])
def test_the_relative_rotary_ignores_a_far_cluster_and_a_shift(rotary):
    x, at = normal(80, 24).float(), normal(80, 3) + (torch.arange(80)[:, None] >= 60) * 300
    layer, centred = built("relative", rotary=rotary), built("turned", rotary=rotary)
    assert relative(layer(x, at)[:60], layer(x[:60], at[:60])) < 1e-5
    assert relative(layer(x, at + 6e6), layer(x, at)) < 1e-5
    assert relative(centred(x, at)[:60], centred(x[:60], at[:60])) > 0.02
    layer.relative_rotary, layer.rotary, turned = False, None, layer(x, at)
    assert relative(turned, layer(x, at)) > 0.1


@pytest.mark.parametrize("name", ["relu", "favor", "relative", "softmax"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_with_large_row_sums(name, dtype):
    layer, x, at = built(name), normal(400, 24).float(), normal(400, 3) * 0.3
    layer.q_norm.weight.data *= 100 if name in ("relu", "relative") else 1
    with torch.autocast("cpu", dtype):
        out = layer(x, at, extra_tokens=1)
    out.square().sum().backward()
    assert out.dtype == dtype and relative(out, layer(x, at, extra_tokens=1)) < 0.02
    assert all(x.grad.isfinite().all() for x in layer.parameters())


@pytest.mark.parametrize("name", ["relative", "softmax"])
def test_every_option_compiles_whole(name):
    layer, x = built(name), normal(50, 24).float().requires_grad_()

    def attend(x):
        return layer(x, at, offsets, key_mask=kept, extra_tokens=2)

    at, offsets, kept = normal(50, 3), torch.tensor(ENDS), torch.arange(50) % 5 > 0
    assert_same(results(torch.compile(attend, fullgraph=True, backend="aot_eager"), [x]), results(attend, [x]), 1e-5)


def test_urope_takes_depths_grouped_heads_and_a_norm():
    torch.manual_seed(0)
    layer, views = URoPEAttention(32, 4, [2.0, 5.0], key_heads=2, qk_norm=True), cameras(*rig(1, 2), extra_tokens=1)
    x, depths = normal(1, 14, 32).float(), (normal(1, 14).abs() + 1).requires_grad_()
    assert [tuple(layer.state_dict()[key].shape) for key in ("qkv.weight", "q_norm.weight")] == [(64, 32), (8,)]
    q, k, v = (part.unflatten(-1, (-1, 8)).transpose(1, 2).double() for part in layer.qkv(x).split([32, 16, 16], -1))
    q, k = (part * (part.square().mean(-1, keepdim=True) + 1e-5).rsqrt() for part in (q, k))
    k, v = (part.repeat_interleave(2, 1) for part in (k, v))
    exact = geoattn.urope_attention(q, k, v, views, [2.0, 5.0], depths=depths)
    out = layer(x, views, depths=depths)
    assert relative(out, layer.proj(exact.transpose(1, 2).flatten(2).float())) < 1e-5
    assert torch.autograd.grad(out.square().sum(), depths)[0].any()
    weights = layer.attention_weights(x, views, depths=depths, rows=[0, 9])
    plain = geoattn.urope_attention(q, k, v, views, [2.0, 5.0], depths=depths, rotate_values=False)
    assert (weights > 0).all() and relative(weights.double() @ v, plain[:, :, [0, 9]]) < 1e-5


X, AT = normal(9, 24).float(), normal(9, 3)
REFUSALS = {
    "`key_heads` is 3": lambda: built("relu", key_heads=3),
    "`relative_rotary` is given without": lambda: built("relative", rotary=None),
    "`features` is 'relu'; expected 'elu'": lambda: built("relative", features="relu"),
    "`relative_rotary` has 130 channels": lambda: RelFlexAttention(
        130, 1, masks.Uniform(), rotary="string", **RELATIVE
    ),
    "`extra_tokens` is -1": lambda: built("relu")(X, AT, extra_tokens=-1),
    "`extra_tokens` is (1, 2, 3)": lambda: built("relu")(X, AT, extra_tokens=(1, 2, 3)),
    "`extra_tokens` is given beside": lambda: built("relu")(X, AT, extra_tokens=1, process_group=object()),
    "`positions` has shape [8, 3]; expected a row for each of the [9]": lambda: built("relu")(
        X, AT[1:], extra_tokens=1
    ),
    "`key_offsets` has 1 clouds": lambda: built("turned")(X, AT, [4, 9], context=X, key_positions=AT),
    "`offsets` is 5 at its end": lambda: built("relu")(X, AT, [4, 5], extra_tokens=1),
    "`features` has a count of 300": lambda: built("favor", features=geoattn.Favor(300))(X, AT, extra_tokens=1),
    "`mask` is Spectral": lambda: SoftmaxAttention(24, 4, WAVES),
    "`process_group` is given to softmax": lambda: built("ball")(X, AT, process_group=object()),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        REFUSALS[message]()
