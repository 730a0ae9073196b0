"""The geometry of cameras as tensors: tokens lifted into the world, and the views that they land in."""

import numpy as np
import torch
from torch import Tensor

from . import _anchors, _backend, _core, _depths, _views
from ._anchors import Depths, as_anchors
from ._cameras import Cameras, as_cameras
from ._device.call import matrix_gradients, running_on
from ._device.rig import Rig
from ._device.tensors import precise
from ._library import Gradients, define
from ._limits import check_room
from ._rounding import check_poses
from ._tensors import Arguments, Array, Numbers, as_geometry, count, doubles
from ._views import Projections, view_tokens


def anchors_of(arguments: Arguments) -> _core.Anchors:
    """The core's anchors, once the poses have proved fine enough for them."""
    anchors = _core.Anchors(arguments["anchors"], arguments["plain_heads"])
    for name in ("poses", "key_poses"):
        if arguments.get(name) is not None:
            check_poses(name, arguments[name], arguments["anchors"])
    return anchors


def _empty(arguments: Arguments, *shape: int) -> Tensor:
    poses: Tensor = arguments["poses"]
    return poses.new_empty((poses.shape[0], *shape), dtype=torch.float64)


def _empty_lifted(arguments: Arguments) -> Tensor:
    return _empty(arguments, sum(view_tokens(arguments["layout"])), arguments["heads"], 3)


def _empty_projections(arguments: Arguments) -> Tensor:
    views, tokens = arguments["poses"].shape[1], sum(view_tokens(arguments["layout"]))
    return _empty(arguments, _views.VIEW_NUMBERS * views + _views.TOKEN_NUMBERS * tokens)


def _filled(empty: Tensor, values: Array) -> Tensor:
    return empty.copy_(torch.from_numpy(values).view(empty.shape))


def _rig(arguments: Arguments) -> Rig | None:
    """The cameras on their device, unless the core is to do the work."""
    poses = arguments["poses"]
    return None if _backend.takes_rust(poses) else Rig.of(arguments, "", poses.device)


def _precise_depths(arguments: Arguments) -> Tensor | None:
    return None if arguments["depths"] is None else precise(arguments["depths"], arguments["poses"].device).detach()


def _lifted(arguments: Arguments, flat: Tensor, known: Tensor | None) -> Tensor:
    tokens, heads, plain = (
        Projections.of(flat, arguments["poses"].shape[1]),
        arguments["heads"],
        arguments["plain_heads"],
    )
    depths = _depths.placed(precise(_depths.anchors_by_head(arguments, heads), flat.device), plain, known)
    points = tokens.starts[:, :, None] + depths[..., : heads - plain, None] * tokens.rays[:, :, None]
    return torch.nn.functional.pad(points, (0, 0, 0, plain))


def _lift_forward(arguments: Arguments) -> Tensor:
    rigs, tokens = len(arguments["poses"]), sum(view_tokens(arguments["layout"]))
    # The core lists the heads' depths even if there are no tokens.
    check_room("the positions for all `heads`", 24 * max(1, rigs * tokens) * arguments["heads"])
    with running_on(arguments["poses"].device):
        if (rig := _rig(arguments)) is not None:
            # The core checks the anchors against the heads, on cameras without views.
            empty = _core.Cameras(None, np.zeros((0, 0, 3, 4)), None, None, [], "projection")
            empty.lift(anchors_of(arguments | rig.on_host()), arguments["heads"], None)
            return _lifted(arguments, rig.projections(), _precise_depths(arguments)).contiguous()
    lifted = _views.build(arguments).lift(
        anchors_of(arguments), arguments["heads"], _depths.for_core(arguments["depths"])
    )
    return _filled(_empty_lifted(arguments), lifted)


def _lift_backward(arguments: Arguments, _: Tensor | None, grad_out: Tensor, wanted: list[str]) -> Gradients:
    with running_on(arguments["poses"].device):
        if (rig := _rig(arguments)) is not None:
            known = _precise_depths(arguments)
            learned = {"depths": known.requires_grad_()} if known is not None and "depths" in wanted else {}
            return matrix_gradients(rig, grad_out, lambda flat: _lifted(arguments, flat, known), learned)
    depths, by_points = _depths.for_core(arguments["depths"]), doubles(grad_out.flatten(0, 1))
    found = _views.build(arguments).lift_backward(anchors_of(arguments), depths, by_points)
    return _depths.reshaped(found, arguments) if "depths" in wanted else found


def _project(arguments: Arguments) -> Tensor:
    with running_on(arguments["poses"].device):
        return Rig.of(arguments, "", arguments["poses"].device).projections().clone()


def _project_backward(arguments: Arguments, _: Tensor | None, grad_out: Tensor, __: list[str]) -> Gradients:
    with running_on(arguments["poses"].device):
        return matrix_gradients(Rig.of(arguments, "", arguments["poses"].device), grad_out)


_SCHEMA = f"{_views.schema()}, {_anchors.SCHEMA}, Tensor? depths, int heads"
_lift = define("lift", _SCHEMA, _empty_lifted, _lift_forward, _lift_backward)
_projections = define("projections", _views.schema(), _empty_projections, _project, _project_backward)


def lift(cameras: Cameras, anchors: Depths, heads: int, *, depths: Numbers | None = None) -> Tensor:
    """Each token's position at its own depth or each head's anchor, in the cameras' world frame.

    In `rope_attention` these give the paper's attention from 3D queries to images. In `relflex_attention` they give
    attention across any number of views, or between points and images, in near-linear time. Plain heads have every
    token at the origin; put their queries there too.

    Args:
        cameras: B rigs of L tokens.
        anchors: `Anchors`, or a list of depths.
        heads: H.
        depths: `[B, L]` or `[B, H, L]`, as in `urope_attention`.

    Returns:
        `[B, H, L, 3]` in float64, on the device of the poses.
    """
    cameras, heads = as_cameras("cameras", cameras), count("heads", heads)
    rigs, known = cameras._poses.shape[0], None if depths is None else as_geometry("depths", depths)
    # One rig serves any batch of depths.
    rigs = known.shape[0] if rigs == 1 and known is not None and known.dim() > 1 else rigs
    known = _depths.as_depths(known, rigs, heads, sum(cameras.view_tokens))
    return _lift(*cameras._flatten(rigs), *as_anchors(anchors)._flatten(), known, heads).transpose(1, 2)


def projections(cameras: Cameras) -> Projections:
    return Projections.of(_projections(*cameras._flatten()), cameras._poses.shape[1])
