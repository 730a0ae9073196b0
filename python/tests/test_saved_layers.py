"""The saved layers that the Rust tests load. Run as a program, this adds those that the file lacks."""

from pathlib import Path

import torch
from geoattn import Favor, masks, nn
from safetensors.torch import load_file, save_file
from support import cameras, normal, relative

FILE = Path(__file__).parents[2] / "crates/geoattn-burn/tests/layers.safetensors"

GROUPED = {"key_heads": 1, "qk_norm": True}
TURNED = {**GROUPED, "rotary": "string"}
RELATIVE = {**TURNED, "relative_rotary": True, "features": "elu"}


def layers():
    waves = masks.Spectral(normal(2, 3, 3) * 0.05, normal(2, 3).abs() + 1, phases=normal(2, 3))
    return {
        "gaussian": nn.RelFlexAttention(12, 2, masks.Gaussian(1.0), features="elu"),
        "laplace": nn.RelFlexAttention(12, 2, masks.Laplace(torch.ones(2, 3)), rotary="pointrope", qkv_bias=False),
        "string": nn.RelFlexAttention(12, 2, masks.Poisson(2.0), rotary="string", features="elu"),
        "radial": nn.RelFlexAttention(12, 2, masks.Radial(torch.linspace(1, 0, 6).expand(2, 6), 4.0)),
        "spectral": nn.RelFlexAttention(12, 2, waves, features="elu"),
        "urope": nn.URoPEAttention(12, 2, [2.0, 6.0]),
        "favor": nn.RelFlexAttention(12, 2, masks.Gaussian(1.0), features=Favor(9, 1), **TURNED),
        "relative": nn.RelFlexAttention(12, 2, masks.Gaussian(1.0), **RELATIVE),
        "relative_waves": nn.RelFlexAttention(12, 2, waves, **RELATIVE),
        "softmax": nn.SoftmaxAttention(12, 2, masks.Laplace(1.0), **TURNED),
        "ball": nn.SoftmaxAttention(12, 2, masks.Ball(2.0), **TURNED),
        "grouped_urope": nn.URoPEAttention(12, 2, [2.0, 6.0], **GROUPED),
    }


def results(layer, name, saved):
    """From the float64 references: the output, and the gradients of half its square."""
    x, positions = saved["x"].double().requires_grad_(), saved["positions"].double()
    options = {"key_mask": torch.arange(18) % 5 < 4} if layer.key_heads == 1 else {}
    if name in ("favor", "relative", "relative_waves", "softmax"):
        options["extra_tokens"] = (1, 2)
    if name in ("favor", "relative_waves", "softmax"):
        options |= {"context": x.flip(0), "key_positions": positions + 0.5, "key_offsets": [9, 18]}
    if name.endswith("urope"):
        out = layer.double()(x[None], cameras(saved["intrinsics"].double(), saved["poses"].double()), **options)[0]
    else:
        out = layer.double()(x, positions, [7, 18], **options)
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
    saved = load_file(FILE)
    for name, layer in layers().items():
        if f"{name}.out" in saved:
            continue
        for weight in layer.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        saved |= {f"{name}.weights.{key}": x.clone() for key, x in layer.state_dict().items()}
        saved |= results(layer, name, saved)
    save_file({key: x.float().contiguous() for key, x in saved.items()}, FILE)
