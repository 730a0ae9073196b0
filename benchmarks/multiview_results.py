"""Trains and scores the models of posed images, and prints the tables of docs/multiview-results.md."""

import argparse
import functools
import json
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import multiview_peers as peers
import numpy as np
from common import DATA, geoattn, row, table

SEEDS = range(3)
STUDIES = ["--zoom=0.6", "--zoom=1.6", "--context=3", "--context=4", "--context=6", "--move-world"]


class Runs:
    """Two at a time, on a thread each. A run that the folder already holds is not trained again."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.pool = folder, ThreadPoolExecutor(2)
        self.started: dict[Path, Future[Path]] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def start(self, task: str, data: Sequence[Path] = (), **settings: object) -> Future[Path]:
        parts = [task, *(path.name for path in data), *(f"{name}={value}" for name, value in settings.items())]
        run = self.folder / " ".join(parts)

        def train() -> Path:
            if not (run / "report.json").exists():
                config = self.folder / f"{run.name}.toml"
                config.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
                report = geoattn("train", task, *data, "--config", config, "--out", run, "--overwrite", "--threads=1")
                (run / "report.json").write_text(json.dumps(report))
            return run

        if run not in self.started:
            self.started[run] = self.pool.submit(train)
        return self.started[run]

    def seeds(self, task: str, compared: list[str], others: list[str]) -> dict[str, list[Future[Path]]]:
        """Three seeds of each encoding that is compared, and one of the others."""
        return {
            name: [self.start(task, encoding=name, seed=seed) for seed in (SEEDS if name in compared else [0])]
            for name in compared + others
        }


def scores(run: Future[Path], *arguments: object) -> Any:
    return geoattn("eval", run.result(), *arguments)["metrics"]


def summary(title: str, groups: dict[str, list[Future[Path]]], *data: Path, **decimals: int) -> None:
    """Scoring waits for all the training, so that it does not disturb the times."""
    [run.result() for runs in groups.values() for run in runs]
    table(title, *decimals, "seconds, seed 0")
    for name, runs in groups.items():
        found, cells = [scores(run, *data) for run in runs], []
        for key, places in decimals.items():
            values = [scores[key] for scores in found]
            spread = f" ± {statistics.stdev(values):.{places}f}" if len(values) > 1 else ""
            cells.append(f"{statistics.mean(values):.{places}f}{spread}")
        row(name, *cells, round(json.loads((runs[0].result() / "report.json").read_text())["seconds"]))


def views(runs: Runs, data: Path, scratch: Path) -> None:
    encodings = runs.seeds("views", ["urope", "plucker"], ["prope", "gta", "rope6d"])
    # Eight anchors need eight heads.
    wide = functools.partial(runs.start, "views", heads=8, width=128, layers=3, steps=1800, learning_rate=0.01)
    anchors = {f"{count} by head": [wide(anchors=count)] for count in (1, 2, 4, 8)}
    anchors["4 by channel"] = [wide(anchors_by="channel")]
    fox = data / "multiview/fox"
    foxes = {name: [runs.start("views", [fox], encoding=name, batch=7)] for name in ("urope", "plucker")}
    summary("fox", foxes, fox, psnr=2, ssim=3, nearest_psnr=2, mean_psnr=2)
    summary("views", encodings, psnr=2, ssim=3, nearest_psnr=2, mean_psnr=2)
    summary("anchors", anchors, psnr=2, ssim=3)
    table("psnr, seed 0", "as trained", *STUDIES)
    for name, (run, *_) in encodings.items():
        row(name, *(f"{scores(run, *flag)['psnr']:.2f}" for flag in [[], *([study] for study in STUDIES)]))

    # A rig whose images have the working size is scored against those very pixels.
    run, rig = encodings["urope"][0], scratch / "rigs/val/0000"
    geoattn("generate", "views", "--out", scratch / "rigs", "--train=0", "--val=1")
    for path in (rig / "images").iterdir():
        peers.shrink(path, 32)
    image, ours = geoattn("predict", run.result(), rig, "--out", scratch / "rendered")["files"][0], scores(run, rig)
    table("One image", "psnr", "ssim")
    row("geoattn", *(f"{ours[key]:.9f}" for key in ("psnr", "ssim")))
    row("scikit-image", *(f"{score:.9f}" for score in peers.image_scores(Path(image), rig / "images/0.png")))


def lenses(runs: Runs, data: Path, scratch: Path) -> None:
    """`views` on a mixed rig, in short runs."""
    mixed = functools.partial(runs.start, "views", lenses=["pinhole", "fisheye", "panorama"], steps=800)
    groups = {name: [mixed(encoding=name, seed=seed) for seed in SEEDS] for name in ("urope", "plucker")}
    summary("views, mixed lenses", groups, psnr=2, ssim=3, nearest_psnr=2, mean_psnr=2)


def stereo(runs: Runs, data: Path, scratch: Path) -> None:
    encodings = runs.seeds("stereo", ["urope", "none"], ["prope"])
    older, newer = data / "stereo/middlebury_2005_2006", data / "stereo/middlebury_v3"
    trained = runs.start("stereo", [older], validation=0)
    trained.result()
    summary("stereo", encodings, epe=3, bad2=2, abs_rel=4, rmse=3)

    scenes = {path: peers.middlebury(path) for folder in (newer, older) for path in sorted(folder.glob("*/"))}

    def ours(run: Future[Path], path: Path) -> peers.Image:
        geoattn("predict", run.result(), path, "--out", scratch / "found.pfm")
        return peers.read(scratch / "found.pfm")

    def report(name: str, found: list[peers.Image]) -> None:
        errors = [
            peers.disparity_errors(disparity, scene[1])
            for disparity, scene in zip(found, scenes.values(), strict=False)
        ]
        columns = errors[:2] + ([np.mean(errors[2:], axis=0)] if errors[2:] else [])
        row(name, *(f"{epe:.2f} px, {bad:.1f}%" for epe, bad in columns), *[""] * (3 - len(columns)))

    table("Middlebury", *(path.name for path in list(scenes)[:2]), "the six others")
    for name, (run, *_) in encodings.items():
        report(f"{name}, procedural", [ours(run, path) for path in scenes])
    report("urope, on the six others", [ours(trained, path) for path in list(scenes)[:2]])
    for name, is_global, blocks in [("StereoBM", False, (5, 7, 9, 11, 15, 21)), ("StereoSGBM", True, (1, 3, 5, 7))]:
        # The peer gets the block size that is best on these very pairs.
        found = {
            size: [peers.matched(scene[0], scene[2], size, is_global) for scene in scenes.values()] for size in blocks
        }
        truths = [scene[1] for scene in scenes.values()]
        totals = {
            size: sum(errors[0] for errors in map(peers.disparity_errors, found[size], truths)) for size in blocks
        }
        best = min(totals, key=totals.__getitem__)
        report(f"{name}, blocks of {best}", found[best])


def detect(runs: Runs, data: Path, scratch: Path) -> None:
    runs.start("detect", encoding="relflex", seed=0)  # It takes longest.
    memory = runs.start("detect", memory=True)
    groups = runs.seeds("detect", ["urope", "petr"], ["relflex"]) | {"urope, memory": [memory]}
    summary("detect", groups, map=1, nds=1, amota=1)

    drives, found = scratch / "drives", scratch / "found"
    geoattn("generate", "detect", "--out", drives, "--train=0", "--val=10")
    geoattn("predict", memory.result(), drives, "--out", found)
    ours = scores(memory, drives)
    table("Ten drives, as tables", "map", "nds", "amota", "place", "size", "yaw", "velocity", "attribute")
    row("geoattn", *(f"{score:.6f}" for score in [ours["map"], ours["nds"], ours["amota"], *ours["errors"]]))
    row("nuscenes-devkit", *(f"{score:.6f}" for score in peers.devkit_scores(drives, found)))


def main() -> None:
    parser, tasks = (
        argparse.ArgumentParser(description=__doc__),
        {task.__name__: task for task in (views, lenses, stereo, detect)},
    )
    parser.add_argument("--tasks", nargs="+", choices=list(tasks), default=list(tasks))
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the fox and the Middlebury pairs")
    parser.add_argument("--runs", type=Path, help="a folder to keep the runs in, and to go on from")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = Runs(arguments.runs or Path(scratch, "runs"))
        for task in arguments.tasks:
            tasks[task](runs, arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
