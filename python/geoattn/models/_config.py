"""A run's config, and the network that it describes."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _core
from .._tensors import Array
from ._points import PointNetwork
from ._renderer import Renderer

Network: TypeAlias = PointNetwork | Renderer
Place: TypeAlias = str | PathLike[str]
Places: TypeAlias = Place | Iterable[Place]

# The settings that the two networks take as arguments.
_POINTS = {"widths", "blocks", "attention", "mask", "rotary", "tol", "seed"}
_RENDERER = {
    *("image_width", "encoding", "width", "layers", "heads", "expansion", "mlp_width", "qk_norm", "patch"),
    *("anchors", "anchors_by"),
}

# Those of the loss and the optimiser.
_TRAINING = {"steps", "batch", "optimiser", "learning_rate", "weight_decay", "balance", "smoothing", "perceptual"}

# Those that only the examples and the scores depend on.
_DATA = {
    *("augment", "validation", "classes", "labels", "attributes", "voxel", "crop", "airborne", "from", "meanings"),
    *("temperature", "other_threshold", "points", "context", "stride", "validate_apart", "lenses"),
    *("benchmark", "fold", "official_splits"),
}


class Config:
    """What a run's `config.toml` says.

    Attributes:
        task: The task's name.
        settings: The run's settings by their names.
        classes: For each column of the logits, its class's `code`, `name` and `count` in training.
    """

    def __init__(self, text: str) -> None:
        self._text, self._described = text, json.loads(_core.describe(text))
        self.task: str = self._described["task"]
        self.settings: dict[str, Any] = self._described["settings"]
        self.classes: list[dict[str, Any]] = self._described["classes"]
        for name in sorted(self.settings.keys() - _POINTS - _RENDERER - _TRAINING - _DATA):
            if self.settings[name] != self._described["implied"].get(name):
                raise ValueError(f"`{name}` is {self.settings[name]!r}, which the PyTorch networks do not support")

    def __repr__(self) -> str:
        return f"<Config of {self.task}>"


def new_network(config: Config) -> Network:
    """A network of the config's sizes, with the config as its attribute. Its matrices are yet to be drawn or loaded."""
    layout = config._described["layout"]
    names = (_RENDERER if layout is None else _POINTS) & config.settings.keys()
    options = {name: config.settings[name] for name in names}
    # The matrices that PyTorch draws are replaced, so they should not move the user's generator.
    with torch.random.fork_rng(devices=[]):
        network = Renderer(**options) if layout is None else PointNetwork(**layout, **options)
    vars(network)["config"] = config
    return network


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.float().numpy(force=True) for name, tensor in tensors.items()}


def load_arrays(network: Network, arrays: Mapping[str, Array]) -> Network:
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return network


def as_paths(data: Places) -> list[Path]:
    return [Path(data)] if isinstance(data, str | PathLike) else [Path(path) for path in data]


def as_json(values: Mapping[str, Any] | None) -> str:
    """Settings or statements about files, as the core takes them. Those that are None are not given."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(Path(value))

    return json.dumps({name: value for name, value in (values or {}).items() if value is not None}, default=plain)
