"""Takes a large common part m out of the values before a backward pass of attention, as on the CPU.

The gradients are sums of terms in vⱼ − outᵢ, which rounding swamps where m is far larger. So the output is computed
again from v − m, and then outᵢ − m is that, less m times how far the row has faded.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tensors import Array
from .call import Call, Passes
from .tensors import by_token, cloud_of_each_token, like_features, upload

# The rows of a head that its common part is estimated from.
_SAMPLE = 63

# Rounding puts about this many steps of the stored type, at the size of the common part, into each vⱼ − outᵢ.
_ROUNDING_STEPS = 8


def _sample(features: Tensor, ends: tuple[int, ...]) -> Tensor:
    """`[clouds, _SAMPLE, H, D]`: rows from all over each cloud, with NaN for those that are zero."""
    tokens, starts = by_token(features), np.array((0, *ends))
    rows = starts[:-1, None] + np.diff(starts)[:, None] * np.arange(_SAMPLE) // _SAMPLE
    places = upload(rows.clip(max=ends[-1] - 1), features.device)
    sample = tokens[places // tokens.shape[1], places % tokens.shape[1]].float()
    return sample.masked_fill_((sample == 0).all(-1, keepdim=True), torch.nan)


def _centres(call: Call, ends: list[tuple[int, ...]], out: Tensor) -> Tensor:
    """`[clouds, H, D]`: the common part of each head's values where it is large enough to matter, and else zero."""
    outputs, values = _sample(out, ends[0]), _sample(call.arguments["v"], ends[1])
    centres = outputs.nanquantile(0.5, 1, interpolation="higher")
    of_outputs, of_values = ((x - centres[:, None]).abs().sum(-1).nanquantile(0.5, 1) for x in (outputs, values))
    sizes = centres.abs().sum(-1)
    matters = sizes * (torch.finfo(out.dtype).eps * _ROUNDING_STEPS) > call.arguments["tol"] * of_outputs
    return centres.masked_fill_(~(matters & (sizes > 2 * of_values) & sizes.isfinite())[..., None], 0)


def with_centring(passes: Passes) -> Passes:
    def backward(call: Call, kept: Any, out: Tensor, pull: Tensor, wanted: list[str]) -> Mapping[str, Tensor | Array]:
        given, v = call.arguments, call.arguments["v"]
        # Ranks would have to agree on the common part.
        is_spared = given["group"] or wanted == ["v"] or out.dtype == torch.float64 or 0 in (out.numel(), v.numel())
        if is_spared or passes.fading is None or not (centres := _centres(call, kept.ends, out)).any():
            return passes.backward(call, kept, out, pull, wanted)
        query_clouds, key_clouds = (
            cloud_of_each_token(by_token(x), ends) for x, ends in zip((out, v), kept.ends, strict=True)
        )
        if given["frequencies"] is not None:
            # Under a signed mask a faded row changes with the common part itself, by far more than its rounding.
            faded = torch.zeros_like(centres[..., :1])
            centres *= faded.index_add_(0, query_clouds.flatten(), passes.fading(kept).flatten(0, 1)) == 0
        centred = like_features(by_token(v) - centres[key_clouds], v).to(v.dtype)
        call = call._replace(arguments=given | {"v": centred})
        out, kept = passes.forward(call)
        out = like_features(by_token(out) - centres[query_clouds] * passes.fading(kept), out).to(v.dtype)
        return passes.backward(call, kept, out, pull, wanted)

    return passes._replace(backward=backward)
