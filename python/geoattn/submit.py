"""`python -m geoattn.submit`: `geoattn submit` in PyTorch, on any device."""

import torch

from . import _core
from ._program import choose_device, run
from .models._runs import Predictor, load


def main(words: list[str]) -> None:
    """Writes a submission as a command line of these `words` would."""
    command = _core.SubmitCommand(words)
    torch.set_num_threads(command.threads or torch.get_num_threads())
    network = load(command.run).to(choose_device(command.device))
    command.report(Predictor(network), vars(network)["config"]._text)


if __name__ == "__main__":
    run(main)
