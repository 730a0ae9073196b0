"""Run folders as networks, and networks applied to files."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._hdf5 import readable
from .._tensors import Array
from ._batches import ViewBatch, as_batch
from ._config import Config, Network, Place, Places, as_json, as_paths, load_arrays, new_network, to_arrays
from ._perceptual import Lpips
from ._renderer import Renderer


class Predictor:
    """Applies a network to the core's arrays, in the type of its weights."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._lpips: Lpips | None = None

    def start_lpips(self) -> None:
        """From now on, a renderer's images are compared with the true ones."""
        if isinstance(self.network, Renderer):
            self._lpips = Lpips(next(self.network.parameters()).device)

    def mean_lpips(self) -> float | None:
        return self._lpips.mean() if self._lpips else None

    @torch.no_grad()
    def predict(self, arrays: dict[str, Array]) -> Array:
        batch = as_batch(arrays).to(next(self.network.parameters()).device)
        if isinstance(batch, ViewBatch) and isinstance(self.network, Renderer):
            return batch.rows(self.network, self._lpips).float().numpy(force=True)
        return batch.rows(self.network).float().numpy(force=True)  # type: ignore[arg-type]


def _config_of(network: Network) -> Config:
    """The config that the network came with, once its weights have proved to fit that."""
    config = getattr(network, "config", None)
    if not isinstance(config, Config):
        raise ValueError("`network` has no config; expected one from `load` or `Examples.network`, outside any wrapper")
    with torch.device("meta"):
        expected = new_network(config).state_dict()
    found = network.state_dict()
    for name in sorted(expected.keys() | found.keys()):
        if name not in found or name not in expected or found[name].shape != expected[name].shape:
            raise ValueError(f"`network` differs from its config in `{name}`")
    return config


def load(run: Place) -> Network:
    """The network of a finished run of either trainer, on the CPU. `"airborne"` opens the built-in run.

    It is a `PointNetwork` or a `Renderer`, whose `config` has the run's `task`, `settings` and `classes`.
    """
    text, weights = _core.open_run(Path(run))
    network = new_network(Config(text))
    try:
        return load_arrays(network, weights).eval()
    except RuntimeError as error:
        raise ValueError(f"{run}: its weights do not fit its settings: {' '.join(str(error).split())}") from None


def save(network: Network, run: Place) -> None:
    """Writes a network from `load` or `Examples.network` as a finished run, which the program can then apply.

    The folder is made if it is missing, and refused if it holds a run.
    """
    _core.save_run(Path(run), _config_of(network)._text, to_arrays(network.state_dict()))


def evaluate(network: Network, data: Places = (), *, reading: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The `metrics` of `geoattn eval --json`, with the network on its own device.

    Args:
        network: One from `load` or `Examples.network`.
        data: Labelled files or folders. Without any, it is new procedural scenes, or the run's own validation data.
        reading: What the files leave unsaid, as for `Examples`.
    """
    config = _config_of(network)
    paths = readable(config.task, as_paths(data))
    metrics, said = _core.evaluate(Predictor(network), config._text, paths, as_json(reading))
    for words in said:
        warnings.warn(words, stacklevel=2)
    scores: dict[str, Any] = json.loads(metrics)
    return scores


def label(network: Network, cloud: Place, *, reading: Mapping[str, Any] | None = None) -> tuple[Tensor, Tensor]:
    """The class code and the confidence that `geoattn predict` gives each point of a file, for a network of `segment`.

    The other arguments are those of `evaluate`.
    """
    codes, confidence, said = _core.label(Predictor(network), _config_of(network)._text, Path(cloud), as_json(reading))
    for words in said:
        warnings.warn(words, stacklevel=2)
    return torch.from_numpy(codes), torch.from_numpy(confidence)
