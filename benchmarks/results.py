"""Trains and scores the models through the program, and prints the tables of docs/results.md."""

import argparse
import functools
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import laspy
import numpy as np
from common import DATA, PROGRAM, geoattn, row, table
from runs import Runs, add_arguments, report, summary, train

TILES = "segmentation/ign_lidarhd"

ATTENTIONS = [("softmax", "none"), ("performer", "none"), ("relflex-sampled", "none"), ("relflex", "none")]

# The variants of `segment` that are compared at equal time, which is the first one's.
TIMED: dict[str, dict[str, Any]] = {
    "relflex, gaussian": {"attention": "relflex"},
    "relflex, laplace": {"attention": "relflex", "mask": "laplace"},
    "masked, gaussian": {"attention": "masked"},
    "softmax": {"attention": "softmax"},
    "performer": {"attention": "performer"},
}

# A run this short has all five validations, so it measures what a run costs beside its steps.
FEWEST_STEPS = 5


class Experiment(NamedTuple):
    train: list[Path]
    test: list[Path]
    settings: dict[str, Any]
    short: int
    """The steps of each run in the table of variants."""
    rotary: str
    """The one that the paper adds in this task."""
    metrics: list[str]


def experiments(data: Path) -> dict[str, Experiment]:
    tiles, shapes = data / TILES, data / "classification/modelnet10"
    scores, scans = ["miou", "mean_accuracy", "accuracy"], sorted(tiles.glob("7705*"))
    general = {"classes": [2, 3, 4, 5, 6], "airborne": False}
    return {
        "segment": Experiment(scans, [tiles / "77060_627755.laz"], general, 300, "pointrope", scores),
        "classify": Experiment([shapes], [shapes], {}, 1000, "pointrope", ["accuracy"]),
        "rgbd": Experiment([], [], {}, 300, "string", scores),
    }


def defaults(task: str, experiment: Experiment, runs: Runs) -> None:
    """One run at a time, on two threads."""

    def one(title: str, name: str, **settings: object) -> None:
        run = runs.folder / f"{task}-{name}"
        seconds = train(task, experiment.train, run, experiment.settings | settings | runs.chosen, 2)["seconds"]
        metrics = geoattn("eval", run, *experiment.test, "--threads=2")["metrics"]
        row(title, *(f"{metrics[name]:.1f}" for name in experiment.metrics), f"{seconds:.0f}")

    table(f"{task}, default steps", *experiment.metrics, "Seconds")
    others = {"segment": ["performer", "softmax"], "rgbd": ["performer"]}.get(task, [])
    for attention in ["relflex", *others]:
        one(attention, attention, attention=attention)
    if task == "segment":
        one("relflex, as airborne scans", "airborne", airborne=True)


def variants(task: str, experiment: Experiment, runs: Runs) -> None:
    listed = [*ATTENTIONS, ("performer", experiment.rotary), ("relflex", experiment.rotary)]
    listed += [("softmax", experiment.rotary)] if task == "segment" else []
    seeds = functools.partial(runs.seeds, task, experiment.train, steps=experiment.short, **experiment.settings)
    groups = {
        attention + ("" if rotary == "none" else f" + {rotary}"): seeds(attention=attention, rotary=rotary)
        for attention, rotary in listed
    }
    summary(task, groups, *experiment.test, **dict.fromkeys(experiment.metrics, 1))


def timed(task: str, experiment: Experiment, runs: Runs) -> None:
    """Variants of `segment` at equal steps, and then for as many steps as each takes in the first one's CPU time."""
    if task != "segment":
        return
    common = experiment.settings | {"steps": experiment.short}
    seeds = {name: functools.partial(runs.seeds, task, experiment.train, **common, **TIMED[name]) for name in TIMED}
    by_steps = {name: start() for name, start in seeds.items()}
    seconds = {name: statistics.mean(report(run)["cpu_seconds"] for run in by_steps[name]) for name in TIMED}
    first, by_time = next(iter(TIMED)), dict(by_steps)
    for name in list(TIMED)[1:]:
        fixed = report(runs.start(task, experiment.train, exactly=FEWEST_STEPS, **common, **TIMED[name]))["cpu_seconds"]
        rate = (report(by_steps[name][0])["steps"] - FEWEST_STEPS) / (seconds[name] - fixed)
        by_time[name] = seeds[name](exactly=max(1, round(FEWEST_STEPS + rate * (seconds[first] - fixed))))
    for title, groups in [("equal steps", by_steps), ("equal time", by_time)]:
        summary(f"{task}, {title}", groups, *experiment.test, **dict.fromkeys(experiment.metrics, 1))


def large(data: Path, runs: Path) -> None:
    """`predict` on copies of the test tile laid side by side, from LAZ to LAZ."""
    tile = laspy.read(data / TILES / "77060_627755.laz")
    table("Points", "Seconds", "Peak memory")
    for copies in (12, 120):
        with laspy.open(runs / "large.laz", "w", header=tile.header) as writer:
            for copy in range(copies):
                moved = laspy.PackedPointRecord(tile.points.array.copy(), tile.point_format)
                for axis, step, scale in zip(
                    "XY", divmod(copy, int(np.sqrt(copies))), tile.header.scales, strict=False
                ):
                    moved[axis] = moved[axis] + round(50 * step / scale)
                writer.write_points(moved)
        command = [PROGRAM, "predict", runs / "segment-relflex", runs / "large.laz", "--out", runs / "labelled.laz"]
        start, child = (
            time.perf_counter(),
            subprocess.Popen([*map(str, command), "--threads=2"], stdout=subprocess.DEVNULL),
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        row(f"{copies * len(tile):,}", f"{time.perf_counter() - start:.1f}", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB")


def main() -> None:
    parser, parts = argparse.ArgumentParser(description=__doc__), ["defaults", "variants", "timed", "large"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="large needs the segmenter of defaults")
    parser.add_argument("--tasks", nargs="+", choices=list(experiments(DATA)), default=list(experiments(DATA)))
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the tiles and the shapes")
    add_arguments(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(arguments, Path(folder))
        for part in (part for part in (defaults, variants, timed) if part.__name__ in arguments.only):
            for task in arguments.tasks:
                part(task, experiments(arguments.data)[task], runs)
        if "large" in arguments.only:
            large(arguments.data, runs.folder)


if __name__ == "__main__":
    main()
