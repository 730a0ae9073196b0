"""Known or learned depths of keys, which take the place of their heads' anchors."""

import numpy as np
import torch
from torch import Tensor

from ._tensors import Arguments, Array, Numbers, as_geometry, doubles, shape_error


def as_depths(depths: Numbers | None, rigs: int, heads: int, keys: int, is_packed: bool = False) -> Tensor | None:
    """`[B, H or 1, L]`, for so many `keys` in each rig."""
    if depths is None:
        return None
    given = shaped = as_geometry("depths", depths)
    if is_packed and list(given.shape) in ([rigs * keys], [rigs * keys, heads]):
        shaped = given.reshape(rigs, keys, 1 if given.dim() == 1 else heads).transpose(1, 2)
    elif given.dim() in (1, 2):
        shaped = (given if given.dim() == 2 else given[None])[:, None]
    if shaped.dim() != 3 or any(x != 1 and x != n for x, n in zip(shaped.shape, (rigs, heads, keys), strict=True)):
        raise shape_error("depths", given, f"[{rigs}, {keys}] or [{rigs}, {heads}, {keys}], a depth for each key")
    return shaped.expand(rigs, -1, keys)


def for_core(depths: Tensor | None) -> Array | None:
    """`[B · L, H or 1]`."""
    return None if depths is None else doubles(depths.transpose(1, 2).flatten(0, 1))


def reshaped(gradients: dict[str, Array], arguments: Arguments) -> dict[str, Array]:
    """The core's gradients, with that of the depths in the shape of their argument."""
    rigs, heads, keys = arguments["depths"].shape
    by_key = gradients["depths"].reshape(rigs, keys, heads)
    return gradients | {"depths": np.ascontiguousarray(by_key.transpose(0, 2, 1))}


def anchors_by_head(arguments: Arguments, heads: int) -> Array:
    """`[H]`. A plain head has an anchor too, which nothing depends on."""
    encoded = heads - arguments["plain_heads"]
    return np.resize(np.repeat(arguments["anchors"], encoded // len(arguments["anchors"])), heads)


def placed(anchors: Tensor, plain_heads: int, depths: Tensor | None) -> Tensor:
    """Each key's depth for each head on a device, `[B or 1, L or 1, H]`, with NaN for a negative or infinite one."""
    if depths is None:
        return anchors[None, None]
    by_key, heads = depths.transpose(1, 2), torch.arange(len(anchors), device=anchors.device)
    is_known = (by_key != 0) & ~by_key.isnan() & (heads < len(anchors) - plain_heads)
    return torch.where(is_known, torch.where((by_key > 0) & by_key.isfinite(), by_key, torch.nan), anchors)
