"""The cameras of a batch of examples, as the renderer needs them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._cameras import Cameras
from .._lift import lift


@dataclass(frozen=True)
class Rig:
    """B rigs of V views each, in float64. Poses map from a camera, in OpenCV's axes, to the world."""

    intrinsics: Tensor
    poses: Tensor
    lenses: list[str]
    distortion: Tensor | None
    sizes: list[tuple[int, int]]
    patch: int
    """The side of a token's patch, in pixels."""

    def grids(self) -> list[tuple[int, int]]:
        """Each view's columns and rows of patches."""
        return [(width // self.patch, height // self.patch) for width, height in self.sizes]

    def counts(self) -> list[int]:
        """Each view's number of tokens."""
        return [columns * rows for columns, rows in self.grids()]

    def target(self) -> "Rig":
        """The last view alone."""
        distortion = None if self.distortion is None else self.distortion[:, -1:]
        last = {"intrinsics": self.intrinsics[:, -1:], "poses": self.poses[:, -1:], "distortion": distortion}
        return replace(self, sizes=self.sizes[-1:], lenses=self.lenses[-1:], **last)  # type: ignore[arg-type]

    def unposed(self) -> "Rig":
        """Every camera in its own frame."""
        return replace(self, poses=torch.eye(4).to(self.poses).expand_as(self.poses))

    def cameras(self) -> Cameras:
        views = self.intrinsics, self.poses, self.sizes, self.grids()
        return Cameras(*views, axes="opencv", pose="camera_to_world", lens=self.lenses, distortion=self.distortion)

    def check_pinholes(self, user: str) -> None:
        for lens in self.lenses:
            if lens != "pinhole":
                raise ValueError(f"`lens` has a {lens}, but {user} takes only pinholes")

    def to_cameras(self) -> Tensor:
        """`[B, V, 4, 4]`, from the world to each camera."""
        inverse: Tensor = torch.linalg.inv_ex(self.poses).inverse
        return inverse

    def unit_intrinsics(self) -> Tensor:
        """`[B, V, 3, 3]`, from each camera to its image as a square from −½ to ½."""
        unit = [[[1 / width, 0, -0.5], [0, 1 / height, -0.5], [0, 0, 1]] for width, height in self.sizes]
        return self.intrinsics.new_tensor(unit) @ self.intrinsics

    def by_token(self, by_view: Tensor) -> Tensor:
        """`[B, V, ...]` as `[B, L, ...]`."""
        spread = [x[:, None].expand(-1, n, *x.shape[1:]) for x, n in zip(by_view.unbind(1), self.counts(), strict=True)]
        return torch.cat(spread, 1)

    def places(self) -> Tensor:
        """`[L, 2]`, each token's column and row."""
        by_view = [torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) for columns, rows in self.grids()]
        return torch.cat(by_view).flip(1).to(self.poses)

    def rays(self) -> tuple[Tensor, Tensor]:
        """`[B, L, 3]` each: the centre of each token's camera, and the unit direction through its patch's middle."""
        centres = self.by_token(self.poses[..., :3, 3])
        return centres, normalize(lift(self.cameras(), [1.0], 1)[:, 0] - centres, dim=-1)
