"""`attention_weights`."""

import geoattn
import pytest
import torch
from geoattn import masks
from support import cameras, normal, qkv, relative, rig

AT, KEPT = normal(90, 3), torch.arange(90) % 4 > 0
CALLS = {
    "relflex": (geoattn.relflex_attention, AT, masks.Gaussian(1.0)),
    "softmax": (geoattn.softmax_attention, AT, masks.Ball(1.5)),
    "rope": (geoattn.rope_attention, AT),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("backend", ["rust", "torch"])
def test_they_are_the_output_for_values_that_mark_each_key(name, backend):
    (attention, *geometry), (q, k, _) = CALLS[name], qkv((90, 4, 8), (90, 2, 8))
    options, rows = {"offsets": [20, 90], "key_mask": KEPT}, torch.arange(89, 10, -1)
    exact = attention(q, k, torch.eye(90).double()[:, None].expand(90, 2, 90), *geometry, **options)
    with geoattn.backend(backend), torch.no_grad():
        got = geoattn.attention_weights(attention, q.float(), k.float(), *geometry, rows=rows, **options)
    assert relative(got, exact[rows]) < 1e-3 and not got[..., ~KEPT].any() and not got[0, :, :20].any()


def test_urope_leaves_the_values_unturned_and_drops_nothing():
    (q, k, _), geometry = qkv((2, 2, 12, 8)), (cameras(*rig(2, 2)), [2.0, 5.0])
    exact = geoattn.urope_attention(q, k, torch.eye(12).double().expand(2, 2, 12, 12), *geometry, rotate_values=False)
    got = geoattn.attention_weights(geoattn.urope_attention, q, k, *geometry, rows=[3, 3, -1], dropout_p=0.5)
    assert relative(got, exact[:, :, [3, 3, -1]]) < 1e-12


def test_a_grid_gives_them_to_its_tolerance():
    (q, k, _), at, mask = qkv((3000, 1, 8)), normal(3000, 3), masks.Gaussian(1.0)
    got = geoattn.attention_weights(geoattn.relflex_attention, q.float(), k.float(), at, mask, rows=[5], engine="grid")
    exact = (k[:, 0].relu() @ q[5, 0].relu()) * (-(at - at[5]).square().sum(1) / 2).exp()
    assert relative(got[0, 0], exact / exact.sum()) < 1e-2


def test_rows_are_checked():
    def weights(rows):
        return geoattn.attention_weights(geoattn.rope_attention, *qkv((9, 2, 8))[:2], None, rows=rows)

    assert weights([]).shape == (0, 2, 9)
    with pytest.raises(ValueError, match="`rows` is 9; expected one of the 9 queries"):
        weights([9])
    with pytest.raises(TypeError, match=r"`rows` is torch\.float32"):
        weights([1.5])
