"""Where a layer's queries and keys are, and its class and register tokens, which are nowhere.

Such extra tokens lead their cloud. The mask between one of them and any other token is 1, and no rotation comes between
them. So a point's row joins two attentions by their row sums: that to the points under the mask, and that to the extra
tokens under none. An extra token's row is attention to all keys under none.
"""

# PyTorch 2.5 cannot compile a function that evaluates an inner one's annotations.
from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from .. import _ranks
from .._device.tensors import by_token, like_features, moved
from .._points import Points
from .._ranks import ProcessGroup
from .._tensors import is_real

Turn: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""A rotation of q and k."""

Unmasked: TypeAlias = Callable[[Tensor, Tensor, Tensor, Points, Points, Tensor | None], Tensor]
"""Attention under no mask, given q, k, v, the points of both sides and a key mask. It ends in the row sums."""


def _on(device: torch.device, tensor: Tensor) -> Tensor:
    return moved(tensor, device) if is_real(tensor) else tensor.to(device)


def _origins(shape: tuple[int, int, int], stacked: bool) -> Points:
    """Clouds of points at the origin. They are on the host, so that a device need not be waited for."""
    points = Points(torch.zeros(shape, dtype=torch.float64, device="cpu"), None, True)
    return points if stacked else points.packed()


@lru_cache(maxsize=16)
def _kept_origins(shape: tuple[int, int, int], stacked: bool) -> Points:
    """`_origins`, with an index that all layers and steps share."""
    with torch.inference_mode(False):
        return _origins(shape, stacked).shared()


class ExtraTokens(NamedTuple):
    """The first `count` tokens of each cloud of one side. Tokens are numbered through the whole batch."""

    count: int  # type: ignore[assignment]
    side: Points
    rows: Tensor
    """`[clouds · count]`: their numbers, or that of the last token where a cloud is too short to have one."""
    exists: Tensor
    """`[clouds · count]`: false for those."""
    slots: Tensor
    """`[B, L]`: each token's place in `rows`, or that of its cloud's last extra token."""
    is_extra: Tensor
    """`[B, L]`."""

    @classmethod
    def of(cls, side: Points, features: Tensor, count: int) -> ExtraTokens | None:
        (batch, length), device = by_token(features).shape[:2], features.device
        if count == 0 or batch * length == 0:
            return None
        tokens = torch.arange(batch * length, device=device)
        ends = length * torch.arange(1, batch + 1, device=device)
        ends = ends if side.offsets is None else _on(device, side.offsets).long()
        starts = torch.nn.functional.pad(ends, (1, 0))[:-1]
        # Bad offsets are left for the operator to name.
        clouds = torch.searchsorted(ends, tokens, right=True).clamp(max=ends.shape[0] - 1)
        rows, within = starts[:, None] + torch.arange(count, device=device), tokens - starts[clouds]
        slots, is_extra = (x.view(batch, length) for x in (clouds * count + within.clamp(0, count - 1), within < count))
        return cls(
            count, side, rows.clamp(0, batch * length - 1).flatten(), (rows < ends[:, None]).flatten(), slots, is_extra
        )

    def points(self) -> Points:
        """The extra tokens alone, all at the origin."""
        shape = self.rows.shape[0] // self.count, self.count, self.side.positions.shape[-1]
        return (_kept_origins if is_real(self.rows) else _origins)(shape, self.side.stacked)

    def take(self, x: Tensor) -> Tensor:
        """The extra tokens' rows of some features."""
        if self.side.stacked:
            return x[:, :, torch.arange(self.count, device=x.device).clamp(max=x.shape[2] - 1)]
        return x[self.rows]

    def put(self, own: Tensor, out: Tensor) -> Tensor:
        """`out` with the extra tokens' `own` rows in their places."""
        rows = by_token(own).flatten(0, 1)[self.slots]
        return like_features(rows.where(self.is_extra[..., None, None], by_token(out)), out)

    def as_mask(self, entries: Tensor) -> Tensor:
        """Entries for each token of each cloud in turn, in the shape of a key mask."""
        return entries.reshape(self.slots.shape[0], -1) if self.side.stacked else entries.flatten()


class Sides(NamedTuple):
    """The geometry of one call of a layer."""

    queries: Points
    keys: Points | None = None
    key_mask: Tensor | None = None
    extra_queries: ExtraTokens | None = None
    extra_keys: ExtraTokens | None = None
    process_group: ProcessGroup | None = None
    turn: Turn | None = None

    def has_extra_tokens(self) -> bool:
        return self.extra_queries is not None or self.extra_keys is not None

    def turned_by(self, turn: Turn) -> Sides:
        """The same sides under a rotation. PyTorch 2.5 cannot compile `_replace`."""
        return Sides(
            self.queries, self.keys, self.key_mask, self.extra_queries, self.extra_keys, self.process_group, turn
        )

    def placed_keys(self) -> Tensor | None:
        """The key mask without the extra tokens."""
        if self.extra_keys is None:
            return self.key_mask
        is_placed = self.extra_keys.as_mask(~self.extra_keys.is_extra)
        return is_placed if self.key_mask is None else is_placed & _on(is_placed.device, self.key_mask)

    def centred(self, features: Tensor) -> list[Tensor]:
        """The positions of the queries and of the keys, from the mean of the keys that have a place and are kept."""
        keys = self.queries if self.keys is None else self.keys
        sums = keys.sums(self.placed_keys())
        sums = sums if self.process_group is None else _ranks.total(sums, self.process_group, features.device)

        def of_side(side: Points, extra: ExtraTokens | None) -> Tensor:
            side.check_rounding(features, 1.0, "the unit in which `rotary` turns by a radian")
            positions = side.centred(sums).positions
            return positions if extra is None else side.where(extra.as_mask(~extra.is_extra), positions)

        queries = of_side(self.queries, self.extra_queries)
        ours, theirs = (None if extra is None else extra.is_extra for extra in (self.extra_queries, self.extra_keys))
        is_same = self.keys is None and ours is theirs
        return [queries, queries if is_same else of_side(keys, self.extra_keys)]

    def with_extra_tokens(
        self, qkv: list[Tensor], placed: Tensor, unmasked: Unmasked, join: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """The whole output, given that of attention to the `placed` keys, whose last channel tells the row sums.

        `join` makes one output of two such.
        """
        (q, k, v), out = qkv, placed[..., :-1]
        if (extra := self.extra_keys) is not None:
            kept = extra.exists
            kept = kept if self.key_mask is None else kept & _on(kept.device, self.key_mask).flatten()[extra.rows]
            out = join(
                placed, unmasked(q, extra.take(k), extra.take(v), self.queries, extra.points(), extra.as_mask(kept))
            )
        if (extra := self.extra_queries) is not None:
            keys = self.queries if self.keys is None else self.keys
            own = unmasked(extra.take(q), k, v, extra.points(), keys, self.key_mask)
            out = extra.put(own[..., :-1].to(out.dtype), out)
        return out
