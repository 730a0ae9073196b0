"""From a command line to a finished run folder."""

import os
from contextlib import closing

import torch
from torch.utils.data import DataLoader, Dataset

from .. import _core
from .._hdf5 import readable
from .._tensors import Array
from ..models._batches import Batch
from ..models._config import Config, new_network, to_arrays
from ..models._examples import Examples
from ._learner import Learner
from ._ranks import Ranks, parts_of

# The workers that keep a GPU busy. With the usual batches, each then has scans and scenes of its own.
_GPU_WORKERS = 4


class _Shares(Dataset[list[Batch] | ValueError]):
    """For each step, the parts of one rank's share of the batch."""

    def __init__(self, examples: Examples, ranks: Ranks, most_parts: int) -> None:
        self._examples, self._cut = examples, (ranks.rank, ranks.count, most_parts)

    def __getitem__(self, step: int) -> list[Batch] | ValueError:
        # A rank without a share must still meet the others in the backward pass, on an example that does not count.
        parts = parts_of(step, self._examples.config.settings["batch"], *self._cut) or [range(1)]
        try:
            return [self._examples._draw(numbers) for numbers in parts]
        except ValueError as error:
            # Raised in a worker, it would reach the user inside a traceback.
            return error


def _new_weights(config: str) -> dict[str, Array]:
    return to_arrays(new_network(Config(config)).state_dict())


def main(words: list[str]) -> None:
    """Trains as a command line of these `words` would."""
    command = _core.TrainCommand(words)
    torch.set_num_threads(command.threads or torch.get_num_threads())
    # Each machine needs its own converted copy.
    command.data = readable(command.task, command.data)
    ranks = Ranks(command.device)
    if ranks.rank > 0:
        if (start := ranks.from_first(None)) is None:
            # Rank 0 says why, and must not be stopped before it has.
            return ranks.close()
        _train(command, ranks, start[0], start[1], None)
        return ranks.close()
    try:
        training = command.begin(_new_weights)
    except (ValueError, OSError):
        ranks.from_first(None)
        ranks.close()
        raise
    with closing(training):
        # A worker that outlived a killed rank would otherwise keep the folder locked.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=training.leave)
        start = Examples._of(training.examples()), training.done()
        ranks.from_first(start)
        _train(command, ranks, *start, training)
        training.finish(command.json)
    ranks.close()


def _train(
    command: _core.TrainCommand, ranks: Ranks, examples: Examples, done: int, training: _core.Training | None
) -> None:
    """Takes the steps that are not `done`. Only rank 0 has the `training`."""
    is_gpu, steps, batch = ranks.device.type == "cuda", len(examples), examples.config.settings["batch"]
    has_bfloat16 = is_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    precision = command.precision or ("bfloat16" if has_bfloat16 else "float32")
    if training is not None:
        _core.say(f"  in PyTorch: {ranks.count} × {ranks.device.type}, {precision}, a batch of {batch}")
        if batch < ranks.count:
            _core.say(f"warning: the batch leaves {ranks.count - batch} of {ranks.count} ranks idle; raise --batch")
    # Opening the data may take each rank a while.
    ranks.wait()
    learner = Learner(examples.config, training.state() if training else None, ranks, precision == "bfloat16")
    workers = (_GPU_WORKERS if is_gpu else 1) if command.workers is None else command.workers
    shares = _Shares(examples, ranks, command.accumulate)
    loader = DataLoader(shares, None, sampler=range(done, steps), num_workers=workers, pin_memory=is_gpu)
    for step, parts in enumerate(loader, done):
        if isinstance(parts, ValueError):
            raise parts
        loss = learner.step(step, parts, ranks.rank < batch)
        if training is not None:
            training.finish_step(loss, learner)
        if _core.validates_after(step + 1, steps):
            ranks.wait()
