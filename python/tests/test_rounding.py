"""Geometry that has lost its digits is refused, and the same geometry with them is not."""

import geoattn
import pytest
import torch
from geoattn import masks
from support import cameras, normal, relative, rig

X, ON_THE_MAP = normal(40, 2, 12).float(), normal(40, 3) * 3 + torch.tensor([7e5, 6.2e6, 30])

CALLS = {
    "gaussian": lambda at: geoattn.relflex_attention(X, X, X, at, masks.Gaussian([2.0, 20.0])),
    "keys": lambda at: geoattn.fast_mult(X, ON_THE_MAP, masks.Laplace(4.9), key_positions=at),
    "table": lambda at: geoattn.fast_mult(X, geoattn.PointIndex(at), masks.Radial([1.0, 1, 0], 4)),
    "spectral": lambda at: geoattn.fast_mult(X, at, masks.Spectral.paper(2)),
    "rope": lambda at: geoattn.rope(X, at),
    "rope_attention": lambda at: geoattn.rope_attention(X, X, X, at, wavelengths=(10, 100)),
    "layer": lambda at: geoattn.nn.RelFlexAttention(24, 2, masks.Uniform(), rotary="pointrope")(X.flatten(1), at),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("backend", ["rust", "torch"])
def test_map_coordinates_need_float64(name, backend):
    with geoattn.backend(backend):
        CALLS[name](ON_THE_MAP)
        with pytest.raises(
            ValueError, match=r"positions` is torch.float32, whose step at a coordinate of .* is 0\.\d+"
        ):
            CALLS[name](ON_THE_MAP.float())


def test_the_step_is_held_against_each_axis_and_its_scale():
    geoattn.fast_mult(X, ON_THE_MAP.float(), masks.Gaussian([[0.7, 5.1, 0.01]]))
    geoattn.fast_mult(X, ON_THE_MAP.float(), masks.Uniform())
    with pytest.raises(ValueError, match=r"of 7e\+05 is 0.062"):
        geoattn.fast_mult(X, ON_THE_MAP.float(), masks.Gaussian([[0.6, 5.1, 0.01]]))
    with pytest.raises(ValueError, match=r"torch\.bfloat16"):
        geoattn.fast_mult(X, (normal(40, 3) * 30).bfloat16(), masks.Gaussian(1.0))


def test_whole_numbers_are_exact():
    voxels, mask = ON_THE_MAP.round(), masks.Gaussian(2.0)
    assert relative(geoattn.fast_mult(X, voxels.float(), mask), geoattn.fast_mult(X, voxels, mask)) == 0


def test_poses_on_the_map_need_float64():
    (intrinsics, poses), x = rig(1, 2), normal(1, 2, 12, 8).float()
    poses[..., :3, 3] += torch.tensor([7e5, 6.2e6, 30])
    for call in [lambda rig: geoattn.urope_attention(x, x, x, rig, [2, 6]), lambda rig: geoattn.lift(rig, [2, 6], 2)]:
        call(cameras(intrinsics, poses, pose="camera_to_world"))
        with pytest.raises(ValueError, match=r"`poses` is torch\.float32"):
            call(cameras(intrinsics, poses.float(), pose="camera_to_world"))


def test_poses_composed_under_autocast_are_blamed_on_it():
    intrinsics, poses = rig(1, 4)
    with torch.autocast("cpu", torch.bfloat16), pytest.raises(ValueError, match=r"rounding.*autocast"):
        cameras(intrinsics, poses.float() @ poses.flip(1).float())
