"""Following what a call asks of a device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Launches:
    """A context that announces each kernel by name and, while `waits` is set, waits for it, so faults show at once."""

    def __init__(self, announce: Callable[[str], object]) -> None:
        self.announce, self.waits = announce, True

    def __enter__(self) -> "Launches":
        from .._device.triton_kernels import common

        self._module, self._start = common, common.start

        def start(function: Any, *rest: Any) -> None:
            self.announce(function.fn.__name__.lstrip("_"))
            self._start(function, *rest)
            if self.waits and torch.cuda.is_initialized():
                torch.cuda.synchronize()

        common.start = start  # type: ignore[assignment]
        return self

    def __exit__(self, *_: object) -> None:
        self._module.start = self._start


@dataclass
class Work:
    """What some calls asked of a device."""

    kernels: list[str] = field(default_factory=list)
    operations: list[str] = field(default_factory=list)
    """PyTorch's, without those that only make a view or reserve memory."""
    waits: list[str] = field(default_factory=list)
    """The operations whose result the host would have to wait for."""
    uploaded: int = 0
    """The bytes that came from arrays on the host."""


# PyTorch's operations that read values on the host, or whose results' shapes depend on values.
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "_linalg_check_errors", "bincount"}

_FREE = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view"}


class _Operations(TorchDispatchMode):
    def __init__(self, work: Work) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.work = work

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = operator.overloadpacket.__name__, options or {}
        if operator.namespace == "geoattn":
            # A mode is off within the operator that it handles, unless it calls the implementation itself.
            with self:
                return operator.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *arguments, **options)
        is_masked = name.startswith("index") and any(
            getattr(x, "dtype", None) == torch.bool for x in tree_leaves(arguments[1:2])
        )
        if name in _WAITING or is_masked or (name == "repeat_interleave" and options.get("output_size") is None):
            self.work.waits.append(name)
        if name == "lift_fresh":
            self.work.uploaded += arguments[0].nbytes
        elif not operator.is_view and name not in _FREE:
            self.work.operations.append(name)
        return operator(*arguments, **options)


def count_work(calls: Callable[[], object]) -> Work:
    """Runs `calls` on CPU tensors that stand in for a device's. Triton's kernels are counted, and not started."""
    work = Work()

    def reading(name: str) -> Any:
        method = getattr(Tensor, name)

        def read(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
            work.waits.append(name)
            return method(tensor, *arguments, **options)

        return read

    with (
        patch(
            "geoattn._device.triton_kernels.common.start", lambda kernel, *_: work.kernels.append(kernel.fn.__name__)
        ),
        patch.multiple(Tensor, numpy=reading("numpy"), tolist=reading("tolist"), cpu=reading("cpu")),
        _Operations(work),
    ):
        calls()
    return work
