"""The feature maps φ that act on one number at a time, as PyTorch operations."""

from typing import NamedTuple

import torch
from torch import Tensor

from .call import Call


class FeatureMap(NamedTuple):
    name: str = "identity"

    @classmethod
    def of(cls, call: Call) -> "FeatureMap":
        return cls(call.arguments.get("features", "identity"))

    def __call__(self, x: Tensor) -> Tensor:
        """Half precision is widened, unless the map is exact."""
        if self.name in ("identity", "relu"):
            return x.relu() if self.name == "relu" else x
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        return torch.where(x > 0, x + 1, x.exp())

    def pull_back(self, x: Tensor, by_phi: Tensor) -> Tensor:
        """The gradient of x, from that of φ(x)."""
        if self.name in ("identity", "relu"):
            return by_phi.masked_fill(x <= 0, 0) if self.name == "relu" else by_phi
        return by_phi * self(x).clamp(max=1)
