"""One cloud, or one set of views, split across the ranks of a process group."""

import copy
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from ._cameras import Cameras
from ._tensors import Arguments, Array

ProcessGroup: TypeAlias = dist.ProcessGroup


def _named(name: Any) -> Any:
    """An operator's schema has no room for a group, so it travels by name, as in PyTorch's own collectives."""
    return torch._C._distributed_c10d._resolve_process_group(name)


def add_up(group: str, values: Array | Tensor) -> None:
    dist.all_reduce(torch.as_tensor(values), group=_named(group))


def take_largest(group: str, values: Tensor) -> None:
    dist.all_reduce(values, dist.ReduceOp.MAX, group=_named(group))


def on_any(arguments: Arguments, holds: bool) -> bool:
    """Whether a condition `holds` on any rank of a call's group."""
    if not arguments["group"]:
        return holds
    votes = torch.tensor(int(holds), device=arguments["v"].device)
    dist.all_reduce(votes, group=_named(arguments["group"]))
    return bool(votes)


class _Gather(torch.autograd.Function):
    """Joins each tensor with its fellows along an axis. Being one node, it keeps all ranks' collectives in step."""

    @staticmethod
    def forward(
        ctx: Any, group: Any, axes: list[int], lengths: list[list[int]], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.group, ctx.axes, ctx.lengths = group, axes, lengths
        joined = []
        for tensor, axis, counts in zip(tensors, axes, lengths, strict=True):
            rows = tensor.movedim(axis, 0)
            padded = rows.new_zeros(max(counts), *rows.shape[1:])
            padded[: len(rows)] = rows
            parts = [torch.empty_like(padded) for _ in counts]
            if padded.numel() > 0:
                dist.all_gather(parts, padded, group=group)
            joined.append(torch.cat([part[:n].movedim(0, axis) for part, n in zip(parts, counts, strict=True)], axis))
        ctx.mark_non_differentiable(
            *(x for x, needs in zip(joined, ctx.needs_input_grad[3:], strict=True) if not needs)
        )
        return tuple(joined)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        def share(at: int) -> Tensor:
            summed = gradients[at].clone(memory_format=torch.contiguous_format)
            dist.all_reduce(summed, group=ctx.group)
            return torch.split(summed, ctx.lengths[at], ctx.axes[at])[dist.get_rank(ctx.group)].clone()

        return None, None, None, *(share(at) if needs else None for at, needs in enumerate(ctx.needs_input_grad[3:]))


def gather(group: ProcessGroup, *pairs: tuple[Tensor, int]) -> list[Tensor]:
    """Each tensor, joined in the order of the ranks along its axis, in which their lengths may differ."""
    tensors, axes = [tensor for tensor, _ in pairs], [axis for _, axis in pairs]
    ours = torch.tensor([tensor.shape[axis] for tensor, axis in pairs], device=tensors[0].device)
    lengths = [torch.empty_like(ours) for _ in range(dist.get_world_size(group))]
    dist.all_gather(lengths, ours, group=group)
    moved = [tensor.to(ours.device) for tensor in tensors]
    return list(_Gather.apply(group, axes, torch.stack(lengths, 1).tolist(), *moved))


def total(tensor: Tensor, group: ProcessGroup, device: torch.device) -> Tensor:
    """The sum over the ranks, with its gradient. It travels by the features' `device`, which the group serves."""
    return gather(group, (tensor.unsqueeze(0).to(device), 0))[0].sum(0).to(tensor.device)


def gather_views(
    k: Tensor, v: Tensor, key_mask: Tensor | None, depths: Tensor | None, cameras: Cameras, group: ProcessGroup
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Cameras]:
    """All ranks' keys `[B, H, L, D]`, values, key mask `[B, L]`, any depths `[B, H or 1, L]`, and cameras."""
    poses, joined = cameras._poses.double(), copy.copy(cameras)
    # Ranks may differ in which of these they have.
    key_mask = k.new_ones(k.shape[0], k.shape[2], dtype=torch.bool) if key_mask is None else key_mask
    pixels = poses.new_zeros(len(poses), 0, 2) if cameras._pixels is None else cameras._pixels.double()
    lenses = poses.new_zeros(*poses.shape[:2], 8)
    if cameras._distortion is not None:
        lenses[..., : cameras._distortion.shape[-1]] = cameras._distortion
    pairs = [(k, 2), (v, 2), (key_mask, 1), (poses, 1), (lenses, 1), (pixels, 1)]
    pairs.append((torch.tensor(cameras._layout, dtype=torch.int64), 0))
    pairs.extend([] if cameras._intrinsics is None else [(cameras._intrinsics.double(), 1)])
    pairs.extend([] if depths is None else [(depths.double(), 2)])
    k, v, key_mask, joined._poses, joined._distortion, joined._pixels, layout, *rest = gather(group, *pairs)
    depths = None if depths is None else rest.pop()
    joined._layout, joined._intrinsics, joined._handle = layout.tolist(), next(iter(rest), None), None
    return k, v, key_mask, depths, joined


def own_rows(view_mask: Tensor, views: int, group: ProcessGroup, device: torch.device) -> Tensor:
    """This rank's rows of a mask over all views. One that has only those rows already is returned as it is."""
    counts = gather(group, (torch.tensor([views], device=device), 0))[0].tolist()
    is_whole = view_mask.dim() >= 2 and view_mask.shape[-2] == sum(counts)
    return view_mask.split(counts, -2)[dist.get_rank(group)] if is_whole else view_mask
