"""Attention blocks over ever coarser cells, in the manner of Point Transformer V3.

    points ─ embed ─────────────────────────────────────────── + ─ head ─ a class for each point
               └ max ─ blocks ──────────────────── + ─ block ─┘
                         └ max ─ blocks ─ … ─ block ┘
                                        └ max ─ head ─ a class for the cloud

For airborne scans a first guess at the ground comes before the head, which also sees each point's height over that.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList

from .. import _core
from .._points import Offsets
from .._tensors import count, shape_error
from ._blocks import ATTENTIONS, HEAD_SIZE, MASKS, ROTARIES, Block, Kind
from ._cells import Level, clouds_of, from_corners, max_pool, pyramid
from ._layers import Mlp, check_choice, linear, without_autocast

# The number of features that `_core.over_ground` gives a point.
_GROUND_FEATURES = 13


class _Stage(Module):
    """A change of level from `before` channels, if there is one, and the blocks after it."""

    def __init__(self, before: int | None, width: int, blocks: list[Block], *, is_down: bool) -> None:
        super().__init__()
        if before is not None:
            self.norm, self.linear = LayerNorm(before), linear(before, width)
        if before is not None and is_down:
            self.offset = Linear(3, width, bias=False)
        self.blocks = ModuleList(blocks)

    def down(self, x: Tensor, level: Level) -> Tensor:
        if hasattr(self, "linear"):
            x = self.linear(self.norm(x)) + without_autocast(self.offset, level.shifts)
        return self._attend(max_pool(x, level.parents, len(level.clouds)), level)

    def up(self, x: Tensor, skip: Tensor, level: Level, coarser: Level) -> Tensor:
        return self._attend(skip + self.linear(self.norm(x)).index_select(0, coarser.parents), level)

    def _attend(self, x: Tensor, level: Level) -> Tensor:
        for block in self.blocks:
            x = block(x, level.points)
        return x


class _Ground(Module):
    """A first guess at the classes, and the embedding of each point's height over the ground in that guess."""

    def __init__(self, width: int, classes: int, ground: int) -> None:
        super().__init__()
        self._ground = ground
        self.norm, self.guess, self.embed = (
            LayerNorm(width),
            linear(width, classes),
            Mlp(_GROUND_FEATURES, width, width),
        )

    def forward(self, x: Tensor, positions: Tensor, samples: list[tuple[int, float]]) -> tuple[Tensor, Tensor]:
        guess = without_autocast(self.guess, self.norm(x))
        # No gradient flows through the heights, so the guess has a loss of its own.
        arrays = (
            part.float().contiguous().numpy(force=True) for part in (positions, guess.softmax(1)[:, self._ground])
        )
        heights = torch.from_numpy(_core.over_ground(next(arrays), next(arrays), samples, torch.get_num_threads()))
        return x + without_autocast(self.embed, heights.to(x.device)), guess


class PointNetwork(Module):
    """The network of `segment`, `classify` and `rgbd`. Its `state_dict` holds a run's weights, under their names.

    Args:
        inputs: The number of a point's features.
        classes: The number of logits for each target.
        targets: The number of things to classify at each point, or 0 for one a cloud.
        widths: The channels at each level, in multiples of 16. A level's cells are twice as wide as those before.
        blocks: The encoder's blocks at each level. The decoder has one wherever the encoder has any.
        attention: `"relflex"`, `"relflex-sampled"`, `"performer"`, `"softmax"` in windows, or `"masked"` softmax.
        mask: For `"relflex"` and `"masked"`: `"gaussian"` or `"laplace"`. The second also takes `"ball"`.
        rotary: `"none"`, `"pointrope"` or `"string"`.
        tol: The tolerance of masked attention.
        extent: For `"relflex-sampled"`: a cloud's width in the finest cells, across which frequencies count radians.
        seed: For `"relflex-sampled"`: it picks the frequencies.
        ground: The class of the ground, for a second look with each point's height over it. That is fitted on the host.
    """

    def __init__(
        self,
        inputs: int,
        classes: int,
        *,
        targets: int = 1,
        widths: Sequence[int] = (32, 64, 96, 128),
        blocks: Sequence[int] = (1, 1, 2, 2),
        attention: str = "relflex",
        mask: str = "gaussian",
        rotary: str = "none",
        tol: float = 1e-2,
        extent: float = 64.0,
        seed: int = 0,
        ground: int | None = None,
    ) -> None:
        super().__init__()
        check_choice("attention", attention, ATTENTIONS)
        check_choice("mask", mask, MASKS)
        check_choice("rotary", rotary, ROTARIES)
        if not widths or any(width < 1 or width % HEAD_SIZE for width in widths):
            raise ValueError(f"`widths` is {list(widths)}; expected multiples of {HEAD_SIZE}")
        if len(blocks) != len(widths) or min(blocks) < 0:
            raise ValueError(f"`blocks` is {list(blocks)}; expected a count for each of the {len(widths)} widths")
        if ground is not None and (targets != 1 or not 0 <= ground < classes):
            raise ValueError(f"`ground` is {ground}; expected one of the {classes} classes, and one target a point")
        self._inputs, self._classes = count("inputs", inputs), count("classes", classes, 1)
        self._targets, self._kind = count("targets", targets), Kind(attention, mask, rotary, tol)
        seeds = iter(_core.mask_seeds(seed, sum(blocks) + len(blocks)))

        def stage(before: int | None, level: int, length: int, *, is_down: bool) -> _Stage:
            made = [Block(self._kind, widths[level], extent / 2**level, next(seeds)) for _ in range(length)]
            return _Stage(before, widths[level], made, is_down=is_down)

        self.embed = Mlp(inputs + 3, 2 * widths[0], widths[0])
        self.down = ModuleList(stage([None, *widths][at], at, length, is_down=True) for at, length in enumerate(blocks))
        ups = range(len(widths) - 1 if targets else 0)
        self.up = ModuleList(stage(widths[at + 1], at, min(blocks[at], 1), is_down=False) for at in ups)
        last = widths[0] if targets else widths[-1]
        self.ground = None if ground is None else _Ground(last, classes, ground)
        self.norm, self.head = LayerNorm(last), Mlp(last, 2 * last, classes * max(targets, 1))

    def forward(
        self,
        features: Tensor,
        positions: Tensor,
        offsets: Offsets = None,
        *,
        cells: Tensor | None = None,
        cell_sizes: Tensor | None = None,
    ) -> Tensor:
        """The logits: `[L · targets, classes]` in the order of the points, or `[clouds, classes]`.

        Args:
            features: `[L, inputs]`, for clouds end to end.
            positions: `[L, 3]`, in widths of the finest cell: metres over your voxel's side. They have no gradient.
            offsets: `[clouds]`, each cloud's cumulative end.
            cells: `[L, 3]`, each point's finest cell, from 0 on. By default it is the cube that holds the point,
                counted from its cloud's lowest.
            cell_sizes: `[clouds]`, the metres in a cell's width. A network with `ground` needs them.
        """
        return self._logits(features, positions, offsets, cells, cell_sizes)[0]

    def _logits(
        self, features: Tensor, positions: Tensor, offsets: Offsets, cells: Tensor | None, cell_sizes: Tensor | None
    ) -> list[Tensor]:
        """The logits and, with `ground`, those of the first guess."""
        ends = self._checked(features, positions, offsets, cells, cell_sizes)
        clouds = clouds_of(torch.tensor(ends, device=features.device), len(features))
        if cells is None:
            positions = from_corners(positions, clouds, len(ends))
            cells = positions.long()
        levels = pyramid(positions, cells, clouds, len(ends), len(self.down), self._kind.attention == "softmax")
        skips = [without_autocast(self.embed, torch.cat([features, levels[0].shifts], 1))]
        for stage, level in zip(self.down, levels, strict=True):
            skips.append(stage.down(skips[-1], level))  # type: ignore[operator]
        x = skips.pop()
        if self._targets == 0:
            return [without_autocast(self.head, max_pool(self.norm(x), levels[-1].clouds, len(ends)))]
        for at in reversed(range(len(self.up))):
            x = self.up[at].up(x, skips.pop(), levels[at], levels[at + 1])  # type: ignore[operator]
        x, guesses = skips.pop() + x.index_select(0, levels[0].parents), []
        if self.ground is not None and cell_sizes is not None:
            lengths = [end - start for start, end in pairwise([0, *ends])]
            x, *guesses = self.ground(x, positions, list(zip(lengths, cell_sizes.tolist(), strict=True)))
        return [without_autocast(self.head, self.norm(x)).view(-1, self._classes), *guesses]

    def _checked(
        self, features: Tensor, positions: Tensor, offsets: Offsets, cells: Tensor | None, cell_sizes: Tensor | None
    ) -> list[int]:
        """The clouds' ends, once the arguments have proved to fit."""
        if features.dim() != 2 or features.shape[1] != self._inputs:
            raise shape_error("features", features, f"[L, {self._inputs}]")
        for name, given in (("positions", positions), ("cells", cells)):
            if given is not None and given.shape != (len(features), 3):
                raise shape_error(name, given, f"[{len(features)}, 3], a row for each of the features'")
        if positions.requires_grad and torch.is_grad_enabled():
            raise ValueError("`positions` ask for a gradient, which pooling into cells does not have; detach them")
        ends: list[int] = [len(features)] if offsets is None else torch.as_tensor(offsets).tolist()
        if ends[-1:] != [len(features)] or any(end <= start for start, end in pairwise([0, *ends])):
            raise ValueError(
                f"`offsets` is {ends}; expected the ends of clouds that have points, up to {len(features)}"
            )
        if self.ground is not None and (cell_sizes is None or cell_sizes.shape != (len(ends),)):
            raise ValueError(f"a network with `ground` needs `cell_sizes`, one for each of the {len(ends)} clouds")
        return ends
