"""Launches, products, loads and stores, and sines, for all kernels.

The kernels are written for every Triton from 3.1 on. That one has no tuples, so a strided tensor is a pointer followed
by its strides, and a function can only return several values to be unpacked at once. Its interpreter
cannot broadcast the result of comparing two scalars, so such flags are kept as whole numbers.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ... import _backend

_INTERPRETED = tl.constexpr(_backend.is_interpreted())

# Triton compiles a kernel anew whenever a whole number becomes 1 or a multiple of 16. The arguments of these names
# change from cloud to cloud or from layer to layer, and knowing that of them would gain nothing.
_VARYING = {"heads", "tiles", "count", "queries", "keys", "node_count", "our_slots", "their_slots"}
_VARYING |= {"low", "high", "reach", "shares", "first_share", "our_nodes", "their_nodes"}


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, for a function that is launched."""
    varying = [name for name in signature(function).parameters if name in _VARYING]
    return triton.jit(function, do_not_specialize=varying)


def start(function: Any, programs: int, arguments: tuple[Any, ...], constants: dict[str, Any]) -> None:
    """The one place where a kernel is started, which tools that follow the launches replace."""
    function[(programs,)](*arguments, **constants)


def launch(function: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    if programs > 0:
        start(function, programs, arguments, constants)


def strided(x: Tensor | None, axes: int = 4) -> tuple[Any, ...]:
    """A tensor as kernels take it: a pointer, then its strides."""
    return (None, *[0] * axes) if x is None else (x, *x.stride())


def by_flat_token(features: Tensor | None) -> tuple[Any, ...]:
    """Features for `token_rows`: a pointer, the tokens in an entry of the batch, and the strides of an entry, a token,
    a head and a channel. Each packed token counts as an entry."""
    if features is None:
        return None, 1, 0, 0, 0, 0
    strides = features.stride()
    if features.dim() == 3:
        return features, 1, strides[0], 0, strides[1], strides[2]
    return features, features.shape[2], strides[0], strides[2], strides[1], strides[3]


def cdiv(count: int, size: int) -> int:
    return -(-count // size)


def block(width: int, most: int, least: int = 16) -> int:
    """A product takes at least 16 along each axis."""
    return max(least, min(most, 1 << max(width - 1, 0).bit_length()))


@triton.jit
def token_rows(
    tokens: tl.tensor, head: tl.tensor, length: tl.tensor, by_entry: tl.tensor, by_token: tl.tensor, by_head: tl.tensor
) -> tl.tensor:
    """Where the rows of some tokens start, which are counted through the whole batch."""
    return (tokens // length).to(tl.int64) * by_entry + (tokens % length).to(tl.int64) * by_token + head * by_head


@triton.jit
def _keep_bits(x: tl.tensor, BITS: tl.constexpr, NEAREST: tl.constexpr) -> tl.tensor:
    """The interpreter has neither bfloat16 products nor TF32, and its casts truncate. This rounds as a GPU does."""
    raw = x.to(tl.float32).to(tl.uint32, bitcast=True)
    if NEAREST:
        raw += (1 << 31 - BITS) - 1 + (raw >> 32 - BITS & 1)
    return (raw >> 32 - BITS << 32 - BITS).to(tl.uint32).to(tl.float32, bitcast=True)


@triton.jit
def _operand(x: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    if PRODUCTS == "bf16":
        x = _keep_bits(x, 16, True) if _INTERPRETED else x.to(tl.bfloat16)
    else:
        # Tensor cores cut off the low bits. This adds back their mean, and leaves a number that has none as it is.
        x = x.to(tl.float32) * 1.00035
        x = _keep_bits(x, 19, False) if _INTERPRETED else x
    return x


@triton.jit
def _in_half_range(x: tl.tensor, AXIS: tl.constexpr) -> Any:
    """x in float16, and the unit of each of its lines along an axis. That leaves 28 powers of two in full precision."""
    units = tl.maximum(tl.max(tl.abs(x), AXIS, keep_dims=True), 1e-30) * (1 / 16384)
    return (x * (1 / units)).to(tl.float16), units


@triton.jit
def _in_full(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """A float32 product from three in TF32. Triton has that built in, but 3.1 fails on it after a `reshape`."""
    if _INTERPRETED:
        product = tl.dot(a, b, input_precision="ieee")
    else:
        a_high = ((a.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
        b_high = ((b.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
        product = tl.dot(a - a_high, b_high, input_precision="tf32")
        product = tl.dot(a_high, b - b_high, product, input_precision="tf32")
        product = tl.dot(a_high, b_high, product, input_precision="tf32")
    return product


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    """`total` + a b. Under "fp16", an operand of another type may have any range."""
    if PRODUCTS == "full":
        # Tensor cores round their sums towards zero, so a long one is added up outside them. A plain + would be folded.
        total = tl.fma(_in_full(a.to(tl.float32), b.to(tl.float32)), 1.0, total)
    elif PRODUCTS != "fp16":
        total = tl.dot(_operand(a, PRODUCTS), _operand(b, PRODUCTS), total, input_precision="tf32")
    elif a.dtype == tl.float16:
        if b.dtype == tl.float16:
            total = tl.dot(a, b, total)
        else:
            right, column_units = _in_half_range(b, 0)
            total += tl.dot(a, right) * column_units
    else:
        left, row_units = _in_half_range(a, 1)
        if b.dtype == tl.float16:
            total += tl.dot(left, b) * row_units
        else:
            right, column_units = _in_half_range(b, 0)
            total += tl.dot(left, right) * row_units * column_units
    return total


@triton.jit
def factor(x: tl.tensor, IS_HALF: tl.constexpr, PRODUCTS: tl.constexpr) -> tl.tensor:
    """One of two whose product is an operand of `dot`. In half precision an instruction forms two, already packed.

    `IS_HALF` says that float16 can hold it.
    """
    if PRODUCTS == "bf16":
        x = _operand(x, PRODUCTS)
    elif PRODUCTS == "fp16":
        x = x.to(tl.float16 if IS_HALF else tl.float32)
    return x


@triton.jit
def mapped(x: tl.tensor, exists: tl.tensor, MAP: tl.constexpr) -> tl.tensor:
    """The feature map φ, which is zero where an entry does not exist."""
    if MAP == "relu":
        x = tl.where(x <= 0, 0.0, x)
    elif MAP == "elu":
        x = tl.where(exists, tl.where(x > 0, x + 1, tl.exp(x)), 0.0)
    return x


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    if _INTERPRETED:  # noqa: SIM102
        if pointers.dtype.element_ty == tl.bfloat16:
            values = _keep_bits(values, 16, True)
    tl.store(pointers, values.to(pointers.dtype.element_ty), mask)


@triton.jit
def cells(rows: tl.tensor, exists: tl.tensor, channels: tl.tensor, by_channel: tl.tensor, WIDTH: tl.constexpr) -> Any:
    """Pointers to some channels of the rows that start at these pointers, and which of them exist."""
    return rows[:, None] + channels[None, :].to(tl.int64) * by_channel, exists[:, None] & (channels < WIDTH)[None, :]


@triton.jit
def load(
    rows: tl.tensor, exists: tl.tensor, channels: tl.tensor, by_channel: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Those `cells` in float32, with zeros for the rest."""
    pointers, mask = cells(rows, exists, channels, by_channel, WIDTH)
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def matrix(entries: tl.tensor, rows: tl.tensor, channels: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Some channels of a contiguous matrix's rows, in its own type."""
    return tl.load(entries + rows[:, None] * WIDTH + channels[None, :], (channels < WIDTH)[None, :], 0.0)


@triton.jit
def store_matrix(
    entries: tl.tensor, rows: tl.tensor, channels: tl.tensor, values: tl.tensor, WIDTH: tl.constexpr
) -> None:
    store(entries + rows[:, None] * WIDTH + channels[None, :], values, (channels < WIDTH)[None, :])


@triton.jit
def rows_of(length: tl.tensor, heads: tl.tensor, ROWS: tl.constexpr) -> Any:
    """This program's entry of the batch, tokens and head, where each tile of each head has one program.

    Heads run fastest, as they may share cache lines.
    """
    head, tile, tiles = tl.program_id(0) % heads, tl.program_id(0) // heads, (length + ROWS - 1) // ROWS
    return (tile // tiles).to(tl.int64), (tile % tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS), head.to(tl.int64)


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
def cosine_and_sine(t: tl.tensor) -> Any:
    """The cosine and the sine of 2πt, for |t| ≤ ½. A zero gives exactly 1 and 0."""
    return tl.where(t == 0, 1.0, _sine(0.25 - tl.abs(t))), _sine(tl.minimum(tl.maximum(t, -0.5 - t), 0.5 - t))
