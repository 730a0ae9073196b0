"""FAVOR's scaled features, made before an engine's passes, which then take them as they are.

Each feature of the keys is divided by its peak in their cloud, and that of the queries multiplied by it. Each query is
then divided by its largest feature. All of that happens in the exponents.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core, _ranks, _streams
from .call import Call, Passes, recording
from .keys import kept_keys
from .tensors import by_token, for_query_heads, like_features, upload


@_streams.cached(16)
def _directions(count: int, size: int, seed: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return upload(torch.from_numpy(_core.favor_directions(count, size, seed)).to(dtype).numpy(), device)


def directions_for(x: Tensor, count: int, seed: int) -> Tensor:
    """`[count, D]`: the directions of the features of `x`, in its type and on its device."""
    return _directions(count, x.shape[-1], seed, x.device, x.dtype)


def key_exponents(k: Tensor, count: int, seed: int) -> Tensor:
    """The logarithms of the keys' features, before their peaks are taken off."""
    return k @ directions_for(k, count, seed).T - k.square().sum(-1, keepdim=True) / (2 * math.sqrt(k.shape[-1]))


class _Features(NamedTuple):
    q: Tensor
    k: Tensor
    peaks: Tensor
    """`[clouds, key heads, count]`, over all ranks. A leaf, whose gradient is what the features' does not cancel."""
    rank_peaks: Tensor
    """The peaks over this rank's keys alone."""

    @classmethod
    def of(cls, call: Call, q: Tensor, k: Tensor) -> "_Features":
        given, queries, keys = call.arguments, by_token(q).to(call.dtype), by_token(k).to(call.dtype)
        query_clouds, key_clouds = (side.cloud_of_each_token() for side in call.clouds)
        kept = kept_keys(call)
        of_keys = key_exponents(keys if kept is None else keys.where(kept, 0), given["count"], given["seed"])
        of_keys = of_keys if kept is None else of_keys.where(kept, -torch.inf)
        rows = of_keys.flatten(0, 1)
        rank_peaks = rows.new_full((len(call.clouds[1].ends), *rows.shape[1:]), -torch.inf)
        rank_peaks = rank_peaks.scatter_reduce(0, key_clouds.view(-1, 1, 1).expand_as(rows), rows, "amax")
        peaks = rank_peaks.detach().clone()
        if given["group"]:
            _ranks.take_largest(given["group"], peaks)
        peaks = peaks.nan_to_num_(0, 0, 0).requires_grad_(torch.is_grad_enabled())
        products = queries @ directions_for(queries, given["count"], given["seed"]).T
        of_queries = for_query_heads(peaks, call.heads)[query_clouds]
        largest = (products + of_queries).max(-1, keepdim=True).values
        phi_q = (products + of_queries.detach() - largest).exp()
        phi_k = (of_keys - peaks.detach()[key_clouds]).exp()
        return cls(like_features(phi_q, q), like_features(phi_k, k), peaks, rank_peaks)

    def in_place_of_qk(self, call: Call) -> Call:
        mapped = {"q": self.q.detach(), "k": self.k.detach(), "features": "identity"}
        return call._replace(arguments=call.arguments | mapped)

    def share_of_peaks(self, call: Call, by_peaks: Tensor) -> Tensor:
        """The gradient of `rank_peaks`, from this rank's share of that of `peaks`."""
        if not call.arguments["group"]:
            return by_peaks
        is_ours = self.rank_peaks == self.peaks
        totals = torch.stack([by_peaks, is_ours.to(by_peaks)])
        _ranks.add_up(call.arguments["group"], totals)
        return totals[0] * is_ours / totals[1].clamp(min=1)


def with_favor(passes: Passes) -> Passes:
    def forward(call: Call) -> tuple[Tensor, Any]:
        features = _Features.of(call, call.arguments["q"], call.arguments["k"])
        return passes.forward(features.in_place_of_qk(call))

    def backward(call: Call, kept: Any, out: Tensor, pull: Tensor, wanted: list[str]) -> Mapping[str, Tensor]:
        # A tensor that was made under `inference_mode` cannot ask for a gradient, and a copy can.
        q, k = (call.arguments[name].detach().clone().requires_grad_() for name in "qk")
        with recording():
            features = _Features.of(call, q, k)
        # The keys' peaks act on the queries.
        wanted = ["q", *wanted] if "k" in wanted and "q" not in wanted else wanted
        named: dict[str, Any] = dict(passes.backward(features.in_place_of_qk(call), kept, out, pull, wanted))
        if "q" in wanted:
            named["q"], by_peaks = torch.autograd.grad(features.q, [q, features.peaks], named["q"])
        if "k" in wanted:
            pulls = [named["k"], features.share_of_peaks(call, by_peaks)]
            (named["k"],) = torch.autograd.grad([features.k, features.rank_peaks], k, pulls)
        return named

    return Passes(forward, backward)
