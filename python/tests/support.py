"""Inputs, and a call of every operator with every tensor that has a gradient."""

import subprocess
import sys
from pathlib import Path

import geoattn
import torch
from geoattn import masks

SHARED = Path(__file__).parents[3] / "shared"


def normal(*shape, seed=0, dtype=torch.float64):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def relative(got, exact):
    assert got.shape == exact.shape
    return float((got.detach().double() - exact.detach().double()).norm() / exact.detach().double().norm().clamp(1e-30))


def motions(twists):
    """exp(ξ^) for twists `[..., 6]`, translation first."""
    x, y, z, a, b, c = twists.unbind(-1)
    zero = torch.zeros_like(x)
    rows = [zero, -c, b, x, c, zero, -a, y, -b, a, zero, z, zero, zero, zero, zero]
    return torch.matrix_exp(torch.stack(rows, -1).unflatten(-1, (4, 4)))


def rig(rigs, views, seed=0):
    """Intrinsics and poses for images of 48 × 32."""
    intrinsics = torch.tensor([[40.0, 0, 24], [0, 42, 16], [0, 0, 1]]).double().repeat(rigs, views, 1, 1)
    intrinsics[..., :2, :] += normal(rigs, views, 2, 3, seed=seed).triu()
    return intrinsics, motions(normal(rigs, views, 6, seed=seed + 1) * 0.15)


def cameras(intrinsics, poses, **options):
    options = {"size": (48, 32), "patches": (3, 2), "axes": "opencv", "pose": "world_to_camera", **options}
    return geoattn.Cameras(intrinsics, poses, **options)


def mixed_cameras(intrinsics, poses, **options):
    """A distorted pinhole, a fisheye of 200°, a panorama, and a fisheye whose corners lie past its fold: 36 tokens."""
    lenses = ["pinhole", "fisheye", "panorama", "fisheye"]
    distortion = [[-0.1, 0.01, 0.003, 0.002], [-0.03, 0.01, -0.001, 0.0001], [0] * 4, [-1 / 12, 0, 0, 0]]
    widening = torch.tensor([[1, 1, 1], [0.33, 0.33, 1], [1, 1, 1], [0.3, 0.3, 1]]).to(intrinsics)[:, None]
    options = {"patches": [(3, 2), (4, 3), (5, 2), (4, 2)], "lens": lenses, "distortion": distortion, **options}
    return cameras(intrinsics * widening, poses, **options)


def qkv(queries, keys=None, values=None):
    keys = keys or queries
    return [normal(*queries, seed=1), normal(*keys, seed=2), normal(*keys[:-1], values or keys[-1], seed=3)]


def _gaussian(q, k, v, positions, scale):
    return geoattn.relflex_attention(q, k, v, positions, masks.Gaussian(scale), offsets=[0, 5, 13], features="elu")


def _spectral(q, k, v, positions, key_positions, frequencies, weights, phases):
    mask = masks.Spectral(frequencies, weights, phases=phases)
    return geoattn.relflex_attention(
        q, k, v, positions, mask, key_positions=key_positions, features=geoattn.Favor(9, 1)
    )


def _grouped(q, k, v, positions, scale):
    mask = torch.arange(13) % 3 > 0
    return geoattn.relflex_attention(q, k, v, positions, masks.Laplace(scale), offsets=[1, 5, 13], key_mask=mask)


def _masked(q, k, v, positions, scale):
    kept = torch.arange(13) % 4 > 0
    return geoattn.softmax_attention(q, k, v, positions, masks.Gaussian(scale), offsets=[0, 5, 13], key_mask=kept)


def _fast_mult(u, positions, key_positions, table):
    return geoattn.fast_mult(u, positions, masks.Radial(table, 3.0), key_positions=key_positions)


def _rope(x, positions, frequencies):
    return geoattn.rope(x, positions, frequencies=frequencies)


def _rope_attention(q, k, v, positions):
    mask, index = torch.arange(13) % 4 > 0, geoattn.PointIndex(positions, [4, 13])
    return geoattn.rope_attention(q, k, v, index, key_mask=mask, wavelengths=(1, 9), rotate_values=True)


def _urope(q, k, v, intrinsics, poses):
    anchors, lens = geoattn.Anchors.log(2, 9, 2, plain_heads=1), [-0.1, 0.01, 0.003, 0.002]
    return geoattn.urope_attention(q, k, v, cameras(intrinsics, poses, distortion=lens, extra_tokens=1), anchors)


def _urope_across(q, k, v, intrinsics, poses, matrices):
    keys, mask = geoattn.Cameras.from_projection(matrices, (48, 32), [(2, 2), (3, 1)]), torch.tensor([[True, False]])
    views = cameras(intrinsics, poses)
    return geoattn.urope_attention(q, k, v, views, [3.0], key_cameras=keys, view_mask=mask, rotate_values=False)


def _urope_mixed(q, k, v, intrinsics, poses, depths):
    holed = depths * (torch.arange(36, device=depths.device) % 5 > 0)
    return geoattn.urope_attention(q, k, v, mixed_cameras(intrinsics, poses), [2.0, 5.0], depths=holed)


def _lift(intrinsics, poses):
    return geoattn.lift(cameras(intrinsics, poses, axes="opengl", pose="camera_to_world"), [2.0, 5.0], 4)


# For each: the function, its features, and its geometry.
CASES = {
    "gaussian": (_gaussian, qkv((13, 2, 5), values=3), [normal(13, 3), normal(2, 3).abs() + 1]),
    "grouped": (_grouped, qkv((13, 4, 9), (13, 2, 9), 3), [normal(13, 3), normal(4).abs() + 1]),
    "spectral": (
        _spectral,
        qkv((2, 2, 5, 4), (2, 2, 7, 4)),
        [normal(2, 5, 2), normal(2, 2, 7, 2, seed=4), normal(2, 3, 2) * 0.1, normal(2, 3).abs(), normal(2, 3) * 0.1],
    ),
    "masked": (_masked, qkv((13, 2, 5), (13, 1, 5), 3), [normal(13, 2, 3), normal(2, 3).abs() + 1]),
    "fast_mult": (_fast_mult, [normal(7, 2, 3)], [normal(5, 2), normal(7, 2, seed=4), normal(2, 9).abs() + 0.1]),
    "rope": (_rope, [normal(2, 2, 5, 7)], [normal(2, 5, 3), normal(2, 3, 3)]),
    "rope_attention": (_rope_attention, qkv((13, 2, 6)), [normal(13, 2, 3)]),
    "urope": (_urope, qkv((2, 3, 14, 4)), list(rig(1, 2))),
    "urope_across": (
        _urope_across,
        qkv((2, 1, 6, 8), (2, 1, 7, 8), 3),
        [*rig(2, 1), rig(2, 2)[0] @ rig(2, 2, 5)[1][..., :3, :]],
    ),
    "urope_mixed": (_urope_mixed, qkv((1, 2, 36, 4), (1, 1, 36, 4)), [*rig(1, 4), normal(1, 2, 36).abs() + 2]),
    "lift": (_lift, [], list(rig(2, 2))),
}


def case(name, dtype=torch.float32):
    """A function and its inputs, with the features in `dtype`. All are leaves."""
    function, features, geometry = CASES[name]
    return function, [x.clone().requires_grad_() for x in [*(x.to(dtype) for x in features), *geometry]]


def results(function, inputs):
    """The output and all gradients."""
    out = function(*inputs)
    return [out, *torch.autograd.grad(out, inputs, normal(*out.shape, seed=9).bfloat16().to(out))]


def assert_same(got, exact, within=0.0):
    errors = [relative(a, b) for a, b in zip(got, exact, strict=True)]
    assert all(error <= within for error in errors), errors


def run(script, *arguments, ranks=0):
    """A script's output, under torchrun on loopback if `ranks` are given."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *(launcher if ranks else []), script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
