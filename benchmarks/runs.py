"""Trainings through the program, which a folder keeps with their reports, and tables of their scores."""

import argparse
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import geoattn, row, spread, table

SEEDS = range(3)

Run = Future[Path]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=Path, help="a folder to keep the runs in, and to go on from")
    parser.add_argument("--jobs", type=int, default=2, help="the number of runs at a time")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="NAME=JSON", help="settings for every run, as steps=500"
    )


def train(task: str, data: Sequence[Path], run: Path, settings: Mapping[str, object], threads: int) -> Any:
    config = run.with_name(f"{run.name}.toml")
    config.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
    return geoattn("train", task, *data, "--config", config, "--out", run, "--overwrite", f"--threads={threads}")


class Runs:
    """Some at a time, on a thread each. A run that the folder already holds is not trained again."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.folder, self.pool = arguments.runs or scratch / "runs", ThreadPoolExecutor(arguments.jobs)
        self.chosen = {name: json.loads(value) for name, value in (word.split("=", 1) for word in arguments.set)}
        self.started: dict[Path, Run] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

    def start(self, task: str, data: Sequence[Path] = (), /, *, exactly: int | None = None, **given: object) -> Run:
        """Trains under the `given` settings. `--set` overrules them, but not a number of steps given as `exactly`."""
        settings = given | self.chosen | ({"steps": exactly} if exactly else {})
        parts = [task, *(path.stem for path in data), *(f"{name}={value}" for name, value in sorted(settings.items()))]
        run = self.folder / " ".join(parts)

        def finished() -> Path:
            if not (run / "report.json").exists():
                found = train(task, data, run, settings, 1)
                (run / "report.json").write_text(json.dumps(found))
            return run

        if run not in self.started:
            self.started[run] = self.pool.submit(finished)
        return self.started[run]

    def seeds(self, task: str, data: Sequence[Path] = (), /, **settings: Any) -> list[Run]:
        return [self.start(task, data, seed=seed, **settings) for seed in SEEDS]


def report(run: Run) -> Any:
    return json.loads((run.result() / "report.json").read_text())


def scores(run: Run, *arguments: object) -> Any:
    return geoattn("eval", run.result(), *arguments, "--threads=1")["metrics"]


def summary(title: str, groups: Mapping[str, Sequence[Run]], *data: object, **decimals: int) -> None:
    """A row for each group of seeds, with the scores that `decimals` names. Scoring waits for all the training."""
    [run.result() for runs in groups.values() for run in runs]
    table(title, *decimals, "steps", "CPU seconds")
    for name, runs in groups.items():
        found, reports = [scores(run, *data) for run in runs], [report(run) for run in runs]
        cells = [spread([each[key] for each in found], places) for key, places in decimals.items()]
        row(name, *cells, reports[0]["steps"], spread([each["cpu_seconds"] for each in reports], 0))
