"""Finds what Triton's interpreter forgives and a GPU does not.

The interpreter runs one program after another, so races cannot show. It reads past the end of a tensor without
complaint, and gives zeros for masked loads that leave their value undefined.
"""

import numpy as np
import torch
from triton.runtime import interpreter

MOST_PROGRAMS = (1 << 31) - 1, 65_535, 65_535

# Several of their programs may set one flag, to the same value.
RAISE_FLAGS = "_vet", "_verify"


def _span(x):
    last = sum((length - 1) * stride for length, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + last * x.element_size()


def _joined(accesses):
    """All addresses, and the program of each."""
    addresses = np.concatenate([np.zeros(0, np.uint64), *(touched for _, touched in accesses)])
    return addresses, np.repeat([program for program, _ in accesses], [len(x) for _, x in accesses])


def _check(name, arguments, loads, stores, atomics):
    (read, readers), (written, writers), (added, _) = map(_joined, (loads, stores, atomics))
    touched = np.concatenate([read, written, added])
    is_inside = np.zeros(len(touched), bool)
    for first, last in {_span(x) for x in arguments if isinstance(x, torch.Tensor) and x.numel() > 0}:
        is_inside |= (touched >= first) & (touched <= last)
    assert is_inside.all(), f"{name} reaches outside its arguments"
    if len(written) > 0 and name not in RAISE_FLAGS:
        owned, firsts = np.unique(written, return_index=True)
        for addresses, programs in [(written, writers), (read, readers)]:
            at = np.searchsorted(owned, addresses).clip(max=len(owned) - 1)
            assert ((owned[at] != addresses) | (writers[firsts[at]] == programs)).all(), f"{name} has a race"


def watch(patch):
    """Checks every launch for as long as the monkeypatch lasts."""
    builder, loads, stores, atomics = interpreter.interpreter_builder, [], [], []
    load, store, atomic = builder.create_masked_load, builder.create_masked_store, builder.create_atomic_rmw
    launch = interpreter.GridExecutor.__call__

    def note(accesses, pointers, mask):
        accesses.append((hash(builder.grid_idx), pointers.data[mask.data]))

    def watched_load(pointers, mask, other, *rest):
        note(loads, pointers, mask)
        found = load(pointers, mask, other, *rest)
        if other is None and found.data.dtype.kind == "f":
            found.data[~mask.data] = np.nan
        return found

    def watched_store(pointers, values, mask, *rest):
        note(stores, pointers, mask)
        return store(pointers, values, mask, *rest)

    def watched_atomic(operation, pointers, values, mask, *rest):
        note(atomics, pointers, mask)
        return atomic(operation, pointers, values, mask, *rest)

    def watched_launch(executor, *arguments, **options):
        name = executor.fn.__name__
        assert all(x <= most for x, most in zip(executor.grid, MOST_PROGRAMS, strict=False)), (
            f"{name}'s grid is too large"
        )
        for accesses in (loads, stores, atomics):
            accesses.clear()
        launch(executor, *arguments, **options)
        _check(name, arguments, loads, stores, atomics)

    patch.setattr(builder, "create_masked_load", watched_load)
    patch.setattr(builder, "create_masked_store", watched_store)
    patch.setattr(builder, "create_atomic_rmw", watched_atomic)
    patch.setattr(interpreter.GridExecutor, "__call__", watched_launch)
