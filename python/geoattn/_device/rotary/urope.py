"""URoPE: the keys are turned anew for each view of the queries."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ... import _core, _depths, _views
from ..._rounding import check_poses
from ..._tensors import Array
from ..._views import PANORAMA, PINHOLE, Projections, grids, view_tokens
from .. import lenses
from ..call import Call, Passes, matrix_gradients
from ..tensors import moved, precise, upload
from . import attention
from .attention import Geometry, Kept
from .groups import Group, Scope
from .turn import MARGIN, Lens, Turn

# The least depth that a landing is divided by, as a share of the nearest anchor.
_LEAST_DEPTH = 5e-6


def _limits(call: Call) -> Array:
    """For each view of a `Lens`: the greatest x and y, δ and η."""
    given = call.arguments
    if "authors" in given["convention"]:
        return np.array([[96, 96, 0, 1e-5] for _ in grids(given["layout"])])
    least, views = (
        _LEAST_DEPTH * min(given["anchors"]),
        zip(grids(given["layout"]), _views.lenses(given["layout"]), strict=True),
    )
    return np.array(
        [[columns + MARGIN, rows + MARGIN, least * (lens == PINHOLE), 0] for (columns, rows), lens in views]
    )


def _periods(layout: list[int]) -> list[int]:
    """For each view the columns after which it repeats itself, or 0 unless it is a panorama."""
    return [
        columns * (lens == PANORAMA) for (columns, _), lens in zip(grids(layout), _views.lenses(layout), strict=True)
    ]


def _frequencies(call: Call, period: int) -> tuple[int, Tensor]:
    """The pairs of `Turn.of`, for a view with this period."""
    given, (_, heads, _, size) = call.arguments, call.arguments["q"].shape
    half, frequencies = _core.frequencies((given["base"], None, None), 1, size, 2)
    if period > 0:
        frequencies[:, :half, 0] = lenses.seamless(frequencies[:, :half, 0], period)
    # URoPE turns by −ωp, and plain heads not at all.
    return half, precise(-frequencies * (np.arange(heads) < heads - given["plain_heads"])[:, None, None], call.device)


def _attended(call: Call, views: int, key_lengths: list[int]) -> Tensor:
    """`[B, V, L]`: the keys that each view of the queries attends to, under both masks."""
    given, device = call.arguments, call.device
    attended = None if given["key_mask"] is None else moved(given["key_mask"], device)[:, None]
    if given["view_mask"] is not None:
        lengths = upload(np.array(key_lengths), device)
        by_view = moved(given["view_mask"], device).repeat_interleave(lengths, -1, output_size=sum(key_lengths))
        attended = by_view if attended is None else by_view & attended
    assert attended is not None
    return attended.expand(len(given["q"]), views, -1)


def _groups(call: Call) -> Iterator[Group]:
    """Neighbouring views go together if they are alike, and rigs unless each has its own keys picked out.

    Keys are picked out by masks that the host can read. Others go to the kernels, which skip what they leave out.
    """
    given, rigs = call.arguments, len(call.arguments["q"])
    lengths, key_lengths = view_tokens(given["layout"]), view_tokens(given[call.prefixes[1] + "layout"])
    views, tokens, attended = given["view_mask"], given["key_mask"], None
    if call.kernels.attend is not None and (tokens is not None or (views is not None and not views.is_cpu)):
        views, tokens, attended = None, None, _attended(call, len(lengths), key_lengths)
    rows = np.ones((len(lengths), len(key_lengths)), bool) if views is None else views.numpy(force=True)
    tokens = None if tokens is None else tokens.numpy(force=True)
    optics = _views.lenses(given["layout"]), _periods(given["layout"])
    for part in [slice(0, rigs)] if tokens is None and rows.ndim == 2 else [slice(at, at + 1) for at in range(rigs)]:
        view, first = 0, 0
        for (length, row, *_), run in groupby(
            zip(lengths, (rows if rows.ndim == 2 else rows[part.start]).tolist(), *optics, strict=True)
        ):
            count, keys = len(list(run)), slice(0, sum(key_lengths))
            group = Group(part, slice(view, view + count), slice(first, first + count * length), keys)
            if attended is not None:
                yield group._replace(scope=Scope(attended, None))
            elif tokens is None:
                yield group.only_runs(np.array(row, bool), np.array(key_lengths), call.device)
            else:
                yield group.only(np.repeat(np.array(row, bool), key_lengths) & tokens[part.start], call.device)
            view, first = group.views.stop, group.queries.stop


def _forward(call: Call) -> tuple[Tensor, Kept]:
    given, device, key_prefix = call.arguments, call.device, call.prefixes[1]
    (rigs, heads, _, _), width = given["q"].shape, attention.padded_width(call)
    counts = {prefix: given[prefix + "poses"].shape[1] for prefix in call.sides}
    for prefix, rig in call.sides.items():
        check_poses(prefix + "poses", rig.built.on_host["poses"], given["anchors"])
    periods, kinds, plain_heads = _periods(given["layout"]), _views.lenses(given["layout"]), given["plain_heads"]
    pairs = {period: _frequencies(call, period) for period in periods or [0]}
    anchors, limits = (
        precise(_depths.anchors_by_head(given, heads), device),
        precise(_limits(call).reshape(-1, 4), device),
    )

    def turns(geometry: Geometry) -> tuple[Turn, Turn]:
        queries, keys = (Projections.of(geometry[prefix], counts[prefix]) for prefix in ("", key_prefix))
        by_period = {at: Turn.of(x, width, queries.positions[:, :, None], heads, device) for at, x in pairs.items()}
        turn = next(iter(by_period.values()))._replace(by_view=[by_period[period].frequencies for period in periods])
        matrices = queries.before.flatten(2), limits.expand(rigs, -1, -1), queries.after.flatten(2)
        views = torch.cat([queries.centres, *matrices, queries.bends], 2)
        starts, rays = (x[:, :, None].expand(-1, -1, heads, -1) for x in (keys.starts, keys.rays))
        depths = _depths.placed(anchors, plain_heads, geometry.get("depths")).expand(rays.shape[:3])
        return turn, turn._replace(points=starts, lens=Lens(rays, depths, views, kinds))

    geometry = {prefix: rig.projections() for prefix, rig in call.sides.items()}
    geometry |= {} if given["depths"] is None else {"depths": precise(given["depths"], device).detach()}
    return attention.forward(call, geometry, turns, _groups(call))


def _backward(call: Call, kept: Kept, out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    learned = [prefix for prefix in call.sides if prefix + "poses" in wanted or prefix + "intrinsics" in wanted]
    named = attention.backward(call, kept, (out, grad_out), wanted, learned + ["depths"] * ("depths" in wanted))
    for prefix in learned:
        found = matrix_gradients(call.sides[prefix], named[prefix])
        named |= {prefix + name: gradient for name, gradient in found.items()}
    return named


UROPE = Passes(_forward, _backward)
