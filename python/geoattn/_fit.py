"""A mask's table from a function, with that function's gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from . import _core
from ._tensors import Array, doubles


def fit(f: Callable[[Tensor], Tensor], reach: list[float], is_radial: bool) -> Tensor:
    """`f` takes points `[N, n]` to values `[N]`. The core picks the table's size, and checks the fit."""
    found: dict[int, Tensor] = {}

    def values(points: Array) -> Array:
        found[len(points)] = f(torch.from_numpy(points))
        return doubles(found[len(points)])

    try:
        table = torch.from_numpy(_core.Mask.fit(values, reach, is_radial))
    except ValueError as error:
        if not str(error).startswith("`function`"):
            raise
        raise ValueError(str(error).replace("`function`", "`f`")) from None
    at_entries = found[table.numel()]
    if not at_entries.requires_grad:
        return table
    unblurred = _unblurred(at_entries.to("cpu", torch.float64).reshape(table.shape))
    return table + (unblurred - unblurred.detach()) * (unblurred >= 0)


def _unblurred(values: Tensor) -> Tensor:
    """The linear map by which the core turns a function's values into a spline's coefficients."""
    for axis in range(values.dim()):
        given = values
        for _ in range(2):
            edge = torch.zeros_like(values.narrow(axis, 0, 1))
            values = given - torch.cat([edge, values.diff(2, axis), edge], axis) / 6
    return values
