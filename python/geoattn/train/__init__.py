"""`python -m geoattn.train`: `geoattn train` in PyTorch, on any device, and under `torchrun` on many."""

from ._loop import main

__all__ = ["main"]
