"""The saved layers that the Rust tests load. Run as a program, this writes them."""

from pathlib import Path

import torch
from geoattn import masks, nn
from safetensors.torch import load_file, save_file
from support import cameras, normal, relative, rig

FILE = Path(__file__).parents[2] / "crates/geoattn-burn/tests/layers.safetensors"


def layers():
    waves = masks.Spectral(normal(2, 3, 3) * 0.05, normal(2, 3).abs() + 1, phases=normal(2, 3))
    return {
        "gaussian": nn.RelFlexAttention(12, 2, masks.Gaussian(1.0), features="elu"),
        "laplace": nn.RelFlexAttention(12, 2, masks.Laplace(torch.ones(2, 3)), rotary="pointrope", qkv_bias=False),
        "string": nn.RelFlexAttention(12, 2, masks.Poisson(2.0), rotary="string", features="elu"),
        "radial": nn.RelFlexAttention(12, 2, masks.Radial(torch.linspace(1, 0, 6).expand(2, 6), 4.0)),
        "spectral": nn.RelFlexAttention(12, 2, waves, features="elu"),
        "urope": nn.URoPEAttention(12, 2, [2.0, 6.0]),
    }


def results(layer, name, saved):
    """From the float64 references: the output, and the gradients of half its square."""
    x = saved["x"].double().requires_grad_()
    if name == "urope":
        out = layer.double()(x[None], cameras(saved["intrinsics"].double(), saved["poses"].double()))[0]
    else:
        out = layer.double()(x, saved["positions"].double(), [7, 18])
    (out.square().sum() / 2).backward()
    gradients = {f"{name}.gradients.{key}": value.grad for key, value in layer.named_parameters()}
    return {f"{name}.out": out.detach(), f"{name}.x": x.grad, **gradients}


def test_they_load_and_give_what_they_gave():
    saved = load_file(FILE)
    for name, layer in layers().items():
        prefix = f"{name}.weights."
        layer.load_state_dict({key.removeprefix(prefix): x for key, x in saved.items() if key.startswith(prefix)})
        assert all(relative(x, saved[key]) < 1e-6 for key, x in results(layer, name, saved).items())


if __name__ == "__main__":
    torch.manual_seed(0)
    given = dict(
        zip(["x", "positions", "intrinsics", "poses"], [normal(18, 12), normal(18, 3, seed=1), *rig(1, 3)], strict=True)
    )
    saved = {key: x.float() for key, x in given.items()}
    for name, layer in layers().items():
        for weight in layer.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        saved |= {f"{name}.weights.{key}": x.clone() for key, x in layer.state_dict().items()}
        saved |= results(layer, name, saved)
    save_file({key: x.float().contiguous() for key, x in saved.items()}, FILE)
