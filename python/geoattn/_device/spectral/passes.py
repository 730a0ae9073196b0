"""The forward and backward passes, a bounded number of clouds at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _ranks
from ..call import Call, Passes, with_row_sums
from ..features import FeatureMap
from ..tensors import (
    by_query_head,
    by_token,
    for_query_heads,
    like_positions,
    moved,
    positions_by_token,
    precise,
    shares,
)
from .side import SLOPES, Side, tasks

# The numbers in the states of the clouds that are taken together.
MOST_STATE = 1 << 25


class _Mask(NamedTuple):
    """A mask's parameters for each head. A Uniform mask is one frequency along no axes, with no guard."""

    frequencies: Tensor
    weights: Tensor
    phases: Tensor
    guards: Tensor | None

    @classmethod
    def of(cls, call: Call) -> "_Mask":
        given, heads = call.arguments, call.heads
        if given["frequencies"] is None:
            ones = torch.ones(heads, 1, dtype=call.dtype, device=call.device)
            return cls(precise(ones, call.device)[..., None][..., :0], ones, 0 * ones, None)
        weights = moved(given["weights"], call.device).to(call.dtype).expand(heads, -1)
        phases = (
            0 * weights
            if given["phases"] is None
            else moved(given["phases"], call.device).to(weights).expand(heads, -1)
        )
        frequencies = call.frequencies(math.tau, "the mask's scale").expand(heads, -1, -1).contiguous()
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
    """The inner product of two states over each head and frequency, `[H, S]`."""
    product: Tensor = (a * b)[:, :, :-1].sum((0, 3, 4)).unflatten(1, (-1, 2))
    return product.sum(2)


class _Kept(NamedTuple):
    mask: _Mask
    centres: Tensor | None
    centred: Tensor | None
    """The output for the values less their centres."""
    slopes: Tensor | None
    """What the kernel `normalise` gave."""
    state: Tensor | None
    """The keys', if all clouds were taken together."""


def _planes(like: Tensor, heads: int, count: int, dtype: torch.dtype) -> Tensor:
    """`[B, L, heads, count]` for the tokens of `like`. Tokens run fastest, so that a tile's are loaded together."""
    batch, length = like.shape[:2]
    return like.new_empty(batch, heads, count, length, dtype=dtype).permute(0, 3, 1, 2)


def _groups(call: Call, mask: _Mask, centres: Tensor | None) -> Iterator[tuple[Side, Side, bool]]:
    """Each group's queries and keys, and whether it is the only one."""
    given, features, v = call.arguments, FeatureMap.of(call), by_token(call.arguments["v"])
    (heads, count, axes), waves, sides = mask.frequencies.shape, {}, []
    for name, prefix, points in zip("qk", call.prefixes, call.clouds, strict=True):
        # FastMult has a single feature, 1.
        x = by_token(given[name]) if name in given else v.new_ones(1).expand(*points.shape, heads, 1)
        if prefix not in waves:
            positions, waves[prefix] = (
                positions_by_token(points.precise(), points.stacked),
                _planes(x, heads, 2 * count, call.operands),
            )
            call.kernels.waves(positions[..., :axes].expand(-1, -1, heads, -1), mask.frequencies, waves[prefix])
        sides.append((x, features, waves[prefix]))
    numbers = heads * (2 * count + 1) * sides[0][0].shape[3] * (v.shape[3] + 1)
    groups = list(shares(0, len(call.clouds[0].ends), MOST_STATE // max(numbers, 1)))
    for part in groups if heads * v.shape[3] > 0 else []:
        queries, keys = (
            Side(*side, tasks(points, range(part.start, part.stop), heads), call.products)
            for side, points in zip(sides, call.clouds, strict=True)
        )
        yield queries, keys._replace(y=v, centres=None if centres is None else centres[part]), len(groups) == 1


def _across_ranks(call: Call, state: Tensor) -> Tensor:
    if group := call.arguments.get("group"):
        state = state.clone()
        _ranks.add_up(group, state)
    return state


def _forward(call: Call) -> tuple[Tensor, _Kept]:
    given, kernels, mask, centres = call.arguments, call.kernels, _Mask.of(call), call.centres()
    v, rows = given["v"], call.clouds[0].shape[1]
    out = v.new_empty((len(v), call.heads, rows, v.shape[3]) if v.dim() == 4 else (rows, call.heads, v.shape[2]))
    slopes = _planes(by_token(out), call.heads, SLOPES, call.dtype) if "q" in given else None
    centred, kept = None if centres is None else by_token(torch.empty_like(out, dtype=call.dtype)), None
    for queries, keys, is_alone in _groups(call, mask, centres):
        summed = _across_ranks(call, kernels.summed(keys))
        state, kept = mask.applied(summed, 1), summed if is_alone else None
        if slopes is not None:
            kernels.normalise(queries, state, mask.guards, slopes)
        kernels.read_y(queries._replace(weights=slopes, centres=keys.centres), state, by_token(out), centred)
    if given.get("row_sums") and slopes is not None:
        # The factor is zero only where the sum is.
        out = with_row_sums(out, (slopes[..., 4] / slopes[..., 0]).where(slopes[..., 0] != 0, 0))
    return out, _Kept(mask, centres, centred, slopes, kept)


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
        for at, (side, state, prefix) in enumerate(zip(sides, to_read, self.call.prefixes, strict=True)):
            if prefix + "positions" in self.wanted:
                self._add_positions(at, side, state)
            if "frequencies" in self.sums:
                turned = _turned(state, math.tau * ones)
                for axis, lever in enumerate(self._centred(prefix).expand(*side.waves.shape[:3], -1).split(1, -1)):
                    weights = lever.expand(-1, -1, -1, 3) if side.weights is None else side.weights * lever
                    moments = self.call.kernels.summed(side._replace(weights=weights))
                    self.sums["frequencies"][..., axis] += precise(_inner(moments, turned), self.call.device)

    def _centred(self, prefix: str) -> Tensor:
        """Far from the origin, the two sides' moments would all but cancel. Ranks have agreed on a centre already."""
        points, keys = self.call.clouds[prefix == "key_"], self.call.clouds[1]
        if self.call.arguments.get("group"):
            return positions_by_token(points.precise(), points.stacked).to(self.mask.weights)
        return points.relative_to(keys.means(), points.precise()).to(self.mask.weights)

    def _add_positions(self, at: int, side: Side, state: Tensor) -> None:
        phi = for_query_heads(side.features(side.x), self.call.heads, 2)
        axes = self.call.arguments["positions"].shape[-1]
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
            name = self.call.prefixes[at] + "positions"
            named[name] = named.get(name, 0) + like_positions(total, given[name], given["v"].dim() == 4)
        return named


def _backward(call: Call, kept: _Kept, out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    given, kernels, mask = call.arguments, call.kernels, kept.mask
    if given["v"].shape[1] * given["v"].shape[-1] == 0 or not call.clouds[0].ends:
        return {name: torch.zeros_like(given[name]) for name in wanted}
    values = given["v"].shape[-1]
    out, (grad_out, grad_sums) = out[..., :values], by_token(grad_out).tensor_split([values], -1)
    if kept.slopes is None:
        pulls = torch.eye(4, dtype=call.dtype, device=call.device)[0].expand(*grad_out.shape[:3], 4)
    else:
        centred = by_token(out) if kept.centred is None else kept.centred
        pulls = kernels.pulls(kept.slopes, centred, grad_out, kept.centres, call.clouds[0].cloud_of_each_token())
    if given.get("row_sums"):
        pulls[..., 1:2] += grad_sums

    named = {name: given[name].new_empty(by_query_head(given[name], call.heads)) for name in "qkv" if name in wanted}
    geometry = _Geometry(call, mask, wanted)
    for queries, keys, _ in _groups(call, mask, kept.centres):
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


PASSES = Passes(_forward, _backward)
