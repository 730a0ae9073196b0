"""Calibrated cameras, and the tokens of their images."""

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _backend, _core, _handles, _views
from ._device.call import running_on
from ._device.rig import Rig
from ._limits import MOST_VIEWS, check_room
from ._tensors import Arguments, Numbers, as_constant, as_geometry, count, is_real, shape_error
from ._views import view_tokens

Pairs: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | Tensor
Pixels: TypeAlias = Tensor | Sequence[Tensor | None] | None

# About what the core holds for each view.
_VIEW_BYTES = 1024


class Cameras:
    """The views of a batch. Tokens run view, row, column, and the first pixel's centre is (0.5, 0.5).

    Gradients reach `intrinsics` and `poses`. A batch of one serves any batch of features. Cameras on a GPU wait for
    it once, when they are built, and the calls that take them never do.

    Args:
        intrinsics: `[B, V, 3, 3]`, in pixels. Any invertible K will do, and leading axes may be left out. A
            panorama's is not used, so a rig of panoramas may pass `None`.
        poses: `[B, V, 4, 4]`, `[B, V, 3, 4]` or `[V, ...]`, rigid to within 1e-3.
        size: The images' (width, height), or one such for each view.
        patches: The grid's (columns, rows), or one such for each view.
        axes: `"opencv"` (x right, y down, z forward) or `"opengl"` (x right, y up, z backward).
        pose: `"world_to_camera"` or `"camera_to_world"`.
        lens: `"pinhole"`, `"fisheye"` (OpenCV's and COLMAP's) or `"panorama"` (equirectangular), or a list with one for
            each view. Under the last two, rays may pass 90°, and anchors and depths are distances along each ray.
        distortion: `[B, V, k]`, whose leading axes may be left out. A pinhole has 4, 5 or 8 radial-tangential
            coefficients in OpenCV's order. A fisheye has k1 to k4 and a panorama none, and zeros may follow those.
        extra_tokens: Class and register tokens before each view's patches, or a number for each view.
        pixels: `[B, V, N, 2]`, or a list with `[B, N, 2]` or `None` for each view: tokens at these (x, y) in place of
            the grid's, which still sets the size of a patch.
    """

    _intrinsics: Tensor | None = None
    _poses: Tensor
    """The poses or, where there are no intrinsics, whole projection matrices."""
    _distortion: Tensor | None = None

    def __init__(
        self,
        intrinsics: Numbers | None,
        poses: Numbers,
        size: Pairs,
        patches: Pairs,
        *,
        axes: str,
        pose: str,
        lens: str | Sequence[str] = "pinhole",
        distortion: Numbers | None = None,
        extra_tokens: int | Sequence[int] = 0,
        pixels: Pixels = None,
    ) -> None:
        if axes not in ("opencv", "opengl"):
            raise ValueError(f"`axes` is {axes!r}; expected 'opencv' or 'opengl'")
        if pose not in ("world_to_camera", "camera_to_world"):
            raise ValueError(f"`pose` is {pose!r}; expected 'world_to_camera' or 'camera_to_world'")
        self._poses, self._convention = _as_matrices("poses", poses), f"{pose} {axes}"
        leading, lenses = list(self._poses.shape[:2]), _lenses(lens, self._poses.shape[1])
        if intrinsics is None:
            if any(code != _views.PANORAMA for code in lenses):
                raise TypeError("`intrinsics` is None; give whole projection matrices to Cameras.from_projection")
            intrinsics = self._poses.new_ones(3).diag()
        self._intrinsics = _spread("intrinsics", as_geometry("intrinsics", intrinsics), leading, [3, 3])
        if distortion is not None:
            self._distortion = _spread("distortion", as_constant("distortion", distortion), leading, [-1])
        self._place_tokens(size, patches, extra_tokens, pixels, lenses)

    @classmethod
    def from_projection(
        cls,
        matrices: Numbers,
        size: Pairs,
        patches: Pairs,
        *,
        extra_tokens: int | Sequence[int] = 0,
        pixels: Pixels = None,
    ) -> "Cameras":
        """Cameras from `[B, V, 3, 4]` or `[B, V, 4, 4]` matrices that take the world to pixels, such as `lidar2img`.

        Their scale does not matter, and the world or the images may be mirrored. The other arguments are those of
        `Cameras`, and gradients reach `matrices`.
        """
        cameras = object.__new__(cls)
        cameras._poses, cameras._convention = _as_matrices("matrices", matrices), "projection"
        cameras._place_tokens(size, patches, extra_tokens, pixels, [_views.PINHOLE] * cameras._poses.shape[1])
        return cameras

    @property
    def view_tokens(self) -> list[int]:
        """The number of tokens in each view."""
        return view_tokens(self._layout)

    def to(self, device: torch.device | str) -> "Cameras":
        """The same cameras on another device."""
        moved = copy.copy(self)
        vars(moved).update({name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)})
        moved._prepare()
        return moved

    def __repr__(self) -> str:
        rigs, views = self._poses.shape[:2]
        return f"<Cameras: {rigs} × {views} views, {sum(self.view_tokens)} tokens a rig>"

    def _place_tokens(
        self, size: Pairs, patches: Pairs, extra_tokens: int | Sequence[int], pixels: Pixels, lenses: list[int]
    ) -> None:
        """The last step of construction."""
        rigs, views = self._poses.shape[:2]
        self._pixels, counts = _pixels(pixels, rigs, views)
        sizes, grids = _for_each_view("size", size, views), _for_each_view("patches", patches, views)
        extras = list(extra_tokens) if isinstance(extra_tokens, Sequence) else [extra_tokens] * views
        if len(extras) != views:
            raise ValueError(f"`extra_tokens` has {len(extras)} entries; expected a number, or {views} of them")
        self._layout: list[int] = []
        for view in range(views):
            self._layout += [
                *sizes[view],
                *grids[view],
                count("extra_tokens", extras[view]),
                counts[view],
                lenses[view],
            ]
        self._prepare()

    def _prepare(self) -> None:
        """Checks the cameras, and builds what all layers share."""
        tensors = [x for x in (self._poses, self._intrinsics, self._distortion, self._pixels) if x is not None]
        self._handle: Tensor | None = _handles.new(*tensors)
        if not all(is_real(x) for x in tensors):
            return
        away = [x.device for x in tensors if not _backend.takes_rust(x)]
        if not away:
            self._build()
            return
        device = next((device for device in away if device.type != "cpu"), away[0])
        with running_on(device):
            Rig.of(self._arguments(), "", device)

    def _flatten(self, rigs: int | None = None) -> tuple[Any, ...]:
        """The arguments of `_views.schema`, for a batch of so many rigs."""
        tensors = [self._intrinsics, self._poses, self._distortion, self._pixels]
        if rigs is not None and self._poses.shape[0] == 1:
            tensors = [None if x is None else x.expand(rigs, *x.shape[1:]) for x in tensors]
        return *tensors, self._layout, self._convention, self._handle

    def _expanded(self, rigs: int) -> "Cameras":
        expanded = copy.copy(self)
        expanded._intrinsics, expanded._poses, expanded._distortion, expanded._pixels, *_ = self._flatten(rigs)
        return expanded

    def _arguments(self) -> Arguments:
        return dict(zip([*_views.NAMES, "handle"], self._flatten(), strict=True))

    def _build(self) -> _core.Cameras:
        return _views.build(self._arguments())


def as_cameras(name: str, cameras: Cameras) -> Cameras:
    if not isinstance(cameras, Cameras):
        raise TypeError(f"`{name}` is {type(cameras).__name__}; expected a geoattn.Cameras")
    return cameras


def _as_matrices(name: str, value: Numbers) -> Tensor:
    matrices = as_geometry(name, value)
    if matrices.dim() not in (3, 4) or matrices.shape[-1] != 4 or matrices.shape[-2] not in (3, 4):
        raise shape_error(name, matrices, "[B, V, 4, 4] or [B, V, 3, 4]")
    if matrices.shape[-3] > MOST_VIEWS:
        raise shape_error(name, matrices, f"at most {MOST_VIEWS} views in one rig")
    if is_real(matrices):
        check_room(f"the views of `{name}`", _VIEW_BYTES * matrices.shape[:-2].numel())
    return matrices if matrices.dim() == 4 else matrices.unsqueeze(0)


def _spread(name: str, tensor: Tensor, leading: list[int], trailing: list[int]) -> Tensor:
    """Broadcasts the leading axes. A length of −1 in `trailing` may be any."""
    shape = [*leading, *trailing]
    fits = len(trailing) <= tensor.dim() <= len(shape)
    for back in range(1, tensor.dim() + 1 if fits else 0):
        length = tensor.shape[-back]
        fits = fits and (shape[-back] == -1 or length == shape[-back] or (length == 1 and back > len(trailing)))
    if not fits:
        raise shape_error(name, tensor, f"{shape}, to go with the poses".replace("-1", "any"))
    return tensor.expand(shape)


def _lenses(lens: str | Sequence[str], views: int) -> list[int]:
    names = list(lens) if isinstance(lens, Sequence) and not isinstance(lens, str) else [lens] * views
    if len(names) != views:
        raise ValueError(f"`lens` has {len(names)} entries; expected a name, or one for each of {views} views")
    for name in names:
        if name not in _views.LENSES:
            raise ValueError(f"`lens` is {name!r}; expected 'pinhole', 'fisheye' or 'panorama'")
    return [_views.LENSES.index(name) for name in names]


def _for_each_view(name: str, pairs: Any, views: int) -> list[list[int]]:
    pairs = pairs.tolist() if hasattr(pairs, "tolist") else pairs
    if isinstance(pairs, Sequence) and len(pairs) == 2 and not isinstance(pairs[0], Sequence):
        return [[count(name, pairs[0], 1), count(name, pairs[1], 1)]] * views
    if (
        isinstance(pairs, Sequence)
        and len(pairs) == views
        and all(isinstance(x, Sequence) and len(x) == 2 for x in pairs)
    ):
        return [[count(name, x[0], 1), count(name, x[1], 1)] for x in pairs]
    raise ValueError(f"`{name}` is {pairs}; expected two numbers, across and down, or such a pair for {views} views")


def _pixels(pixels: Pixels, rigs: int, views: int) -> tuple[Tensor | None, list[int]]:
    """All views' pixels end to end, and each view's number of them."""
    if pixels is None:
        return None, [-1] * views
    if not isinstance(pixels, Sequence):
        spread = _spread("pixels", as_constant("pixels", pixels), [rigs, views], [-1, 2])
        return spread.flatten(1, 2), [spread.shape[2]] * views
    if len(pixels) != views:
        raise ValueError(f"`pixels` has {len(pixels)} entries; expected one for each of {views} views")
    by_view = [x if x is None else _spread("pixels", as_constant("pixels", x), [rigs], [-1, 2]) for x in pixels]
    given = [x for x in by_view if x is not None]
    return torch.cat(given, 1) if given else None, [-1 if x is None else x.shape[1] for x in by_view]
