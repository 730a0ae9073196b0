"""How much one PyTorch operation takes at a time."""

from collections.abc import Iterator

from torch import Tensor

from ..tensors import shares

# The numbers in one temporary. About twenty live at once, and fewer numbers would mean more operations.
MOST = 1 << 25


def chunks(listed: Tensor, numbers: int) -> Iterator[Tensor]:
    """Parts of a list, `[fields, entries]`, whose entries each take so many numbers."""
    return (listed[:, part] for part in shares(0, listed.shape[1], MOST // max(numbers, 1)))
