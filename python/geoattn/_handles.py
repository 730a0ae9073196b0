"""How an operator, which takes only tensors, finds what a `PointIndex` or `Cameras` has built on a device.

Each of those owns a handle: a small tensor that travels beside its geometry, also through a compiled graph. What is
built is kept with the handle's memory, and is built anew if the geometry has been replaced or written to.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_Built = TypeVar("_Built")


@torch.library.custom_op("geoattn::handle", mutates_args=(), schema="(Tensor[] sources) -> Tensor")
def _traced(sources: Sequence[Tensor]) -> Tensor:
    """A compiler might give a plain new tensor the memory of an older handle."""
    return torch.zeros(1, device="cpu")


_traced.register_fake(lambda _: torch.empty(1, device="cpu"))


def new(*sources: Tensor | None) -> Tensor:
    """A handle for the geometry in these tensors."""
    if torch.compiler.is_compiling():
        traced: Tensor = _traced([x.detach() for x in sources if x is not None])
        return traced
    return torch.zeros(1, device="cpu")


class _Entry(NamedTuple):
    sources: list[Tensor]
    """Holding them keeps their addresses from being reused."""
    stamp: tuple[Any, ...]
    value: Any


_entries = WeakIdKeyDictionary()


def built(
    handle: Tensor | None,
    sources: Sequence[Tensor | None],
    device: torch.device,
    build: Callable[[], _Built],
    rereads_learned: bool = False,
) -> _Built:
    """What `build` made of the `sources` for a device. Without a handle nothing is kept.

    The first source is known by its address. A compiled graph may pass copies of the others.
    A value that `rereads_learned` sources at each use outlives an optimiser's step on them.
    """
    if handle is None:
        return build()
    given = [x for x in sources if x is not None]

    def stamp(held: list[Tensor]) -> tuple[Any, ...]:
        is_watched = [not (x.is_inference() or (rereads_learned and x.requires_grad)) for x in held]
        versions = [x._version for x, watched in zip(held, is_watched, strict=True) if watched]
        return device, given[0].data_ptr(), versions

    entry = _entries.get(handle.untyped_storage())
    if entry is None or entry.stamp != stamp(entry.sources):
        held = [x.detach() if x.is_inference() else x.detach().requires_grad_(x.requires_grad) for x in given]
        entry = _entries[handle.untyped_storage()] = _Entry(held, stamp(held), build())
    value: _Built = entry.value
    return value
