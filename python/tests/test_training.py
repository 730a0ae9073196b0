"""`python -m geoattn.train`: its ranks, its breaks and its refusals."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from geoattn import models
from geoattn.train._learner import Learner
from geoattn.train._ranks import parts_of
from runs import SMALL, data_of, distance, in_pytorch, losses, needs_program, program, weights, words
from support import run

# Its classes count unequally, and those of some points are drawn by their rows in the whole batch.
SEGMENT = {"steps": 10, "optimiser": "muon", "meanings": {"": {"5": [5, 6]}}}


def assert_same_end(found, exact):
    """Two runs' weights are far nearer to each other than to where they started."""
    config = models.load(exact).config
    start = models.Examples(config.task, data_of(config.task, exact.parent), **config.settings).network().state_dict()
    way = distance({name: x.numpy() for name, x in start.items()}, weights(exact))
    assert losses(found) == pytest.approx(losses(exact), rel=1e-3)
    assert distance(weights(found), weights(exact)) < 1e-2 * way


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The arguments of a run, and its folder after one process has trained it."""
    folder = tmp_path_factory.mktemp("whole")
    arguments = words("segment", folder, **SEGMENT)
    in_pytorch(*arguments, "--out", folder / "run")
    return arguments, folder / "run"


def break_off(monkeypatch, step, *arguments):
    def broken(learner, done, *rest):
        if done + 1 == step:
            raise KeyboardInterrupt
        return whole_step(learner, done, *rest)

    whole_step = Learner.step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", broken)
        in_pytorch(*arguments)


def test_every_example_goes_to_one_part_of_one_rank():
    for batch, ranks, most in [(1, 1, 1), (7, 3, 2), (2, 8, 1), (12, 4, 5), (3, 5, 2)]:
        shares = [parts_of(2, batch, rank, ranks, most) for rank in range(ranks)]
        assert [number for parts in shares for part in parts for number in part] == list(range(2 * batch, 3 * batch))
        assert [bool(parts) for parts in shares] == [rank < batch for rank in range(ranks)]
        assert all(len(parts) <= most and all(parts) for parts in shares)


def test_two_ranks_end_where_one_does_though_each_is_killed(whole, tmp_path):
    arguments = [*whole[0], "--out", tmp_path, "--device", "cpu", "--accumulate", "2", "--resume", "--json"]
    *deaths, report = run("--max-restarts=2", Path(__file__).with_name("dying.py"), *arguments, ranks=2).splitlines()
    assert deaths == ["killed in step 6", "killed in step 8"] and json.loads(report)["steps"] == 10
    assert_same_end(tmp_path, whole[1])


def test_a_rank_without_examples_changes_nothing(tmp_path):
    arguments = [*words("views", tmp_path, steps=4, batch=1, optimiser="muon"), "--device", "cpu", "--workers", "0"]
    run("-m", "geoattn.train", *arguments, "--out", tmp_path / "two", ranks=2)
    in_pytorch(*arguments[:-4], "--out", tmp_path / "one")
    assert_same_end(tmp_path / "two", tmp_path / "one")


def test_workers_and_a_break_change_no_bit(whole, tmp_path, monkeypatch):
    break_off(monkeypatch, 6, *whole[0], "--out", tmp_path)
    with pytest.raises(ValueError, match="holds an unfinished run"):
        in_pytorch(*whole[0], "--out", tmp_path)
    in_pytorch("segment", "--out", tmp_path, "--resume", "--workers", "2")
    for name in "config.toml", "metrics.csv", "weights.safetensors":
        assert (tmp_path / name).read_bytes() == (whole[1] / name).read_bytes(), name


@needs_program
def test_the_program_resumes_a_run_of_pytorchs(whole, tmp_path, monkeypatch):
    break_off(monkeypatch, 6, *whole[0], "--out", tmp_path)
    program("train", "segment", "--out", tmp_path, "--resume")
    assert_same_end(tmp_path, whole[1])


@pytest.mark.parametrize("task", SMALL)
def test_bfloat16_follows_float32(task, tmp_path):
    for precision in "float32", "bfloat16":
        in_pytorch(*words(task, tmp_path, steps=4), "--precision", precision, "--out", tmp_path / precision)
    found, exact = losses(tmp_path / "bfloat16"), losses(tmp_path / "float32")
    assert found == pytest.approx(exact, rel=0.03) and (found != exact).any()


def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, capfd):
    for arguments, message in [
        (["stereo"], "stereo has no PyTorch network"),
        (["segment", tmp_path / "missing.laz"], "missing.laz"),
        (["views", "--attention", "softmax"], "`attention` is not a setting of views"),
        (["classify", "--unit", "2"], "--unit is for segment"),
    ]:
        with pytest.raises(ValueError, match=message):
            in_pytorch(*arguments, "--out", tmp_path / "run")
    with pytest.raises(SystemExit, match="2"):
        in_pytorch("segment", "--precision", "half")
    assert "possible values: float32, bfloat16" in capfd.readouterr().err and not (tmp_path / "run").exists()


def test_as_a_program_it_says_one_line_and_exits_with_2(tmp_path):
    command = [sys.executable, "-m", "geoattn.train", "views", "--device", "abacus"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and done.stderr.startswith("error: the device 'abacus' cannot be used")
    assert len(done.stderr.splitlines()) == 1
