"""A layer's rotation of its queries and keys."""

import torch
from torch import Tensor

from .._rope import turned
from .._tensors import count
from ._geometry import Geometry


class Rotary(Geometry):
    """PointRoPE, or STRING: z ↦ RoPE(r) P z, with learned `frequencies` and P = (I − S)(I + S)⁻¹.

    S is the antisymmetric part of `skew`, doubled, for each head. STRING starts as PointRoPE in another channel order.
    """

    frequencies: Tensor
    skew: Tensor

    def __init__(self, kind: str, heads: int, size: int, *, axes: int = 3, base: float = 100.0) -> None:
        super().__init__()
        if kind not in ("pointrope", "string"):
            raise ValueError(f"`rotary` is {kind!r}; expected 'pointrope', 'string' or None")
        if size < 2 * count("axes", axes, 1):
            raise ValueError(f"`rotary` has {size} channels a head; expected at least {2 * axes}, a pair for each axis")
        self._kind, self._base = kind, base
        if kind == "string":
            each = size // (2 * axes)
            blocks = torch.block_diag(
                *[base ** -(torch.arange(each, dtype=torch.float64, device="cpu")[:, None] / each)] * axes
            )
            frequencies = torch.nn.functional.pad(blocks, (0, 0, 0, size // 2 - each * axes))
            self._hold("frequencies", frequencies.expand(heads, -1, -1), True)
            self._hold("skew", torch.zeros(heads, size, size, device="cpu"), True)

    def forward(self, q: Tensor, k: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        if self._kind == "pointrope":
            return turned(q, positions, self._base), turned(k, positions, self._base)
        # In float64, which autocast leaves alone.
        skew = (self.skew - self.skew.mT).double()
        identity = torch.eye(skew.shape[-1], dtype=skew.dtype, device=skew.device)
        # I + S is never singular, and `solve` would wait for the device to see that.
        cayley = torch.linalg.solve_ex(identity + skew, identity - skew).result.to(q.dtype)
        formula = "hij,lhj->lhi" if q.dim() == 3 else "hij,bhlj->bhli"
        q, k = torch.einsum(formula, cayley, q), torch.einsum(formula, cayley, k)
        return turned(q, positions, frequencies=self.frequencies), turned(k, positions, frequencies=self.frequencies)

    def extra_repr(self) -> str:
        return f"{self._kind}, base={self._base}"
