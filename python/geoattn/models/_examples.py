"""A task's training examples, as a data set."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from .. import _core
from .._hdf5 import readable
from ._batches import Batch, as_batch
from ._config import Config, Network, Places, as_json, as_paths, load_arrays, new_network, to_arrays


class Examples(Dataset[Batch]):
    """The batches that `geoattn train` would learn from, one for each step. Give a `DataLoader` `batch_size=None`.

    A batch follows from the seed and its step alone, in any process. Its `to(device)` moves it. For a task with classes
    it has the arguments of `PointNetwork`, and `targets`. For `views` its `groups` have those of `Renderer`, with
    images as bytes, and `truth`.

    Args:
        task: `"segment"`, `"classify"`, `"rgbd"` or `"views"`.
        data: Labelled files or folders. Without any, the scenes are procedural.
        preset: `"paper"` for the paper's size in place of the defaults.
        reading: What the files leave unsaid, by the flags' names, such as `{"unit": 0.3048}`.
        settings: Any of the task's settings, such as `steps=500`.

    Attributes:
        config: Its `task`, `settings` and `classes`, as the data has completed them.
    """

    def __init__(
        self,
        task: str,
        data: Places = (),
        *,
        preset: str | None = None,
        reading: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if preset not in (None, "paper"):
            raise ValueError(f"`preset` is {preset!r}; expected 'paper' or None")
        paths = readable(task, as_paths(data))
        source, said = _core.Examples.survey(task, paths, as_json(settings), as_json(reading), bool(preset))
        for words in said:
            warnings.warn(words, stacklevel=2)
        self._source, self.config = source, Config(source.config())

    @classmethod
    def _of(cls, source: _core.Examples) -> "Examples":
        examples = object.__new__(cls)
        examples._source, examples.config = source, Config(source.config())
        return examples

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.config._text, self._source.notes())

    def __len__(self) -> int:
        steps: int = self.config.settings["steps"]
        return steps

    def __getitem__(self, step: int) -> Batch:
        step, batch = range(len(self))[step], self.config.settings["batch"]
        return self._draw(range(step * batch, (step + 1) * batch))

    def _draw(self, numbers: range) -> Batch:
        """The batch of some of the run's examples, which count from 0 through all its steps."""
        return as_batch(self._source.draw(numbers.start, numbers.stop, torch.get_num_threads()))

    def network(self) -> Network:
        """A network for these examples, with the weights that `geoattn train` would start from."""
        network = new_network(self.config)
        return load_arrays(network, _core.first_weights(self.config._text, to_arrays(network.state_dict())))

    def loss(self, network: Network, batch: Batch) -> Tensor:
        """The loss that `geoattn train` lowers."""
        return batch.loss(network, self.config, 0).mean()  # type: ignore[arg-type]


def _reopened(config: str, notes: bytes) -> Examples:
    return Examples._of(_core.Examples(config, notes, torch.get_num_threads()))
