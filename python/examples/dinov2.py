"""Gives a pretrained ViT geometry. It starts from its own outputs, and training turns the geometry on.

    pip install transformers pillow
    python dinov2.py scene/transforms.json

The scene is a few posed photographs in nerfstudio's or Instant NGP's format. As a task that no single view can solve,
a part of one view is blanked, and the model is to give the features that it had there.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import geoattn
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModel

PATCH, COLUMNS = 14, 9
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class WithGeometry(nn.Module):
    """A pretrained attention within each view, blended with a copy of it that attends across the views by URoPE."""

    def __init__(self, pretrained: nn.Module, heads: int, anchors: geoattn.Anchors) -> None:
        super().__init__()
        q, k, v, proj = (module for module in pretrained.modules() if isinstance(module, nn.Linear))
        self.pretrained = pretrained
        self.across = geoattn.nn.URoPEAttention(q.in_features, heads, anchors, rotate_values=False)
        self.across.qkv.load_state_dict(
            {name: torch.cat([getattr(x, name) for x in (q, k, v)]) for name in ("weight", "bias")}
        )
        self.across.proj.load_state_dict(proj.state_dict())
        self.gate = nn.Parameter(torch.zeros(q.in_features))
        self.cameras: geoattn.Cameras | None = None

    def forward(self, x: Tensor, *others: Any, **options: Any) -> Any:
        """`x` is `[views, tokens, channels]`, for the one scene of `cameras`."""
        own = self.pretrained(x, *others, **options)
        across = self.across(x.flatten(0, 1)[None], self.cameras).view_as(x)
        # The class of a Hugging Face attention returns a tuple in some versions, and a tensor in others.
        if isinstance(own, tuple):
            return torch.lerp(own[0], across, self.gate), *own[1:]
        return torch.lerp(own, across, self.gate)


def read_scene(path: Path, numbers: range) -> tuple[Tensor, geoattn.Cameras]:
    """The frames of these numbers, as images `[views, 3, height, width]` and their cameras."""
    scene = json.loads(path.read_text("utf-8"))
    frames = [scene | scene["frames"][number] for number in numbers]
    size = int(frames[0]["w"]), int(frames[0]["h"])
    patches = COLUMNS, round(COLUMNS * size[1] / size[0])
    pictures = [Image.open(path.parent / frame["file_path"]).convert("RGB") for frame in frames]
    images = torch.from_numpy(np.stack([x.resize((PATCH * patches[0], PATCH * patches[1])) for x in pictures]))
    intrinsics = [[[x["fl_x"], 0, x["cx"]], [0, x["fl_y"], x["cy"]], [0, 0, 1]] for x in frames]
    poses = [frame["transform_matrix"] for frame in frames]
    # The class token comes before each view's patches.
    cameras = geoattn.Cameras(intrinsics, poses, size, patches, axes="opengl", pose="camera_to_world", extra_tokens=1)
    return ((images / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2), cameras


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", type=Path, help="a transforms.json")
    parser.add_argument("--views", type=int, default=3)
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    # Two sets of views to train on, and one to test on.
    sets = [range(first, first + 3 * arguments.views, 3) for first in (0, 1, 3 * arguments.views)]
    scenes = [read_scene(arguments.scene, numbers) for numbers in sets]
    reversed_cameras = read_scene(arguments.scene, sets[2][::-1])[1]
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval().requires_grad_(False)
    features = [model(images).last_hidden_state for images, _ in scenes]

    blocks, anchors = model.encoder.layer, geoattn.Anchors.propose(scenes[0][1], 3)
    for block in blocks:
        block.attention = WithGeometry(block.attention, model.config.num_attention_heads, anchors)
        block.attention.across.requires_grad_(False)

    def cosines(scene: int, is_blanked: bool, cameras: geoattn.Cameras | None = None) -> Tensor:
        """Of each token's features with those that the pretrained model gave it."""
        images = scenes[scene][0].clone()
        for block in blocks:
            block.attention.cameras = cameras or scenes[scene][1]
        blanked = torch.zeros(len(images), *(side // PATCH for side in images.shape[2:]), dtype=torch.bool)
        blanked[1, 3:-3, 2:-2] = is_blanked
        images.masked_fill_(blanked.repeat_interleave(PATCH, 1).repeat_interleave(PATCH, 2)[:, None], 0)
        found = torch.cosine_similarity(model(images).last_hidden_state, features[scene], dim=-1)
        return found[:, 1:][blanked.flatten(1)] if is_blanked else found

    with torch.no_grad():
        print(f"least cosine with the pretrained features at the start {cosines(0, False).min():.6f}")
        print(f"in a blanked part of unseen views, before training {cosines(2, True).mean():.3f}")
    optimiser = torch.optim.Adam([block.attention.gate for block in blocks], lr=0.05)
    for step in range(arguments.steps):
        optimiser.zero_grad()
        (-cosines(step % 2, True).mean()).backward()
        optimiser.step()
    with torch.no_grad():
        print(f"and after {cosines(2, True).mean():.3f}")
        print(f"and after, with the cameras in the wrong order {cosines(2, True, reversed_cameras).mean():.3f}")
        print(f"the gates' mean size {torch.cat([block.attention.gate for block in blocks]).abs().mean():.3f}")


if __name__ == "__main__":
    main()
