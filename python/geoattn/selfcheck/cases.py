"""The checks. Each runs an operator and all of its gradients on the kernels, and on the core's float64 reference."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import geoattn
from geoattn import masks

from .inputs import SIZE, cameras, normal, rig
from .watch import Launches

# The relative error that a type's rounding may add to the gradients. The output may have half of that.
_ROUNDING = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}

_TOL = 1e-3

# Enough for two levels of proxies. A rehearsal takes the same inputs as a GPU, so it shows that they can pass.
_POINTS = 1100


class Verdict(NamedTuple):
    passed: bool
    summary: str


class _Problem(NamedTuple):
    function: Callable[..., Tensor]
    features: dict[str, Tensor]
    geometry: dict[str, Tensor]
    tol: float = 0.0


def _features(*shape: int) -> dict[str, Tensor]:
    return {name: normal(*shape, seed=seed) for seed, name in enumerate("qkv")}


def _cloud(points: int) -> Tensor:
    """A strip of a wavy surface, which is denser at one end."""
    along, across = normal(2, points, seed=4).erf() / 2 + 0.5
    return torch.stack([10 * along.square(), across, (3 * along).sin() / 4], 1)


def _local(points: int, kind: Any, scales: list[float], **options: Any) -> _Problem:
    positions = _cloud(points)

    def attend(q: Tensor, k: Tensor, v: Tensor, scale: Tensor) -> Tensor:
        return geoattn.relflex_attention(q, k, v, positions.to(q.device), kind(scale), offsets=[9, points], **options)

    return _Problem(attend, _features(points, len(scales), 16), {"scale": torch.tensor(scales)}, _TOL)


def _masked(points: int, is_ball: bool) -> _Problem:
    positions, sizes = _cloud(points // 4), torch.tensor([0.2, 0.9])

    def attend(q: Tensor, k: Tensor, v: Tensor, *scale: Tensor) -> Tensor:
        mask = masks.Ball(sizes) if is_ball else masks.Gaussian(*scale)
        return geoattn.softmax_attention(q, k, v, positions.to(q.device), mask, offsets=[9, len(q)])

    return _Problem(attend, _features(points // 4, 2, 16), {} if is_ball else {"scale": sizes}, _TOL)


def _across(points: int) -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor, positions: Tensor, key_positions: Tensor, scale: Tensor) -> Tensor:
        return geoattn.relflex_attention(q, k, v, positions, masks.Laplace(scale), key_positions=key_positions)

    geometry = {"positions": _cloud(points) + 6e6, "key_positions": _cloud(points).roll(1, 1) + (6e6 - 3)}
    return _Problem(attend, _features(points, 1, 4), geometry | {"scale": torch.tensor([[6.0, 9.0, 7.0]])}, _TOL)


def _product(points: int) -> _Problem:
    positions = _cloud(points)
    return _Problem(
        lambda u, scale: geoattn.fast_mult(u, positions.to(u.device), masks.Poisson(scale)),
        {"u": normal(points, 2, 5)},
        {"scale": torch.tensor([6.0, 9.0])},
        _TOL,
    )


def _table(points: int, kind: Any, table: Tensor) -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor, positions: Tensor, table: Tensor) -> Tensor:
        return geoattn.relflex_attention(q, k, v, positions, kind(table, 3.0), features="elu")

    return _Problem(
        attend, _features(points // 8, 1, 8), {"positions": _cloud(points // 8)[:, :2], "table": table}, _TOL
    )


def _spectral(points: int, features: Any = "relu") -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor, positions: Tensor, frequencies: Tensor, weights: Tensor) -> Tensor:
        mask = masks.Spectral(frequencies, weights)
        return geoattn.relflex_attention(q, k, v, positions, mask, offsets=[9, points // 4], features=features)

    mask = {"frequencies": normal(2, 8, 3) * 0.02, "weights": normal(2, 8).abs() + 0.1}
    return _Problem(attend, _features(points // 4, 2, 16), {"positions": _cloud(points // 4)} | mask)


def _uniform(points: int) -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return geoattn.relflex_attention(q, k, v, _cloud(points // 4), masks.Uniform())

    return _Problem(attend, _features(2, 2, points // 4, 32), {})


def _padded(points: int) -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        options: Any = {"offsets": [9, len(k)], "key_mask": torch.arange(len(k), device=k.device) % 5 > 0}
        both = masks.Gaussian(0.5), masks.Uniform()
        return torch.cat([geoattn.relflex_attention(q, k, v, _cloud(len(k)), mask, **options) for mask in both], 2)

    return _Problem(attend, _features(points // 8, 1, 16) | {"q": normal(points // 8, 2, 16)}, {}, _TOL)


def _ragged(points: int) -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor, positions: Tensor) -> Tensor:
        mask = torch.arange(len(k), device=k.device) % 5 > 0
        return geoattn.rope_attention(q, k, v, positions, offsets=[9, 9, 80, len(k)], key_mask=mask, rotate_values=True)

    return _Problem(attend, _features(points // 4, 2, 24), {"positions": _cloud(points // 4) * 9})


def _urope(points: int, is_masked: bool) -> _Problem:
    side = int((points / 32) ** 0.5)

    def attend(q: Tensor, k: Tensor, v: Tensor, intrinsics: Tensor, poses: Tensor) -> Tensor:
        mask = torch.ones(3, 3, dtype=torch.bool, device=q.device).tril() if is_masked else None
        views = cameras(intrinsics, poses, side, [-0.1, 0.01, 0.003, 0.002])
        return geoattn.urope_attention(q, k, v, views, [2.0, 6.0], view_mask=mask)

    geometry = dict(zip(["intrinsics", "poses"], rig(3), strict=True))
    return _Problem(attend, _features(1, 2, 3 * side**2, 48), geometry)


def _lenses(points: int) -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor, intrinsics: Tensor, poses: Tensor, depths: Tensor) -> Tensor:
        options: Any = {"axes": "opencv", "pose": "world_to_camera", "lens": ["fisheye", "panorama"]}
        views = geoattn.Cameras(intrinsics, poses, (4 * SIZE, SIZE), (7, 3), distortion=[[-0.02], [0]], **options)
        return geoattn.urope_attention(q, k, v, views, [2.0, 6.0], depths=depths.relu())

    geometry = dict(zip(["intrinsics", "poses", "depths"], [*rig(2), normal(1, 42) + 1.5], strict=True))
    return _Problem(attend, _features(1, 1, 42, 16) | {"q": normal(1, 2, 42, 16)}, geometry)


def _ordered(points: int) -> _Problem:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask = (normal(len(q), len(k), seed=5) > -1).to(q.device)
        return geoattn.rope_attention(q, k, v, _cloud(len(q)), offsets=[9, len(k)], is_causal=True, attn_mask=mask)

    return _Problem(attend, _features(points // 8, 1, 24) | {"q": normal(points // 8, 2, 24)}, {})


def _results(function: Callable[..., Tensor], inputs: Sequence[Tensor], pull: Tensor | None = None) -> list[Tensor]:
    out = function(*inputs)
    pull = normal(*out.shape, seed=9).bfloat16().to(out) if pull is None else pull
    return [out.detach(), *torch.autograd.grad(out, inputs, pull)]


def _error(got: Tensor, exact: Tensor) -> float:
    return float((got.cpu().double() - exact.cpu()).norm() / exact.norm())


def _against_float64(make: Callable[[int], _Problem], dtype: torch.dtype, device: str, _: Launches) -> Verdict:
    problem = make(_POINTS)
    inputs = [*(x.to(dtype) for x in problem.features.values()), *problem.geometry.values()]
    got = _results(problem.function, [x.detach().to(device).requires_grad_() for x in inputs])
    with geoattn.backend("rust"):
        exact = _results(problem.function, [x.detach().double().requires_grad_() for x in inputs])
    names = ["the output", *(f"the gradient of {name}" for name in [*problem.features, *problem.geometry])]
    limits = [problem.tol + _ROUNDING[dtype] / 2, *[10 * problem.tol + _ROUNDING[dtype]] * len(inputs)]
    errors = list(map(_error, got, exact))
    faults = [
        f"{name} is off by {error:.1e}, of {limit:.1e} allowed"
        for name, error, limit in zip(names, errors, limits, strict=True)
        if not error <= limit
    ]
    return Verdict(not faults, "; ".join(faults) or f"errors: output {errors[0]:.0e}, gradients {max(errors[1:]):.0e}")


def _layer_step(device: str) -> tuple[Callable[[], list[Tensor]], Tensor]:
    """A forward and backward pass of a layer with learned scales that has already run once, and those scales."""
    points = 300
    layer = geoattn.nn.RelFlexAttention(32, 2, masks.Gaussian([0.3, 9.0])).to(device, torch.bfloat16)
    index, x = geoattn.PointIndex(_cloud(points).to(device), [9, points]), normal(points, 32).to(device, torch.bfloat16)

    def step() -> list[Tensor]:
        return _results(lambda *_: layer(x, index), list(layer.parameters()), x)

    step()
    return step, layer.mask.log_scale.data


def _never_waits(device: str, launches: Launches) -> Verdict:
    step, scales = _layer_step(device)
    first, launches.waits = step(), False
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        second = step()
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    if not all(map(torch.equal, first, second)):
        return Verdict(False, "two runs on the same input differ")
    scales.fill_(torch.nan)
    is_spoilt = bool(step()[0].isnan().all())
    try:
        step()
    except ValueError:
        return Verdict(
            is_spoilt, f"the same bits twice; a bad scale gives {'NaN' if is_spoilt else 'numbers'} and then raises"
        )
    return Verdict(False, "a bad scale did not make the next call raise")


def _in_a_graph(device: str, launches: Launches) -> Verdict:
    launches.waits, stream, graph = False, torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        step, scales = _layer_step(device)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    scales.copy_(scales.flip(0))
    graph.replay()
    torch.cuda.synchronize()
    error = max(map(_error, replayed, (x.double() for x in step())))
    return Verdict(error < 1e-2, f"replayed with other scales, it differs from a plain call by {error:.0e}")


def _in_types(name: str, make: Callable[[int], _Problem], *types: str) -> dict[str, Callable[[str, Launches], Verdict]]:
    return {f"{name}-{dtype}": partial(_against_float64, make, getattr(torch, dtype)) for dtype in types}


_ALL = "bfloat16", "float16", "float32"

CASES: dict[str, Callable[[str, Launches], Verdict]] = {
    "laplace-across-float32": partial(_against_float64, _across, torch.float32),
    **_in_types("gaussian", lambda points: _local(points, masks.Gaussian, [0.1, 3.0]), *_ALL),
    **_in_types(
        "gaussian-pairs",
        lambda points: _local(points // 4, masks.Gaussian, [0.2, 0.3, 0.5], engine="pairs"),
        "bfloat16",
    ),
    **_in_types("softmax-gaussian", partial(_masked, is_ball=False), "bfloat16", "float32"),
    **_in_types("softmax-ball", partial(_masked, is_ball=True), "float16"),
    **_in_types("poisson-fast-mult", _product, "float32"),
    **_in_types("radial", partial(_table, kind=masks.Radial, table=torch.linspace(1, 0, 17) ** 2), "float32"),
    **_in_types("custom", partial(_table, kind=masks.Custom, table=normal(7, 9).abs()), "bfloat16"),
    **_in_types("spectral", _spectral, "float16", "float32"),
    **_in_types("spectral-favor", partial(_spectral, features=geoattn.Favor(24)), "float32"),
    **_in_types("uniform", _uniform, "bfloat16"),
    **_in_types("padded-grouped", _padded, "bfloat16"),
    **_in_types("rope-ragged", _ragged, *_ALL),
    **_in_types("urope", partial(_urope, is_masked=False), "bfloat16"),
    **_in_types("urope-masked", partial(_urope, is_masked=True), "float32"),
    **_in_types("urope-lenses-depths", _lenses, "float32"),
    **_in_types("rope-causal", _ordered, "bfloat16"),
    "no-waits": _never_waits,
    "cuda-graph": _in_a_graph,
}


# The checks that a rehearsal leaves out.
NEED_A_GPU = {"cuda-graph"}


def run(name: str, device: str, launches: Launches) -> Verdict:
    torch.manual_seed(0)
    with geoattn.backend("triton"):
        return CASES[name](device, launches)
