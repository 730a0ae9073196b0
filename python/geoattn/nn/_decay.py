"""Keeps weight decay off the weights that hold lengths and frequencies.

Decay pulls a weight to zero, and a logarithm of zero is one unit of the positions, whatever those are. Holding the
weight as a change from its start would hide it from `state_dict`, on which FSDP and moving averages rely. So for the
length of an optimiser's step, these weights are put in a group of their own that has no decay.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

# The names of each module's spared weights. They are looked up at each step, as FSDP and `to_empty` replace them.
_spared: WeakKeyDictionary[Module, Iterable[str]] = WeakKeyDictionary()

# For each optimiser that is taking a step: the groups that were split, each with all of its weights.
_split: WeakKeyDictionary[Optimizer, list[tuple[dict[str, Any], list[Tensor]]]] = WeakKeyDictionary()


def spare(module: Module, names: Iterable[str]) -> None:
    """No optimiser will decay the module's weights of these names."""
    _watch_optimisers()
    _spared[module] = names


@cache
def _watch_optimisers() -> None:
    untraced: Callable[[Any], Any] = torch.compiler.disable
    register_optimizer_step_pre_hook(untraced(_split_groups))
    register_optimizer_step_post_hook(untraced(_join_groups))


def _split_groups(optimiser: Optimizer, *_: Any) -> None:
    # A step that raised has left its groups split.
    _join_groups(optimiser)
    # One that wraps another, as ZeRO does, keeps its groups in line with that one's, whose own step comes by here.
    if any(isinstance(value, Optimizer) for value in vars(optimiser).values()):
        return
    spared = {id(getattr(module, name, None)) for module, names in list(_spared.items()) for name in names}
    for group in [group for group in optimiser.param_groups if group.get("weight_decay")]:
        if weights := [weight for weight in group["params"] if id(weight) in spared]:
            _split.setdefault(optimiser, []).append((group, group["params"]))
            optimiser.param_groups.append({**group, "params": weights, "weight_decay": 0.0})
            group["params"] = [weight for weight in group["params"] if id(weight) not in spared]


def _join_groups(optimiser: Optimizer, *_: Any) -> None:
    for group, weights in _split.pop(optimiser, []):
        group["params"] = weights
        optimiser.param_groups.pop()
