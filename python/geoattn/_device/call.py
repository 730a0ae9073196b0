"""One call on a device, and the life of what its forward pass leaves for the backward one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import _backend
from .._tensors import Arguments, Array, doubles, qkv_of
from . import alarms, checks
from .checks import Build
from .index import Clouds
from .rig import Rig
from .tensors import for_query_heads, like_features, moved, precise, precise_device

EPSILON = 1e-6

# The range of a length whose inverse, in float32, is still of use.
_SHORTEST, _LONGEST = 1e-30, float(np.finfo(np.float64).max)


class Call(NamedTuple):
    arguments: Arguments
    kernels: ModuleType
    sides: dict[str, Any]
    """The queries' `Clouds` or `Rig` under the prefix "", and in cross attention the keys' under "key_"."""

    @property
    def device(self) -> torch.device:
        device: torch.device = self.arguments["v"].device
        return device

    @property
    def heads(self) -> int:
        """The number of the queries' heads."""
        heads: int = qkv_of(self.arguments)[0].shape[1]
        return heads

    @property
    def group(self) -> int:
        """The number of consecutive query heads that share a head of k and v."""
        return max(1, self.heads // max(1, int(self.arguments["v"].shape[1])))

    @property
    def dtype(self) -> torch.dtype:
        """The type of sums."""
        return torch.float64 if self.arguments["v"].dtype == torch.float64 else torch.float32

    @property
    def products(self) -> str:
        """What the operands of matrix products are rounded to: `"bf16"`, `"fp16"`, `"tf32"` or, if not, `"full"`."""
        products: str = self.kernels.products(self.arguments["v"])
        # The gradient that FAVOR's features pass on is a small difference, which bfloat16 would leave 3% off.
        return "tf32" if products == "bf16" and self.arguments.get("count") else products

    @property
    def operands(self) -> torch.dtype:
        """The type in which to store an operand whose range is no wider than the features'."""
        return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.products, self.dtype)

    @property
    def prefixes(self) -> tuple[str, str]:
        """The prefixes of the arguments that place the queries and the keys."""
        return "", "key_" if "key_" in self.sides else ""

    @property
    def clouds(self) -> tuple[Clouds, Clouds]:
        """The points of the queries and of the keys."""
        return self.sides[""], self.sides[self.prefixes[1]]

    def check_rounding(self, lengths: Array | float, what: str) -> None:
        """Refuses positions that are too coarse for the `lengths` that `what` names."""
        for prefix, clouds in self.sides.items():
            clouds.index.rounding.check(prefix + "positions", lengths, what)

    def _finest_lengths(self, axes: int) -> Array:
        finest = [clouds.index.rounding.finest_lengths() or [0.0] * axes for clouds in self.sides.values()]
        lengths: Array = np.max([*finest, [_SHORTEST] * axes], 0)
        return lengths

    def _vetted(self, name: str, values: Tensor, low: Array, high: Array, to: Tensor, inverts: bool) -> Tensor:
        limits = precise(np.stack([low, high]), self.device)
        self.kernels.vet(moved(values, limits.device), limits, alarms.flag(name, self.device), to, inverts)
        return to

    def inverse_scales(self) -> Tensor:
        """`[H, 3]`: one over a local mask's scale or reach, or NaN where that is bad."""
        scale, v, axes = self.arguments["scale"], self.arguments["v"], self.arguments["positions"].shape[-1]
        if checks.is_on_host(scale, v) and (lengths := np.atleast_1d(doubles(scale)).min(0)).min() > 0:
            self.check_rounding(lengths, "the mask's scale")
        scale = moved(scale.detach(), precise_device(self.device))
        by_axis = (scale if scale.dim() == 2 else scale.reshape(-1, 1)).expand(self.heads, axes)
        to = v.new_empty(self.heads, 3, dtype=self.dtype)
        return self._vetted("scale", by_axis, self._finest_lengths(axes), np.full(axes, _LONGEST), to, True)

    def table(self) -> Tensor:
        """A mask's table in the type of the sums, with NaN for each bad entry."""
        table = self.arguments["table"].detach()
        to = torch.empty(table.numel(), 1, dtype=self.dtype, device=self.device)
        return self._vetted("table", table.reshape(-1, 1), np.zeros(1), np.full(1, _LONGEST), to, False).view(
            table.shape
        )

    def frequencies(self, radians: float, what: str) -> Tensor:
        """The argument `frequencies`, whose unit is so many radians, in float64 with NaN for each bad entry."""
        given, axes = self.arguments["frequencies"], self.arguments["frequencies"].shape[-1]
        if checks.is_on_host(given, self.arguments["v"]):
            self.check_rounding(1 / np.abs(radians * doubles(given)).max((0, 1), initial=1e-300), what)
        fastest, flat = 1 / (radians * self._finest_lengths(axes)), given.detach().flatten(0, 1)
        to = torch.empty(flat.shape, dtype=torch.float64, device=precise_device(self.device))
        return self._vetted("frequencies", flat, -fastest, fastest, to, False).view(given.shape)

    def centres(self) -> Tensor | None:
        """`[clouds, H, Y]`: the part that each cloud's values share, where it is far larger than what they do not.

        Attention's gradients are sums of terms in vⱼ − outᵢ, which its rounding would swamp. So the kernels work with
        v less this part. Ranks would have to agree on it, and go without.
        """
        v = self.arguments["v"]
        if "q" not in self.arguments or self.arguments.get("group") or v.dtype == torch.float64:
            return None
        starts = self.clouds[1].starts()
        to: Tensor = v.new_empty(len(starts) - 1, v.shape[1], v.shape[-1], dtype=self.dtype)
        self.kernels.centres(v, starts, to)
        return for_query_heads(to, self.heads)


def with_row_sums(out: Tensor, sums: Tensor) -> Tensor:
    """The output with one more channel, which holds the `sums`, `[B, L, H]`."""
    return torch.cat([out, like_features(sums[..., None], out).to(out.dtype)], -1)


class Passes(NamedTuple):
    forward: Callable[[Call], tuple[Tensor, Any]]
    """Returns the output, and what to keep. That must hold no features, or checkpointing could not free them."""
    backward: Callable[[Call, Any, Tensor, Tensor, list[str]], Mapping[str, Tensor]]
    """Returns the wanted gradients by name, given what was kept, the output, its gradient and those names."""


@contextmanager
def recording() -> Iterator[None]:
    """Lets autograd work inside an operator, unseen by the hooks that the caller has on saved tensors."""
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
        yield


def matrix_gradients(
    rig: Rig,
    grad_out: Tensor,
    function: Callable[[Tensor], Tensor] = lambda flat: flat,
    others: Mapping[str, Tensor] | None = None,
) -> dict[str, Tensor]:
    """The gradients of a rig's matrices by name, from that of its projections or of a `function` of them.

    `others` are further leaves that the function reads, whose gradients are returned too.
    """
    leaves = {name: x.detach().requires_grad_() for name, x in rig.matrices().items()}
    with recording():
        out = function(rig.project(leaves))
    leaves |= others or {}
    return dict(zip(leaves, torch.autograd.grad(out, list(leaves.values()), grad_out), strict=True))


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """The state in which to build geometry or run a pass.

    Leaving inference mode also undoes the dispatcher's ban on autograd, and makes what is cached usable outside it.
    """
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):  # noqa: SIM117
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            yield


def _sides(arguments: Arguments) -> dict[str, Clouds | Rig]:
    v = arguments["v"]
    sides: dict[str, Clouds | Rig] = {}
    for name in "qk" if "q" in arguments else "":
        if arguments[name].device != v.device:
            raise ValueError(f"`{name}` is on {arguments[name].device}; expected {v.device}, as `v`")
    for prefix in ("", "key_"):
        try:
            if arguments.get(prefix + "poses") is not None:
                sides[prefix] = Rig.of(arguments, prefix, v.device)
            elif (positions := arguments.get(prefix + "positions")) is not None:
                offsets, handle = arguments[prefix + "offsets"], arguments[prefix + "handle"]
                is_checked = arguments.get("is_checked", False)
                sides[prefix] = Clouds.of(positions, offsets, handle, v.dim() == 4, v.device, is_checked)
        except ValueError as error:
            raise ValueError(str(error).replace("`", "`" + prefix, 1)) from None
    return sides


def checked(arguments: Arguments, build: Build) -> Call:
    """The call, once its arguments have been accepted."""
    v = arguments["v"]
    alarms.raise_any(v.device)
    sides = _sides(arguments)
    checks.check(arguments, sides, build)
    return Call(arguments, _backend.kernels(arguments["backend"], v), sides)


# For the memory of each output: the call's sides, and what its forward pass kept.
_kept = WeakIdKeyDictionary()


def forward(passes: Passes, arguments: Arguments, build: Build) -> Tensor:
    with running_on(arguments["v"].device):
        call = checked(arguments, build)
        out, kept = passes.forward(call)
        _kept[out.untyped_storage()] = call.sides, kept
        return out.detach()


def backward(
    passes: Passes,
    arguments: Arguments,
    outputs: tuple[Tensor | None, Tensor],
    wanted: list[str],
    agree: Callable[[Arguments, bool], bool],
) -> Mapping[str, Tensor]:
    """Returns the `wanted` gradients by name. If a hook has moved the output, the forward pass runs again."""
    (out, grad_out), v = outputs, arguments["v"]
    with running_on(v.device):
        sides, kept = (None, None) if out is None else _kept.get(out.untyped_storage(), (None, None))
        call = Call(arguments, _backend.kernels(arguments["backend"], v), sides or _sides(arguments))
        if out is not None and agree(arguments, kept is None):
            out, kept = passes.forward(call)
        return passes.backward(call, kept, grad_out if out is None else out, grad_out, wanted)
