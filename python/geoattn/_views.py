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

LENSES = "pinhole", "fisheye", "panorama"
PINHOLE, FISHEYE, PANORAMA = range(len(LENSES))

# The numbers in a layout for each view: width, height, columns, rows, extra tokens, the number of given pixels or −1
# for the grid, and the lens.
FIELDS = 7

# The numbers of the flat form of `Projections`, for each view and for each token.
VIEW_NUMBERS, TOKEN_NUMBERS = 26, 8

# The arguments of `schema` for cameras that are not given.
ABSENT = None, None, None, None, None, "", None

# About what the core holds for each token.
_TOKEN_BYTES = 40


class Projections(NamedTuple):
    centres: Tensor
    """`[B, V, 3]`, each camera's centre in the world."""
    before: Tensor
    """`[B, V, 3, 3]`, from a direction in the world to the camera's frame or, for a pinhole, to homogeneous patches."""
    after: Tensor
    """`[B, V, 3, 3]`, from the image plane of a fisheye or a panorama to homogeneous patches."""
    bends: Tensor
    """`[B, V, 5]`, a fisheye's k₁ to k₄ and its widest angle."""
    positions: Tensor
    """`[B, L, 2]`, each token's position in its own view."""
    starts: Tensor
    """`[B, L, 3]`, where each token's ray starts."""
    rays: Tensor
    """`[B, L, 3]`, each ray's step for a unit of depth."""

    @classmethod
    def of(cls, flat: Tensor, views: int) -> "Projections":
        """The parts of the flat form, which has each rig's views and then its tokens."""
        first = VIEW_NUMBERS * views
        centres, before, after, bends = flat[:, :first].unflatten(1, (views, VIEW_NUMBERS)).split([3, 9, 9, 5], -1)
        by_token = flat[:, first:].unflatten(1, ((flat.shape[1] - first) // TOKEN_NUMBERS, TOKEN_NUMBERS))
        matrices = before.unflatten(-1, (3, 3)), after.unflatten(-1, (3, 3))
        return cls(centres, *matrices, bends, *by_token.split([2, 3, 3], -1))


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
    return [extra + (columns * rows if pixels < 0 else pixels) for _, _, columns, rows, extra, pixels, _ in views]


def grids(layout: Sequence[int]) -> list[list[int]]:
    """Each view's columns and rows."""
    return [list(layout[at + 2 : at + 4]) for at in range(0, len(layout), FIELDS)]


def lenses(layout: Sequence[int]) -> list[int]:
    """Each view's lens, as its place in `LENSES`."""
    return list(layout[FIELDS - 1 :: FIELDS])
