"""Bad input gets an error that names the argument."""

import re

import geoattn
import pytest
import torch
from geoattn import masks
from support import cameras, normal, rig

X, POSITIONS, MASK = normal(12, 2, 8).float(), normal(12, 3), masks.Gaussian(1)
STACKED, (INTRINSICS, POSES) = normal(1, 2, 12, 8).float(), rig(1, 2)
LEAF = torch.ones(4, requires_grad=True)


def relflex(q=X, positions=POSITIONS, mask=MASK, **options):
    return geoattn.relflex_attention(q, X, X, positions, mask, **options)


def urope(anchors=(2,), x=STACKED, **options):
    return geoattn.urope_attention(x, x, x, cameras(INTRINSICS, POSES), anchors, **options)


VALUES = {
    "`offsets` is 7 at its end; expected cumulative ends, rather than counts": lambda: relflex(offsets=[5, 7]),
    "`offsets` is 4 at [1], after 8": lambda: geoattn.PointIndex(POSITIONS, [8, 4]),
    "`offsets` is -1": lambda: relflex(offsets=[-1, 12]),
    "`offsets` is given beside a PointIndex": lambda: relflex(positions=geoattn.PointIndex(POSITIONS), offsets=[12]),
    "`offsets` is given with [B, H, L, D]": lambda: geoattn.fast_mult(STACKED, POSITIONS, MASK, offsets=[12]),
    "`key_offsets` is 3 at its end": lambda: relflex(key_positions=POSITIONS + 1, key_offsets=[3]),
    "`key_offsets` is given without": lambda: relflex(key_offsets=[12]),
    "`positions` is NaN at [0, 0]": lambda: relflex(positions=POSITIONS * torch.nan),
    "`positions` has shape [12]": lambda: relflex(positions=POSITIONS[:, 0]),
    "`q` has shape [5, 2, 8]; expected [12, H, D]": lambda: relflex(q=X[:5]),
    "`k` has shape [12, 2, 8]; expected [L, H, D] or": lambda: relflex(q=STACKED),
    "`tol` is 0.1": lambda: relflex(tol=0.1),
    '`engine` is "fft"': lambda: relflex(engine="fft"),
    '`features` is "tanh"': lambda: relflex(features="tanh"),
    "`count` is -1": lambda: relflex(features=geoattn.Favor(-1)),
    "`scale` is 0.0": lambda: masks.Gaussian(0),
    "`scale` has 3 heads": lambda: relflex(mask=masks.Laplace([1, 2, 3])),
    "`weights` has shape [3]": lambda: masks.Spectral(normal(1, 3, 3), normal(3)),
    "`reach` asks for a gradient": lambda: masks.Radial(torch.ones(9), LEAF),
    "`table` is -1.0": lambda: masks.Custom(-torch.ones(9, 9), 1),
    "`f` takes [49, 1] to [49, 1]": lambda: masks.Custom.from_function(torch.exp, [1.0]),
    "`x` has 4 channels a head": lambda: geoattn.rope(X[..., :4], POSITIONS),
    "`key_mask` has shape [12, 1]": lambda: urope(key_mask=torch.ones(12, 1).bool()),
    "`view_mask` has shape [3, 3]": lambda: urope(view_mask=torch.ones(3, 3).bool()),
    "`anchors` has 3 depths": lambda: urope([1, 2, 3]),
    "`depths` is -2.0": lambda: urope([-2]),
    "`depths` asks for a gradient": lambda: urope(LEAF),
    "`near` asks for a gradient": lambda: geoattn.Anchors.log(LEAF[0], 9, 2),
    "`depths` asks for a gradient, which": lambda: urope([LEAF[0]]),
    "`scale` asks for a gradient": lambda: urope(scale=LEAF[0]),
    "`scale` asks for a gradient, which": lambda: geoattn.rope_attention(X, X, X, None, scale=LEAF[0]),
    "`base` asks for a gradient": lambda: urope(base=LEAF[0]),
    "`base` asks for a gradient, which": lambda: geoattn.rope(X, POSITIONS, base=LEAF[0]),
    "`wavelengths` asks for a gradient": lambda: geoattn.rope(X, POSITIONS, wavelengths=(LEAF[0], 9)),
    "`floor` asks for a gradient": lambda: masks.Spectral(normal(1, 3, 3), normal(1, 3), floor=LEAF[0]),
    "`f` is -1.0": lambda: masks.Radial.from_function(lambda _: -1, 2),
    "`k` has shape [12, 2, 8]": lambda: geoattn.rope_attention(X[:, :1], X, X, POSITIONS, dropout_p=0.1),
    "`attn_mask` has shape [3, 12, 12]": lambda: geoattn.rope_attention(X, X, X, None, attn_mask=torch.ones(3, 12, 12)),
    "`depths` has shape [1, 11]": lambda: urope(depths=torch.ones(1, 11)),
    "`lens` is 'FOV'": lambda: cameras(INTRINSICS, POSES, lens=["pinhole", "FOV"]),
    "`lens` has 1 entries": lambda: cameras(INTRINSICS, POSES, lens=["fisheye"]),
    "expected a fisheye's k1 k2 k3 k4": lambda: cameras(INTRINSICS, POSES, lens="fisheye", distortion=[0.1] * 5),
    "expected zeros for a panorama": lambda: cameras(None, POSES, lens="panorama", distortion=[0.1] * 4),
    "`scale` is -1.0": lambda: urope(scale=-1, dropout_p=0.1),
    "`far` is 1.0": lambda: geoattn.Anchors.uniform(2, 1, 4),
    "`dropout_p` is 2": lambda: urope(dropout_p=2),
    "`q` has shape [1, 2, 5, 8]; expected a row for each of the 12": lambda: urope(x=STACKED[:, :, :5], dropout_p=0.1),
    "`poses` is 1.1e-1 from rigid": lambda: cameras(INTRINSICS, POSES * torch.tensor([1.1001, 1, 1, 1])),
    "`pose` is 'projection'": lambda: cameras(INTRINSICS, POSES, pose="projection"),
    "`matrices` is NaN": lambda: geoattn.Cameras.from_projection(POSES * torch.nan, (48, 32), (3, 2)),
    "`intrinsics` has shape [3, 3, 3]": lambda: cameras(rig(1, 3)[0][0], POSES),
    "`axes` is 'blender'": lambda: cameras(INTRINSICS, POSES, axes="blender"),
    "`patches` is 0": lambda: cameras(INTRINSICS, POSES, patches=(0, 2)),
    "`size` is 48; expected two numbers": lambda: cameras(INTRINSICS, POSES, size=48),
    "`distortion` asks for a gradient": lambda: cameras(INTRINSICS, POSES, distortion=LEAF),
    "`distortion` has 3 coefficients": lambda: cameras(INTRINSICS, POSES, distortion=[0, 0, 0]),
    "`axes` is 0": lambda: geoattn.nn.RelFlexAttention(12, 2, MASK, rotary="string", axes=0),
    "`channels` is 10": lambda: geoattn.nn.RelFlexAttention(10, 4, MASK),
}
TYPES = {
    "`q` is torch.int64": lambda: relflex(q=X.long()),
    "`k` is torch.float32; expected torch.float16": lambda: relflex(q=X.half()),
    "`offsets` is torch.float32": lambda: relflex(offsets=[12.0]),
    "`positions` is NoneType": lambda: relflex(positions=None),
    "`scale` is list": lambda: masks.Gaussian([[1, 2], [3]]),
    "`mask` is float": lambda: relflex(mask=1.0),
    "`mask` is Mask": lambda: relflex(mask=masks.Mask()),
    "`intrinsics` is None": lambda: cameras(None, POSES),
    "`key_mask` is torch.float32": lambda: urope(key_mask=torch.zeros(1, 12)),
    "`attn_mask` is torch.int64": lambda: geoattn.rope_attention(X, X, X, None, attn_mask=torch.ones(12, 12).long()),
    "`cameras` is Tensor": lambda: geoattn.lift(POSES, [1], 1),
    "'axes' and 'pose'": lambda: geoattn.Cameras(INTRINSICS, POSES, (48, 32), (3, 2)),
}


@pytest.mark.parametrize("message", [*VALUES, *TYPES])
def test_refusal(message):
    with pytest.raises(ValueError if message in VALUES else TypeError, match=re.escape(message)):
        (VALUES | TYPES)[message]()
