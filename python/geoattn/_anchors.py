"""The depths that pixels are lifted to."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _core, _tensors
from ._cameras import Cameras
from ._tensors import Numbers, as_constant, as_number, doubles

SCHEMA = "float[] anchors, int plain_heads"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _spaced(spacing: str, near: float, far: float, count: int) -> tuple[float, ...]:
    near, far = as_number("near", near), as_number("far", far)
    return tuple(_core.Anchors.spaced(spacing, near, far, _tensors.count("count", count)))


def _listed(depths: Tensor) -> list[float]:
    if depths.shape[:-1].numel() != 1:
        raise _tensors.shape_error(
            "depths",
            depths,
            "[A], one list for all scenes of a batch; pass those of each scene as `depths=`, [B, H, 1]",
        )
    return depths.reshape(-1).tolist()


class Anchors:
    """Depth anchors, in the world's units: along a pinhole's optical axis, and along each ray of another lens.

    Consecutive heads share one, so the heads must divide evenly among them. The spaced constructors start at `near`
    and stop one step short of `far`, as the paper's do.

    Args:
        depths: Up to 4,096, in the order of the heads.
        plain_heads: So many heads at the end are left without any encoding.
    """

    def __init__(self, depths: Sequence[float] | Tensor, *, plain_heads: int = 0) -> None:
        listed = depths if isinstance(depths, Sequence) else _listed(as_constant("depths", depths))
        if any(isinstance(depth, Sequence) for depth in listed):
            listed = _listed(as_constant("depths", listed))
        self.depths = tuple(float(as_number("depths", depth)) for depth in listed)
        self.plain_heads = _tensors.count("plain_heads", plain_heads)
        if not torch.compiler.is_compiling():
            _core.Anchors(self.depths, self.plain_heads)

    @classmethod
    def uniform(cls, near: float, far: float, count: int, *, plain_heads: int = 0) -> "Anchors":
        """Even steps in depth."""
        return cls(_spaced("uniform", near, far, count), plain_heads=plain_heads)

    @classmethod
    def log(cls, near: float, far: float, count: int, *, plain_heads: int = 0) -> "Anchors":
        """Even steps in the logarithm of depth."""
        return cls(_spaced("log", near, far, count), plain_heads=plain_heads)

    @classmethod
    def inverse(cls, near: float, far: float, count: int, *, plain_heads: int = 0) -> "Anchors":
        """Even steps in inverse depth, which are even steps along an epipolar line. `far` may be infinite."""
        return cls(_spaced("inverse", near, far, count), plain_heads=plain_heads)

    @classmethod
    def propose(cls, cameras: Cameras, count: int, *, points: Numbers | None = None, plain_heads: int = 0) -> "Anchors":
        """Depths that split the scene's `points`, `[N, 3]`, or else the views' parallax, into even shares."""
        scene = None if points is None else doubles(_tensors.as_geometry("points", points))
        depths = _core.Anchors.propose(cameras._build(), scene, _tensors.count("count", count))
        return cls(depths, plain_heads=plain_heads)

    def _flatten(self) -> tuple[Any, ...]:
        return list(self.depths), self.plain_heads

    def __repr__(self) -> str:
        return f"Anchors({list(self.depths)}, plain_heads={self.plain_heads})"


Depths: TypeAlias = Anchors | Sequence[float] | Tensor


def as_anchors(anchors: Depths) -> Anchors:
    return anchors if isinstance(anchors, Anchors) else Anchors(anchors)
