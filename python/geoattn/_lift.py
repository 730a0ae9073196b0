"""The geometry of cameras as tensors: tokens lifted into the world, and the views that they land in."""

from collections.abc import Mapping

import torch
from torch import Tensor

from . import _anchors, _cameras, _core
from ._anchors import Depths, as_anchors
from ._cameras import Cameras, Projections, as_cameras, view_tokens
from ._library import define
from ._limits import check_room
from ._rounding import check_poses
from ._tensors import Arguments, Array, count, doubles


def anchors_of(arguments: Arguments) -> _core.Anchors:
    """The core's anchors, once the poses have proved fine enough for them."""
    anchors = _core.Anchors(arguments["depths"], arguments["plain_heads"])
    for name in ("poses", "key_poses"):
        if arguments.get(name) is not None:
            check_poses(name, arguments[name], arguments["depths"])
    return anchors


def _empty(arguments: Arguments, *shape: int) -> Tensor:
    poses: Tensor = arguments["poses"]
    return poses.new_empty((poses.shape[0], *shape), dtype=torch.float64)


def _empty_lifted(arguments: Arguments) -> Tensor:
    return _empty(arguments, sum(view_tokens(arguments["layout"])), arguments["heads"], 3)


def _empty_projections(arguments: Arguments) -> Tensor:
    return _empty(arguments, 12 * arguments["poses"].shape[1] + 8 * sum(view_tokens(arguments["layout"])))


def _filled(empty: Tensor, values: Array) -> Tensor:
    return empty.copy_(torch.from_numpy(values).view(empty.shape))


def _lift_forward(arguments: Arguments) -> Tensor:
    cameras, tokens = _cameras.build(arguments), sum(view_tokens(arguments["layout"]))
    # The core lists the heads' depths even if there are no tokens.
    check_room("the positions for all `heads`", 24 * max(1, len(arguments["poses"]) * tokens) * arguments["heads"])
    lifted = cameras.lift(anchors_of(arguments), arguments["heads"])
    return _filled(_empty_lifted(arguments), lifted)


def _lift_backward(arguments: Arguments, _: Tensor | None, grad_out: Tensor, __: list[str]) -> Mapping[str, Array]:
    return _cameras.build(arguments).lift_backward(anchors_of(arguments), doubles(grad_out.flatten(0, 1)))


_lift = define(
    "lift", f"{_cameras.schema()}, {_anchors.SCHEMA}, int heads", _empty_lifted, _lift_forward, _lift_backward
)
_projections = define(
    "projections",
    _cameras.schema(),
    _empty_projections,
    lambda arguments: _filled(_empty_projections(arguments), _cameras.build(arguments).projections()),
    lambda arguments, _, by, __: _cameras.build(arguments).projections_backward(doubles(by.contiguous().view(-1))),
)


def lift(cameras: Cameras, anchors: Depths, heads: int) -> Tensor:
    """Each token's position at each head's anchor, in the cameras' world frame.

    In `rope_attention` these give the paper's attention from 3D queries to images. In `relflex_attention` they give
    attention across any number of views, or between points and images, in near-linear time. Plain heads have every
    token at the origin; put their queries there too.

    Args:
        cameras: B rigs of L tokens.
        anchors: `Anchors`, or a list of depths.
        heads: H.

    Returns:
        `[B, H, L, 3]` in float64, on the device of the poses.
    """
    flat = (*as_cameras("cameras", cameras)._flatten(), *as_anchors(anchors)._flatten())
    return _lift(*flat, count("heads", heads)).transpose(1, 2)


def projections(cameras: Cameras) -> Projections:
    return Projections.of(_projections(*cameras._flatten()), cameras._poses.shape[1])
