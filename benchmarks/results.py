"""Trains and scores the models through the program, and prints the tables of docs/results.md."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import laspy
import numpy as np
from common import DATA, PROGRAM, geoattn, row, table

TILES = "segmentation/ign_lidarhd"
GENERAL = f"--config={Path(__file__).with_name('general.toml')}"
SEEDS = range(3)

ATTENTIONS = [("softmax", "none"), ("performer", "none"), ("relflex-sampled", "none"), ("relflex", "none")]


class Experiment(NamedTuple):
    train: list[object]
    test: list[object]
    short: int
    """The steps of each run in the table of variants."""
    rotary: str
    """The one that the paper adds in this task."""
    metrics: list[str]


def experiments(data: Path) -> dict[str, Experiment]:
    tiles, shapes = data / TILES, data / "classification/modelnet10"
    scores, scans = ["miou", "mean_accuracy", "accuracy"], [*sorted(tiles.glob("7705*")), "--classes=2,3,4,5,6"]
    return {
        "segment": Experiment([*scans, GENERAL], [tiles / "77060_627755.laz"], 300, "pointrope", scores),
        "classify": Experiment([shapes], [shapes], 1000, "pointrope", ["accuracy"]),
        "rgbd": Experiment([], [], 300, "string", scores),
    }


def scored(task: str, experiment: Experiment, run: Path, threads: int, *flags: str) -> list[float]:
    """The metrics on the test data, and then the seconds of training."""
    seconds = geoattn("train", task, *experiment.train, "--overwrite", "--out", run, f"--threads={threads}", *flags)[
        "seconds"
    ]
    metrics = geoattn("eval", run, *experiment.test, f"--threads={threads}")["metrics"]
    return [*(metrics[name] for name in experiment.metrics), seconds]


def defaults(task: str, experiment: Experiment, runs: Path) -> None:
    table(f"{task}, default steps", *experiment.metrics, "Seconds")
    for attention in {"segment": ["relflex", "performer", "softmax"], "rgbd": ["relflex", "performer"]}.get(
        task, ["relflex"]
    ):
        *scores, seconds = scored(task, experiment, runs / f"{task}-{attention}", 2, f"--attention={attention}")
        row(attention, *(f"{score:.1f}" for score in scores), f"{seconds:.0f}")
    if task == "segment":
        airborne = experiment._replace(train=[word for word in experiment.train if word != GENERAL])
        *scores, seconds = scored(task, airborne, runs / "segment-airborne", 2)
        row("relflex, as airborne scans", *(f"{score:.1f}" for score in scores), f"{seconds:.0f}")


def variants(task: str, experiment: Experiment, runs: Path) -> None:
    """Two runs at a time, on a thread each."""

    def one(variant: tuple[str, str], seed: int) -> list[float]:
        flags = f"--attention={variant[0]}", f"--rotary={variant[1]}", f"--seed={seed}"
        return scored(task, experiment, runs / "short" / "".join(flags), 1, *flags, f"--steps={experiment.short}")

    table(f"{task}, {experiment.short} steps", *experiment.metrics, "Seconds")
    with ThreadPoolExecutor(2) as pool:
        listed = [*ATTENTIONS, ("performer", experiment.rotary), ("relflex", experiment.rotary)]
        listed += [("softmax", experiment.rotary)] if task == "segment" else []
        for (attention, rotary), jobs in [(each, [pool.submit(one, each, seed) for seed in SEEDS]) for each in listed]:
            *scores, seconds = zip(*(job.result() for job in jobs), strict=True)
            spreads = (f"{statistics.mean(seeds):.1f} ± {statistics.stdev(seeds):.1f}" for seeds in scores)
            row(attention + ("" if rotary == "none" else f" + {rotary}"), *spreads, f"{statistics.mean(seconds):.0f}")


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
    parser, parts = argparse.ArgumentParser(description=__doc__), ["defaults", "variants", "large"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="large needs the segmenter of defaults")
    parser.add_argument("--tasks", nargs="+", choices=list(experiments(DATA)), default=list(experiments(DATA)))
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the tiles and the shapes")
    parser.add_argument("--runs", type=Path, help="a folder to keep the runs in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = arguments.runs or Path(folder)
        for part in (part for part in (defaults, variants) if part.__name__ in arguments.only):
            for task in arguments.tasks:
                part(task, experiments(arguments.data)[task], runs)
        if "large" in arguments.only:
            large(arguments.data, runs)


if __name__ == "__main__":
    main()
