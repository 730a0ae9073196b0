"""A task's examples as tensors, with the network's results and its loss on them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .._device.tensors import precise_device
from .._tensors import Array
from .._views import LENSES
from ._config import Config
from ._perceptual import Lpips, perceptual_loss
from ._points import PointNetwork
from ._renderer import Renderer, to_levels, to_patches

_Self = TypeVar("_Self", bound="_Tensors")

# The weight of an airborne network's first guess in the loss.
_GUESS_WEIGHT = 0.5

# Multiples of the golden ratio are spread evenly, and need no generator.
_STRIDE = 0.618033988749895

# A squared error of the levels that is as good as none.
_FLOOR = 1e-4


class Loss(NamedTuple):
    """A weighted mean as its two sums, which add up over the parts of a batch."""

    total: Tensor
    weight: Tensor

    def mean(self) -> Tensor:
        return self.total / self.weight.clamp(min=1e-30)


@dataclass(frozen=True)
class _Tensors:
    """A dataclass whose tensors move together."""

    def _map(self: _Self, change: Callable[[Tensor], Tensor]) -> _Self:
        def changed(value: Any) -> Any:
            if isinstance(value, list):
                return [changed(item) for item in value]
            return (
                change(value) if isinstance(value, Tensor) else value._map(change) if hasattr(value, "_map") else value
            )

        return replace(self, **{field.name: changed(getattr(self, field.name)) for field in fields(self)})

    def to(self: _Self, device: torch.device | str) -> _Self:
        """The same batch on another device."""
        place = torch.device(device)

        def moved(x: Tensor) -> Tensor:
            return x.to(precise_device(place) if x.dtype == torch.float64 else place, non_blocking=place.type == "cuda")

        return self._map(moved)

    def pin_memory(self: _Self) -> _Self:
        """The same batch in pinned memory, as a `DataLoader` asks for it."""
        return self._map(Tensor.pin_memory)


@dataclass(frozen=True)
class PointBatch(_Tensors):
    """The arguments of `PointNetwork`, and what it should find."""

    features: Tensor
    positions: Tensor
    offsets: Tensor
    cells: Tensor
    cell_sizes: Tensor
    targets: Tensor
    """For each row of the logits its class, or −1 for none. Under `meanings`, higher numbers stand for sets of them."""

    def rows(self, network: PointNetwork) -> Tensor:
        logits: Tensor = network(
            self.features, self.positions, self.offsets, cells=self.cells, cell_sizes=self.cell_sizes
        )
        return logits

    def loss(self, network: PointNetwork, config: Config, first_row: int) -> Loss:
        """Cross entropy in which rare classes count for more. `first_row` is the number of targets in earlier parts."""
        logits = network._logits(self.features, self.positions, self.offsets, self.cells, self.cell_sizes)
        targets = self.targets
        if len(choices := config._described["choices"]) > len(config.classes):
            targets = _definite(targets, choices, logits[0].detach(), first_row)
        # A target of −1 takes the last weight.
        weights = torch.tensor([*config._described["class_weights"], 0.0], device=targets.device)[targets]
        options = {"ignore_index": -1, "reduction": "none", "label_smoothing": config.settings["smoothing"]}
        last, *guesses = (cross_entropy(x.float(), targets, **options) for x in logits)
        return Loss((weights * (last + _GUESS_WEIGHT * sum(guesses))).sum(), weights.sum())


def _definite(targets: Tensor, choices: list[list[int]], logits: Tensor, first_row: int) -> Tensor:
    """One class for each target. Where a target allows several, one is drawn by its probability under the logits.

    Cross entropy then has, on average, the gradient of −ln P(any of them).
    """
    table = [[at in classes for at in range(logits.shape[1])] for classes in choices]
    allowed = torch.tensor(table, device=logits.device)[targets]
    rows = torch.arange(first_row, first_row + len(targets), dtype=torch.float64, device=precise_device(logits.device))
    is_past = (
        logits.masked_fill(~allowed, -torch.inf).softmax(1).cumsum(1) > (rows * _STRIDE).frac().to(logits)[:, None]
    )
    return (allowed.int() + (allowed & is_past)).argmax(1).where(targets >= 0, -1)


@dataclass(frozen=True)
class Views(_Tensors):
    """Examples whose views have the same sizes and lenses: the arguments of `Renderer`, with images as bytes."""

    images: list[Tensor]
    intrinsics: Tensor
    poses: Tensor
    size: tuple[int, int]
    lenses: tuple[str, ...]
    distortion: Tensor | None
    truth: Tensor | None
    """The targets' own images."""
    members: tuple[int, ...]
    """The examples' places in their batch."""

    def render(self, network: Renderer) -> Tensor:
        images = [image / 255 for image in self.images]
        rendered: Tensor = network(
            images, self.intrinsics, self.poses, size=self.size, lens=self.lenses, distortion=self.distortion
        )
        return rendered


@dataclass(frozen=True)
class ViewBatch(_Tensors):
    groups: list[Views]

    def rows(self, network: Renderer, lpips: Lpips | None = None) -> Tensor:
        """The levels of every target's pixels, patch by patch. `lpips` is given each image that has a true one."""
        found: dict[int, Tensor] = {}
        for group in self.groups:
            rendered = group.render(network)
            if lpips and group.truth is not None:
                lpips.add(rendered, group.truth / 255)
            patches = to_patches(to_levels(rendered).movedim(1, -1), network._patch)
            found.update(zip(group.members, patches, strict=True))
        return torch.cat([found[member] for member in sorted(found)])

    def loss(self, network: Renderer, config: Config, first_row: int) -> Loss:
        pairs = [(group.render(network), group.truth / 255) for group in self.groups if group.truth is not None]
        each = torch.cat([_image_loss(*pair, config.settings.get("perceptual")) for pair in pairs])
        return Loss(each.sum(), each.new_tensor(len(each)))


def _image_loss(rendered: Tensor, truth: Tensor, perceptual: float | None) -> Tensor:
    """The logarithm of each image's squared error. Like the PSNR, it lets no hard image outweigh the easy ones.

    With a weight for the `perceptual` loss, it is that of URoPE's authors: the plain squared error, plus that loss.
    """
    if perceptual:
        return (rendered.float() - truth).square().mean((1, 2, 3)) + perceptual * perceptual_loss(rendered, truth)
    return torch.log1p((to_levels(rendered.float()) - to_levels(truth)).square().mean((1, 2, 3)) / _FLOOR)


def _view_batch(arrays: dict[str, Array]) -> ViewBatch:
    pixels, starts, ends = torch.from_numpy(arrays["pixels"]), [0, *arrays["ends"]], arrays["ends"]
    by_layout: dict[Any, list[tuple[int, range, list[Tensor]]]] = {}
    for member, (views, has_truth) in enumerate(zip(map(range, starts, ends), arrays["has_truth"], strict=True)):
        sizes, images = tuple(map(tuple, arrays["sizes"][views].tolist())), []
        for width, height in sizes if has_truth else sizes[:-1]:
            images.append(pixels[: 3 * width * height].view(height, width, 3).movedim(-1, 0))
            pixels = pixels[3 * width * height :]
        lenses = tuple(LENSES[code] for code in arrays["lenses"][views])
        by_layout.setdefault((sizes, lenses, has_truth), []).append((member, views, images))
    groups = []
    for (sizes, lenses, has_truth), examples in by_layout.items():
        members, places, by_example = zip(*examples, strict=True)
        by_view = [torch.stack(view) for view in zip(*by_example, strict=True)]
        names = "intrinsics", "poses", "distortion"
        intrinsics, poses, distortion = (torch.from_numpy(arrays[name][np.array(places)]) for name in names)
        cameras = intrinsics.unflatten(-1, (3, 3)), poses.unflatten(-1, (4, 4)), sizes[-1], lenses
        truth = by_view.pop() if has_truth else None
        groups.append(Views(by_view, *cameras, distortion if distortion.any() else None, truth, members))
    return ViewBatch(groups)


Batch: TypeAlias = PointBatch | ViewBatch


def as_batch(arrays: dict[str, Array]) -> Batch:
    """The batch of the core's arrays."""
    if "pixels" in arrays:
        return _view_batch(arrays)
    return PointBatch(**{name: torch.from_numpy(array) for name, array in arrays.items()})
