"""A key mask and grouped heads for linear attention, around an engine's passes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .call import Call, Passes
from .tensors import by_token, like_features, moved


def kept_keys(call: Call) -> Tensor | None:
    """The key mask on the features' device, as `[B, L, 1, 1]`."""
    mask = call.arguments.get("key_mask")
    return None if mask is None else moved(mask, call.device).reshape(*call.clouds[1].shape, 1, 1)


def _usual_values(call: Call, kept: Tensor) -> Tensor:
    """For each key, the values of the first kept key of its cloud, or zeros if there is none.

    Left in a masked key's place, they keep the values' size and common part as the guard and the centring see them.
    """
    v, clouds, starts = by_token(call.arguments["v"]), call.clouds[1], call.clouds[1].starts().long()
    before = torch.nn.functional.pad(kept.flatten().cumsum(0), (1, 0))
    firsts = (torch.searchsorted(before, before[starts[:-1]] + 1) - 1).clamp(max=kept.numel() - 1)
    has_any = before[starts[1:]] > before[starts[:-1]]
    by_cloud = v[firsts // v.shape[1], firsts % v.shape[1]].where(has_any[:, None, None], 0)
    return by_cloud[clouds.cloud_of_each_token()]


def _without_masked(call: Call) -> Call:
    """The call in which each masked key has features of zero and harmless values."""
    given, kept = call.arguments, kept_keys(call)
    if kept is None or kept.numel() == 0:
        return call
    fills: dict[str, Any] = {"v": 0}
    if "q" in given:
        fills = {"k": -torch.inf if given.get("features") == "elu" else 0, "v": _usual_values(call, kept)}
    cleared = {name: like_features(by_token(given[name]).where(kept, x), given[name]) for name, x in fills.items()}
    return call._replace(arguments=given | cleared)


def with_keys(passes: Passes) -> Passes:
    """The passes under the call's key mask, with the gradients of each key head's query heads summed."""

    def backward(call: Call, kept: Any, out: Tensor, pull: Tensor, wanted: list[str]) -> Mapping[str, Tensor]:
        named, is_kept = dict(passes.backward(_without_masked(call), kept, out, pull, wanted)), kept_keys(call)
        for name in {"k", "v"} & named.keys():
            if named[name].shape != call.arguments[name].shape:
                named[name] = named[name].unflatten(1, (-1, call.group)).sum(2)
            if is_kept is not None:
                by_token(named[name]).masked_fill_(~is_kept, 0)
        return named

    return Passes(lambda call: passes.forward(_without_masked(call)), backward)
