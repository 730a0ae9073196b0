"""The grid engine. A tile of points and a block of nodes make one matrix product."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..local.plan import TILE
from ..local.sums import CHUNK, CHUNK_X, Arena, Pass, Vectors
from ..tensors import Record
from .links import links


def splines(coordinates: Tensor, axes: list[int], pieces: Tensor, derivative: int | None) -> Tensor:
    """`[tiles, axes, nodes, TILE]`: each point's weights along each axis, at the nodes of the blocks that it may touch.

    Along the axis `derivative` they are differentiated, in cells.
    """
    order = pieces.shape[1]
    weights = coordinates.new_zeros(len(coordinates) // TILE, len(axes), (order + 6) // 4 * 4, TILE)
    for at, axis in enumerate(axes):
        x = coordinates[:, axis].view(-1, 1, TILE)
        values = torch.zeros_like(x)
        for coefficients in pieces[int(axis == derivative)].T:
            values = values * x.frac() + coefficients[:, None]
        weights[:, at].scatter_(1, x.long() + torch.arange(order, device=x.device)[:, None], values)
    return weights


def _at_nodes(weights: Tensor, tiles: Tensor, offsets: Tensor) -> Tensor:
    """`[links, block nodes, TILE]`."""
    product = weights.new_ones(len(tiles), 1, TILE)
    for axis in range(weights.shape[1]):
        line = weights[:, axis].unflatten(1, (-1, 4))[tiles, offsets >> 2 * axis & 3]
        product = (product[:, :, None] * line[:, None]).flatten(1, 2)
    return product


def _columns(this: Pass, chunk: int) -> tuple[slice, slice]:
    """A chunk's channels of x and of y."""
    count, x, y = CHUNK if this.sources.x is None else CHUNK // CHUNK_X, chunk % this.x_chunks, chunk // this.x_chunks
    return slice(x * CHUNK_X, (x + 1) * CHUNK_X), slice(y * count, (y + 1) * count)


def _factors(side: Vectors, rows: Tensor, columns: tuple[slice, slice], like: Tensor) -> list[Tensor]:
    """x and y, with zeros for padding. What a side lacks is 1."""

    def take(matrix: Tensor | None, own: slice) -> Tensor:
        if matrix is None:
            return like.new_ones(*rows.shape, 1)
        values = matrix[:, own][rows].masked_fill_((rows < 0)[..., None], 0)
        return pad(values, (0, own.stop - own.start - values.shape[2]))

    return [take(side.x, columns[0]), take(side.y, columns[1])]


def spread(transfer: Record, weights: Tensor, this: Pass, arena: Arena) -> None:
    """Writes each listed block: Σ weight · y ⊗ x over the sources."""
    size = 4**arena.axes
    blocks = arena.nodes.unflatten(1, (-1, size))
    blocks[:, transfer.tasks[:, 0] // size] = 0
    for tasks, places in links(transfer.tasks, TILE * CHUNK):
        tiles, offsets = transfer.links[places].long().T
        at_nodes, rows = _at_nodes(weights, tiles, offsets), transfer.rows.view(-1, TILE)[tiles]
        for chunk, own in enumerate(blocks, arena.first):
            x, y = _factors(this.sources, rows, _columns(this, chunk), weights)
            own.index_add_(0, tasks[:, 0] // size, at_nodes @ (y[..., None] * x[:, :, None]).flatten(2))


def convolve(stage: Record, taps: Tensor, arena: Arena) -> None:
    """One stage of a separable filter. A block is `[outer, edge, inner]`, and each link brings one layer of input."""
    size = 4**arena.axes
    blocks = arena.nodes.unflatten(1, (-1, size // stage.edge // stage.inner, stage.edge, stage.inner))
    blocks[:, stage.tasks[stage.tasks[:, 4] == 0, 0] // size] = 0
    for tasks, places in links(stage.tasks, size * CHUNK):
        nodes, first = stage.links[places].long().T
        factors = taps[first[:, None] + tasks[:, 3:4] * torch.arange(stage.edge, device=taps.device)]
        for own in blocks:
            layers = own[nodes // size, :, nodes % size // stage.inner]
            own.index_add_(0, tasks[:, 0] // size, factors[:, None, :, None, None] * layers[:, :, None])


def gather(
    transfer: Record,
    weights: Tensor,
    this: Pass,
    arena: Arena,
    to: Tensor | None = None,
    axis: int = 0,
    gains: Tensor | None = None,
) -> None:
    """Interpolates the field at the targets, and adds to the results of x and y. With `to`, it adds the field's product
    with y ⊗ x to one column of that instead, times each tile's gain."""
    size = 4**arena.axes
    for tasks, places in links(transfer.tasks, TILE * CHUNK):
        tiles, (nodes, offsets) = tasks[:, 0], transfer.links[places].long().T
        at_nodes, rows = _at_nodes(weights, tiles, offsets).mT, transfer.rows.view(-1, TILE)[tiles].long()
        for chunk, own in enumerate(arena.nodes.unflatten(1, (-1, size)), arena.first):
            columns = _columns(this, chunk)
            x, y = _factors(this.targets, rows, columns, weights)
            field = (at_nodes @ own[nodes // size]).unflatten(2, (-1, x.shape[2]))
            by_y = (field * x[:, :, None]).sum(3)
            if to is not None:
                share = (by_y * y).sum(2, keepdim=True) * (1 if gains is None else gains[tiles, None, None])
                _add(to[:, axis : axis + 1], rows, share)
                continue
            if this.results.y is not None:
                _add(this.results.y[:, columns[1]], rows, by_y)
            if this.results.x is not None:
                _add(this.results.x[:, columns[0]], rows, (field * y[..., None]).sum(2))


def _add(to: Tensor, rows: Tensor, values: Tensor) -> None:
    values = values[..., : to.shape[1]].masked_fill((rows < 0)[..., None], 0)
    to.index_add_(0, rows.flatten().clamp(min=0), values.flatten(0, 1))
