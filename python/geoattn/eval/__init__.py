"""`python -m geoattn.eval`: `geoattn eval` in PyTorch, on any device."""

import torch

from .. import _core
from .._hdf5 import readable
from .._program import choose_device
from ..models._runs import Predictor, load


def main(words: list[str]) -> None:
    """Scores a run as a command line of these `words` would."""
    command = _core.EvalCommand(words)
    torch.set_num_threads(command.threads or torch.get_num_threads())
    network = load(command.run).to(choose_device(command.device))
    config = vars(network)["config"]
    command.data = readable(config.task, command.data)
    command.report(Predictor(network), config._text)
