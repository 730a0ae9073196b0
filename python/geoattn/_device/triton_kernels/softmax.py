"""Softmax attention over ragged clouds or under masks, which PyTorch's fused kernels do not take as they are.

Features are contiguous, `[N, L, H, W]`. A program has one tile of one side, and walks the other side of its cloud. Keys
of which none attend are skipped a block at a time, and so are those that lie ahead in causal order.
"""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..rotary.groups import Scope
from .common import block, cdiv, dot, kernel, launch, store, strided

_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _span(
    our_starts: tl.tensor, their_starts: tl.tensor, count: tl.tensor, our_length: tl.tensor, their_length: tl.tensor,
    heads: tl.tensor, ROWS: tl.constexpr,
) -> Any:  # fmt: skip
    """This program's entry of the batch and head, its first row and its cloud's end, the other side's range, and
    how much later its cloud starts there.

    Of `count` ragged clouds, the tiles of cloud c are numbered from c + its start / ROWS, which leaves room for all.
    """
    tile, head = tl.program_id(0) // heads, (tl.program_id(0) % heads).to(tl.int64)
    if our_starts is None:
        tiles = (our_length + ROWS - 1) // ROWS
        entry, first, end, start, stop = tile // tiles, tile % tiles * ROWS, our_length, 0 * tile, their_length
        shift = start
    else:
        cloud, past = 0 * count, count
        while past - cloud > 1:
            middle = (cloud + past) // 2
            is_before = middle + tl.load(our_starts + middle) // ROWS <= tile
            cloud, past = tl.where(is_before, middle, cloud), tl.where(is_before, past, middle)
        first = tl.load(our_starts + cloud)
        entry, first, end = 0 * tile, first + (tile - cloud - first // ROWS) * ROWS, tl.load(our_starts + cloud + 1)
        start, stop = tl.load(their_starts + cloud), tl.load(their_starts + cloud + 1)
        shift = start - tl.load(our_starts + cloud)
    return entry.to(tl.int64), head, first, end + 0 * tile, start, tl.where(first < end, stop, start), shift


@triton.jit
def _cells(rows: tl.tensor, exists: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> Any:
    channels = tl.arange(0, BLOCK)[None, :]
    return rows[:, None] * WIDTH + channels, exists[:, None] & (channels < WIDTH)


@triton.jit
def _attends(attended: tl.tensor, entry: tl.tensor, length: tl.tensor, tokens: tl.tensor, end: tl.tensor) -> tl.tensor:
    exists = tokens < end
    if attended is not None:
        exists &= tl.load(attended + entry * length + tokens, exists, 0) != 0
    return exists


@triton.jit
def _among(
    exists: tl.tensor, queries: tl.tensor, keys: tl.tensor, shift: tl.tensor,
    pairs: tl.tensor, offset: tl.tensor, by_query: tl.tensor, by_key: tl.tensor, CAUSAL: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Which of a block's existing pairs attend. A cloud's keys start `shift` later than its queries."""
    if CAUSAL:
        exists = exists & (keys <= queries + shift)
    if pairs is not None:
        exists = tl.load(pairs + offset + queries.to(tl.int64) * by_query + keys.to(tl.int64) * by_key, exists, 0) != 0
    return exists


@kernel
def _attend(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, logarithms: tl.tensor, attended: tl.tensor,
    pairs: tl.tensor, m_entry: tl.tensor, m_head: tl.tensor, m_query: tl.tensor, m_key: tl.tensor,
    query_starts: tl.tensor, key_starts: tl.tensor, count: tl.tensor, queries: tl.tensor, keys: tl.tensor,
    heads: tl.tensor, scale: tl.tensor,
    WIDTH: tl.constexpr, PRODUCTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:  # fmt: skip
    """It also writes the logarithm of each row's sum, to base 2. That is infinite for a row without keys."""
    entry, head, first, end, start, stop, shift = _span(query_starts, key_starts, count, queries, keys, heads, ROWS)
    if CAUSAL:
        stop = tl.minimum(stop, first + ROWS + shift)
    tokens = first + tl.arange(0, ROWS)
    rows = (entry * queries + tokens) * heads + head
    ours, is_ours = _cells(rows, tokens < end, WIDTH, BLOCK)
    our_q, total = tl.load(q + ours, is_ours, 0.0), tl.zeros([ROWS, BLOCK], tl.float32)
    peaks, sums = tl.full([ROWS], -1e38, tl.float32), tl.zeros([ROWS], tl.float32)
    for column in range(start, stop, COLUMNS):
        exists = _attends(attended, entry, keys, column + tl.arange(0, COLUMNS), stop)
        if True if attended is None else tl.max(exists.to(tl.int32), 0) > 0:
            theirs, is_theirs = _cells(
                (entry * keys + column + tl.arange(0, COLUMNS)) * heads + head, exists, WIDTH, BLOCK
            )
            logits = dot(
                our_q, tl.trans(tl.load(k + theirs, is_theirs, 0.0)), tl.zeros([ROWS, COLUMNS], tl.float32), PRODUCTS
            )
            attends = exists[None, :]
            if True if CAUSAL else pairs is not None:
                attends = _among(
                    attends & (tokens < end)[:, None], tokens[:, None], column + tl.arange(0, COLUMNS)[None, :], shift,
                    pairs, entry * m_entry + head * m_head, m_query, m_key, CAUSAL,
                )  # fmt: skip
            logits = tl.where(attends, logits * (scale * _LOG2_E), -float("inf"))
            higher = tl.maximum(peaks, tl.max(logits, 1))
            weights, kept = tl.exp2(logits - higher[:, None]), tl.exp2(peaks - higher)
            peaks, sums = higher, sums * kept + tl.sum(weights, 1)
            total = dot(
                _narrowed(weights, PRODUCTS), tl.load(v + theirs, is_theirs, 0.0), total * kept[:, None], PRODUCTS
            )
    store(out + ours, total * tl.where(sums == 0, 0.0, 1 / sums)[:, None], is_ours)
    tl.store(logarithms + rows, tl.where(sums == 0, float("inf"), peaks + tl.log2(sums)), tokens < end)


@triton.jit
def _narrowed(x: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    """Weights, and their products with gradients, have the features' range."""
    return x.to(tl.float16) if PRODUCTS == "fp16" else x


@kernel
def _pull_queries(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, logarithms: tl.tensor, attended: tl.tensor,
    pairs: tl.tensor, m_entry: tl.tensor, m_head: tl.tensor, m_query: tl.tensor, m_key: tl.tensor,
    query_starts: tl.tensor, key_starts: tl.tensor, count: tl.tensor, queries: tl.tensor, keys: tl.tensor,
    heads: tl.tensor, scale: tl.tensor, grad_out: tl.tensor, alongs: tl.tensor, to_q: tl.tensor,
    WIDTH: tl.constexpr, PRODUCTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:  # fmt: skip
    """It also writes `alongs`, the product of each output and its gradient."""
    entry, head, first, end, start, stop, shift = _span(query_starts, key_starts, count, queries, keys, heads, ROWS)
    if CAUSAL:
        stop = tl.minimum(stop, first + ROWS + shift)
    tokens = first + tl.arange(0, ROWS)
    rows = (entry * queries + tokens) * heads + head
    ours, is_ours = _cells(rows, tokens < end, WIDTH, BLOCK)
    our_q, pulls = tl.load(q + ours, is_ours, 0.0), tl.load(grad_out + ours, is_ours, 0.0)
    along = tl.sum(pulls.to(tl.float32) * tl.load(out + ours, is_ours, 0.0).to(tl.float32), 1)
    tl.store(alongs + rows, along, tokens < end)
    shifts, total = tl.load(logarithms + rows, tokens < end, 0.0), tl.zeros([ROWS, BLOCK], tl.float32)
    for column in range(start, stop, COLUMNS):
        exists = _attends(attended, entry, keys, column + tl.arange(0, COLUMNS), stop)
        if True if attended is None else tl.max(exists.to(tl.int32), 0) > 0:
            theirs, is_theirs = _cells(
                (entry * keys + column + tl.arange(0, COLUMNS)) * heads + head, exists, WIDTH, BLOCK
            )
            their_k, zeros = tl.load(k + theirs, is_theirs, 0.0), tl.zeros([ROWS, COLUMNS], tl.float32)
            logits = dot(our_q, tl.trans(their_k), zeros, PRODUCTS) * (scale * _LOG2_E)
            attends = exists[None, :]
            if True if CAUSAL else pairs is not None:
                attends = _among(
                    attends & (tokens < end)[:, None], tokens[:, None], column + tl.arange(0, COLUMNS)[None, :], shift,
                    pairs, entry * m_entry + head * m_head, m_query, m_key, CAUSAL,
                )  # fmt: skip
            weights = tl.where(attends, tl.exp2(logits - shifts[:, None]), 0.0)
            by_weight = dot(pulls, tl.trans(tl.load(v + theirs, is_theirs, 0.0)), zeros, PRODUCTS) - along[:, None]
            total = dot(_narrowed(weights * by_weight, PRODUCTS), their_k, total, PRODUCTS)
    store(to_q + ours, total * scale, is_ours)


@kernel
def _pull_keys(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, logarithms: tl.tensor, attended: tl.tensor,
    pairs: tl.tensor, m_entry: tl.tensor, m_head: tl.tensor, m_query: tl.tensor, m_key: tl.tensor,
    query_starts: tl.tensor, key_starts: tl.tensor, count: tl.tensor, queries: tl.tensor, keys: tl.tensor,
    heads: tl.tensor, scale: tl.tensor, grad_out: tl.tensor, alongs: tl.tensor, to_k: tl.tensor, to_v: tl.tensor,
    WIDTH: tl.constexpr, PRODUCTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:  # fmt: skip
    entry, head, first, end, start, stop, shift = _span(key_starts, query_starts, count, keys, queries, heads, ROWS)
    if CAUSAL:
        start = first + shift
    tokens = first + tl.arange(0, ROWS)
    exists, rows = _attends(attended, entry, keys, tokens, end), (entry * keys + tokens) * heads + head
    ours, is_ours = _cells(rows, exists, WIDTH, BLOCK)
    our_k, our_v = tl.load(k + ours, is_ours, 0.0), tl.load(v + ours, is_ours, 0.0)
    by_k, by_v = tl.zeros([ROWS, BLOCK], tl.float32), tl.zeros([ROWS, BLOCK], tl.float32)
    for column in range(start, tl.where(tl.max(exists.to(tl.int32), 0) > 0, stop, start), COLUMNS):
        columns = column + tl.arange(0, COLUMNS)
        their_rows, zeros = (entry * queries + columns) * heads + head, tl.zeros([ROWS, COLUMNS], tl.float32)
        theirs, is_theirs = _cells(their_rows, columns < stop, WIDTH, BLOCK)
        their_q, pulls = tl.load(q + theirs, is_theirs, 0.0), tl.load(grad_out + theirs, is_theirs, 0.0)
        logits = dot(our_k, tl.trans(their_q), zeros, PRODUCTS) * (scale * _LOG2_E)
        shifts = tl.load(logarithms + their_rows, columns < stop, float("inf"))
        attends = exists[:, None]
        if True if CAUSAL else pairs is not None:
            attends = _among(
                attends & (columns < stop)[None, :], columns[None, :], tokens[:, None], -shift,
                pairs, entry * m_entry + head * m_head, m_query, m_key, CAUSAL,
            )  # fmt: skip
        weights = tl.where(attends, tl.exp2(logits - shifts[None, :]), 0.0)
        by_v = dot(_narrowed(weights, PRODUCTS), pulls, by_v, PRODUCTS)
        by_weight = (
            dot(our_v, tl.trans(pulls), zeros, PRODUCTS) - tl.load(alongs + their_rows, columns < stop, 0.0)[None, :]
        )
        by_k = dot(_narrowed(weights * by_weight, PRODUCTS), their_q, by_k, PRODUCTS)
    ours, is_ours = _cells(rows, tokens < end, WIDTH, BLOCK)
    store(to_k + ours, by_k * scale, is_ours)
    store(to_v + ours, by_v, is_ours)


def _launch(scope: Scope, scale: float, products: str, function: Any, saved: list[Tensor], *rest: Tensor) -> None:
    (batch, queries, heads, width), keys = saved[0].shape, saved[1].shape[1]
    channels, count = block(width, 2 * width), 0 if scope.starts is None else len(scope.starts[0]) - 1
    # Each of a program's tiles takes at most 16 KiB, and half of that in the kernel that has the most.
    room = 16384 // (channels * (2 if products in ("bf16", "fp16") else 8))
    # A table of pairs takes registers too.
    rows, columns = block(room, 64), block(room // 2, 64 if function is _attend and scope.pairs is None else 32)
    length = keys if function is _pull_keys else queries
    tiles = batch * cdiv(length, rows) if scope.starts is None else count + length // rows
    masks = scope.attended, *strided(scope.pairs)
    arguments = *saved, *masks, *(scope.starts or (None, None)), count, queries, keys, heads, scale, *rest
    options = {"num_warps": 4 if room >= 64 else 8, "num_stages": 2 if room >= 32 else 1}
    launch(function, tiles * heads, *arguments, width, products, rows, columns, channels, scope.is_causal, **options)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, scope: Scope, scale: float, products: str) -> Tensor:
        saved = [q, k, v, torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)]
        ctx.launch = partial(_launch, scope, scale, products)
        ctx.launch(_attend, saved)
        ctx.save_for_backward(*saved)
        return saved[3]

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        gradients, pulls = [torch.empty_like(x) for x in saved[:3]], (grad_out.contiguous(), torch.empty_like(saved[4]))
        ctx.launch(_pull_queries, saved, *pulls, gradients[0])
        ctx.launch(_pull_keys, saved, *pulls, *gradients[1:])
        return *gradients, None, None, None


def attend(q: Tensor, k: Tensor, v: Tensor, scope: Scope, scale: float, products: str) -> Tensor:
    """Differentiably, on views `[N, H, L, W]` of contiguous features."""
    out: Tensor = _Attention.apply(*(x.transpose(1, 2) for x in (q, k, v)), scope, scale, products)
    return out.transpose(1, 2)
