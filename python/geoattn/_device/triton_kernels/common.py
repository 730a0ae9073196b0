"""Products, loads and stores, and sines, for all kernels."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    if all(grid):
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)


def strided(x: Tensor | None) -> tuple[Any, ...] | None:
    """A tensor as kernels take it: a pointer, then its strides."""
    return None if x is None else (x, *x.stride())


def block(width: int, most: int, least: int = 16) -> int:
    """A product takes at least 16 along each axis."""
    return max(least, min(most, 1 << max(width - 1, 0).bit_length()))


@triton.jit
def _keep_bits(x: tl.tensor, BITS: tl.constexpr, NEAREST: tl.constexpr) -> tl.tensor:
    """The interpreter has neither bfloat16 products nor TF32, and its casts truncate. This rounds as a GPU does."""
    raw = x.to(tl.float32).to(tl.uint32, bitcast=True)
    if NEAREST:
        raw += (1 << 31 - BITS) - 1 + (raw >> 32 - BITS & 1)
    return (raw >> 32 - BITS << 32 - BITS).to(tl.float32, bitcast=True)


@triton.jit
def _operand(x: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    if PRODUCTS == "bf16":
        x = _keep_bits(x, 16, True) if _INTERPRETED else x.to(tl.bfloat16)
    elif PRODUCTS == "tf32":
        # Tensor cores cut off the low bits. This adds back their mean, and leaves a number that has none as it is.
        x = x.to(tl.float32) * 1.00035
        x = _keep_bits(x, 19, False) if _INTERPRETED else x
    return x


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    """`total` + a b."""
    if PRODUCTS == "full":
        # Tensor cores round their sums towards zero, so a long one is added up outside them. A plain + would be folded.
        total = tl.fma(tl.dot(a.to(tl.float32), b.to(tl.float32), input_precision="tf32x3"), 1.0, total)
    else:
        total = tl.dot(_operand(a, PRODUCTS), _operand(b, PRODUCTS), total, input_precision="tf32")
    return total


@triton.jit
def factor(x: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    """One of two whose product is an operand of `dot`. In bfloat16 an instruction forms two, already packed."""
    return _operand(x, PRODUCTS) if PRODUCTS == "bf16" else x.to(tl.float32)


@triton.jit
def outer(slow: tl.tensor, fast: tl.tensor) -> tl.tensor:
    """Each column's outer product. Formed by rows instead, it would take a detour through shared memory."""
    return tl.reshape(slow[:, None, :] * fast[None, :, :], [slow.shape[0] * fast.shape[0], fast.shape[1]])


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    if _INTERPRETED and pointers.dtype.element_ty == tl.bfloat16:
        values = _keep_bits(values, 16, True)
    tl.store(pointers, values.to(pointers.dtype.element_ty), mask)


@triton.jit
def rows_of(length: tl.tensor, heads: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """This program's rows, where each tile of each head has one. Heads run fastest, as they may share cache lines."""
    head, tile, tiles = tl.program_id(0) % heads, tl.program_id(0) // heads, tl.cdiv(length, ROWS)
    tokens = (tile % tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return (tile // tiles).to(tl.int64), tokens, head.to(tl.int64), tokens < length


@triton.jit
def starts(x: tl.tuple, at: tl.tuple) -> tl.tensor:
    """In a strided `[B, L, H, ...]`, the rows `at` an entry of the batch, some tokens and a head, all in 64 bits."""
    return x[0] + at[0] * x[1] + at[1] * x[2] + at[2] * x[3]


@triton.jit
def column(x: tl.tuple, at: tl.tuple, channel: tl.tensor) -> tl.tensor:
    """`at` ends with which of its tokens exist. The others give zeros."""
    return tl.load(starts(x, at) + channel * tl.cast(x[4], tl.int64), at[3], 0.0)


@triton.jit
def cells(x: tl.tuple, at: tl.tuple, channels: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Pointers to some channels of those rows, and which of them exist."""
    pointers = starts(x, at)[:, None] + channels[None, :].to(tl.int64) * x[4]
    return pointers, at[3][:, None] & (channels < WIDTH)[None, :]


@triton.jit
def load(x: tl.tuple, at: tl.tuple, channels: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    pointers, exists = cells(x, at, channels, WIDTH)
    return tl.load(pointers, exists, 0.0).to(tl.float32)


@triton.jit
def matrix_cells(matrix: tl.tensor, STRIDE: tl.constexpr, rows: tl.tensor, channels: tl.tensor) -> tl.tensor:
    return matrix + rows[:, None].to(tl.int64) * STRIDE + channels[None, :]


@triton.jit
def add_to(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """No other program of the launch may touch them."""
    tl.store(pointers, tl.load(pointers, mask) + values, mask)


@triton.jit
def fraction(turns: tl.tensor) -> tl.tensor:
    """What is left of an angle without its whole turns, from −½ to ½, in float32."""
    return (turns - tl.floor(turns + 0.5)).to(tl.float32)


@triton.jit
def _sine(t: tl.tensor) -> tl.tensor:
    """sin 2πt for |t| ≤ ¼, within 2e-7. The library's own has a path for large angles that needs a stack."""
    s = t * t
    return t * (6.28318516 + s * (-41.3416550 + s * (81.6010041 + s * (-76.5497823 + s * 39.5367061))))


@triton.jit
def cosine_and_sine(t: tl.tensor) -> tl.tuple:
    """Of 2πt for |t| ≤ ½. A zero gives exactly 1 and 0."""
    return tl.where(t == 0, 1.0, _sine(0.25 - tl.abs(t))), _sine(tl.minimum(tl.maximum(t, -0.5 - t), 0.5 - t))
