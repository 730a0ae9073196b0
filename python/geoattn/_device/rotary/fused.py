"""A fused attention, with a backward pass that neither repeats the forward one nor keeps its inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ... import _sdpa


def by_pytorch(q: Tensor, k: Tensor, v: Tensor, scale: float, mask: Tensor | None, is_causal: bool) -> Tensor:
    # A CPU's half-precision attention rounds in a way that depends on its instruction set, and the cameras' gradients,
    # which are small differences, magnify that.
    dtype = torch.promote_types(q.dtype, torch.float32) if q.is_cpu else q.dtype
    a, b, c = (x.to(dtype) for x in (q, k, v))
    if mask is not None:
        return _sdpa.attend(a, b, c, mask, 0.0, scale).to(q.dtype)
    return scaled_dot_product_attention(a, b, c, is_causal=is_causal, scale=scale).to(q.dtype)


class Attention:
    """One attention on `[B, V, L, H, W]`, whose graph is kept while its inputs and its output give up their memory.

    Of a fused kernel that leaves only the logarithms of the row sums. Unlike a call of its backward operator by name,
    this serves whichever kernel PyTorch picks.
    """

    def __init__(self, qkv: list[Tensor], attend: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
        saved: list[Tensor] = []

        def note(tensor: Tensor) -> Tensor:
            saved.append(tensor.detach())
            return saved[-1]

        self._batch = qkv[0].shape[:2]
        q, k, v = self._leaves = [self._by_head(x).detach().requires_grad_() for x in qkv]
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self._out = attend(q, k, v)
        self._storages = [x.untyped_storage() for x in (*self._leaves, self._out)]
        self._bytes = [storage.nbytes() for storage in self._storages]
        freed = {storage.data_ptr() for storage in self._storages}
        rest = sum(x.numel() for x in saved if x.untyped_storage().data_ptr() not in freed)
        # Some kernels pad their rows to whole tiles.
        self.is_light = rest <= 2 * self._out.shape[:2].numel() * (self._out.shape[2] + 128)
        """Whether the graph is worth keeping. That of an unfused kernel holds the logits."""
        saved.clear()

    def _by_head(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).transpose(1, 2)

    def _by_token(self, x: Tensor) -> Tensor:
        shaped: Tensor = x.detach().transpose(1, 2).unflatten(0, self._batch)
        return shaped

    @property
    def tensors(self) -> list[Tensor]:
        """q, k, v and the output."""
        return [self._by_token(x) for x in (*self._leaves, self._out)]

    def free(self) -> None:
        for storage in self._storages:
            storage.resize_(0)

    @contextmanager
    def restored(self, fill: Callable[[list[Tensor]], None]) -> Iterator["Attention"]:
        """`fill` must write `tensors` as they were."""
        for storage, count in zip(self._storages, self._bytes, strict=True):
            storage.resize_(count)
        try:
            fill(self.tensors)
            yield self
        finally:
            self.free()

    def gradients(self, grad_out: Tensor) -> list[Tensor]:
        found = torch.autograd.grad(self._out, self._leaves, self._by_head(grad_out), retain_graph=True)
        return [self._by_token(x) for x in found]
