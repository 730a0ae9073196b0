"""The networks of `geoattn train` as PyTorch modules, with their examples, scores and run folders."""

from ._examples import Examples
from ._points import PointNetwork
from ._renderer import Renderer
from ._runs import evaluate, label, load, save

__all__ = ["Examples", "PointNetwork", "Renderer", "evaluate", "label", "load", "save"]
