"""Geometry that lives on a device: what is refused when it is built, and what happens when it changes later."""

import geoattn
import pytest
import torch
from checks import DEVICE, check, kept
from geoattn import _lift, _views, masks
from geoattn._device import checks, tree
from support import CASES, cameras, mixed_cameras, normal, qkv, relative, rig

X = normal(40, 2, 6).float().to(DEVICE)


def settled(out):
    """A copy on the host, by which time the device has set its flags."""
    return out.detach().cpu()


@pytest.mark.parametrize("bad", [0, -1, torch.nan, torch.inf, 1e-9])
def test_a_scale_that_goes_bad_gives_nan_and_a_later_call_raises(backend, bad):
    """The last is too fine for float32 positions."""
    index, scale = geoattn.PointIndex(normal(40, 3).float().to(DEVICE)), torch.ones(2, device=DEVICE).requires_grad_()
    mask = masks.Gaussian(scale)
    scale.data[1] = bad
    out = geoattn.relflex_attention(X, X, X, index, mask)
    assert settled(out)[:, 1].isnan().all() and settled(out)[:, 0].isfinite().all()
    assert torch.autograd.grad(out.sum(), scale)[0][1].isnan()
    scale.data[1] = 1
    with pytest.raises(ValueError, match="`scale` of an earlier call"):
        geoattn.relflex_attention(X, X, X, index, mask)
    assert geoattn.relflex_attention(X, X, X, index, mask).isfinite().all()


@pytest.mark.parametrize("name", ["table", "frequencies"])
def test_other_parameters_that_go_bad(backend, name):
    learned = torch.ones(*([9] if name == "table" else [1, 3, 3]), device=DEVICE).requires_grad_()
    mask = masks.Radial(learned, 1.0) if name == "table" else masks.Spectral(learned, torch.ones(1, 3))
    learned.data.view(-1)[2] = -1 if name == "table" else torch.inf
    assert settled(geoattn.fast_mult(X, normal(40, 3), mask)).isnan().all()
    with pytest.raises(ValueError, match=f"`{name}` of an earlier call"):
        geoattn.fast_mult(X, normal(40, 3), masks.Uniform())


def test_an_index_is_reused_until_its_positions_are_written_to(backend):
    positions = normal(40, 3).to(DEVICE)
    index = geoattn.PointIndex(positions)

    def product(scale, places=index):
        return geoattn.fast_mult(X, places, masks.Gaussian(scale))

    first = product(1.0)
    assert kept(product(2.0)).trees[0] is kept(first).trees[0]
    positions[0] += 1
    assert torch.equal(product(1.0), product(1.0, positions.clone())) and not torch.equal(product(1.0), first)
    # This leaves no trace on the host.
    positions.data[0] += 1
    assert settled(product(1.0)).isnan().all()
    with pytest.raises(ValueError, match="had been written to since their PointIndex was built"):
        product(1.0)


@pytest.mark.parametrize("is_built_inside", [False, True])
def test_compiled_layers_share_one_index(is_built_inside, monkeypatch):
    layer, builds, build = geoattn.nn.RelFlexAttention(12, 2, masks.Gaussian(1.0)).to(DEVICE), [], tree.build
    monkeypatch.setattr(tree, "build", lambda *given: builds.append(None) or build(*given))

    def twice(x, positions, index):
        index = geoattn.PointIndex(positions, [9, 40]) if index is None else index
        return layer(layer(x, index), index)

    compiled = torch.compile(twice, fullgraph=True)
    for seed in range(2):
        x, positions = X.flatten(1).clone().requires_grad_(), normal(40, 3, seed=seed).to(DEVICE)
        with geoattn.backend("torch"):
            builds.clear()
            out = compiled(x, positions, None if is_built_inside else geoattn.PointIndex(positions, [9, 40]))
            out.sum().backward()
            assert len(builds) == 1 and relative(out, twice(x, positions, None)) < 1e-6


def test_bare_positions_are_read_anew_in_inference_mode(backend):
    with torch.inference_mode():
        positions = normal(40, 3).to(DEVICE)
        first = geoattn.fast_mult(X, positions, masks.Gaussian(1.0))
        positions *= 2
        assert relative(geoattn.fast_mult(X, positions, masks.Gaussian(2.0)), first) < 1e-6


def test_one_index_serves_either_layout(backend):
    index = geoattn.PointIndex(normal(9, 5, 2).to(DEVICE))
    for shape in [(9, 5, 4), (9, 2, 5, 4)]:
        check(
            lambda u: geoattn.fast_mult(u, index if u.dtype != torch.float64 else index.to("cpu"), masks.Gaussian(1.0)),
            [normal(*shape)],
        )


def test_bad_geometry_is_refused_when_it_is_built():
    positions, (intrinsics, poses) = normal(40, 3).to(DEVICE), (x.to(DEVICE) for x in rig(1, 2))
    with geoattn.backend("torch"):
        for build, message in [
            (lambda: geoattn.PointIndex(positions.log()), "`positions` is NaN"),
            (lambda: geoattn.PointIndex(positions * 1e40), "expected less than 1e30"),
            (lambda: geoattn.PointIndex(positions, torch.tensor([20, 20], device=DEVICE)), "rather than counts"),
            (lambda: cameras(intrinsics, poses * 2), "`poses` is"),
        ]:
            with pytest.raises(ValueError, match=message):
                build()


def test_a_call_is_checked_again_when_its_lengths_no_longer_agree():
    with geoattn.backend("torch"):
        geoattn.fast_mult(X, normal(40, 3), masks.Uniform())
        with pytest.raises(ValueError, match=r"has shape \[40, 2, 6\]"):
            geoattn.fast_mult(X, normal(41, 3), masks.Uniform())


@pytest.mark.parametrize("name", [name for name in CASES if name != "lift"])
def test_stand_ins_serve_for_every_argument_on_a_device(name, monkeypatch):
    monkeypatch.setattr(checks, "is_on_host", lambda *_: False)
    monkeypatch.setattr(checks, "_accepted", set())
    with geoattn.backend("torch"):
        check(*CASES[name])


RIGS = {
    "plain": lambda k, poses: cameras(k, poses, extra_tokens=[0, 2]),
    "opengl": lambda k, poses: cameras(-3 * k, poses, axes="opengl", pose="camera_to_world", patches=[(3, 2), (1, 4)]),
    "lens": lambda k, poses: cameras(k, poses, distortion=[-0.3, 0.1, 0.01, -0.02, 0.01, 0.05, 0.01, 0.003]),
    "pixels": lambda k, poses: cameras(k, poses, pixels=[None, normal(2, 5, 2) * 9 + 20], extra_tokens=1),
    "fisheye": lambda k, poses: cameras(k * torch.tensor([0.2, 0.2, 1]).to(k), poses, lens="fisheye", extra_tokens=1),
    "mixed": lambda k, poses: mixed_cameras(k.repeat(1, 2, 1, 1), poses.repeat(1, 2, 1, 1), extra_tokens=1),
    "projection": lambda k, poses: geoattn.Cameras.from_projection(7 * k @ poses[..., :3, :], (48, 32), (3, 2)),
}


@pytest.mark.parametrize("name", RIGS)
def test_rays_on_a_device_are_the_cores(name):
    def lifted(backend, device):
        leaves = [x.to(device).requires_grad_() for x in rig(2, 2)]
        with geoattn.backend(backend):
            views = RIGS[name](*leaves)
            points = geoattn.lift(views, geoattn.Anchors([2, 7], plain_heads=1), 5)
            return views, [points, *torch.autograd.grad(points, leaves, normal(*points.shape).to(points))]

    (on_host, exact), (views, got) = lifted("rust", "cpu"), lifted("torch", DEVICE)
    assert all(relative(a.cpu(), b) < 1e-12 for a, b in zip(got, exact, strict=True))
    flat = torch.from_numpy(on_host._build().projections()).view(2, -1)
    for a, b in zip(_lift.projections(views), _views.Projections.of(flat, len(views.view_tokens)), strict=True):
        assert relative(a.cpu(), b) < 1e-12


@pytest.mark.parametrize("is_learned", [False, True])
def test_cameras_follow_their_matrices(backend, is_learned):
    intrinsics, poses = (x.to(DEVICE).requires_grad_(is_learned) for x in rig(1, 2))
    features, lens = [x.float().to(DEVICE) for x in qkv((1, 2, 12, 8))], [-0.2, 0.05, 0, 0]
    views = cameras(intrinsics, poses, distortion=lens)
    before = geoattn.urope_attention(*features, views, [3.0])
    for matrices, new in zip((intrinsics, poses), rig(1, 2, seed=5), strict=True):
        (matrices.data if is_learned else matrices).copy_(new)
    after = geoattn.urope_attention(*features, views, [3.0])
    assert (
        relative(after, geoattn.urope_attention(*features, cameras(*rig(1, 2, seed=5), distortion=lens), [3.0])) < 1e-6
    )
    assert relative(after, before) > 0.01


def test_a_fisheye_follows_its_intrinsics():
    def lifted(views):
        return geoattn.lift(views, [3.0], 1).cpu()

    intrinsics, poses = (x.to(DEVICE).requires_grad_() for x in rig(1, 2))
    options = {"lens": "fisheye", "distortion": [-1 / 12, 0, 0, 0], "patches": (6, 4)}
    intrinsics.data[..., :2, :2] *= 0.35
    with geoattn.backend("torch"):
        views = cameras(intrinsics, poses, **options)
        # Some pixels that were past the fold are now within it.
        intrinsics.data[..., :2, :2] *= 1.2
        got = lifted(views)
    assert relative(got, lifted(cameras(intrinsics.cpu(), poses.cpu(), **options))) < 1e-9


def test_a_tables_gradient_is_refused_where_results_must_repeat():
    pytest.importorskip("triton")
    table = torch.ones(9, device=DEVICE).requires_grad_()
    torch.use_deterministic_algorithms(True)
    try:
        with geoattn.backend("triton"), pytest.raises(RuntimeError, match="summed in no fixed order"):
            geoattn.fast_mult(X[:9], normal(9, 3), masks.Radial(table, 2.0)).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
