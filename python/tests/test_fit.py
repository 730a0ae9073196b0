"""Masks from functions."""

import geoattn
import pytest
import torch
from geoattn import _fit, masks
from support import normal, relative

U, POSITIONS = normal(200, 1, 3), normal(200, 2) * 0.3


def bell(offsets, width):
    return (-(offsets / width).square().sum(-1) / 2).exp()


FITS = {
    "radial": lambda width: masks.Radial.from_function(lambda distance: bell(distance[None], width), 4.0),
    "custom": lambda width: masks.Custom.from_function(lambda offsets: bell(offsets, width), 4.0, axes=2),
}


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("start", [0.1, 0.7])
def test_a_fitted_mask_has_its_functions_values_and_gradient(kind, start):
    width = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    got, exact = (geoattn.fast_mult(U, POSITIONS, mask(width)) for mask in (FITS[kind], masks.Gaussian))
    assert relative(got, exact) < 1e-3
    assert relative(*(torch.autograd.grad(out.square().sum(), width)[0] for out in (got, exact))) < 2e-3


def test_the_gradient_goes_through_the_cores_own_map():
    steps = torch.linspace(-4, 4, 49, dtype=torch.float64)
    values = bell(torch.cartesian_prod(steps, steps), 0.7).view(49, 49)
    assert relative(_fit._unblurred(values).clamp(min=0), FITS["custom"](0.7).table) < 1e-14


def test_a_function_that_no_table_follows_is_refused():
    with pytest.raises(ValueError, match=r"`f` is .*% off the finest table"):
        FITS["custom"](0.003)
    with pytest.raises(ValueError, match="`f` is so high at `reach`"):
        masks.Custom.from_function(lambda offsets: bell(offsets, 3.0), 1.0)


def test_a_layer_loads_a_table_of_another_size():
    coarse, fine = (geoattn.nn.RelFlexAttention(4, 1, FITS["custom"](width)) for width in (0.7, 0.1))
    assert coarse.mask.table.shape != fine.mask.table.shape
    fine.load_state_dict(coarse.state_dict())
    assert torch.equal(fine(normal(200, 4).float(), POSITIONS), coarse(normal(200, 4).float(), POSITIONS))
