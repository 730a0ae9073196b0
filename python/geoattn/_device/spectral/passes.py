"""The forward and backward passes, a bounded number of clouds at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _ranks
from ..._points import Points
from ..call import EPSILON, Call, Passes
from ..features import FeatureMap
from ..tensors import by_token, like_positions, positions_by_token, precise, shares
from .side import Side, tasks

# The numbers in the states of the clouds that are taken together.
MOST_STATE = 1 << 25


class _Mask(NamedTuple):
    """For each head. A Uniform mask is one frequency along no axes, with no guard."""

    frequencies: Tensor
    weights: Tensor
    phases: Tensor
    guards: Tensor | None

    @classmethod
    def of(cls, call: Call) -> "_Mask":
        given, heads = call.arguments, call.arguments["v"].shape[1]
        if given["frequencies"] is None:
            ones = torch.ones(heads, 1, dtype=call.dtype, device=call.device)
            return cls(precise(ones, call.device)[..., None][..., :0], ones, 0 * ones, None)
        weights = given["weights"].to(call.device, call.dtype).expand(heads, -1)
        phases = 0 * weights if given["phases"] is None else given["phases"].to(weights).expand(heads, -1)
        frequencies = precise(given["frequencies"], call.device).expand(heads, -1, -1).contiguous()
        return cls(frequencies, weights, phases, given["floor"] * weights.abs().sum(1))

    def applied(self, state: Tensor, sign: int) -> Tensor:
        """The state for queries to read or, with a `sign` of −1, for keys."""
        mixed = _mix(state, self.weights * self.phases.cos(), self.weights * (sign * self.phases).sin())
        mixed[:, :, -1] = state[:, :, -1]
        return mixed


def _mix(state: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
    """Multiplies each frequency's part by a complex number, `[H, S]`, and clears the part that has no wave."""
    mixed, real, imaginary = torch.zeros_like(state), real[..., None, None], imaginary[..., None, None]
    cosines, sines = state[:, :, :-1:2], state[:, :, 1::2]
    mixed[:, :, :-1:2], mixed[:, :, 1::2] = real * cosines + imaginary * sines, real * sines - imaginary * cosines
    return mixed


def _turned(state: Tensor, rates: Tensor) -> Tensor:
    """The state whose reading is the derivative of this one's, where the reader's angles grow at these `rates`."""
    return _mix(state, torch.zeros_like(rates), rates)


def _inner(a: Tensor, b: Tensor) -> Tensor:
    """`[H, S]`."""
    product: Tensor = (a * b)[:, :, :-1].sum((0, 3, 4)).unflatten(1, (-1, 2))
    return product.sum(2)


class _Kept(NamedTuple):
    mask: _Mask
    ends: list[tuple[int, ...]]
    """Of the queries' clouds, and of the keys'."""
    slopes: Tensor | None
    """What the kernel `normalise` gave."""
    state: Tensor | None
    """The keys', if all clouds were taken together."""


def _prefixes(call: Call) -> list[str]:
    """Of the arguments that place the queries and the keys."""
    return ["", "" if call.arguments["key_positions"] is None else "key_"]


def _planes(like: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """`count` numbers for each row of `[B, L, H, ...]`. Tokens run fastest, so that a tile's are loaded together."""
    batch, length, heads, _ = like.shape
    return like.new_empty(batch, heads, count, length, dtype=dtype).permute(0, 3, 1, 2)


def _groups(call: Call, mask: _Mask, ends: list[tuple[int, ...]]) -> Iterator[tuple[Side, Side, bool]]:
    """Each group's queries and keys, and whether it is the only one."""
    given, features, v = call.arguments, FeatureMap.of(call), by_token(call.arguments["v"])
    (heads, count, axes), stacked, waves, sides = mask.frequencies.shape, given["v"].dim() == 4, {}, []
    for name, prefix in zip("qk", _prefixes(call), strict=True):
        positions = positions_by_token(precise(given[prefix + "positions"], call.device), stacked)
        # FastMult has a single feature, 1.
        x = by_token(given[name]) if name in given else v.new_ones(1).expand(*positions.shape[:2], heads, 1)
        if prefix not in waves:
            waves[prefix] = _planes(x, 2 * count, call.operands)
            call.kernels.waves(positions[..., :axes].expand(-1, -1, heads, -1), mask.frequencies, waves[prefix])
        sides.append((x, features, waves[prefix]))
    numbers = heads * (2 * count + 1) * sides[0][0].shape[3] * (v.shape[3] + 1)
    groups = [range(part.start, part.stop) for part in shares(0, len(ends[0]), MOST_STATE // max(numbers, 1))]
    for clouds in groups if heads * v.shape[3] > 0 else []:
        queries, keys = (
            Side(*side, tasks(own, clouds, stacked, heads, call.device), call.products)
            for side, own in zip(sides, ends, strict=True)
        )
        yield queries, keys._replace(y=v), len(groups) == 1


def _across_ranks(call: Call, state: Tensor) -> Tensor:
    if group := call.arguments.get("group"):
        state = state.clone()
        _ranks.add_up(group, state)
    return state


def _forward(call: Call) -> tuple[Tensor, _Kept]:
    given, kernels, (_, places) = call.arguments, call.kernels, call.checked()
    v, stacked = given["v"], given["v"].dim() == 4
    ends, mask = [tuple(index.offsets) for index in places.indices], _Mask.of(call)
    rows = given["positions"].shape[-2 if stacked else 0]
    out = v.new_empty((*v.shape[:2], rows, v.shape[3]) if stacked else (rows, *v.shape[1:]))
    slopes = _planes(by_token(out), 4, call.dtype) if "q" in given else None
    kept = None
    for queries, keys, is_alone in _groups(call, mask, ends):
        summed = _across_ranks(call, kernels.summed(keys))
        state, kept = mask.applied(summed, 1), summed if is_alone else None
        if slopes is not None:
            kernels.normalise(queries, state, mask.guards, slopes)
        kernels.read_y(queries._replace(weights=slopes), state, by_token(out))
    return out, _Kept(mask, ends, slopes, kept)


class _Geometry:
    """The gradients of the positions and the mask, summed over the groups. Each rank gets its own share."""

    def __init__(self, call: Call, mask: _Mask, wanted: list[str]) -> None:
        self.call, self.mask, self.wanted = call, mask, wanted
        self.sums = {name: torch.zeros_like(getattr(mask, name)) for name in mask._fields[:3] if name in wanted}
        self.positions: dict[int, Tensor] = {}

    def add(self, sides: list[Side], keys: Tensor, queries: Tensor, to_read: list[Tensor]) -> None:
        """Given the state of all `keys`, that of this rank's `queries`, and those that each side reads."""
        ones, phases = torch.ones_like(self.mask.weights), self.mask.phases
        if "weights" in self.sums:
            self.sums["weights"] += _inner(queries, _mix(keys, phases.cos(), phases.sin()))
        if "phases" in self.sums:
            self.sums["phases"] += _inner(queries, _turned(to_read[0], ones))
        for at, (side, state, prefix) in enumerate(zip(sides, to_read, _prefixes(self.call), strict=True)):
            if prefix + "positions" in self.wanted:
                self._add_positions(at, side, state)
            if "frequencies" in self.sums:
                turned = _turned(state, math.tau * ones)
                for axis, lever in enumerate(self._centred(prefix).expand(*side.x.shape[:3], -1).split(1, -1)):
                    weights = lever.expand(-1, -1, -1, 3) if side.weights is None else side.weights * lever
                    moments = self.call.kernels.summed(side._replace(weights=weights))
                    self.sums["frequencies"][..., axis] += precise(_inner(moments, turned), self.call.device)

    def _centred(self, prefix: str) -> Tensor:
        """Far from the origin, the two sides' moments would all but cancel. Ranks have agreed on a centre already."""
        given, stacked = self.call.arguments, self.call.arguments["v"].dim() == 4
        own, keys = (
            Points(precise(given[name + "positions"], self.call.device), given[name + "offsets"], stacked)
            for name in (prefix, _prefixes(self.call)[1])
        )
        own = own if given.get("group") else own.centred(keys.sums())
        return positions_by_token(own.positions, stacked).to(self.mask.weights)

    def _add_positions(self, at: int, side: Side, state: Tensor) -> None:
        phi, axes = side.features(side.x), self.call.arguments["positions"].shape[-1]
        total = self.positions.setdefault(at, state.new_zeros(*phi.shape[:3], axes))
        by_phi = state.new_zeros(phi.shape)
        for axis, frequencies in enumerate(self.mask.frequencies.to(state).unbind(-1)):
            turned = _turned(state, math.tau * frequencies)
            self.call.kernels.read_x(side._replace(features=FeatureMap()), turned, by_phi)
            total[..., axis] += (phi * by_phi).sum(-1)

    def named(self, pulls: Tensor) -> dict[str, Tensor]:
        given, sums = self.call.arguments, self.sums
        if "weights" in sums and "q" in given:
            sums["weights"] += given["floor"] * self.mask.weights.sign() * pulls[..., 3].sum((0, 1))[:, None]
        named = {name: total.sum_to_size(given[name].shape) for name, total in sums.items()}
        for at, total in self.positions.items():
            name = _prefixes(self.call)[at] + "positions"
            named[name] = named.get(name, 0) + like_positions(total, given[name], given["v"].dim() == 4)
        return named


def _backward(call: Call, kept: _Kept, out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    given, kernels, mask = call.arguments, call.kernels, kept.mask
    if given["v"].shape[1] * given["v"].shape[-1] == 0 or not kept.ends[0]:
        return {name: torch.zeros_like(given[name]) for name in wanted}
    grad_out = by_token(grad_out)
    if kept.slopes is None:
        pulls = torch.eye(4, dtype=call.dtype, device=call.device)[0].expand(*grad_out.shape[:3], 4)
    else:
        pulls = kernels.pulls(kept.slopes, by_token(out), grad_out)

    named = {name: given[name].new_empty(given[name].shape) for name in "qkv" if name in wanted}
    geometry = _Geometry(call, mask, wanted)
    for queries, keys, _ in _groups(call, mask, kept.ends):
        queries = queries._replace(y=grad_out, weights=pulls)
        of_keys = _across_ranks(call, kernels.summed(keys)) if kept.state is None else kept.state
        of_queries = torch.zeros_like(of_keys) if wanted == ["q"] else kernels.summed(queries)
        to_read = [mask.applied(of_keys, 1), mask.applied(_across_ranks(call, of_queries), -1)]
        for name, side, state in [("q", queries, to_read[0]), ("k", keys, to_read[1]), ("v", keys, to_read[1])]:
            if name in named:
                (kernels.read_y if name == "v" else kernels.read_x)(side, state, by_token(named[name]))
        if len(named) < len(wanted):
            geometry.add([queries, keys], of_keys, of_queries, to_read)
    return named | geometry.named(pulls)


def _fading(kept: _Kept) -> Tensor:
    assert kept.slopes is not None
    factors, by_sum = kept.slopes[..., :1], kept.slopes[..., 1:2]
    # Under the floor τ the product is 1 / τ², and above it negative.
    return EPSILON * (factors if kept.mask.guards is None else 2 * (factors * by_sum).clamp(min=0).sqrt())


PASSES = Passes(_forward, _backward, _fading)
