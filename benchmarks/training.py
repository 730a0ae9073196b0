"""One training step of the segmenter, in Burn and as the same model in PyTorch on geoattn's Python operators."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import geoattn
import torch
from common import ROOT, row, table
from safetensors.torch import load_file
from timing import best, ms, timer
from torch import Tensor
from torch.nn import functional as F


class Segmenter:
    """The segmenter in PyTorch, on the weights and the batch that the Rust program has saved, under their names."""

    def __init__(self, saved: dict[str, Tensor]) -> None:
        self.batch = {name.removeprefix("batch."): x for name, x in saved.items() if name.startswith("batch.")}
        self.weights = {name: x.requires_grad_() for name, x in saved.items() if not name.startswith("batch.")}
        levels = range(sum(name.endswith(".ends") for name in self.batch))
        counts = [self.batch[f"{at}.ends"].long().diff(prepend=torch.zeros(1).long()) for at in levels]
        self.parents = [torch.repeat_interleave(count) for count in counts]
        self.indices = [
            geoattn.PointIndex(self.batch[f"{at}.positions"].double(), self.batch[f"{at}.clouds"].long())
            for at in levels
        ]

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def mlp(self, name: str, x: Tensor, gelu: str) -> Tensor:
        return self.linear(f"{name}.fc2", F.gelu(self.linear(f"{name}.fc1", x), approximate=gelu))

    def blocks(self, stage: str, x: Tensor, level: int, gelu: str) -> Tensor:
        for name in sorted(
            key.removesuffix(".norm1.bias")
            for key in self.weights
            if key.startswith(stage) and key.endswith(".norm1.bias")
        ):
            q, k, v = (
                self.linear(f"{name}.relflex.qkv", self.norm(f"{name}.norm1", x)).unflatten(1, (3, -1, 16)).unbind(1)
            )
            mask = geoattn.masks.Gaussian(self.weights[f"{name}.relflex.mask.log_scale"].exp())
            out = geoattn.relflex_attention(q, k, v, self.indices[level], mask, tol=1e-2)
            x = x + self.linear(f"{name}.relflex.proj", out.flatten(1))
            x = x + self.mlp(f"{name}.mlp", self.norm(f"{name}.norm2", x), gelu)
        return x

    def loss(self, gelu: str) -> Tensor:
        skips = [self.mlp("embed", self.batch["features"], gelu)]
        for at, parents in enumerate(self.parents):
            x, stage = skips[-1], f"down.{at}"
            if at > 0:
                x = self.linear(f"{stage}.linear", self.norm(f"{stage}.norm", x)) + self.linear(
                    f"{stage}.offset", self.batch[f"{at}.offsets"]
                )
            empty = x.new_zeros(int(parents[-1]) + 1, x.shape[1])
            pooled = empty.scatter_reduce(0, parents[:, None].expand_as(x), x, "amax", include_self=False)
            skips.append(self.blocks(stage, pooled, at, gelu))
        x = skips.pop()
        for at in reversed(range(len(self.parents) - 1)):
            x = self.linear(f"up.{at}.linear", self.norm(f"up.{at}.norm", x)).index_select(0, self.parents[at + 1])
            x = self.blocks(f"up.{at}", x + skips.pop(), at, gelu)
        logits = self.mlp("head", self.norm("norm", x.index_select(0, self.parents[0]) + skips.pop()), gelu)
        return F.cross_entropy(logits, self.batch["targets"].long(), self.batch["weights"], ignore_index=-1)

    def stepper(self, gelu: str) -> Callable[[], None]:
        optimiser = torch.optim.AdamW(self.weights.values(), 1e-4, fused=True)

        def step() -> None:
            optimiser.zero_grad()
            self.loss(gelu).backward()
            torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
            optimiser.step()

        return step


def training(data: Path) -> None:
    """PyTorch gets the faster of its two GELUs."""
    tiles, pipe = sorted(data.glob("segmentation/ign_lidarhd/7705*")), subprocess.PIPE
    with tempfile.TemporaryDirectory() as folder:
        command = [ROOT / "target/release/examples/step_benchmark", Path(folder, "saved"), *tiles]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:

            def step() -> list[float]:
                assert child.stdin and child.stdout
                print(file=child.stdin, flush=True)
                return list(map(float, child.stdout.readline().split()))

            loss, model = step()[1], Segmenter(load_file(Path(folder, "saved")))
            assert abs(model.loss("tanh").item() / loss - 1) < 1e-4
            ours, *peers = best([lambda: step()[0], *(timer(model.stepper(gelu)) for gelu in ("tanh", "none"))], 7, 2)
    table("Points in a batch", "Burn", "PyTorch", "Speed-up")
    row(f"{len(model.parents[0]):,}", ms(ours), ms(min(peers)), f"{min(peers) / ours:.2f}×")
