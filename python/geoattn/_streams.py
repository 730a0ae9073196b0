"""Caches of tensors on a device, which are safe across CUDA streams and in CUDA graphs.

Nothing orders one stream's work against another's. So a stream that meets an entry for the first time is made to follow
the work that filled it, and the allocator is told that this stream uses its memory too.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# A graph replays from raw addresses for as long as it lives, so the entries that it has read are never freed.
_captured: dict[int, object] = {}


def is_capturing() -> bool:
    """Whether a CUDA graph is being recorded on the current stream. Asking does not start CUDA."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _current() -> Any:
    return torch.cuda.current_stream() if torch.cuda.is_initialized() else None


class _Entry(NamedTuple):
    value: Any
    filled: Any
    """The CUDA event that follows the work that made the value."""
    streams: set[Any]


class Cache:
    """Keeps the `most` values that were last used. A value is a tensor, or tuples and lists that hold some."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: dict[Hashable, _Entry] = {}

    def get(self, key: Hashable, make: Callable[[], _Result]) -> _Result:
        entry = self._entries.pop(key, None)
        if entry is None:
            value = make()
            # What is made during a capture has no contents until the graph is replayed.
            if is_capturing():
                return value
            stream = _current()
            entry = _Entry(value, stream and stream.record_event(), {stream})
        elif is_capturing():
            _captured[id(entry)] = entry
        elif entry.filled is not None and (stream := _current()) not in entry.streams:
            stream.wait_event(entry.filled)
            for tensor in tree_leaves(entry.value):
                if isinstance(tensor, Tensor) and not tensor.is_cpu:
                    tensor.record_stream(stream)
            entry.streams.add(stream)
        self._entries[key] = entry
        if len(self._entries) > self._most:
            self._entries.pop(next(iter(self._entries)), None)
        found: _Result = entry.value
        return found


def cached(most: int) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Puts a `Cache` before a function of hashable, positional arguments."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        cache = Cache(most)
        return wraps(function)(lambda *given, **named: cache.get(given, lambda: function(*given, **named)))

    return decorate
