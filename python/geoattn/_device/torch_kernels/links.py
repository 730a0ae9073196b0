"""Walking the lists of tasks and their links in bounded runs."""

from collections.abc import Iterator

import torch
from torch import Tensor

# The numbers in one temporary array.
MOST = 1 << 21


def links(tasks: Tensor, numbers: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Runs of links that take so many `numbers` each: the row of each one's task, and its own place in its list.

    A task's second and third entries are the start and the end of its links.
    """
    tasks, step = tasks.long(), max(1, MOST // numbers)
    ends = (tasks[:, 2] - tasks[:, 1]).cumsum(0)
    total = int(ends[-1]) if len(ends) > 0 else 0
    for first in range(0, total, step):
        places = torch.arange(first, min(first + step, total), device=tasks.device)
        own = torch.searchsorted(ends, places, right=True)
        yield tasks[own], places - ends[own] + tasks[own, 2]
