"""Registering a pair of passes as a PyTorch operator with a fake implementation and autograd."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import _backend, _core, _depths, _transforms
from ._device import call as on_device
from ._device.checks import Build
from ._limits import check_room
from ._tensors import Arguments, Array, from_core, is_real, qkv_of, to_core

Gradients: TypeAlias = Mapping[str, Array | Tensor]
Backward: TypeAlias = Callable[[Arguments, Tensor | None, Tensor, list[str]], Gradients]
"""A function that returns the wanted gradients by name, given the arguments, the output, its gradient and the names."""


# A compiler's own CUDA graphs would replay an operator with the index of an earlier cloud.
_OPTIONS: dict[str, Any] = {"mutates_args": ()}
if hasattr(torch.Tag, "cudagraph_unsafe"):
    _OPTIONS["tags"] = (torch.Tag.cudagraph_unsafe,)


_WATCHERS = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
    _transforms.are_active,
    torch._C._get_tracing_state,
    torch._C._autograd._profiler_enabled,
)


def _like(gradient: Array | Tensor, argument: Tensor) -> Tensor:
    return (
        gradient.to(argument).contiguous().detach() if isinstance(gradient, Tensor) else from_core(gradient, argument)
    )


def _names(schema: str) -> list[str]:
    return [argument.split()[-1] for argument in schema.split(",")]


def _is_unwatched(tensors: Iterable[Tensor | None]) -> bool:
    """Whether nothing in PyTorch would see an operator on these tensors, so that a call may skip the dispatcher."""
    return (
        not torch.compiler.is_compiling()
        and all(x is None or (type(x) in (Tensor, torch.nn.Parameter) and x.is_cpu) for x in tensors)
        and not any(is_active() for is_active in _WATCHERS)
    )


def define(
    name: str,
    schema: str,
    fake: Callable[[Arguments], Tensor],
    forward: Callable[[Arguments], Tensor],
    backward: Backward,
    needs_out: bool = False,
) -> Callable[..., Tensor]:
    """Defines `geoattn::name` and `geoattn::name_backward`."""
    names = _names(schema)
    tensors = [at for at, argument in enumerate(schema.split(",")) if "Tensor" in argument]

    def named(values: Sequence[Any]) -> Arguments:
        return dict(zip(names, values, strict=True))

    # The wanted gradients travel as the bits of one number, a bit for each argument.
    def chosen(bits: int) -> list[int]:
        return [at for at in tensors if bits >> at & 1]

    def run_backward(grad_out: Tensor, out: Tensor | None, bits: int, *values: Any) -> list[Tensor]:
        wanted = chosen(bits)
        gradients = backward(named(values), out, grad_out, [names[at] for at in wanted])
        return [_like(gradients[names[at]], values[at]) for at in wanted]

    def fake_forward(*values: Any) -> Tensor:
        _transforms.refuse_onnx(name)
        return fake(named(values))

    def fake_backward(_grad_out: Tensor, _out: Tensor | None, bits: int, *values: Any) -> list[Tensor]:
        return [values[at].new_empty(values[at].shape) for at in chosen(bits)]

    def setup(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        # Autograd refuses to save what was made under `inference_mode`, as Pointcept's pooled offsets are.
        saved = [x.clone() if x is not None and x.is_inference() else x for x in (inputs[at] for at in tensors)]
        ctx.save_for_backward(output if needs_out else None, *saved)
        ctx.constants = [None if at in tensors else value for at, value in enumerate(inputs)]

    def differentiate(ctx: Any, grad_out: Tensor) -> tuple[Any, ...]:
        (out, *saved), values = ctx.saved_tensors, list(ctx.constants)
        for at, tensor in zip(tensors, saved, strict=True):
            values[at] = tensor
        bits = sum(1 << at for at in tensors if ctx.needs_input_grad[at])
        _transforms.refuse_batched_gradients(name, grad_out)
        if torch.is_grad_enabled() or _transforms.are_active():
            found = recorded_backward(grad_out, out, bits, *values)
        else:
            is_direct = _is_unwatched([grad_out, *saved])
            found = (run_backward if is_direct else backward_operator)(grad_out, out, bits, *values)
        gradients = dict(zip(chosen(bits), found, strict=True))
        return tuple(map(gradients.get, range(len(values))))

    operator = torch.library.custom_op(
        f"geoattn::{name}", lambda *values: forward(named(values)), schema=f"({schema}) -> Tensor", **_OPTIONS
    )
    backward_schema = f"(Tensor grad_out, Tensor? out, int wanted, {schema}) -> Tensor[]"
    backward_operator = torch.library.custom_op(
        f"geoattn::{name}_backward", run_backward, schema=backward_schema, **_OPTIONS
    )
    recorded_backward = _transforms.first_order(name, backward_operator)
    operator.register_fake(fake_forward)
    backward_operator.register_fake(fake_backward)
    operator.register_autograd(differentiate, setup_context=setup)
    overload = getattr(torch.ops.geoattn, name).default

    def run_forward(*values: Any) -> Tensor:
        is_direct = _is_unwatched([values[at] for at in tensors])
        out: Tensor = forward(named(values)) if is_direct else overload(*values)
        return out

    class Recorded(torch.autograd.Function):
        """The autograd formula, without the registered one's search for default arguments, which takes 100 µs."""

        @staticmethod
        def forward(ctx: Any, *values: Any) -> Tensor:
            out = run_forward(*values)
            setup(ctx, values, out)
            return out

        backward = staticmethod(differentiate)

    transformed = _transforms.transformable(name, overload, setup, differentiate)

    def call(*values: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return run_forward(*values)
        if _transforms.are_active():
            return transformed(*values)
        if torch._C._get_tracing_state():
            _transforms.refuse_onnx(name)
        is_recorded = False
        for at in tensors:
            if (tensor := values[at]) is not None:
                # PyTorch would drop the tangent, which reads as a derivative of zero.
                if unpack_dual(tensor).tangent is not None:
                    _transforms.refuse_forward_mode(name)
                is_recorded = is_recorded or (tensor.requires_grad and torch.is_grad_enabled())
        out: Tensor = Recorded.apply(*values) if is_recorded else run_forward(*values)
        return out

    return call


# About what the core holds for a head, even one that has no rows.
_HEAD_BYTES = 256

# Plans and lists of rescued rows are not tensors, and their sizes depend on the data. So they stay with the object
# that owns the output's memory, where the backward pass finds them by the output's address. If a hook has moved the
# output meanwhile, it runs the forward pass again.
_saved: WeakValueDictionary[int, _core.Saved] = WeakValueDictionary()


def define_kernel(
    name: str,
    schema: str,
    shape: Callable[[Arguments], Sequence[int]],
    build: Build,
    passes: Callable[[Arguments], on_device.Passes],
    needs_out: bool = True,
    agree: Callable[[Arguments, bool], bool] = lambda _, is_lost: is_lost,
) -> Callable[..., Tensor]:
    """`define`, for an operator on `q`, `k` and `v`, or on `v` alone, that runs in the core or by `passes` on a device.

    Ranks that work together must all repeat a forward pass if one must, which `agree` settles.
    """

    def features(arguments: Arguments) -> list[Array]:
        for name, x in zip("vkq", reversed(qkv_of(arguments)), strict=True):
            if not x.is_cpu:
                raise ValueError(f"`{name}` is on {x.device}; expected the CPU, as the backend is 'rust'")
        return [to_core(arguments[x]) for x in "qkv"] if "q" in arguments else [to_core(arguments["v"])] * 3

    def forward(arguments: Arguments) -> Tensor:
        if not _backend.is_rust(arguments):
            return on_device.forward(passes(arguments), arguments, build)
        built = build(arguments)
        size = shape(arguments)
        check_room("the output", arguments["v"].element_size() * math.prod(size) + _HEAD_BYTES * size[1])
        array: Any = _core.forward(built[0], features(arguments), built, torch.get_num_threads())
        out = from_core(array, arguments["v"])
        if needs_out and array.size > 0:
            _saved[out.data_ptr()] = array.base
        return out

    def backward(arguments: Arguments, out: Tensor | None, grad_out: Tensor, wanted: list[str]) -> Gradients:
        if not _backend.is_rust(arguments):
            return on_device.backward(passes(arguments), arguments, (out, grad_out), wanted, agree)
        saved: Any = None if out is None else _saved.get(out.data_ptr())
        operator, _ = build(arguments) if saved is None else saved.companion
        qkv, threads = features(arguments), torch.get_num_threads()
        if needs_out and agree(arguments, saved is None):
            saved = _core.forward(operator, qkv, None, threads).base
        check_room("the gradients", sum(arguments[x].nbytes for x in wanted))
        # The gradient of a sum is one number with strides of zero, which the kernels would read one by one.
        grad_out = grad_out if grad_out.stride(-1) == 1 else grad_out.contiguous()
        found = _core.backward(operator, qkv, saved, to_core(grad_out), wanted, threads)
        return _depths.reshaped(found, arguments) if "depths" in wanted else found

    def fake(arguments: Arguments) -> Tensor:
        empty: Tensor = arguments["v"].new_empty(shape(arguments))
        return empty

    operator = define(name, f"{schema}, str backend", fake, forward, backward, needs_out)
    return lambda *values: operator(*values, _backend.chosen)


def check_call(schema: str, build: Build, *values: Any) -> None:
    """Refuses what a kernel would, for a call that takes another path. While tracing there are no values to check."""
    if is_real(values[0]):
        arguments: Arguments = dict(zip(_names(schema), values, strict=True), backend=_backend.chosen)
        if _backend.is_rust(arguments):
            _core.check(build(arguments)[0], [tuple(x.shape) for x in qkv_of(arguments)])
        else:
            with on_device.running_on(arguments["v"].device):
                on_device.checked(arguments, build)


def like_queries(arguments: Arguments) -> Sequence[int]:
    return (*arguments["q"].shape[:-1], arguments["v"].shape[-1])
