"""An operator under `torch.func`, and the refusal of what it cannot do: forward mode, second derivatives, ONNX."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

are_active: Callable[[], bool] = torch._C._are_functorch_transforms_active


def refuse_forward_mode(name: str) -> NoReturn:
    raise NotImplementedError(f"geoattn.{name} has reverse-mode gradients only, so use `grad`, `vjp` or `jacrev`")


def refuse_onnx(name: str) -> None:
    """Raises if a model is being exported to ONNX."""
    if (onnx := sys.modules.get("torch.onnx")) is not None and onnx.is_in_onnx_export():
        raise NotImplementedError(f"geoattn.{name} has no form in ONNX, so export the model with `torch.export`")


def refuse_batched_gradients(name: str, grad_out: Tensor) -> None:
    """Raises under the older `vmap` of `torch.autograd`, for which an operator cannot be given a rule."""
    if torch._C._functorch.is_legacy_batchedtensor(grad_out):
        raise NotImplementedError(
            f"geoattn.{name} does not take `is_grads_batched` or `vectorize`, so use `torch.func.jacrev`"
        )


def _entries(size: int, axes: Sequence[Any], values: Sequence[Any]) -> list[list[Any]]:
    """The arguments for each entry of a batch that `vmap` maps over."""
    if size == 0:
        raise ValueError("`vmap` is given a batch of no entries; expected at least one for geoattn's operators")
    pairs = list(zip(values, axes, strict=True))
    return [[x.select(axis, at) if isinstance(axis, int) else x for x, axis in pairs] for at in range(size)]


def first_order(name: str, run: Callable[..., list[Tensor]]) -> Callable[..., Sequence[Tensor]]:
    """`run`, a backward operator, as a step that can be recorded and mapped, and that refuses to be differentiated."""

    def refuse(ctx: Any, *_: Any) -> NoReturn:
        raise NotImplementedError(
            f"geoattn.{name} has first derivatives only, so its gradient cannot be differentiated again"
        )

    class Gradient(torch.autograd.Function):
        @staticmethod
        def forward(*values: Any) -> tuple[Tensor, ...]:
            return tuple(run(*values))

        @staticmethod
        def vmap(info: Any, axes: Sequence[Any], *values: Any) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
            found = [Gradient.apply(*entry) for entry in _entries(info.batch_size, axes, values)]
            return tuple(map(torch.stack, zip(*found, strict=True))), (0,) * len(found[0])

        setup_context = staticmethod(lambda *_, **__: None)
        backward = jvp = staticmethod(refuse)

    apply: Callable[..., Sequence[Tensor]] = Gradient.apply
    return apply


def transformable(
    name: str, run: Callable[..., Tensor], setup: Callable[..., None], differentiate: Callable[..., Any]
) -> Callable[..., Tensor]:
    """An operator and its autograd formula in the form that `torch.func` needs. `vmap` takes the entries in turn."""

    class Transformed(torch.autograd.Function):
        @staticmethod
        def forward(*values: Any) -> Tensor:
            return run(*values)

        @staticmethod
        def vmap(info: Any, axes: Sequence[Any], *values: Any) -> tuple[Tensor, int]:
            return torch.stack([Transformed.apply(*entry) for entry in _entries(info.batch_size, axes, values)]), 0

        setup_context = staticmethod(setup)
        backward = staticmethod(differentiate)
        jvp = staticmethod(lambda ctx, *_: refuse_forward_mode(name))

    apply: Callable[..., Tensor] = Transformed.apply
    return apply
