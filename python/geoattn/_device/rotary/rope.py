"""`rope` and `rope_attention`."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

from torch import Tensor

from ... import _core
from ..._tensors import Arguments, Array
from ..call import Call, Passes, recording
from ..tensors import by_token, moved, positions_by_token, precise
from . import attention
from .attention import Geometry, Kept
from .groups import Group, Scope
from .turn import Turn

FASTEST_TURN = "the distance in which the fastest pair turns by a radian"


def fastest_turn(arguments: Arguments) -> float:
    """The distance in which the fastest pair turns by a radian, for frequencies that are not learned."""
    return 1.0 if arguments["wavelengths"] is None else float(arguments["wavelengths"][0]) / math.tau


def _geometry(call: Call, size: int, width: int) -> tuple[Geometry, Callable[[Geometry], tuple[Turn, Turn]]]:
    """A call's positions and frequencies, and its turns as a function of them, from `size` channels to `width`."""
    given, device, attends, heads = call.arguments, call.device, "q" in call.arguments, call.heads
    if given["frequencies"] is None:
        call.check_rounding(fastest_turn(given), FASTEST_TURN)
        settings = given["base"], given["wavelengths"], None
        half, fixed = _core.frequencies(settings, heads, size, given["positions"].shape[-1])
        frequencies = precise(fixed, device)
    else:
        half, frequencies = given["frequencies"].shape[1], call.frequencies(1, FASTEST_TURN)
    sides, keys = {prefix + "positions": call.sides[prefix] for prefix in call.prefixes}, call.clouds[1]

    def turns(geometry: Geometry) -> tuple[Turn, Turn]:
        # Far from the origin, the two sides' shares of a frequency's gradient would all but cancel.
        origins = keys.means() if attends and geometry["frequencies"].requires_grad else None
        points = [
            positions_by_token(geometry[name], side.stacked)
            if origins is None
            else side.relative_to(origins, geometry[name])
            for name, side in sides.items()
        ]
        turn = Turn.of((half, geometry["frequencies"]), width, points[0], heads, device)
        return turn, turn._replace(points=points[-1].expand(-1, -1, heads, -1))

    return {name: side.precise().detach() for name, side in sides.items()} | {"frequencies": frequencies}, turns


def _turn(call: Call) -> tuple[Tensor, tuple[()]]:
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


def _groups(call: Call) -> Iterator[Group]:
    """All clouds go together, unless they are ragged or masked and the kernels leave that to PyTorch's attention."""
    (queries, keys), mask, one = call.clouds, call.arguments["key_mask"], slice(0, 1)
    whole = Group(slice(0, queries.shape[0]), one, slice(0, queries.shape[1]), slice(0, keys.shape[1]))
    is_ragged, is_causal = not queries.stacked and len(queries.ends) > 1, call.arguments["is_causal"]
    has_table = call.arguments["attn_mask"] is not None

    def among(group: Group, attended: Array | None) -> Group:
        group = group.only(attended, call.device)
        holds_mask = has_table or (is_causal and group.chosen is not None)
        return group._replace(first_query=group.queries.start, holds_mask=holds_mask)

    if mask is None and not is_ragged and not (has_table and call.kernels.attend is not None):
        yield among(whole, None)
    elif call.kernels.attend is not None:
        attended = None if mask is None else moved(mask, call.device).reshape(keys.shape[0], 1, keys.shape[1])
        starts = (queries.starts(), keys.starts()) if is_ragged else None
        yield whole._replace(scope=Scope(attended, starts, is_causal, attention.whole_mask(call)))
    elif queries.stacked:
        rows: Array = mask.numpy(force=True)
        yield from (among(whole._replace(rigs=slice(at, at + 1)), row) for at, row in enumerate(rows))
    else:
        flags = None if mask is None else mask.numpy(force=True)
        for ours, theirs in zip(
            *([slice(*ends) for ends in pairwise([0, *side.ends])] for side in call.clouds), strict=True
        ):
            yield among(Group(one, one, ours, theirs), None if flags is None else flags[theirs])


def _attend(call: Call) -> tuple[Tensor, Kept]:
    geometry, turns = _geometry(call, call.arguments["q"].shape[-1], attention.padded_width(call))
    return attention.forward(call, geometry, turns, _groups(call))


def _attend_backward(call: Call, kept: Kept, out: Tensor, grad_out: Tensor, wanted: list[str]) -> dict[str, Tensor]:
    return attention.backward(call, kept, (out, grad_out), wanted, [name for name in wanted if name in kept.geometry])


ROPE = Passes(_turn, _turn_backward)
ROPE_ATTENTION = Passes(_attend, _attend_backward)
