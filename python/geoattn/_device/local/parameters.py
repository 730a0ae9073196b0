"""A local mask's parameters as the kernels take them, and their gradients as the caller does."""

import torch
from torch import Tensor

from .. import alarms
from ..call import Call, recording
from ..tensors import positions_by_token
from . import masks


def inverse_scales(call: Call) -> Tensor:
    """`Call.inverse_scales`, which are also NaN if positions have been written to since their index was built."""
    inverses = call.inverse_scales()
    for clouds in call.sides.values():
        if clouds.positions.device == clouds.tree().points.device:
            positions = positions_by_token(clouds.positions, clouds.stacked)
            call.kernels.verify(clouds.tree(), positions, inverses, alarms.flag("positions", call.device))
    return inverses


def spline(call: Call, table: Tensor) -> Tensor:
    """The coefficients of the call's kind of table."""
    is_radial = call.arguments["mask"] == "radial"
    return masks.coefficients(table, 1 if is_radial else call.arguments["positions"].shape[-1], is_radial)


def scale_gradient(scale: Tensor, shares: Tensor) -> Tensor:
    """Sums the shares, `[H, shares, 3]`, into the shape of the scale."""
    if scale.dim() < 2:
        return shares.sum((1, 2)).sum_to_size(scale.shape)
    return shares[..., : scale.shape[1]].sum(1).sum_to_size(scale.shape)


def table_gradient(call: Call, by_coefficient: Tensor) -> Tensor:
    """The gradient of the call's table, from that of its `spline`."""
    table: Tensor = by_coefficient.new_zeros(call.arguments["table"].shape).requires_grad_()
    with recording():
        coefficients = spline(call, table)
    gradient: Tensor = torch.autograd.grad(coefficients, table, by_coefficient)[0]
    return gradient
