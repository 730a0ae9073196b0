"""Cameras as an operator's arguments, and the core's form of them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from . import _core
from ._limits import MOST_POINTS, check_room
from ._tensors import Arguments, doubles

NAMES = "intrinsics", "poses", "distortion", "pixels", "layout", "convention"

# The numbers in a layout for each view: width, height, columns, rows, extra tokens, and the number of given pixels, or
# −1 for the grid.
FIELDS = 6

# The arguments of `schema` for cameras that are not given.
ABSENT = None, None, None, None, None, "", None

# About what the core holds for each token.
_TOKEN_BYTES = 40


class Projections(NamedTuple):
    centres: Tensor
    """`[B, V, 3]`, each camera's centre in the world."""
    to_patches: Tensor
    """`[B, V, 3, 3]`, from a direction in the world to homogeneous patches."""
    positions: Tensor
    """`[B, L, 2]`, each token's position in its own view."""
    starts: Tensor
    """`[B, L, 3]`, where each token's ray starts."""
    rays: Tensor
    """`[B, L, 3]`, each ray's step for a unit of depth."""

    @classmethod
    def of(cls, flat: Tensor, views: int) -> "Projections":
        """The parts of the flat form, `[B, 12 V + 8 L]`."""
        by_view = flat[:, : 12 * views].unflatten(1, (views, 4, 3))
        by_token = flat[:, 12 * views :].unflatten(1, ((flat.shape[1] - 12 * views) // 8, 8))
        return cls(by_view[:, :, 0], by_view[:, :, 1:], *by_token.split([2, 3, 3], -1))


def schema(prefix: str = "") -> str:
    types = ["Tensor?", "Tensor?", "Tensor?", "Tensor?", "SymInt[]?", "str", "Tensor?"]
    return ", ".join(f"{kind} {prefix}{name}" for kind, name in zip(types, [*NAMES, "handle"], strict=True))


def build(arguments: Arguments, prefix: str = "") -> _core.Cameras:
    *tensors, layout, convention = (arguments[prefix + name] for name in NAMES)
    contents = tuple(None if x is None else (tuple(x.shape), doubles(x).tobytes()) for x in tensors)
    return _built(contents, tuple(layout), convention)


def check(arguments: Arguments) -> None:
    """Refuses what `build` would of cameras without distortion, but spares it the rays of their grids."""
    layout = list(arguments["layout"])
    if sum(view_tokens(layout)) <= MOST_POINTS:
        layout[2::FIELDS] = layout[3::FIELDS] = [1] * (len(layout) // FIELDS)
    build(arguments | {"layout": layout})


@lru_cache(maxsize=4)
def _built(contents: tuple[Any, ...], layout: tuple[int, ...], convention: str) -> _core.Cameras:
    """All layers of a model share one set of rays."""
    intrinsics, poses, distortion, pixels = (x and np.frombuffer(x[1]).reshape(x[0]) for x in contents)
    if (tokens := sum(view_tokens(layout))) <= MOST_POINTS:
        check_room("the rays of the `patches`", _TOKEN_BYTES * len(poses) * tokens)
    try:
        return _core.Cameras(intrinsics, poses, distortion, pixels, layout, convention)
    except ValueError as error:
        # The core takes one view at a time, and here `pose` is the convention.
        raise ValueError(str(error).replace("`pose`", "`poses`").replace("`projection`", "`matrices`")) from None


def view_tokens(layout: Sequence[int]) -> list[int]:
    """The number of tokens in each view."""
    views = [layout[at : at + FIELDS] for at in range(0, len(layout), FIELDS)]
    return [extra + (columns * rows if pixels < 0 else pixels) for _, _, columns, rows, extra, pixels in views]


def grids(layout: Sequence[int]) -> list[list[int]]:
    """Each view's columns and rows."""
    return [list(layout[at + 2 : at + 4]) for at in range(0, len(layout), FIELDS)]
