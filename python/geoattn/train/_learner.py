"""A network with its optimiser's state, and one step of training."""

import math
from contextlib import nullcontext
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import Module

from .. import _core
from .._tensors import Array
from ..models._batches import Batch, Loss, PointBatch
from ..models._config import Config, Network, load_arrays, new_network, to_arrays
from ..models._runs import Predictor
from ._optimiser import Optimiser
from ._ranks import Ranks

# The longest gradient, over all weights.
_CLIP = 1.0


class _Objective(Module):
    """A network with its loss, so that DDP sees one call for each part of a batch."""

    def __init__(self, network: Network, config: Config) -> None:
        super().__init__()
        self.network, self.config = network, config

    def forward(self, batch: Batch, first_row: int) -> Tensor:
        return torch.stack(batch.loss(self.network, self.config, first_row))  # type: ignore[arg-type]


class Learner(Predictor):
    """`state` is rank 0's: the weights, and their gradients' running means and mean squares."""

    def __init__(self, config: Config, state: list[dict[str, Array]] | None, ranks: Ranks, in_bfloat16: bool) -> None:
        network = new_network(config)
        super().__init__((network if state is None else load_arrays(network, state[0])).to(ranks.device))
        self._optimiser, self._rates = Optimiser(network, config.settings), _core.learning_rates(config._text)
        for at, part in enumerate((self._optimiser.means, self._optimiser.squares), 1):
            for name, array in state[at].items() if state else ():
                part[name].copy_(torch.from_numpy(array))
            ranks.copy_from_first(part.values())
        self._objective, self._ranks, self._in_bfloat16 = (
            ranks.together(_Objective(network, config)),
            ranks,
            in_bfloat16,
        )
        self._has_meanings = "meanings" in config.settings

    def arrays(self, part: int) -> dict[str, Array]:
        """One of the three parts of the state."""
        return to_arrays((self.network.state_dict(), self._optimiser.means, self._optimiser.squares)[part])

    def step(self, done: int, parts: list[Batch], counts: bool) -> float:
        """Updates the weights by the whole batch, and returns its loss. This rank's `parts` may not count."""
        ranks, sums = self._ranks, torch.zeros(2, device=self._ranks.device)
        self.network.zero_grad()
        for part, first_row in zip(parts, self._first_rows(parts, counts), strict=False):
            # Gradients cross between the ranks once, with the last part's.
            with nullcontext() if part is parts[-1] else getattr(self._objective, "no_sync", nullcontext)():
                with torch.autocast(ranks.device.type, torch.bfloat16, enabled=self._in_bfloat16):
                    found = self._objective(part.to(ranks.device), first_row) * float(counts)
                found[0].backward()
            sums += found.detach()
        # Only now is the weight of the whole batch known, by which its parts' sums are divided.
        loss = Loss(*ranks.total(sums))
        gradients = [weight.grad for weight in self.network.parameters() if weight.grad is not None]
        torch._foreach_mul_(gradients, ranks.count / loss.weight.clamp(min=1e-30))
        length = torch.nn.utils.clip_grad_norm_(self.network.parameters(), _CLIP)
        mean, length = torch.stack([loss.mean(), length]).tolist()
        if not math.isfinite(mean + length):
            raise ValueError(f"training diverged at step {done + 1}; lower `learning_rate`")
        self._optimiser.step(done, self._rates[done])
        return float(mean)

    def _first_rows(self, parts: list[Batch], counts: bool) -> list[int]:
        """The number of targets before each part in the whole batch, by which `meanings` draw their classes."""
        if not self._has_meanings:
            return [0] * len(parts)
        lengths = [len(part.targets) * counts for part in parts if isinstance(part, PointBatch)]
        return list(accumulate(lengths, initial=sum(self._ranks.gather(sum(lengths))[: self._ranks.rank])))
