"""Spectral and Uniform masks on a device."""

import geoattn
import pytest
import torch
from checks import DEVICE, HALVES, check
from geoattn import masks
from geoattn._device.spectral import passes
from support import normal, qkv

ENDS = [0, 1, 70, 70, 700]


def waves(heads, count, axes, steady=1.5):
    """The first wave is slow, and with a `steady` above 1 it outweighs the rest, so that no row's sum is near zero."""
    frequencies, weights = normal(heads, count, axes) * 0.2, normal(heads, count, seed=5).abs() + 0.1
    frequencies[:, 0] *= 0.05
    weights[:, 0] = steady * weights[:, 1:].sum(1)
    return [frequencies, weights, normal(heads, count) * 0.3]


def attend(q, k, v, positions, frequencies, weights, phases, features="relu", floor=0.01):
    mask = masks.Spectral(frequencies, weights, phases=phases, floor=floor)
    return geoattn.relflex_attention(q, k, v, positions, mask, offsets=[*ENDS[:-1], len(q)], features=features)


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_a_ragged_batch_far_from_the_origin(backend, dtype):
    check(attend, qkv((700, 2, 11), values=5), [normal(700, 2) + 6e6, *waves(2, 3, 2)], dtype)


@pytest.mark.parametrize(
    ("size", "values", "count", "features"), [(37, 3, 9, "elu"), (3, 70, 2, "relu"), (67, 2, 2, "elu")]
)
def test_widths_of_several_blocks(backend, size, values, count, features):
    def mapped(*inputs):
        return attend(*inputs, features=features)

    check(mapped, qkv((90, 1, size), values=values), [normal(90, 1), *waves(1, count, 1)])


def test_rows_under_the_floor(backend):
    def signed(*inputs):
        return attend(*inputs, floor=0.2)

    check(signed, qkv((150, 2, 16)), [normal(150, 2, 4), *waves(1, 8, 4, 0.2)])


def test_clouds_take_turns(backend, monkeypatch):
    monkeypatch.setattr(passes, "MOST_STATE", 700)
    check(attend, qkv((100, 2, 5), values=4), [normal(100, 2), *waves(2, 2, 2)])


@pytest.mark.parametrize(
    "mask", [masks.Uniform(), masks.Spectral.paper(3, axes=2)], ids=lambda mask: type(mask).__name__
)
def test_fast_mult_across_stacked_clouds(backend, mask):
    def product(u, places, key_places):
        return geoattn.fast_mult(u, places * 0.1, mask, key_positions=key_places * 0.1)

    check(product, [normal(2, 3, 45, 7)], [normal(2, 30, 2), normal(2, 3, 45, 2, seed=4)])


def test_the_performer_on_slices_of_one_tensor(backend):
    def performer(fused):
        return geoattn.relflex_attention(*fused.unbind(-1), normal(130, 3), masks.Uniform(), offsets=[50, 130])

    check(performer, [normal(130, 2, 19, 3)])


def test_a_nan_shows_in_its_own_cloud_and_head(backend):
    for side in range(3):
        inputs = [x.float().to(DEVICE) for x in qkv((100, 2, 5))]
        inputs[side][5, 1, 2] = torch.nan
        is_nan = attend(*inputs, normal(100, 3), *waves(2, 2, 3)).isnan().any(2)
        assert is_nan[5, 1] and is_nan[1:70, 1].sum() == is_nan.sum() == (69 if side else 1)


@pytest.mark.parametrize("floor", [0.01, 0.2])
def test_values_with_a_large_mean(backend, floor):
    q, k, v = qkv((150, 2, 7), values=4)
    check(
        lambda *x: attend(*x, floor=floor),
        [q, k, v + 3000],
        [normal(150, 2), *waves(2, 3, 2, 1.5 if floor < 0.1 else 0.2)],
    )
