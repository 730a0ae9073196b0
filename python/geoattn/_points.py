"""Positions, the clouds that they belong to, and the reuse of their spatial sort."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from . import _backend, _core, _handles
from ._device.call import running_on
from ._device.index import Clouds
from ._device.tensors import moved
from ._limits import check_points
from ._rounding import check_positions
from ._tensors import Arguments, Array, Numbers, as_geometry, doubles, is_real, shape_error

Offsets: TypeAlias = Tensor | Sequence[int] | None


def schema(prefix: str = "") -> str:
    return f"Tensor{'?' if prefix else ''} {prefix}positions, Tensor? {prefix}offsets, Tensor? {prefix}handle"


SCHEMA = f"{schema()}, {schema('key_')}"


class _Slot:
    """Holds the core's last index of the positions at one address, for as long as a `PointIndex` or an output does."""

    def __init__(self) -> None:
        self.index: _core.Index | None = None

    def fill(self, positions: Tensor, offsets: Tensor | None, stacked: bool) -> _core.Index:
        check_points(positions, offsets, stacked)
        # Comparing is far cheaper than sorting, and stays right if the tensor has been written to.
        index, fresh = (
            self.index,
            _core.Index(doubles(positions), None if offsets is None else offsets.tolist(), stacked),
        )
        self.index = index = index if index is not None and index == fresh else fresh
        return index


_slots: WeakValueDictionary[int, _Slot] = WeakValueDictionary()


def _slot(positions: Tensor) -> _Slot:
    return _slots.setdefault(positions.data_ptr(), _Slot())


class PointIndex:
    """Positions with their offsets. It may stand in for both, and keeps their spatial sort for all layers.

    For positions on a GPU it is built there. That waits for the device once, and the calls that take it never do.

    Args:
        positions: `[L, n]` or `[L, H, n]` for packed features, and `[B, L, n]` or `[B, H, L, n]` for stacked ones.
        offsets: Each packed cloud's cumulative end. A leading zero, as in `cu_seqlens`, is an empty cloud.
    """

    def __init__(self, positions: Numbers, offsets: Offsets = None) -> None:
        self.positions = as_geometry("positions", positions)
        self.offsets = _as_offsets("offsets", offsets)
        self._handle = _handles.new(self.positions, self.offsets)
        if not is_real(self.positions) or not (self.offsets is None or is_real(self.offsets)):
            return
        # Three axes may be either layout. After a wrong guess, the first call sorts again.
        shape = self.positions.shape
        stacked = self.offsets is None and (len(shape) == 4 or (len(shape) == 3 and shape[1] > shape[0]))
        self._slot = _slot(self.positions)
        if _backend.takes_rust(self.positions):
            self._slot.fill(self.positions, self.offsets, stacked)
            return
        with running_on(self.positions.device):
            clouds = Clouds.of(self.positions, self.offsets, self._handle, stacked, self.positions.device)
            if 1 <= shape[-1] <= 3:
                clouds.tree()

    def to(self, device: torch.device | str) -> "PointIndex":
        """The same points on another device."""
        return PointIndex(self.positions.to(device), None if self.offsets is None else self.offsets.to(device))

    def __reduce__(self) -> tuple[Any, ...]:
        return PointIndex, (self.positions, self.offsets)

    def __repr__(self) -> str:
        clouds = "" if self.offsets is None else f" in {len(self.offsets)} clouds"
        return f"<PointIndex: positions {list(self.positions.shape)}{clouds}>"


class Points(NamedTuple):
    """One side of an operator, in the layout of its features."""

    positions: Tensor
    offsets: Tensor | None
    stacked: bool
    handle: Tensor | None = None

    def flatten(self) -> tuple[Tensor | None, ...]:
        """The arguments of `schema`."""
        return self.positions, self.offsets, self.handle

    def shared(self) -> "Points":
        """The same points with a handle, so that several operators share one index on a device."""
        handle = _handles.new(self.positions, self.offsets) if self.handle is None else self.handle
        return Points(self.positions, self.offsets, self.stacked, handle)

    def packed(self) -> "Points":
        """The same points with their clouds end to end."""
        if not self.stacked:
            return self
        ends = torch.arange(1, self.positions.shape[0] + 1, device="cpu") * self.positions.shape[-2]
        return Points(self.positions.movedim(-2, 1).flatten(0, 1), ends, False)

    def check_rounding(self, features: Tensor, lengths: float, what: str) -> None:
        """Refuses positions that are too coarse for the `lengths` that `what` names. While tracing it cannot."""
        if is_real(self.positions) and _backend.takes_rust(features):
            check_positions("positions", self.positions, lengths, what)
        elif is_real(self.positions):
            clouds = Clouds.of(self.positions, self.offsets, self.handle, self.stacked, features.device)
            clouds.index.rounding.check("positions", lengths, what)

    def clouds(self) -> Tensor:
        """Each packed point's cloud. Bad offsets are left for the core to name."""
        rows = torch.arange(self.positions.shape[0], device=self.positions.device)
        if self.offsets is None:
            return torch.zeros_like(rows)
        offsets = moved(self.offsets, rows.device) if is_real(self.offsets) else self.offsets
        return torch.searchsorted(offsets.to(rows), rows, right=True).clamp(max=self.offsets.shape[0] - 1)

    def check_rows(self, name: str, features: Tensor, prefix: str) -> None:
        """Refuses the `features` of the tokens `name` unless they have a row for each point."""
        ours = [self.positions.shape[0], self.positions.shape[-2]] if self.stacked else [self.positions.shape[0]]
        theirs = [features.shape[0], features.shape[2]] if self.stacked else [features.shape[0]]
        if ours != theirs:
            raise shape_error(
                prefix + "positions", self.positions, f"a row for each of the {theirs} tokens of `{name}`"
            )

    def check_clouds(self, keys: "Points | None") -> None:
        """Refuses keys in another number of clouds, or with another number of axes."""
        if keys is None:
            return
        ours, theirs = (
            x.positions.shape[0] if x.stacked else 1 if x.offsets is None else x.offsets.shape[0] for x in (self, keys)
        )
        if ours != theirs:
            raise ValueError(f"`key_offsets` has {theirs} clouds; expected {ours}, as the queries have")
        if (axes := self.positions.shape[-1]) != keys.positions.shape[-1]:
            raise shape_error("key_positions", keys.positions, f"{axes} axes, as the queries have")

    def where(self, keeps: Tensor, rows: Tensor) -> Tensor:
        """`rows`, which are shaped like the positions, with zeros where `keeps`, `[L]` or `[B, L]`, is false."""
        keeps = moved(keeps, rows.device) if is_real(keeps) else keeps.to(rows.device)
        return rows.where(keeps[..., None] if rows.dim() == keeps.dim() + 1 else keeps.unsqueeze(1)[..., None], 0)

    def sums(self, keeps: Tensor | None = None) -> Tensor:
        """`[clouds, n + 1]`: each cloud's sum of positions, and their number, over the points that it `keeps`."""
        rows = torch.nn.functional.pad(self.positions.double(), (0, 1), value=1)
        rows = rows if keeps is None else self.where(keeps, rows)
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


Positions: TypeAlias = PointIndex | Points | Numbers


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
    if isinstance(positions, Points):
        return positions
    handle = None
    if isinstance(positions, PointIndex):
        if offsets is not None:
            raise ValueError(f"`{prefix}offsets` is given beside a PointIndex, which has its own")
        offsets, handle, positions = positions.offsets, positions._handle, positions.positions
    tensor = as_geometry(prefix + "positions", positions)
    if features.dim() == 3:
        if tensor.dim() not in (2, 3):
            raise shape_error(prefix + "positions", tensor, "[L, n] or [L, H, n], as the features are packed")
        return Points(tensor, _as_offsets(prefix + "offsets", offsets), False, handle)
    if offsets is not None:
        raise ValueError(f"`{prefix}offsets` is given with [B, H, L, D] features; expected packed ones, [L, H, D]")
    if tensor.dim() not in (2, 3, 4):
        raise shape_error(prefix + "positions", tensor, "[B, L, n] or [B, H, L, n], as the features are stacked")
    tensor = tensor.unsqueeze(0) if tensor.dim() == 2 else tensor
    tensor = tensor.expand(features.shape[0], *tensor.shape[1:]) if tensor.shape[0] == 1 else tensor
    return Points(tensor, None, True, handle)


def as_key_points(features: Tensor, positions: Positions | None, offsets: Offsets) -> Points | None:
    if positions is None and offsets is not None:
        raise ValueError("`key_offsets` is given without `key_positions`")
    return None if positions is None else as_points(features, positions, offsets, "key_")


def flatten(queries: Points, keys: Points | None) -> tuple[Tensor | None, ...]:
    """The arguments of `SCHEMA`."""
    return *queries.flatten(), *((None, None, None) if keys is None else keys.flatten())


class Places(NamedTuple):
    """The core's indices of the queries and, in cross attention, of the keys."""

    queries: _core.Index
    keys: _core.Index | None
    slots: list[_Slot]
    """What keeps them for the next call."""


def check_rounding(arguments: Arguments, lengths: Array | float, what: str) -> None:
    """Refuses positions among the arguments of `SCHEMA` that are too coarse for the `lengths` that `what` names."""
    for name in ("positions", "key_positions"):
        if arguments.get(name) is not None:
            check_positions(name, arguments[name], lengths, what)


def places(arguments: Arguments) -> Places:
    """The core's indices for the arguments of `SCHEMA`."""
    stacked, slots = arguments["v"].dim() == 4, [_slot(arguments["positions"])]
    queries, keys = slots[0].fill(arguments["positions"], arguments["offsets"], stacked), None
    if (positions := arguments.get("key_positions")) is not None:
        slots.append(_slot(positions))
        try:
            keys = slots[1].fill(positions, arguments["key_offsets"], stacked)
        except ValueError as error:
            raise ValueError(str(error).replace("`", "`key_", 1)) from None
    return Places(queries, keys, slots)
