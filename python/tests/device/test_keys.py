"""Key masks, grouped heads and row sums of linear attention on a device."""

import geoattn
import pytest
import torch
from checks import DEVICE, check
from geoattn import _points, _relflex, masks
from support import normal, qkv, results

ENDS = [30, 30, 90, 100]
# The last cloud keeps no key.
KEPT = (torch.arange(100) % 3 > 0) & (torch.arange(100) < 90)
MASKS = {
    "local": (masks.Gaussian, [torch.linspace(1, 2, 4).double()]),
    "spectral": (masks.Spectral, [normal(4, 2, 3) * 0.03, normal(4, 2).abs() + 0.5]),
}


def spoilt(x):
    return x.where(KEPT[:, None, None], torch.nan)


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize(("features", "mean"), [("elu", 3000), (geoattn.Favor(9), 0)], ids=["elu", "favor"])
def test_masked_keys_count_for_nothing(backend, name, features, mean):
    def attend(q, k, v, positions, *parameters):
        options = {"offsets": ENDS, "key_mask": KEPT.to(q.device), "features": features, "tol": 1e-4}
        return geoattn.relflex_attention(q, k, v, positions, MASKS[name][0](*parameters), **options)

    q, k, v = qkv((100, 4, 7), (100, 2, 7), 5)
    check(attend, [q, spoilt(k), spoilt(v + mean)], [normal(100, 3), *MASKS[name][1]])


@pytest.mark.parametrize("name", MASKS)
def test_fast_mult_of_stacked_clouds(backend, name):
    def product(u, positions):
        return geoattn.fast_mult(u, positions, MASKS[name][0](*MASKS[name][1]), key_mask=KEPT.view(2, 50), tol=1e-4)

    u, positions = spoilt(normal(100, 4, 3)).view(2, 50, 4, 3).transpose(1, 2), normal(2, 50, 3)
    check(product, [u], [positions])
    gradient = results(product, [x.to(DEVICE).requires_grad_() for x in (u.float(), positions)])[1]
    assert not gradient.transpose(1, 2).flatten(0, 1)[~KEPT].any()


@pytest.mark.parametrize("name", MASKS)
def test_row_sums_of_one_key_head(backend, name):
    def attend(q, k, v, positions, *parameters):
        points, settings = _points.as_points(q, positions, None), _relflex.Settings("relu", 1e-4, "auto", None)
        return _relflex.attend(q, k, v, points, None, MASKS[name][0](*parameters), None, settings, row_sums=True)

    check(attend, qkv((2, 4, 40, 7), (2, 1, 40, 7), 5), [normal(2, 40, 3), *MASKS[name][1]])
