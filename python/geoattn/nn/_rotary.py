"""A layer's rotation of its queries and keys."""

import torch
from torch import Tensor

from .._device.tensors import for_query_heads
from .._rope import turned
from .._tensors import count
from ._geometry import Geometry


class Rotary(Geometry):
    """PointRoPE, or STRING: z ↦ RoPE(r) P z, with learned `frequencies` and P = (I − S)(I + S)⁻¹.

    S is the antisymmetric part of `skew`, doubled, for each key head, and the query heads that share a key head are
    turned as it is. STRING starts as PointRoPE in another channel order.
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

    def forward(
        self, q: Tensor, k: Tensor, positions: Tensor, key_positions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        key_positions = positions if key_positions is None else key_positions
        if self._kind == "pointrope":
            return turned(q, positions, self._base), turned(k, key_positions, self._base)
        # In float64, which autocast leaves alone.
        skew = (self.skew - self.skew.mT).double()
        identity = torch.eye(skew.shape[-1], dtype=skew.dtype, device=skew.device)
        # I + S is never singular, and `solve` would wait for the device to see that.
        cayley = torch.linalg.solve_ex(identity + skew, identity - skew).result.to(q.dtype)
        formula = "hij,lhj->lhi" if q.dim() == 3 else "hij,bhlj->bhli"

        def turn(x: Tensor, positions: Tensor) -> Tensor:
            matrices, frequencies = (for_query_heads(y, x.shape[1], 0) for y in (cayley, self.frequencies))
            # Features may have been widened, to keep small ones from float16.
            with torch.autocast(x.device.type, enabled=False):
                return turned(torch.einsum(formula, matrices, x), positions, frequencies=frequencies)

        return turn(q, positions), turn(k, key_positions)

    def extra_repr(self) -> str:
        return f"{self._kind}, base={self._base}"
