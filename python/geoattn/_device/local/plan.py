"""The core's plans on a device, kept with the index that they were made for."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import _core, _streams
from ..._points import Places
from ..._tensors import doubles
from ..call import Call
from ..tensors import Record, precise, upload, upload_all

TILE = 64

# The bytes of the grids that are on the device at one time. Channels and regions take turns in them.
MEMORY = 1 << 30

# An index keeps this many plans, for layers that differ in their masks.
_KEPT = 4


class Rows:
    """The sorted rows of one side, in whole tiles."""

    def __init__(self, side: dict[str, Any], device: torch.device) -> None:
        self.count, self.filled = len(side["rows"]), int((side["rows"] >= 0).sum())
        rows, self.jobs = upload(side["rows"], device), upload(side["jobs"], device).long()
        self.origins, self.padding = rows.clamp(min=0), (rows < 0)[:, None]
        floats = upload(side["positions"], device).view(-1, TILE, 6).transpose(1, 2)
        relative = floats - floats[..., :1]
        self.positions = torch.cat([floats, relative[:, :3] + relative[:, 3:]], 1)
        """`[tiles, 9, TILE]`: the high floats, the low ones, and the offsets from the tile's first point."""

    def by_job(self, values: Tensor, jobs: int) -> Tensor:
        """The sum of each job's rows."""
        tiles = values.view(-1, TILE, *values.shape[1:]).sum(1, dtype=torch.promote_types(values.dtype, torch.float32))
        return tiles.new_zeros(jobs, *tiles.shape[1:]).index_add_(0, self.jobs, tiles)

    def of_job(self, values: Tensor) -> Tensor:
        """Each row's job's entry."""
        return values[self.jobs].repeat_interleave(TILE, 0)


class Tokens(Rows):
    """Rows that stand for the tokens of features whose leading axes have this `shape`."""

    def __init__(self, side: dict[str, Any], heads: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__(side, heads.device)
        self.shape, tokens, heads = shape, self.origins, self.of_job(heads)
        self._index = (tokens, heads) if len(shape) == 2 else (tokens // shape[2], heads, tokens % shape[2])
        # Padding goes to an entry past the end.
        places = tokens.new_full((shape[0] + 1, *shape[1:]), -1)
        firsts = self._index[0].masked_fill(self.padding[:, 0], shape[0])
        places[(firsts, *self._index[1:])] = torch.arange(self.count, dtype=tokens.dtype, device=tokens.device)
        self._places = places[:-1]

    def sort(self, features: Tensor) -> Tensor:
        """The padding is left as it comes."""
        return features[self._index]

    def unsort(self, rows: Tensor) -> Tensor:
        """A cloud that has only queries or only keys has no rows, and gets zeros."""
        features = rows[self._places]
        is_whole = self.filled == self._places.numel()
        return features if is_whole else features.masked_fill_((self._places < 0)[..., None], 0)


class Picked(Rows):
    """Some of the queries' rows, with programs of pairs between them and the keys."""

    def __init__(self, picked: dict[str, Any], device: torch.device) -> None:
        super().__init__(picked["side"], device)
        self.programs: list[Record] = upload_all(picked["programs"], device)
        self.own = upload(np.flatnonzero(picked["side"]["rows"] >= 0), device)
        self.among_all = self.origins[self.own].long()

    def take(self, matrix: Tensor | None) -> Tensor | None:
        return None if matrix is None else matrix[self.origins].masked_fill_(self.padding, 0)


class Profile(NamedTuple):
    """The mask, as a function of the offset in scales."""

    kind: str
    heads: Tensor
    """For each job."""
    coefficients: Tensor
    """`[H or 1, N]`: a table's cubic B-spline, with its first axis running fastest."""
    lengths: tuple[int, ...]


class Plan:
    def __init__(self, core: _core.Plan, call: Call, sides: list[Tokens] | None = None) -> None:
        layout, device, given = core.layout(), call.device, call.arguments
        self.core, self.device, self.jobs = core, device, len(layout["heads"])
        self.is_retryable = bool(layout["retryable"].any())
        self.tolerances, self.scales = upload(layout["tolerances"], device), precise(layout["scales"], device)
        heads, lengths, table = upload(layout["heads"], device), layout["lengths"], layout["coefficients"]
        table = torch.from_numpy(reversed_tables(table, lengths)).to(device, call.dtype)
        self.profile = Profile(given["mask"].removesuffix("_by_head"), heads, table, tuple(lengths))
        if sides is None:
            shapes = _leading_shapes(call)
            sides = [Tokens(side, heads, shape) for side, shape in zip(layout["sides"], shapes, strict=False)]
        self.queries, self.keys = sides[0], sides[-1]
        self._programs: dict[tuple[bool, bool, bool], Record] = {}

    def revised(self, core: _core.Plan, call: Call) -> "Plan":
        return Plan(core, call, [self.queries, self.keys])

    def program(self, transposed: bool = False, positions: bool = False, mask: bool = False) -> Record:
        """A pass with the queries as targets or, `transposed`, the keys, fine enough for these gradients."""
        kind = transposed, positions, mask
        if kind not in self._programs:
            self._programs[kind] = upload_all(self.core.program(*kind), self.device)
        return self._programs[kind]

    @cached_property
    def cuts(self) -> Record:
        """Its boxes start with the keys themselves."""
        cuts: Record = upload_all(self.core.cuts(), self.device)
        points = self.keys.positions[:, :3].transpose(1, 2).reshape(-1, 3)
        margins = points.abs() * torch.finfo(torch.float32).eps
        cuts.boxes = torch.cat([torch.cat([points - margins, points + margins], 1), cuts.boxes])
        return cuts

    @cached_property
    def sample(self) -> Picked:
        return Picked(self.core.sample(), self.device)


def reversed_tables(tables: Any, lengths: list[int]) -> Any:
    """Flat tables, `[H, N]`, with the order of their axes reversed."""
    axes = range(len(lengths), 0, -1)
    return tables.reshape(-1, *lengths).transpose(0, *axes).reshape(tables.shape).copy() if lengths else tables


def _leading_shapes(call: Call) -> list[tuple[int, ...]]:
    v, positions = call.arguments["v"], call.arguments["positions"]
    queries = (positions.shape[0], v.shape[1]) if v.dim() == 3 else (*v.shape[:2], positions.shape[-2])
    return [queries, tuple(v.shape[:-1])]


def find(call: Call, operator: _core.Operator, places: Places) -> Plan:
    """float64 is exact: every query meets every key."""
    given, plans = call.arguments, places.slots[0].plans
    features = None if "q" not in given else given["q"].shape[-1]
    shapes = given["v"].shape[1], (features, given["v"].shape[-1])
    parameters = [(x.shape, doubles(x).tobytes()) for x in (given["scale"], given["table"]) if x is not None]
    settings = given["mask"], given["tol"], given["engine"], call.dtype, call.device, given["v"].dim(), MEMORY
    # A plan holds its indices, so their ids are not reused while it lives.
    key = (*map(id, places.indices), *shapes, *parameters, *settings, _streams.current())
    plan: Plan | None = plans.pop(key, None)
    if plan is None:
        plan = Plan(_core.Plan(operator, *shapes, call.dtype == torch.float64, torch.get_num_threads(), MEMORY), call)
    plans[key] = plan
    for old in list(plans)[:-_KEPT]:
        plans.pop(old, None)
    return plan
