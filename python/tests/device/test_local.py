"""Local masks on a device. The interpreter is slow, so the largest clouds go only through the PyTorch kernels."""

import geoattn
import numpy as np
import pytest
import torch
from checks import DEVICE, HALVES, check, kept
from geoattn import masks
from geoattn._device import tree
from geoattn._device.local import proxies
from geoattn._device.torch_kernels.search import Search
from support import SHARED, normal, qkv, relative

SCAN = SHARED / "data/segmentation/semantickitti/sequences/00/velodyne/000000.bin"


def bump(offsets):
    return (1 - (offsets / 4) ** 2).clamp(min=0).pow(4).prod(-1) * (1 + 0.2 * offsets[..., 0])


def mask_of(kind, axes):
    """A constructor, and the parameter that it takes."""
    if kind == "Radial":
        return lambda table: masks.Radial(table, 4.0), masks.Radial.from_function(lambda r: (1 - r / 4) ** 3, 4.0).table
    if kind == "Custom":
        return lambda table: masks.Custom(table, 4.0), masks.Custom.from_function(bump, 4.0, axes=axes).table
    return getattr(masks, kind), torch.tensor([[0.9, 1.3, 1.1][:axes]]).double()


def search(out):
    return Search(kept(out).field, *kept(out).trees)


def reaches(out):
    """`[H, tiles, 2]`: each tile's reach, if the guard has set one, and whether it is off the proxies."""
    return kept(out).reaches[:, : kept(out).trees[0].tiles]


def clumps(axes, seed=0):
    """Two clumps of 256 and 44 points, each far from the other and from itself under a mask of scale 1."""
    return normal(300, axes, seed=seed).tanh() * 0.2 + (torch.arange(300) >= 256)[:, None] * 1.2


@pytest.mark.parametrize("kind", ["Gaussian", "Laplace", "Poisson", "Radial", "Custom"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pairs_with_every_gradient(backend, kind, axes):
    mask, parameter = mask_of(kind, axes)

    def attend(q, k, v, positions, parameter):
        return geoattn.relflex_attention(q, k, v, positions, mask(parameter), engine="pairs", tol=1e-5, features="elu")

    length = 20 if kind == "Custom" else 70
    check(attend, qkv((length, 1, 5), values=3), [normal(length, axes) + 6e6, parameter], tol=1e-5)


@pytest.mark.parametrize(("kind", "axes"), [("Gaussian", 3), ("Laplace", 2), ("Poisson", 1)])
def test_proxies_with_every_gradient(backend, kind, axes):
    mask, scale = mask_of(kind, axes)

    def attend(q, k, v, positions, key_positions, scale):
        out = geoattn.relflex_attention(q, k, v, positions, mask(scale), key_positions=key_positions)
        assert q.dtype == torch.float64 or (search(out).far().shape[1] >= 2 and not reaches(out).any())
        return out

    check(attend, qkv((300, 1, 7), values=3), [clumps(axes) + 6e6, clumps(axes, 4) + 6e6, scale], tol=1e-3)


@pytest.mark.parametrize(("kind", "axes"), [("Radial", 3), ("Custom", 1)])
def test_a_fixed_table_takes_the_proxies(backend, kind, axes):
    mask, table = mask_of(kind, axes)

    def product(u, positions):
        out = geoattn.fast_mult(u, positions, mask(table))
        assert u.dtype == torch.float64 or search(out).far().shape[1] >= 2
        return out

    check(product, [normal(300, 1, 37)], [clumps(axes)], tol=1e-3)


@pytest.mark.parametrize("dtype", HALVES)
def test_proxies_in_half_precision_with_a_scale_for_each_head(backend, dtype):
    def attend(q, k, v, scale):
        out = geoattn.relflex_attention(q, k, v, clumps(3), masks.Gaussian(scale))
        assert q.dtype == torch.float64 or search(out).far()[0].unique().tolist() == [1]
        return out

    check(attend, qkv((300, 2, 9), values=4), [torch.tensor([0.05, 1.5])], dtype, 1e-3)


def test_two_levels_and_two_blocks_of_features(backend):
    positions = torch.cat([normal(1024, 2).tanh() * 0.2, normal(260, 2).tanh() * 0.2 + 1.5])
    positions[-1] += 3

    def attend(q, k, v):
        out = geoattn.relflex_attention(q, k, v, positions, masks.Gaussian(1.0), tol=1e-2)
        assert q.dtype == torch.float64 or kept(out).trees[0].nodes[search(out).far()[1], 2].unique().tolist() == [1, 2]
        return out

    check(attend, qkv((1284, 1, 35), values=1), tol=1e-2)


def test_float16_keeps_weights_outside_its_range(backend):
    """Scores reach 1e8 in one head, and fall to 1e-9 in the other."""
    q, k, v = qkv((70, 2, 5))
    q, k = (x * torch.tensor([[3e3], [3e-4]]) for x in (q, k))
    for mask in (masks.Gaussian(1.0), masks.Uniform()):
        got, exact = (
            geoattn.relflex_attention(*(x.half().to(*to) for x in (q, k, v)), normal(70, 3), mask).cpu()
            for to in [(DEVICE, torch.float16), (DEVICE, torch.float64)]
        )
        assert relative(got[:, 0], exact[:, 0]) < 2e-3 and relative(got[:, 1], exact[:, 1]) < 2e-3


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_ragged_clouds_and_several_blocks_of_channels(backend, dtype):
    def attend(q, k, v):
        options = {"offsets": [3, 3, 9, 80], "key_offsets": [0, 9, 10, 75], "key_positions": normal(75, 2, 2, seed=4)}
        return geoattn.relflex_attention(q, k, v, normal(80, 2), masks.Gaussian([2.0, 3.0]), **options)

    check(attend, qkv((80, 2, 67), (75, 2, 67), 70), [], dtype, 1e-3)


def test_ragged_clouds_of_which_only_some_have_proxies(backend):
    def attend(q, k, v):
        positions = torch.cat([normal(30, 2), clumps(2), clumps(2, 4)[:260]])
        return geoattn.relflex_attention(q, k, v, positions, masks.Gaussian(1.0), offsets=[30, 30, 330, 590])

    check(attend, qkv((590, 1, 3), values=2), tol=1e-3)


def test_stacked_clouds_with_random_features(backend):
    def attend(q, k, v, positions, scale):
        return geoattn.relflex_attention(q, k, v, positions, masks.Laplace(scale), features=geoattn.Favor(21, 3))

    check(attend, qkv((2, 2, 30, 4)), [normal(2, 30, 3), torch.tensor([0.5, 2.0])], tol=1e-3)


def test_small_rows_get_a_longer_reach(backend):
    """Queries just out of reach of a dense cluster of keys."""

    def attend(q, k, v, positions, key_positions):
        out = geoattn.relflex_attention(q, k, v, positions, masks.Gaussian(1.0), key_positions=key_positions)
        assert q.dtype == torch.float64 or (reaches(out)[..., 0] > kept(out).field.reach).all()
        return out

    positions = torch.linspace(3.6, 4.3, 70).double()[:, None] * torch.ones(2)
    check(attend, qkv((70, 1, 5), (130, 1, 5), 3), [positions, normal(130, 2) * 0.05], tol=1e-3)


def test_rows_on_the_masks_tail_leave_the_proxies(backend):
    """The first 256 queries are such rows, and the others stay on the proxies."""
    positions = torch.cat([normal(256, 1).tanh() * 0.85 - 5, normal(64, 1).tanh() * 0.1])

    def attend(q, k, v, positions, scale):
        out = geoattn.relflex_attention(
            q, k, v, positions, masks.Gaussian(scale), key_positions=normal(256, 1).tanh() * 0.85
        )
        assert q.dtype == torch.float64 or reaches(out)[0, :, 1].tolist() == [1, 1, 1, 1, 0]
        return out

    check(attend, qkv((320, 1, 5), (256, 1, 5), 3), [positions, torch.ones(1)], tol=1e-3)


@pytest.mark.parametrize(
    ("kind", "apart", "width"), [("Gaussian", 4.2, 0.7), ("Gaussian", 5, 0.85), ("Laplace", 12, 2.5)]
)
def test_the_bounds_alone_find_rows_whose_far_keys_are_out_of_their_tiles_reach(backend, kind, apart, width):
    """Half precision takes no sample."""
    positions, keys, mask = (
        normal(256, 1).tanh() * width - apart,
        normal(256, 1, seed=3).tanh() * width,
        getattr(masks, kind)(1.0),
    )
    features = [x.half() for x in qkv((256, 1, 5), values=3)]
    out = geoattn.relflex_attention(*(x.to(DEVICE) for x in features), positions, mask, key_positions=keys, tol=5e-3)
    with geoattn.backend("rust"):
        exact = geoattn.relflex_attention(*(x.double() for x in features), positions, mask, key_positions=keys)
    assert search(out).far().shape[1] == 1 and reaches(out)[..., 1].any() and relative(out.cpu(), exact) < 5e-3


def test_values_that_cancel_end_in_exact_sums(backend):
    positions = torch.linspace(0, 2, 256).double()[:, None]
    # These values are orthogonal to every polynomial that the proxies can fit.
    u = torch.linalg.qr((positions - 1) ** torch.arange(7)).Q[:, 6, None, None]
    out = geoattn.fast_mult(u.float().to(DEVICE), positions, masks.Gaussian(1.0), tol=1e-2)
    with geoattn.backend("rust"):
        exact = geoattn.fast_mult(u.float().double(), positions, masks.Gaussian(1.0))
    assert search(out).far().shape[1] == 1 and reaches(out)[..., 1].all() and relative(out.cpu(), exact) < 1e-2


def test_a_stray_point_and_equal_points(backend):
    positions = torch.cat([normal(60, 3), torch.ones(9, 3), torch.tensor([[1e4, 0, 0]])])
    for mask in (masks.Gaussian(0.7), masks.Laplace(0.7)):
        check(
            lambda *x, mask=mask: geoattn.relflex_attention(*x, mask, tol=1e-5), qkv((70, 1, 6)), [positions], tol=1e-5
        )


def test_a_nan_shows_however_far_its_key(backend):
    positions = torch.arange(200.0)[:, None]
    for side in range(3):
        inputs = [x.float().to(DEVICE) for x in qkv((200, 2, 5))]
        inputs[side][5, 1, 2] = torch.nan
        is_nan = geoattn.relflex_attention(*inputs, positions, masks.Gaussian(1.0), offsets=[150, 200]).isnan().any(2)
        assert is_nan[5, 1] and is_nan[:150, 1].sum() == is_nan.sum() == (150 if side else 1)


def test_a_nan_in_one_channel_of_fast_mult_leaves_the_others_their_rescue(backend):
    keys, u = normal(200, 1) * 0.3, normal(200, 1, 2)
    u[7, 0, 1] = torch.nan

    def multiply(u):
        return geoattn.fast_mult(u, keys[:9] + 8, masks.Gaussian(1.0), key_positions=keys, engine="pairs").cpu()

    out = multiply(u.float().to(DEVICE))
    with geoattn.backend("rust"):
        assert out[..., 1].isnan().all() and relative(out[..., 0], multiply(u)[..., 0]) < 1e-3


def test_a_tree_holds_each_point_once_and_within_its_boxes():
    ends, positions = (0, 5, 5, 1100, 1400), normal(2, 1400, 3) * torch.tensor([30, 3, 1e-9]) + 6e6
    built = tree.build(positions.to(DEVICE), ends, torch.device(DEVICE))
    clouds, within = built.nodes[: built.tiles, :2].T.long()
    for tokens, points, boxes in zip(built.tokens.cpu(), built.points, built.boxes.double(), strict=True):
        owners = torch.searchsorted(torch.tensor(ends), tokens.long(), right=True)
        assert tokens[tokens >= 0].sort().values.tolist() == list(range(1400))
        assert (owners == clouds.cpu()[:, None])[tokens >= 0].all()
        for level in range(tree.LEVELS):
            box = boxes[built.firsts[clouds, level] + (within >> 2 * level), :, None]
            assert ((points - box[:, :3] - box[:, 3:6]).abs() <= box[:, 6:9]).all()


def test_the_proxies_fit_their_polynomials_without_amplifying_noise():
    points, degrees, fit = (x.double().cpu() for x in proxies.proxies(torch.device(DEVICE)))
    places = torch.rand(3, 2000, generator=torch.Generator().manual_seed(0)).double() * 2 - 1
    weights = (places.acos()[..., None] * degrees[:, None]).cos().prod(0) @ fit

    def quintic(x):
        return (0.3 + x[0] - 0.7 * x[1] + 0.4 * x[2]) ** 5

    assert relative(weights @ quintic(points), quintic(places)) < 1e-6 and weights.square().sum(1).mean().sqrt() < 1.06


@pytest.mark.parametrize("kind", ["Gaussian", "Laplace", "Poisson"])
def test_the_work_for_each_point_stays_bounded_as_a_cloud_grows_denser(kind):
    def pairs_for_each_tile(points):
        positions = torch.rand(points, 2, generator=torch.Generator().manual_seed(0)).to(DEVICE) * 8
        with geoattn.backend("torch"):
            out = geoattn.fast_mult(
                torch.ones(points, 1, 1, device=DEVICE), positions, getattr(masks, kind)(1.0), tol=1e-2
            )
        return (search(out).near(kept(out).reaches).shape[1] + search(out).far().shape[1]) / kept(out).trees[0].tiles

    # All pairs would be 64 and 256.
    assert pairs_for_each_tile(16_384) < 1.5 * pairs_for_each_tile(4096)


@pytest.mark.skipif(not SCAN.exists(), reason="needs the shared scan")
@pytest.mark.parametrize(
    ("kind", "scale", "tol"),
    [
        ("Gaussian", 0.1, 1e-3),
        ("Gaussian", 1.6, 1e-3),
        ("Gaussian", 25, 1e-5),
        ("Laplace", 0.8, 1e-2),
        ("Poisson", 3.2, 1e-3),
    ],
)
def test_a_real_scan(kind, scale, tol):
    """On rows from all over the scan."""
    step = 1 if DEVICE != "cpu" else 4
    positions = torch.from_numpy(np.fromfile(SCAN, np.float32).reshape(-1, 4)[::step, :3])
    (q, k, v), mask, rows = qkv((len(positions), 1, 8), values=3), getattr(masks, kind)(scale), slice(None, None, 100)
    with geoattn.backend("torch" if DEVICE == "cpu" else "auto"):
        got = geoattn.relflex_attention(*(x.float().to(DEVICE) for x in (q, k, v)), positions, mask, tol=tol)
    exact = geoattn.relflex_attention(q[rows], k, v, positions[rows], mask, key_positions=positions)
    assert relative(got[rows].cpu(), exact) <= tol and (got[rows].cpu() - exact).abs().max() <= 10 * tol * v.abs().max()
    assert reaches(got)[..., 1].float().mean() < 0.03
