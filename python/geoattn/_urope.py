"""URoPE attention across calibrated cameras."""

from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from . import _anchors, _core, _depths, _ranks, _sdpa, _views
from ._anchors import Anchors, Depths, as_anchors
from ._cameras import Cameras, as_cameras
from ._device import lenses, rotary
from ._device.tensors import for_query_heads
from ._library import check_call, define_kernel, like_queries
from ._lift import anchors_of, lift, projections
from ._ranks import ProcessGroup
from ._rope import SOFTMAX, as_key_mask, softmax_settings, turned
from ._tensors import Arguments, Numbers, as_booleans, as_features, as_number, shape_error


def _build(arguments: Arguments) -> tuple[_core.Operator, object]:
    rigs = _views.build(arguments), None if arguments["key_poses"] is None else _views.build(arguments, "key_")
    mask = None if arguments["view_mask"] is None else arguments["view_mask"].cpu().numpy()
    lifting = anchors_of(arguments), arguments["base"], mask, _depths.for_core(arguments["depths"])
    return _core.Operator.urope(rigs, *lifting, softmax_settings(arguments)), rigs


_SCHEMA = (
    f"Tensor q, Tensor k, Tensor v, {_views.schema()}, {_views.schema('key_')}, {_anchors.SCHEMA}, "
    f"Tensor? depths, float base, Tensor? view_mask, {SOFTMAX}"
)
_attention = define_kernel("urope_attention", _SCHEMA, like_queries, _build, lambda _: rotary.UROPE)


# By name, as PyTorch 2.5 cannot trace a `|` in the annotations of an inner function.
_Mask: TypeAlias = Tensor | None


class Settings(NamedTuple):
    base: float = 100.0
    rotate_values: bool = True
    scale: float | None = None
    dropout_p: float = 0.0


def urope_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cameras: Cameras,
    anchors: Depths,
    *,
    depths: Numbers | None = None,
    key_cameras: Cameras | None = None,
    view_mask: Tensor | None = None,
    key_mask: Tensor | None = None,
    base: float = 100.0,
    rotate_values: bool = True,
    scale: float | None = None,
    dropout_p: float = 0.0,
    process_group: ProcessGroup | None = None,
) -> Tensor:
    """Softmax attention in which a key, lifted to its head's depth, has the position where it lands in a query's view.

    It is unchanged by any rigid motion of the world, and is 2D RoPE within one view. Keys and values are passed
    unturned, so they can be cached. A query with no key to attend to gets zeros.

    Args:
        q: `[B, H, L, D]`, or the rigs end to end as `[B · L, H, D]`, with D from 4 to 256.
        k: Like `q`, with a row for each key. It may have fewer heads, each of which serves a run of `q`'s.
        v: Like `k`, and of any width if it is not turned.
        cameras: Those of the queries.
        anchors: `Anchors`, or a list of depths.
        depths: Each key's own depth in place of its head's anchor, with gradients: `[B, L]` or `[B, H, L]`, where H
            counts `q`'s heads and an axis of length 1 serves all. Beside packed features `[B · L]` or `[B · L, H]` will
            do too. 0 or NaN is a hole, and takes the anchor. A negative or infinite one is an error or, on a
            device, gives NaN.
        key_cameras: Those of the keys, in cross attention.
        view_mask: `[V, V']` or `[B, V, V']`, the queries' views by the keys'. True attends, and the rest costs nothing.
        key_mask: `[B, L]`; True attends.
        base: ωⱼ = `base`^(−j/n) radians a patch, with n = ⌊D/4⌋.
        rotate_values: Turns values with their keys, and the output back with its query.
        scale: The logits' factor, 1/√D by default.
        dropout_p: Above zero, the tokens are turned a view at a time and PyTorch's own attention does the rest.
        process_group: The ranks that each hold some of the views, with their cameras. `view_mask` then has a column
            for every rank's views, in the order of the ranks, and a row for all of those or for this rank's alone.
            All ranks give `depths` for as many heads, or none does.

    Returns:
        A row for each query, as wide as `v`.
    """
    q, k, v = as_features(("q", q), ("k", k), ("v", v))
    cameras, anchors, key_mask = as_cameras("cameras", cameras), as_anchors(anchors), as_key_mask(key_mask, k)
    key_cameras = None if key_cameras is None else as_cameras("key_cameras", key_cameras)
    view_mask = None if view_mask is None else as_booleans("view_mask", view_mask)
    base, scale = as_number("base", base), as_number("scale", scale)
    is_packed, rigs = q.dim() == 3, cameras._poses.shape[0] if q.dim() == 3 else q.shape[0]
    if is_packed:
        q, k, v = (_stacked(name, x, rigs) for name, x in (("q", q), ("k", k), ("v", v)))
        key_mask = None if key_mask is None else key_mask.reshape(rigs, k.shape[2])
    known = _depths.as_depths(depths, rigs, q.shape[1], k.shape[2], is_packed)
    if process_group is not None:
        of_rank = (cameras if key_cameras is None else key_cameras)._expanded(rigs)
        k, v, key_mask, known, key_cameras = _ranks.gather_views(k, v, key_mask, known, of_rank, process_group)
        view_mask = (
            None if view_mask is None else _ranks.own_rows(view_mask, cameras._poses.shape[1], process_group, q.device)
        )
    if view_mask is not None and view_mask.dim() == 3 and view_mask.shape[0] == 1:
        view_mask = view_mask[0]
    if dropout_p == 0 or q.shape[2] == 0:
        flat = *cameras._flatten(rigs), *(_views.ABSENT if key_cameras is None else key_cameras._flatten(rigs))
        out = _attention(q, k, v, *flat, *anchors._flatten(), known, base, view_mask, rotate_values, scale, key_mask)
    else:
        key_cameras = cameras if key_cameras is None else key_cameras
        view_mask, key_mask = (None if x is None else x.to(q.device) for x in (view_mask, key_mask))
        masks = _masks_by_view(cameras, key_cameras, view_mask, key_mask)
        settings = Settings(base, rotate_values, scale, dropout_p)
        out = unfused(q, k, v, cameras, key_cameras, anchors, masks, settings, known)
    return out.transpose(1, 2).flatten(0, 1) if is_packed else out


def _stacked(name: str, packed: Tensor, rigs: int) -> Tensor:
    if rigs == 0 or packed.shape[0] % rigs != 0:
        raise shape_error(name, packed, f"as many rows for each of the {rigs} rigs")
    stacked: Tensor = packed.unflatten(0, (rigs, packed.shape[0] // rigs))
    return stacked.transpose(1, 2)


def _masks_by_view(queries: Cameras, keys: Cameras, views: Tensor | None, tokens: Tensor | None) -> list[Tensor | None]:
    count, lengths = queries._poses.shape[1], keys.view_tokens
    if views is None:
        return [None if tokens is None else tokens[:, None, None]] * count
    if views.dim() not in (2, 3) or list(views.shape[-2:]) != [count, len(lengths)]:
        raise shape_error("view_mask", views, f"[{count}, {len(lengths)}], the queries' views by the keys'")
    rows = torch.cat([views[..., at, None].expand(*views.shape[:-1], n) for at, n in enumerate(lengths)], -1)
    rows = rows if tokens is None else rows & tokens[:, None]
    return [row.reshape(-1, 1, 1, row.shape[-1]) for row in rows.unbind(-2)]


def unfused(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cameras: Cameras,
    key_cameras: Cameras,
    anchors: Anchors,
    masks: list[Tensor | None],
    settings: Settings,
    depths: Tensor | None = None,
) -> Tensor:
    """URoPE on PyTorch's attention, with one of its masks for each view of the queries.

    The keys are turned for one view at a time, and again in the backward pass, so no copies are kept.
    """
    _sdpa.check_dropout(settings.dropout_p)
    flat = *cameras._flatten(q.shape[0]), *key_cameras._flatten(q.shape[0]), *anchors._flatten()
    options = settings.base, None, settings.rotate_values, settings.scale, None
    check_call(_SCHEMA, _build, q, k, v, *flat, depths, *options)
    heads, grids, kinds = q.shape[1], _views.grids(cameras._layout), _views.lenses(cameras._layout)
    centres, before, after, bends, positions = (x.to(q.device) for x in projections(cameras)[:5])
    points = lift(key_cameras, anchors, heads, depths=depths).to(q.device)
    # URoPE turns by −ωp, and plain heads not at all.
    signs = -(torch.arange(heads, device=q.device) < heads - anchors.plain_heads).double()[:, None, None]
    as_authors = "authors" in cameras._convention

    def landed(at: int) -> Tensor:
        g = (points - centres[:, at, None, None]) @ before[:, at, None].mT
        g = lenses.to_patches(kinds[at], g, after[:, at, None], bends[:, at, None, None])
        least = 5e-6 * min(anchors.depths) if kinds[at] == _views.PINHOLE else 0.0
        x, y = (g[..., :2] / (g[..., 2:].abs() + 1e-5 if as_authors else g[..., 2:].abs().clamp(min=least))).unbind(-1)
        high = [96, 96] if as_authors else [grids[at][0] + 64, grids[at][1] + 64]
        return torch.stack([x.clamp(-64, high[0]), y.clamp(-64, high[1])], -1)

    def one_view(q: Tensor, places: Tensor, at: int, mask: _Mask) -> Tensor:
        def turn(x: Tensor, positions: Tensor) -> Tensor:
            is_round = kinds[at] == _views.PANORAMA
            return (
                _turned_around(x, positions, settings.base, grids[at][0])
                if is_round
                else turned(x, positions, settings.base)
            )

        ours, theirs = signs * places[:, None], signs * landed(at)
        keys, values = turn(for_query_heads(k, heads), theirs), for_query_heads(v, heads)
        values = turn(values, theirs) if settings.rotate_values else values
        out = _sdpa.attend(turn(q, ours), keys, values, mask, settings.dropout_p, settings.scale)
        return turn(out, -ours) if settings.rotate_values else out

    outs, lengths = [], cameras.view_tokens
    for at, (rows, places) in enumerate(zip(q.split(lengths, 2), positions.split(lengths, 1), strict=True)):
        outs.append(checkpoint(one_view, rows, places, at, masks[at], use_reentrant=False))
    return torch.cat(outs, 2)


def _turned_around(x: Tensor, positions: Tensor, base: float, columns: int) -> Tensor:
    """2D RoPE in a panorama with so many `columns` of patches, across which each pair makes whole turns."""
    pairs = x.shape[-1] // 4
    across, down, rest = x.split([2 * pairs, 2 * pairs, x.shape[-1] - 4 * pairs], -1)
    frequencies = lenses.seamless(base ** -(torch.arange(pairs, dtype=torch.float64, device="cpu") / pairs), columns)
    across = turned(across, positions[..., :1], frequencies=frequencies[None, :, None])
    return torch.cat([across, turned(down, positions[..., 1:], base), rest], -1)
