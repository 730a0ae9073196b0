"""Softmax attention between turned tokens, a group at a time. The backward pass turns them again."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ... import _sdpa
from ..call import Call, recording
from ..tensors import by_token, moved, size
from .fused import Attention, by_pytorch
from .groups import Group, cut
from .turn import Turn

Geometry: TypeAlias = dict[str, Tensor]

# Fused kernels want one width for q, k and v, in whole loads.
_LOAD = 8


def _without_cudnn() -> AbstractContextManager[object]:
    """The caller's choice among the other kernels stands."""
    cuda = torch.backends.cuda
    switches = {
        SDPBackend.FLASH_ATTENTION: cuda.flash_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: cuda.mem_efficient_sdp_enabled(),
        SDPBackend.MATH: cuda.math_sdp_enabled(),
    }
    others = [backend for backend, is_on in switches.items() if is_on]
    return sdpa_kernel(others) if others else nullcontext()


def padded_width(call: Call) -> int:
    width: int = max(call.arguments["q"].shape[-1], call.arguments["v"].shape[-1])
    return -(-width // _LOAD) * _LOAD


def whole_mask(call: Call) -> Tensor | None:
    """A call's `attn_mask` on its device, as `[B, H, queries, keys]`."""
    given = call.arguments
    if given.get("attn_mask") is None:
        return None
    (batch, queries, heads, _), keys = by_token(given["q"]).shape, by_token(given["k"]).shape[1]
    return moved(given["attn_mask"], call.device).expand(batch, heads, queries, keys)


class Kept(NamedTuple):
    geometry: Geometry
    turns: Callable[[Geometry], tuple[Turn, Turn]]
    """Gives the turns of all queries and of all keys, as a differentiable function of the geometry."""
    groups: list[Group]
    graphs: list[Attention | None]


class _Part:
    """The turns and the turned copies of one group of a call."""

    def __init__(self, call: Call, group: Group, turns: tuple[Turn, Turn]) -> None:
        self.call, self.group, self.turns_values = call, group, call.arguments["rotate_values"]
        self.queries = turns[0].part(group.rigs, group.queries, group.heads, group.views)
        self.keys = turns[1].part(group.rigs, group.keys, group.heads, group.views, group.chosen)
        self.outputs = self.queries if self.turns_values else self.queries.still()

    def of_queries(self, x: Tensor) -> Tensor:
        return by_token(x)[self.group.rigs, self.group.queries, self.group.heads]

    def of_keys(self, x: Tensor) -> Tensor:
        heads, sharing = self.group.heads, self.call.group
        return by_token(x)[self.group.rigs, self.group.keys, heads.start // sharing : -(-heads.stop // sharing)]

    def empty(self, of_keys: bool) -> Tensor:
        group, v = self.group, self.call.arguments["v"]
        length = group.key_count if of_keys else size(group.queries) // size(group.views)
        shape = size(group.rigs), size(group.views), length, size(group.heads), padded_width(self.call)
        empty: Tensor = v.new_empty(shape)
        return empty

    def turn_queries(self, turn: Turn, x: Tensor, to: Tensor) -> Tensor:
        dense = to if to.is_contiguous() else to.new_empty(to.shape)
        self.call.kernels.turn(turn, [self.of_queries(x)], [_in_one_view(dense)])
        return to if dense is to else to.copy_(dense)

    def each_key_turn(self, names: str) -> list[tuple[Turn, str]]:
        """Keys and values share their angles, where both are turned."""
        if self.turns_values:
            return [(self.keys, names)] if names else []
        return [(self.keys if name == "k" else self.keys.still(), name) for name in names]

    def fill(self, qkv: list[Tensor]) -> None:
        given, buffers = self.call.arguments, dict(zip("kv", qkv[1:], strict=False))
        self.turn_queries(self.queries, given["q"], qkv[0])
        for turn, names in self.each_key_turn("kv"):
            self.call.kernels.turn(turn, [self.of_keys(given[x]) for x in names], [buffers[x] for x in names])

    def attend(self) -> Attention:
        qkv, given = [self.empty(of_keys) for of_keys in (False, True, True)], self.call.arguments
        self.fill(qkv)
        scale, scope = given["q"].shape[-1] ** -0.5 if given["scale"] is None else given["scale"], self.group.scope
        if scope is not None:
            if scope.attended is not None:
                scope = scope._replace(
                    attended=scope.attended[self.group.rigs, self.group.views].contiguous().view(torch.uint8)
                )
            if scope.pairs is not None:
                scope = scope._replace(pairs=scope.pairs[self.group.rigs, self.group.heads].view(torch.uint8))
            return Attention(
                qkv, partial(self.call.kernels.attend, scope=scope, scale=scale, products=self.call.products)
            )
        # cuDNN makes a plan for each new length, and clouds and masks bring new ones at every step.
        is_ragged = given["q"].dim() == 3 or given["key_mask"] is not None
        with _without_cudnn() if is_ragged and self.call.device.type == "cuda" else nullcontext():
            return Attention(
                qkv, partial(by_pytorch, scale=scale, mask=self.mask(), is_causal=given.get("is_causal", False))
            )

    def mask(self) -> Tensor | None:
        """The pairs that attend, unless PyTorch's attention needs no more than `is_causal`."""
        group, device = self.group, self.call.device
        if not group.holds_mask and not (
            self.call.arguments.get("is_causal") and group.queries.start > group.first_query
        ):
            return None
        keys = torch.arange(group.key_count, device=device) if group.chosen is None else group.chosen
        if (mask := whole_mask(self.call)) is not None:
            mask = mask[group.rigs, group.heads, group.queries, group.keys][..., keys]
        places = torch.arange(group.queries.start, group.queries.stop, device=device)[:, None] - group.first_query
        return _sdpa.joined(mask, keys <= places if self.call.arguments["is_causal"] else None)

    def again(self, graph: Attention | None, out: Tensor) -> AbstractContextManager[Attention]:
        def fill(tensors: list[Tensor]) -> None:
            self.fill(tensors)
            self.turn_queries(self.outputs, out, tensors[3])

        return nullcontext(self.attend()) if graph is None else graph.restored(fill)


def _is_fused(v: Tensor) -> bool:
    """Whether PyTorch has an attention for it that does not hold the logits."""
    if v.is_cuda and v.dtype == torch.bfloat16:
        return torch.cuda.get_device_capability(v.device) >= (8, 0)
    return (v.is_cuda or v.is_cpu) and v.dtype != torch.float64


def _in_one_view(queries: Tensor) -> Tensor:
    """A query is turned in its own view alone."""
    return queries.flatten(1, 2)[:, None]


def forward(
    call: Call, geometry: Geometry, turns: Callable[[Geometry], tuple[Turn, Turn]], whole: Iterable[Group]
) -> tuple[Tensor, Kept]:
    q, k, v = (call.arguments[name] for name in "qkv")
    out, rows = v.new_zeros(*q.shape[:-1], v.shape[-1]), q.shape[:-1].numel() + k.shape[:-1].numel()
    groups = list(cut(whole, q.shape[1], call.group, padded_width(call), rows, _is_fused(v))) if out.numel() > 0 else []
    all_turns = turns(geometry)

    def one_group(group: Group) -> Attention | None:
        part = _Part(call, group, all_turns)
        attention = part.attend()
        call.kernels.turn_back(part.outputs, [_in_one_view(attention.tensors[3])], [part.of_queries(out)], False)
        attention.free()
        return attention if attention.is_light else None

    return out, Kept(geometry, turns, groups, list(map(one_group, groups)))


def backward(
    call: Call, kept: Kept, outputs: tuple[Tensor, Tensor], wanted: list[str], learned: Iterable[str]
) -> dict[str, Tensor]:
    """The `wanted` gradients among q, k and v, and those of the `learned` entries of the geometry."""
    given, kernels, (out, grad_out) = call.arguments, call.kernels, outputs
    # Keys that several groups attend to sum their gradients in full precision.
    firsts = {(group.rigs.start, group.heads.start // call.group, group.keys.start) for group in kept.groups}
    adds = len(firsts) < len(kept.groups)
    types = {"q": out.dtype} | dict.fromkeys("kv", call.dtype if adds else out.dtype)
    named = {name: out.new_zeros(given[name].shape, dtype=types[name]) for name in "qkv" if name in wanted}
    leaves = {name: kept.geometry[name].detach().requires_grad_() for name in learned}
    turns = kept.turns(kept.geometry)
    with recording():
        recorded = kept.turns(kept.geometry | leaves) if leaves else None

    def one_group(group: Group, graph: Attention | None) -> None:
        part = _Part(call, group, turns)
        with part.again(graph, out) as attention:
            by_out = part.turn_queries(part.outputs, grad_out, part.empty(False))
            by = dict(zip("qkv", attention.gradients(by_out), strict=True))
            if recorded is not None:
                with recording():
                    traced = _Part(call, group, recorded)
                (q, k, v, turned_out), count = attention.tensors, 1 + part.turns_values
                pairs = [(_in_one_view(x), _in_one_view(by_x)) for x, by_x in [(q, by["q"]), (by_out, turned_out)]]
                traced.queries.pull_back(pairs[:count], list(leaves.values()))
                traced.keys.pull_back([(k, by["k"]), (v, by["v"])][:count], list(leaves.values()))
        if "q" in named:
            kernels.turn_back(part.queries, [_in_one_view(by["q"])], [part.of_queries(named["q"])], False)
        for turn, names in part.each_key_turn("".join(name for name in "kv" if name in named)):
            kernels.turn_back(turn, [by[x] for x in names], [part.of_keys(named[x]) for x in names], adds)

    for group, graph in zip(kept.groups, kept.graphs, strict=True):
        one_group(group, graph)
    return named | gradients_of(leaves)


def gradients_of(leaves: Geometry) -> Geometry:
    return {name: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for name, leaf in leaves.items()}
