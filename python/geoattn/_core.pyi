from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Gradients: TypeAlias = dict[str, Array]
_Rope: TypeAlias = tuple[float, Sequence[float] | None, Array | None]
_Softmax: TypeAlias = tuple[bool, float | None, Array | None]

version: str

class Saved:
    companion: Any

class Index:
    def __init__(self, positions: Array, offsets: list[int] | None, stacked: bool) -> None: ...
    @property
    def offsets(self) -> list[int]: ...

class Mask:
    @staticmethod
    def local(kind: str, scale: Array, table: Array | None) -> Mask: ...
    @staticmethod
    def spectral(frequencies: Array, weights: Array, phases: Array | None, floor: float) -> Mask: ...
    @staticmethod
    def uniform() -> Mask: ...
    @staticmethod
    def paper(heads: int, axes: int, decay: float, seed: int) -> list[Array]: ...
    @staticmethod
    def fit(function: Callable[[Array], Array], reach: Sequence[float], radial: bool) -> Array: ...

class Anchors:
    def __init__(self, depths: Sequence[float], plain_heads: int) -> None: ...
    @staticmethod
    def spaced(spacing: str, near: float, far: float, count: int) -> list[float]: ...
    @staticmethod
    def propose(cameras: Cameras, points: Array | None, count: int) -> list[float]: ...

class Cameras:
    def __init__(
        self,
        intrinsics: Array | None,
        poses: Array,
        distortion: Array | None,
        pixels: Array | None,
        layout: Sequence[int],
        convention: str,
    ) -> None: ...
    def lift(self, anchors: Anchors, heads: int, depths: Array | None) -> Array: ...
    def lift_backward(self, anchors: Anchors, depths: Array | None, grad_out: Array) -> Gradients: ...
    def projections(self) -> Array: ...

class Operator:
    @staticmethod
    def linear(
        places: tuple[Index, Index | None],
        mask: Mask,
        key_mask: Array | None,
        features: tuple[str, int, int, bool] | None,
        tol: float,
        engine: str,
        all_reduce: Callable[[Array], object] | None,
    ) -> Operator: ...
    @staticmethod
    def turn(index: Index, frequencies: _Rope) -> Operator: ...
    @staticmethod
    def rope(
        places: tuple[Index, Index | None],
        frequencies: _Rope,
        settings: _Softmax,
        is_causal: bool,
        attn_mask: Array | None,
    ) -> Operator: ...
    @staticmethod
    def urope(
        rigs: tuple[Cameras, Cameras | None],
        anchors: Anchors,
        base: float,
        view_mask: Array | None,
        depths: Array | None,
        settings: _Softmax,
    ) -> Operator: ...

def check(operator: Operator, shapes: Sequence[Sequence[int]]) -> None: ...
def favor_directions(count: int, size: int, seed: int) -> Array: ...
def frequencies(given: _Rope, heads: int, size: int, axes: int) -> tuple[int, Array]: ...
def forward(operator: Operator, qkv: Sequence[Array], companion: object, threads: int) -> Array: ...
def backward(
    operator: Operator, qkv: Sequence[Array], saved: Saved | None, grad_out: Array, wanted: list[str], threads: int
) -> Gradients: ...
