"""`rope` and `rope_attention`."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from torch import Tensor

from ... import _core
from ..._points import Places, Points
from ..._tensors import Array, doubles
from ..call import Call, Passes, recording
from ..tensors import by_token, positions_by_token, precise
from . import attention
from .attention import Geometry, Kept
from .groups import Group
from .turn import Turn


def _geometry(call: Call, size: int, width: int) -> tuple[Geometry, Callable[[Geometry], tuple[Turn, Turn]]]:
    """For features of `size` channels that are turned into `width`."""
    given, device, attends = call.arguments, call.device, "q" in call.arguments
    heads, stacked = given["v"].shape[1], given["v"].dim() == 4
    settings = given["base"], given["wavelengths"], doubles(given["frequencies"])
    half, frequencies = _core.frequencies(settings, heads, size, given["positions"].shape[-1])
    prefixes = ["", "" if given.get("key_positions") is None else "key_"]
    geometry = {prefix + "positions": precise(given[prefix + "positions"], device).detach() for prefix in prefixes}
    offsets = {prefix: given[prefix + "offsets"] for prefix in prefixes}

    def turns(geometry: Geometry) -> tuple[Turn, Turn]:
        sides = [Points(geometry[prefix + "positions"], offsets[prefix], stacked) for prefix in prefixes]
        # Far from the origin, the two sides' shares of a frequency's gradient would all but cancel.
        if attends and geometry["frequencies"].requires_grad:
            sides = [side.centred(sides[1].sums().detach()) for side in sides]
        queries, keys = (positions_by_token(side.positions, stacked) for side in sides)
        turn = Turn.of((half, geometry["frequencies"]), width, queries, heads, device)
        return turn, turn._replace(points=keys.expand(-1, -1, heads, -1))

    return geometry | {"frequencies": precise(frequencies, device)}, turns


def _turn(call: Call) -> tuple[Tensor, tuple[()]]:
    call.checked()
    x = call.arguments["v"]
    (geometry, turns), out = _geometry(call, x.shape[-1], x.shape[-1]), x.new_empty(x.shape)
    call.kernels.turn(turns(geometry)[0], [by_token(x)], [by_token(out)[:, None]])
    return out, ()


def _turn_backward(call: Call, _kept: None, _out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    x = call.arguments["v"]
    (geometry, turns), by_x = _geometry(call, x.shape[-1], x.shape[-1]), x.new_empty(x.shape)
    call.kernels.turn_back(turns(geometry)[0], [by_token(grad_out)[:, None]], [by_token(by_x)], False)
    leaves = {name: geometry[name].requires_grad_() for name in wanted if name != "v"}
    if leaves:
        with recording():
            turn = turns(geometry)[0]
        # An angle's gradient is the same on both sides of its turn.
        turn.pull_back([(by_token(x)[:, None], by_token(by_x)[:, None])], list(leaves.values()))
    return {"v": by_x} | attention.gradients_of(leaves)


def _clouds(call: Call, places: Places) -> Iterator[Group]:
    """Stacked clouds go together, unless they have a mask."""
    q, k, mask = (call.arguments[name] for name in ("q", "k", "key_mask"))
    attended: Array | None = None if mask is None else mask.numpy(force=True)
    one = slice(0, 1)
    if q.dim() == 3:
        spans = ([slice(*ends) for ends in pairwise([0, *index.offsets])] for index in places.indices)
        for queries, keys in zip(*spans, strict=True):
            yield Group(one, one, queries, keys).only(None if attended is None else attended[keys], call.device)
        return
    whole = Group(slice(0, len(q)), one, slice(0, q.shape[2]), slice(0, k.shape[2]))
    if attended is None:
        yield whole
    else:
        yield from (whole._replace(rigs=slice(at, at + 1)).only(row, call.device) for at, row in enumerate(attended))


def _attend(call: Call) -> tuple[Tensor, Kept]:
    _, places = call.checked()
    geometry, turns = _geometry(call, call.arguments["q"].shape[-1], attention.padded_width(call))
    return attention.forward(call, geometry, turns, _clouds(call, places))


def _attend_backward(call: Call, kept: Kept, out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    return attention.backward(call, kept, (out, grad_out), wanted, [name for name in wanted if name in kept.geometry])


ROPE = Passes(_turn, _turn_backward)
ROPE_ATTENTION = Passes(_attend, _attend_backward)
