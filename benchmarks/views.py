"""URoPE beside plain attention and beside copying the keys for every view, on synthetic rigs."""

from functools import partial
from typing import Any

import geoattn
import peers
import torch
from common import row, table
from geoattn.selfcheck.inputs import SIZE, cameras, rig
from geoattn.selfcheck.peers import softmax
from scenes import DEPTHS, RIGS
from timing import PASSES, best, ms, normal_qkv, relative, rust, step
from torch import Tensor


def urope() -> None:
    table(
        "Views × tokens, H × D",
        "Pass",
        "geoattn",
        "Plain attention",
        "Ratio",
        "A copy for every view",
        "Heap ÷ K and V",
    )
    for views, side, heads, size in RIGS:
        (intrinsics, poses), (q, k, v) = rig(views), normal_qkv(1, heads, views * side**2, size)
        ours = partial(geoattn.urope_attention, cameras=cameras(intrinsics, poses, side), anchors=DEPTHS)
        copying = peers.copying(intrinsics, poses, SIZE, side, DEPTHS)
        assert relative(ours(q, k, v), copying(q, k, v)) < 1e-2
        with rust(q=q, k=k, v=v, intrinsics=intrinsics, poses=poses) as ask:
            for name, backward in PASSES.items():
                fused, plain = best([step(one, [q, k, v], backward) for one in (ours, softmax)])
                (copied,) = best([step(copying, [q, k, v], backward)], 2)
                heap = ask(operator="urope", size=SIZE, patches=side, depths=DEPTHS, backward=backward)["bytes"]
                extra = (heap / v.nbytes - (4 if backward else 1)) / 2
                shape = f"{views} × {side**2:,}, {heads} × {size}"
                row(shape, name, ms(fused), ms(plain), f"{fused / plain:.2f}×", ms(copied), f"{extra:.2f}")


def lenses() -> None:
    """URoPE under other lenses and with depths, as a multiple of its time with pinholes and anchors.

    Each call builds its cameras from new poses, as a model's first layer does. Its other layers share the rays.
    """
    names = "Fisheyes", "Panoramas", "Known depths", "Learned depths"
    table("Views × tokens, H × D", "Pass", "Pinholes", *names)
    for views, side, heads, size in RIGS:
        (intrinsics, poses), features = rig(views), normal_qkv(1, heads, views * side**2, size)
        wide, depths = intrinsics * torch.tensor([0.3, 0.3, 1]), 2 + 18 * torch.rand(1, heads, views * side**2)
        variants = [
            (partial(_attend, intrinsics, poses, side, {}), []),
            (partial(_attend, wide, poses, side, {"lens": "fisheye", "distortion": [-0.03, 0.004, 0, 0]}), []),
            (partial(_attend, intrinsics, poses, side, {"lens": "panorama"}), []),
            (partial(_attend, intrinsics, poses, side, {}, depths=depths[:, 0]), []),
            (partial(_attend, intrinsics, poses, side, {}), [depths]),
        ]
        for name, backward in PASSES.items():
            plain, *others = best([step(attend, features + learned, backward) for attend, learned in variants], 5)
            row(f"{views} × {side**2:,}, {heads} × {size}", name, ms(plain), *(f"{x / plain:.2f}×" for x in others))


def _attend(
    intrinsics: Tensor,
    poses: Tensor,
    side: int,
    optics: dict[str, Any],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    depths: Tensor | None = None,
) -> Tensor:
    moved = poses + 1e-9 * torch.randn_like(poses)
    views = geoattn.Cameras(
        intrinsics, moved, (SIZE, SIZE), (side, side), axes="opencv", pose="world_to_camera", **optics
    )
    return geoattn.urope_attention(q, k, v, views, DEPTHS, depths=depths)


def lifted() -> None:
    """Views of 1,024 tokens, 8 heads of 16, under Gaussians of a tenth of each head's depth."""
    mask = geoattn.masks.Gaussian([depth / 10 for depth in DEPTHS for _ in range(2)])

    def attend(views: geoattn.Cameras, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return geoattn.relflex_attention(q, k, v, geoattn.lift(views, DEPTHS, 8), mask)

    table("Rig", "Pass", "26 views", "260 views", "Ratio")
    for scene, spacing in [("In one place", 0.0), ("A metre apart", 1.0)]:
        cases = [(cameras(*rig(views, spacing * views), 32), normal_qkv(1, 8, views * 1024, 16)) for views in (26, 260)]
        for name, backward in PASSES.items():
            few, many = best([step(partial(attend, views), qkv, backward) for views, qkv in cases], 2)
            row(scene, name, ms(few), ms(many), f"{many / few:.1f}×")
