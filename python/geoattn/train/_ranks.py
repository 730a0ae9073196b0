"""The processes that train together, and how they share a step's batch."""

import os
import time
from collections.abc import Iterable
from datetime import timedelta
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from .._program import choose_device

# How long the others wait while the first rank reads the data or validates. One that has died ends the wait at once.
_PATIENCE = timedelta(days=7)


def _shares(numbers: range, count: int) -> list[range]:
    """Cuts `numbers` into so many runs of about one length. If they are too few, the first runs get one each."""
    ends = [numbers.start - (-part * len(numbers) // min(count, len(numbers))) for part in range(count + 1)]
    return [range(start, min(end, numbers.stop)) for start, end in pairwise(ends)]


def parts_of(step: int, batch: int, rank: int, ranks: int, most: int) -> list[range]:
    """The numbers of a rank's examples in a step, in up to `most` parts. A rank has none if the batch is too small."""
    own = _shares(range(step * batch, (step + 1) * batch), ranks)[rank]
    return _shares(own, min(most, len(own))) if own else []


def _store_of_attempt(rank: int, count: int) -> Store:
    """A part of the rendezvous's store that no earlier attempt has used.

    `torchrun` keeps its store when it restarts the ranks, with the addresses of the dead ones, and its machines do not
    agree on the number of restarts. So each rank draws a new ticket, and rank 0 answers every ticket with its own.
    """
    store = next(rendezvous("env://"))[0]
    attempt = store.add("geoattn/tickets", 1)
    if rank > 0:
        attempt = int(store.get(f"geoattn/answer/{attempt}"))
    own, deadline = PrefixStore(f"geoattn/{attempt}", store), time.monotonic() + store.timeout.total_seconds()
    own.add("joined", 1)
    while rank == 0 and own.add("joined", 0) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {own.add('joined', 0)} of {count} ranks have started")
        last = store.add("geoattn/tickets", 0)
        for ticket in range(max(last - count, 0), last):
            store.set(f"geoattn/answer/{ticket + 1}", str(attempt))
        time.sleep(0.05)
    return own


class Ranks:
    """Those that `torchrun` has started, or this process alone. Rank 0 keeps the run's folder."""

    def __init__(self, device: str | None) -> None:
        self.rank, self.count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.device = choose_device(device, int(os.environ.get("LOCAL_RANK", 0)))
        if self.count > 1:
            backend, store = "nccl" if self.device.type == "cuda" else "gloo", _store_of_attempt(self.rank, self.count)
            dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.count)
            self._patient: Any = dist.new_group(backend="gloo", timeout=_PATIENCE)

    def close(self) -> None:
        if self.count > 1:
            dist.destroy_process_group()

    def wait(self) -> None:
        """Waits for all ranks, for as long as it takes."""
        if self.count > 1:
            dist.barrier(self._patient)

    def gather(self, value: Any) -> list[Any]:
        """Each rank's `value`."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self._patient)
        return values

    def from_first(self, value: Any) -> Any:
        """The `value` of rank 0."""
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values, 0, self._patient)
        return values[0]

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(tensor, 0)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def together(self, module: torch.nn.Module) -> torch.nn.Module:
        """The module with rank 0's weights, and with the mean of the ranks' gradients."""
        return torch.nn.parallel.DistributedDataParallel(module) if self.count > 1 else module
