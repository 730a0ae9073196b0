"""Positions, the clouds that they belong to, and the reuse of their spatial sort."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from . import _backend, _core, _streams
from ._limits import check_points
from ._rounding import check_positions
from ._tensors import Arguments, Array, Numbers, as_geometry, doubles, is_at_hand, is_real, shape_error

Offsets: TypeAlias = Tensor | Sequence[int] | None

SCHEMA = "Tensor positions, Tensor? offsets, Tensor? key_positions, Tensor? key_offsets"


class _Slot:
    """Holds the last index of the positions at one address, for as long as a `PointIndex` or an output holds it."""

    def __init__(self) -> None:
        # One attribute, so that no thread finds an index beside the copy of another's positions.
        self._held: tuple[_core.Index | None, Tensor | None, tuple[Any, ...]] = None, None, ()
        self.plans: dict[tuple[Any, ...], Any] = {}
        """A device's, for that index."""

    def fill(self, positions: Tensor, offsets: Tensor | None, stacked: bool, on_device: bool = False) -> _core.Index:
        # Comparing is far cheaper than sorting, and stays right if the tensor has been written to.
        ends, (index, copy, old_form) = None if offsets is None else offsets.tolist(), self._held
        form = (positions.dtype, positions.device, _streams.current(), ends, stacked) if on_device else ()
        if index is not None and copy is not None and form == old_form and torch.equal(copy, positions):
            return index
        fresh = _core.Index(doubles(positions), ends, stacked)
        if index is None or index != fresh:
            index, self.plans = fresh, {}
        self._held = index, positions.detach().clone() if on_device else None, form
        return index


_slots: WeakValueDictionary[int, _Slot] = WeakValueDictionary()


def _slot(positions: Tensor) -> _Slot:
    return _slots.setdefault(positions.data_ptr(), _Slot())


class PointIndex:
    """Positions with their offsets. It may stand in for both, and keeps their spatial sort for all layers.

    On a GPU it keeps the plans for its last four masks too.

    Args:
        positions: `[L, n]` or `[L, H, n]` for packed features, and `[B, L, n]` or `[B, H, L, n]` for stacked ones.
        offsets: Each packed cloud's cumulative end. A leading zero, as in `cu_seqlens`, is an empty cloud.
    """

    def __init__(self, positions: Numbers, offsets: Offsets = None) -> None:
        self.positions = as_geometry("positions", positions)
        self.offsets = _as_offsets("offsets", offsets)
        self._slot = _slot(self.positions) if is_real(self.positions) else None
        if self._slot is not None and is_at_hand(self.positions, self.offsets):
            stacked = self.offsets is None and self.positions.dim() == 4
            check_points(self.positions, self.offsets, stacked)
            self._slot.fill(self.positions, self.offsets, stacked)

    def to(self, device: torch.device | str) -> "PointIndex":
        """The same points on another device."""
        return PointIndex(self.positions.to(device), None if self.offsets is None else self.offsets.to(device))

    def __reduce__(self) -> tuple[Any, ...]:
        return PointIndex, (self.positions, self.offsets)

    def __repr__(self) -> str:
        clouds = "" if self.offsets is None else f" in {len(self.offsets)} clouds"
        return f"<PointIndex: positions {list(self.positions.shape)}{clouds}>"


Positions: TypeAlias = PointIndex | Numbers


class Points(NamedTuple):
    """One side of an operator, in the layout of its features."""

    positions: Tensor
    offsets: Tensor | None
    stacked: bool

    def clouds(self) -> Tensor:
        """Each packed point's cloud. Bad offsets are left for the core to name."""
        rows = torch.arange(self.positions.shape[0], device=self.positions.device)
        if self.offsets is None:
            return torch.zeros_like(rows)
        return torch.searchsorted(self.offsets.to(rows), rows, right=True).clamp(max=self.offsets.shape[0] - 1)

    def sums(self) -> Tensor:
        """`[clouds, n + 1]`: each cloud's sum of positions, and their number."""
        rows = torch.nn.functional.pad(self.positions.double(), (0, 1), value=1)
        if self.stacked:
            return rows.flatten(1, -2).sum(1)
        totals = rows.new_zeros(1 if self.offsets is None else self.offsets.shape[0], rows.shape[-1])
        return totals.index_add(0, self.clouds(), rows if rows.dim() == 2 else rows.sum(1))

    def centred(self, sums: Tensor) -> "Points":
        """Relative to the means that `sums` give."""
        means = (sums[:, :-1] / sums[:, -1:].clamp(min=1)).to(self.positions.device)
        means = means if self.stacked else means[self.clouds()]
        for _ in range(self.positions.dim() - 2):
            means = means.unsqueeze(1)
        return Points(self.positions - means, self.offsets, self.stacked)


@torch.library.custom_op("geoattn::own_copy", mutates_args=())
def _own_copy(offsets: Tensor) -> Tensor:
    """A compiled graph may not save an input that was made under `inference_mode`, and would see through `clone`."""
    return offsets.clone()


_own_copy.register_fake(lambda offsets: torch.empty_like(offsets))


def _as_offsets(name: str, offsets: Offsets) -> Tensor | None:
    if offsets is None:
        return None
    tensor = offsets if isinstance(offsets, Tensor) else torch.tensor(offsets, device="cpu")
    if tensor.dim() != 1:
        raise shape_error(name, tensor, "[clouds], each cloud's cumulative end")
    tensor = tensor.long() if not isinstance(offsets, Tensor) and len(offsets) == 0 else tensor
    if tensor.is_floating_point() or tensor.dtype == torch.bool:
        raise TypeError(f"`{name}` is {tensor.dtype}; expected whole numbers")
    return _own_copy(tensor) if torch.compiler.is_compiling() else tensor


def as_points(features: Tensor, positions: Positions, offsets: Offsets, prefix: str = "") -> Points:
    if isinstance(positions, PointIndex):
        if offsets is not None:
            raise ValueError(f"`{prefix}offsets` is given beside a PointIndex, which has its own")
        offsets, positions = positions.offsets, positions.positions
    tensor = as_geometry(prefix + "positions", positions)
    if features.dim() == 3:
        if tensor.dim() not in (2, 3):
            raise shape_error(prefix + "positions", tensor, "[L, n] or [L, H, n], as the features are packed")
        return Points(tensor, _as_offsets(prefix + "offsets", offsets), False)
    if offsets is not None:
        raise ValueError(f"`{prefix}offsets` is given with [B, H, L, D] features; expected packed ones, [L, H, D]")
    if tensor.dim() not in (2, 3, 4):
        raise shape_error(prefix + "positions", tensor, "[B, L, n] or [B, H, L, n], as the features are stacked")
    tensor = tensor.unsqueeze(0) if tensor.dim() == 2 else tensor
    return Points(tensor.expand(features.shape[0], *tensor.shape[1:]) if tensor.shape[0] == 1 else tensor, None, True)


def as_key_points(features: Tensor, positions: Positions | None, offsets: Offsets) -> Points | None:
    if positions is None and offsets is not None:
        raise ValueError("`key_offsets` is given without `key_positions`")
    return None if positions is None else as_points(features, positions, offsets, "key_")


def flatten(queries: Points, keys: Points | None) -> tuple[Tensor | None, ...]:
    """The arguments of `SCHEMA`."""
    if keys is None:
        return queries.positions, queries.offsets, None, None
    return queries.positions, queries.offsets, keys.positions, keys.offsets


class Places(NamedTuple):
    queries: _core.Index
    keys: _core.Index | None
    slots: list[_Slot]
    """What keeps them for the next call."""

    @property
    def indices(self) -> tuple[_core.Index, _core.Index]:
        return self.queries, self.keys or self.queries


@lru_cache(maxsize=4)
def _outline(shape: tuple[int, ...], ends: tuple[int, ...] | None, stacked: bool) -> _core.Index:
    """An index with every point at the origin. It serves for checks, and spares the positions a trip to the host."""
    return _core.Index(np.broadcast_to(0.0, shape), None if ends is None else list(ends), stacked)


def check_rounding(arguments: Arguments, lengths: Array | float, what: str) -> None:
    """Refuses positions among the arguments of `SCHEMA` that are too coarse for the `lengths` that `what` names."""
    for name in ("positions", "key_positions"):
        if arguments.get(name) is not None:
            check_positions(name, arguments[name], lengths, what)


def places(arguments: Arguments, sorts: bool) -> Places:
    """The core's indices for the arguments of `SCHEMA`. On a device, only an operator that `sorts` gets true ones."""
    stacked, on_device, slots = arguments["v"].dim() == 4, not _backend.is_rust(arguments), []

    def index(positions: Tensor, offsets: Tensor | None) -> _core.Index:
        check_points(positions, offsets, stacked)
        if on_device and not sorts and positions.isfinite().all():
            return _outline(tuple(positions.shape), None if offsets is None else tuple(offsets.tolist()), stacked)
        slots.append(_slot(positions))
        return slots[-1].fill(positions, offsets, stacked, on_device)

    queries, keys = index(arguments["positions"], arguments["offsets"]), None
    if (positions := arguments.get("key_positions")) is not None:
        try:
            keys = index(positions, arguments["key_offsets"])
        except ValueError as error:
            raise ValueError(str(error).replace("`", "`key_", 1)) from None
    return Places(queries, keys, slots)
