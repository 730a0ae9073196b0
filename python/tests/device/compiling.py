"""Compiles, for one architecture and without a GPU, every kernel that some calls launch, and prints what it needs.

Triton is given a driver that only names the target, and each launch stops once it has compiled. So the arguments are
specialised exactly as on a GPU. No call reads a result, or it would fail here.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import geoattn
import torch
import triton
from geoattn import _backend, masks
from support import cameras, mixed_cameras, normal, qkv, results, rig
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction


def run(function, features, geometry=(), dtype=torch.bfloat16):
    results(function, [x.requires_grad_() for x in [*(x.to(dtype) for x in features), *geometry]])


def urope(views, *inputs, **options):
    return geoattn.urope_attention(*inputs, cameras(*rig(2, views), patches=(4, 4)), [2, 4, 6, 8], **options)


def attend(mask, q, k, v, positions, *parameters, **options):
    return geoattn.relflex_attention(q, k, v, positions, mask(*parameters), **options)


def weigh(mask, q, k, v, positions, *parameters):
    return geoattn.softmax_attention(q, k, v, positions, mask(*parameters))


def product(mask, u, positions, *parameters, **options):
    return geoattn.fast_mult(u, positions, mask(*parameters), **options)


def benchmark():
    """The benchmark's types, heads and widths. Lengths are shorter, which changes no constant of a kernel."""
    points = normal(1024, 3)
    run(partial(geoattn.relflex_attention, positions=points, mask=masks.Spectral.paper(8)), qkv((1024, 8, 16)))
    run(lambda *x: attend(masks.Gaussian, *x[:3], points, x[3]), qkv((1024, 4, 16)), [torch.ones(4)])
    run(lambda *x: weigh(masks.Gaussian, *x[:3], points, x[3]), qkv((1024, 4, 16)), [torch.ones(4)])
    run(partial(urope, 3), qkv((2, 16, 48, 48)))
    run(partial(geoattn.rope_attention, positions=points, offsets=[100, 1024]), qkv((1024, 2, 48)))
    with torch.no_grad():
        # Only full precision takes a sample.
        attend(masks.Gaussian, *(x.float() for x in qkv((64, 2, 16))), points[:64], 1.0)


def others():
    """The branches that the benchmark does not take, and the largest blocks."""

    def turned(q, k, v, positions):
        return geoattn.rope_attention(q, k, v, positions, key_mask=normal(70) > 0)

    def ordered(*inputs):
        return geoattn.rope_attention(*inputs, offsets=[9, 70], is_causal=True, attn_mask=normal(70, 70) > 0)

    def mixed(q, k, v, depths):
        return geoattn.urope_attention(q, k, v, mixed_cameras(*rig(1, 4)), [2, 4], depths=depths)

    points, wide, waves = normal(70, 3), qkv((70, 2, 256)), [normal(2, 9, 3), normal(2, 9)]
    many, half = normal(300, 3), torch.float16
    run(partial(attend, masks.Spectral, features="elu"), wide, [points, *waves], torch.float32)
    run(partial(attend, masks.Spectral), qkv((70, 2, 32)), [points, *waves], half)
    run(partial(attend, masks.Spectral), qkv((70, 2, 64)), [points, *waves])
    run(partial(attend, masks.Spectral), qkv((70, 2, 16), (70, 1, 16)), [points, *waves])
    run(partial(attend, masks.Gaussian), qkv((70, 2, 16), (70, 1, 16)), [points, torch.ones(2)])
    run(partial(product, masks.Uniform), [normal(70, 2, 5)], [points], half)
    run(partial(attend, masks.Laplace), qkv((4096, 1, 256)), [normal(4096, 3), torch.ones(1, 3)], torch.float32)
    run(partial(attend, masks.Gaussian, features="elu"), qkv((1024, 1, 64)), [normal(1024, 2), torch.ones(1)], half)
    run(partial(attend, masks.Gaussian), qkv((1024, 1, 64)), [normal(1024, 3), torch.ones(1)])
    run(partial(product, masks.Poisson), [normal(300, 1, 99)], [many[:, :1], torch.ones(1)])
    run(partial(attend, lambda: masks.Radial(torch.ones(9), 2.0)), qkv((300, 2, 5)), [many], half)
    run(partial(product, lambda table: masks.Custom(table, 2.0)), [normal(70, 1, 5)], [points, torch.ones(7, 8, 9)])
    run(partial(weigh, lambda: masks.Ball(1.0)), qkv((70, 2, 64)), [points])
    run(partial(weigh, masks.Laplace), wide, [points, torch.ones(1, 3)], torch.float32)
    run(partial(weigh, lambda table: masks.Radial(table, 2.0)), qkv((70, 2, 5)), [points, torch.ones(9)], half)
    run(partial(urope, 2, key_mask=normal(2, 32) > 0), qkv((2, 4, 32, 256)), dtype=torch.float32)
    run(turned, qkv((70, 2, 256)), [points])
    run(ordered, qkv((70, 2, 16), (70, 1, 16)), [points])
    for dtype in (torch.bfloat16, torch.float32):
        run(mixed, qkv((1, 4, 36, 16), (1, 2, 36, 16)), [normal(1, 36).abs()], dtype)
    run(turned, qkv((70, 2, 6), values=3), [points], half)


def ones():
    """The compiler makes a constant of every argument that is 1, which the interpreter does not."""
    point, features = normal(1, 1), qkv((1, 1, 1))
    run(partial(geoattn.relflex_attention, mask=masks.Spectral(normal(1, 1, 1), normal(1, 1))), features, [point])
    run(partial(attend, masks.Gaussian), features, [point, torch.ones(1)], torch.float32)
    run(partial(weigh, masks.Poisson), features, [point, torch.ones(1)])
    run(partial(product, masks.Gaussian), [normal(1, 1, 256, 1)], [normal(1, 256, 1), torch.ones(1)])
    run(partial(geoattn.rope_attention, key_mask=torch.ones(1).bool()), qkv((1, 1, 2), values=1), [point])
    run(partial(geoattn.urope_attention, cameras=cameras(*rig(1, 1), patches=(1, 1)), anchors=[2]), qkv((1, 1, 1, 4)))


def resources(compiled):
    with tempfile.TemporaryDirectory() as folder:
        binary, reader = Path(folder, "kernel.cubin"), Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
        binary.write_bytes(compiled.asm["cubin"])
        report = subprocess.run([reader, "-res-usage", binary], capture_output=True, text=True, check=True).stdout
    return {
        "registers": int(re.search(r"REG:(\d+)", report)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", report)[1]),
        "shared": compiled.metadata.shared,
        "products": sorted(set(re.findall(r"mma[\w.]*\.f32\.(bf16|f16|tf32)", compiled.asm["ptx"]))),
    }


def main(architecture, calls):
    target, seen, launch = GPUTarget("cuda", architecture, 32), set(), JITFunction.run

    def compile_instead(kernel, *arguments, warmup, **options):
        compiled = launch(kernel, *arguments, warmup=True, **options)
        if compiled.hash not in seen:
            seen.add(compiled.hash)
            is_half = any(getattr(x, "dtype", None) == torch.bfloat16 for x in arguments)
            print(json.dumps({"kernel": kernel.__name__, "bfloat16": is_half, **resources(compiled)}), flush=True)

    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )
    JITFunction.run = compile_instead
    _backend._obstacle = lambda _: None
    with geoattn.backend("triton"):
        calls()


if __name__ == "__main__":
    main(int(sys.argv[1]), {"benchmark": benchmark, "others": others, "ones": ones}[sys.argv[2]])
