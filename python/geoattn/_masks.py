"""The classes of `geoattn.masks`, and their form as an operator's arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import _core, _points
from ._fit import fit
from ._limits import check_room
from ._rounding import is_rounded
from ._tensors import Arguments, Array, Numbers, as_constant, as_geometry, as_number, count, doubles, is_real

SCHEMA = "str mask, Tensor? scale, Tensor? table, Tensor? frequencies, Tensor? weights, Tensor? phases, float floor"
ARGUMENTS = "mask", "scale", "table", "frequencies", "weights", "phases", "floor"


class Mask:
    """The base of all masks, for annotations and `isinstance`. For a function of your own, use `Radial` or `Custom`."""

    def _flatten(self, axes: int) -> tuple[Any, ...]:
        """The arguments of `SCHEMA`, for positions of so many axes."""
        raise NotImplementedError

    def _check(self, *tensors: Tensor | None, axes: int = 3) -> None:
        """Refuses bad parameters at once, where that costs no wait. Learned ones are left to each call."""
        if all(x is None or (is_real(x) and x.is_cpu and not x.requires_grad) for x in tensors):
            build(*self._flatten(axes))

    def __repr__(self) -> str:
        def brief(value: object) -> object:
            if not isinstance(value, Tensor):
                return value
            return value.tolist() if value.numel() <= 16 else f"<{' × '.join(map(str, value.shape))}>"

        return f"{type(self).__name__}({', '.join(f'{name}={brief(value)}' for name, value in vars(self).items())})"


def as_mask(mask: Mask) -> Mask:
    if not isinstance(mask, (Curve, Ball, Radial, Custom, Spectral, Uniform)):
        raise TypeError(f"`mask` is {type(mask).__name__}; expected one of geoattn.masks")
    return mask


def build(
    kind: str,
    scale: Tensor | None,
    table: Tensor | None,
    frequencies: Tensor | None,
    weights: Tensor | None,
    phases: Tensor | None,
    floor: float,
) -> _core.Mask:
    if scale is not None:
        return _core.Mask.local(kind, doubles(scale), doubles(table))
    if frequencies is None or weights is None:
        return _core.Mask.uniform()
    return _core.Mask.spectral(doubles(frequencies), doubles(weights), doubles(phases), floor)


def finest_lengths(arguments: Arguments) -> Array | float:
    """For all axes or for each, the length over which a mask of `SCHEMA` changes in its narrowest head."""
    if (scale := arguments["scale"]) is not None:
        return doubles(scale).min(0) if scale.dim() > 0 else doubles(scale)
    if (frequencies := arguments["frequencies"]) is not None:
        return 1 / np.abs(math.tau * doubles(frequencies)).max((0, 1), initial=1e-300)  # type: ignore[no-any-return]
    return math.inf


def check_rounding(arguments: Arguments) -> None:
    """Refuses positions among a call's arguments that are too coarse for its mask."""
    if any(is_rounded(arguments.get(name)) for name in ("positions", "key_positions")):
        _points.check_rounding(arguments, finest_lengths(arguments), "the mask's scale")


def build_checked(arguments: Arguments) -> _core.Mask:
    """The mask among a call's arguments, once its positions are fine enough for it."""
    mask = build(*[arguments[name] for name in ARGUMENTS])
    check_rounding(arguments)
    return mask


class Uniform(Mask):
    """f = 1: the plain Performer."""

    def _flatten(self, axes: int) -> tuple[Any, ...]:
        return "uniform", None, None, None, None, None, 0.0


class Curve(Mask):
    """A fixed curve of the distance in scales."""

    _kind: str

    def __init__(self, scale: Numbers) -> None:
        self.scale = as_geometry("scale", scale)
        self._check(self.scale)

    def _flatten(self, axes: int) -> tuple[Any, ...]:
        return self._kind, self.scale, None, None, None, None, 0.0


class Gaussian(Curve):
    """exp(−‖Δ/s‖² / 2), for a `scale` s that is a number, `[H]` or `[H, n]`. It is the fastest local mask."""

    _kind = "gaussian"


class Laplace(Curve):
    """exp(−‖Δ/s‖), for a `scale` s that is a number, `[H]` or `[H, n]`."""

    _kind = "laplace"


class Poisson(Curve):
    """(1 + ‖Δ/s‖²)⁻², for a `scale` s that is a number, `[H]` or `[H, n]`."""

    _kind = "poisson"


class Ball(Mask):
    """1 where ‖Δ‖ ≤ `radius`, and 0 elsewhere, for `softmax_attention`. The radius is shaped like a scale."""

    def __init__(self, radius: Numbers) -> None:
        self.radius = as_constant("radius", radius)
        self._check(self.radius)

    def _flatten(self, axes: int) -> tuple[Any, ...]:
        return "ball", self.radius, None, None, None, None, 0.0


class Radial(Mask):
    """A profile of the distance.

    Args:
        table: `[N]` or `[H, N]` non-negative cubic B-spline coefficients, at even steps from 0 to `reach`. The last
            counts as zero.
        reach: The distance from which the mask is zero, shaped like a scale.
    """

    def __init__(self, table: Numbers, reach: Numbers) -> None:
        self.table, self.reach = as_geometry("table", table), as_constant("reach", reach)
        self._check(self.table, self.reach)

    @classmethod
    def from_function(cls, f: Callable[[Any], Any], reach: float) -> "Radial":
        """Fits a table to `f`, which is given one distance at a time, as a tensor. Gradients reach what `f` uses.

        The table has 257 entries, or more if `f` needs them. An `f` that 16,385 cannot follow to 1e-3 is refused.
        """

        def values(distances: Tensor) -> Tensor:
            return torch.stack([as_geometry("f", f(x)).to("cpu", torch.float64).reshape(()) for x in distances[:, 0]])

        return cls(fit(values, [as_number("reach", reach)], True), reach)

    def _flatten(self, axes: int) -> tuple[Any, ...]:
        return "radial", self.reach, self.table, None, None, None, 0.0


class Custom(Mask):
    """Any smooth function of Δ, even or not.

    Args:
        table: Non-negative cubic B-spline coefficients at even steps from −`reach` to `reach`, with an array axis for
            each of the n axes of Δ, after one for the heads if they differ. Entries on the faces count as zero.
        reach: Half the side of the box: a number, `[n]` or `[H, n]`.
    """

    def __init__(self, table: Numbers, reach: Numbers) -> None:
        self.table, self.reach = as_geometry("table", table), as_constant("reach", reach)
        # Whether the first axis is the heads' is only sure once there are positions, but a short one can be no other.
        self._check(self.table, self.reach, axes=min(3, self.table.dim() - (sum(self.table.shape[:1]) < 5)))

    @classmethod
    def from_function(cls, f: Callable[[Tensor], Any], reach: float | Sequence[float], *, axes: int = 3) -> "Custom":
        """Fits a table to `f`, which takes offsets `[N, n]` to values `[N]`. Gradients reach what `f` uses.

        The table has 49 entries an axis, or more if `f` needs them. An `f` that a million cannot follow to 1e-3 is
        refused, and so is one that is still high at `reach`. `axes` is the n of a `reach` that is one number.
        """

        def values(offsets: Tensor) -> Tensor:
            found = as_geometry("f", f(offsets))
            if found.shape != offsets.shape[:1]:
                raise ValueError(f"`f` takes {list(offsets.shape)} to {list(found.shape)}; expected [{len(offsets)}]")
            return found

        if axes not in (1, 2, 3):
            raise ValueError(f"`axes` is {axes}; expected 1, 2 or 3")
        sides = as_constant("reach", reach)
        return cls(fit(values, (sides if sides.dim() else sides.expand(axes)).tolist(), False), reach)

    def _flatten(self, axes: int) -> tuple[Any, ...]:
        reach = self.reach.unsqueeze(0) if self.reach.dim() == 1 else self.reach
        return "custom_by_head" if self.table.dim() == axes + 1 else "custom", reach, self.table, None, None, None, 0.0


class Spectral(Mask):
    """Σₛ cₛ cos(2π ξₛ·Δ + θₛ), the paper's quadrature, for positions of any number of axes.

    It is signed, so a row's sum d can cross zero. Attention returns numerator · d / max(d², τ²), with
    τ = `floor` · Σₛ |cₛ| · Σⱼ φ(qᵢ)·φ(kⱼ) + ε, which is the plain ratio wherever |d| ≥ τ.

    Args:
        frequencies: ξ, `[H, S, n]`, in cycles a unit.
        weights: c, `[H, S]`.
        phases: θ, `[H, S]`, in radians.
        floor: The share of a row's largest possible sum below which its output fades to zero.
    """

    def __init__(
        self, frequencies: Numbers, weights: Numbers, *, phases: Numbers | None = None, floor: float = 0.01
    ) -> None:
        self.frequencies, self.weights = as_geometry("frequencies", frequencies), as_geometry("weights", weights)
        self.phases = None if phases is None else as_geometry("phases", phases)
        self.floor = as_number("floor", floor)
        self._check(self.frequencies, self.weights, self.phases)

    @classmethod
    def paper(cls, heads: int, *, axes: int = 3, decay: float = 1.0, seed: int = 0) -> "Spectral":
        """8 standard-normal frequencies a head, weighted by exp(−`decay` ‖ξ‖) / 8. The 1/8 is an assumption.

        They are in cycles a unit. Scale the positions so that a cloud is about 1/2π across, or row sums cross zero.
        """
        heads, axes = count("heads", heads, 1), count("axes", axes, 1)
        check_room("`heads` and `axes`", 64 * heads * axes)
        return cls(*_core.Mask.paper(heads, axes, as_number("decay", decay), count("seed", seed)))

    def _flatten(self, axes: int) -> tuple[Any, ...]:
        return "spectral", None, None, self.frequencies, self.weights, self.phases, self.floor
