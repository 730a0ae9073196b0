"""The PyTorch networks and their trainer against the program's."""

import json
import shutil
import warnings

import numpy as np
import pytest
import torch
from geoattn import eval as scoring
from geoattn import models
from runs import (
    SMALL,
    STORED,
    data_of,
    distance,
    in_pytorch,
    losses,
    needs_program,
    program,
    tile,
    weights,
    words,
    write_checkpoint,
)
from safetensors.numpy import load_file

pytestmark = needs_program

VARIANTS = [
    ("segment", {}),
    ("segment", {"attention": "softmax", "voxel": 0.5, "crop": 120.0}),
    ("segment", {"attention": "softmax", "rotary": "string"}),
    ("segment", {"attention": "performer", "rotary": "pointrope", "meanings": {"": {"5": [5, 6]}}}),
    ("segment", {"airborne": True, "batch": 1, "widths": [16, 16, 32], "blocks": [1, 0, 2], "augment": False}),
    ("segment", {"attention": "masked", "rotary": "string"}),
    ("classify", {"attention": "masked", "mask": "ball"}),
    ("classify", {"attention": "relflex-sampled"}),
    ("classify", {"rotary": "string", "mask": "laplace"}),
    ("rgbd", {"attention": "softmax", "rotary": "pointrope"}),
    *[("views", {"encoding": encoding}) for encoding in ("urope", "plucker", "rope6d", "prope", "gta")],
    ("views", {"encoding": "urope-learned", "heads": 4, "width": 64}),
    *[("views", {"encoding": "rayrope", "width": width}) for width in (48, 64)],
    ("views", {"lenses": ["pinhole", "fisheye", "panorama"]}),
    ("views", {"anchors_by": "channel", "lenses": ["pinhole"], "qk_norm": True, "mlp_width": 40}),
]


def named(value):
    return (
        "-".join(str(x) for x in value.values() if not isinstance(x, list | dict)) if isinstance(value, dict) else None
    )


def burns_gradient(network, run):
    """The loss and the clipped gradient of the first batch in Burn, from the one step that it takes in a run.

    With a rate of ½, no decay and mean squares of 1/49, AdamW's first step is −½ g / √(1 + g²).
    """
    models.save(network, run)
    before = weights(run)
    (run / "weights.safetensors").unlink()
    state = {"losses": np.zeros(0, "f4"), "scores": np.zeros(0, "f4")}
    for name, x in before.items():
        state |= {f"weights.{name}": x, f"means.{name}": 0 * x, f"squares.{name}": np.full_like(x, 1 / 49)}
    write_checkpoint(run, state)
    loss = program("train", network.config.task, "--out", run, "--resume")["loss"]
    steps = {name: 2 * (before[name].astype(float) - x) for name, x in weights(run).items()}
    return loss, {name: step / np.sqrt(1 - step**2) for name, step in steps.items()}


@pytest.mark.parametrize(("task", "settings"), VARIANTS, ids=named)
def test_the_loss_and_the_gradients_are_burns(task, settings, tmp_path):
    one_step = {"steps": 1, "optimiser": "adamw", "learning_rate": 1.0, "weight_decay": 0.0, "validation": 0}
    data = () if "lenses" in settings else data_of(task, tmp_path)
    examples = models.Examples(task, data, **SMALL[task] | one_step | settings)
    network, random = examples.network(), torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=random)
    exact_loss, exact = burns_gradient(network, tmp_path / "run")
    loss = examples.loss(network, examples[0])
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    assert loss.item() == pytest.approx(exact_loss, rel=1e-5)
    for name, weight in network.named_parameters():
        # The step is rounded to the weights' float32.
        slack = 2e-7 * weight.detach().norm().item()
        assert np.linalg.norm(weight.grad.numpy() - exact[name]) < 1e-3 * np.linalg.norm(exact[name]) + slack, name


@pytest.mark.parametrize(
    ("task", "settings"),
    [("segment", {}), ("classify", {"attention": "relflex-sampled"}), ("rgbd", {"optimiser": "muon"}), ("views", {})],
    ids=named,
)
def test_both_trainers_write_the_same_run_and_open_each_others(task, settings, tmp_path):
    arguments, (burns, ours) = words(task, tmp_path, steps=5, **settings), (tmp_path / "burn", tmp_path / "pytorch")
    program("train", *arguments, "--out", burns)
    in_pytorch(*arguments, "--out", ours)
    assert sorted(path.name for path in ours.iterdir()) == sorted(path.name for path in burns.iterdir())
    assert (ours / "config.toml").read_text() == (burns / "config.toml").read_text()
    assert losses(ours) == pytest.approx(losses(burns), rel=1e-3)

    data = arguments[1]
    for run in burns, ours:
        network, exact = models.load(run), program("eval", run, data)
        with warnings.catch_warnings(record=True) as said:
            found = models.evaluate(network, data)
        assert [str(warning.message) for warning in said] == exact["warnings"]
        assert found.pop("classes", None) == exact["metrics"].pop("classes", None)
        assert found == pytest.approx(exact["metrics"], rel=1e-4)


@pytest.mark.parametrize("run", ["airborne", STORED / "segment", STORED / "format-3/segment"], ids=str)
def test_a_stored_run_gives_each_point_the_programs_class_and_confidence(run, tmp_path):
    path = tile(tmp_path / "tile.csv", seed=1)
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header + ",nx,ny,nz", *(row + ",0,0,1" for row in rows)]))
    program("predict", run, path, "--unit", "1", "--out", tmp_path / "out.csv", "--confidence")
    exact = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    codes, confidence = models.label(models.load(run), path, reading={"unit": 1})
    assert len(codes.unique()) > 1 and codes.tolist() == exact["classification"].tolist()
    assert confidence.numpy() == pytest.approx(exact["confidence"], abs=5e-3)


def test_eval_takes_the_programs_flags_and_gives_its_report(tmp_path, capfd):
    arguments = [str(STORED / "format-2/views"), str(data_of("views", tmp_path)), "--context", "3", "--move-world"]
    scoring.main([*arguments, "--json"])
    found, exact = json.loads(capfd.readouterr().out), program("eval", *arguments)
    assert found.pop("metrics") == pytest.approx(exact.pop("metrics"), rel=1e-4) and found == exact


@pytest.mark.parametrize("stored", ["views", "format-2/views"])
def test_a_checkpoint_of_burns_leads_to_the_weights_that_it_led_to(stored, tmp_path):
    for name in "config.toml", "checkpoint.safetensors":
        shutil.copy(STORED / stored / name, tmp_path)
    state, exact = load_file(tmp_path / "checkpoint.safetensors"), weights(STORED / stored)
    in_pytorch("views", "--out", tmp_path, "--resume")
    assert losses(tmp_path)[: len(state["losses"])] == pytest.approx(state["losses"], abs=1e-5)
    assert distance(weights(tmp_path), exact) < 0.05 * distance({x: state[f"weights.{x}"] for x in exact}, exact)
