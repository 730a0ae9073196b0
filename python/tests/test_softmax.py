"""Softmax under a mask, against PyTorch's own attention with log f as its bias."""

import geoattn
import pytest
import torch
from geoattn import masks
from support import assert_same, normal, qkv, results
from torch.nn.functional import scaled_dot_product_attention


@pytest.mark.parametrize(
    ("mask", "bias"),
    [
        (masks.Gaussian(0.4), lambda distances: -((distances / 0.4) ** 2) / 2),
        (masks.Laplace(0.2), lambda distances: -distances / 0.2),
        (masks.Poisson(0.3), lambda distances: -2 * ((distances / 0.3) ** 2).log1p()),
        (masks.Ball(1.5), lambda distances: (distances <= 1.5).double().log()),
    ],
)
def test_the_mask_is_a_bias_on_the_logits(mask, bias):
    positions, features = normal(2, 300, 3) * 2, qkv((2, 4, 300, 9), (2, 2, 300, 9))
    biases = bias((positions[:, :, None] - positions[:, None]).norm(dim=3))[:, None]

    def dense(q, k, v):
        return scaled_dot_product_attention(q, k, v, biases, scale=0.5, enable_gqa=True)

    def ours(q, k, v):
        return geoattn.softmax_attention(q, k, v, positions, mask, scale=0.5, tol=1e-5)

    exact = results(dense, [x.requires_grad_() for x in features])
    assert_same(results(ours, features), exact, 1e-12)
    assert_same(results(ours, [x.float() for x in features]), exact, 1e-5)


def test_what_is_refused():
    features, positions = qkv((5, 1, 2)), normal(5, 3)
    with pytest.raises(ValueError, match="`mask` asks for linear attention under a Ball"):
        geoattn.relflex_attention(*features, positions, masks.Ball(1.0))
    with pytest.raises(ValueError, match="`mask` asks for softmax under a Spectral mask"):
        geoattn.softmax_attention(*features, positions, masks.Spectral.paper(1))
    with pytest.raises(ValueError, match="`radius`"):
        masks.Ball(torch.ones(1, requires_grad=True))
    with pytest.raises(ValueError, match="`radius` is -1"):
        masks.Ball(-1)
    with pytest.raises(ValueError, match="`positions`"):
        geoattn.softmax_attention(*features, (positions + 6e6).float(), masks.Ball(1.0))
