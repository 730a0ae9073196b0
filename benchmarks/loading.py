"""How fast one DataLoader worker prepares examples, and the memory that it takes."""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from common import DATA, row, table
from geoattn.models import Examples

KITTI = "segmentation/semantickitti/sequences/00"

# The examples after which a worker holds its first scans and scenes.
FIRST_DRAWS = 48


def repeated(files: list[Path], folder: Path, copies: int) -> Path:
    """A large set, made of links to a few files, which keep their folders' names."""
    for copy in range(copies):
        for file in files:
            (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
            name = f"{copy:06}{file.suffix}" if file.stem == "000000" else f"{copy}_{file.name}"
            (folder / file.parent.name / name).symlink_to(file.resolve())
    return folder


def cases(data: Path, folder: Path) -> Iterator[tuple[str, Callable[[], Examples]]]:
    sweep, tiles = sorted((data / KITTI).glob("*/000000.*")), sorted(data.glob("segmentation/ign_lidarhd/770*"))
    sweeps, whole = repeated(sweep, folder / "sequences/00", 200), {"voxel": 0.05, "crop": 100.0, "steps": 80_000}
    yield "A driving scan, in memory", lambda: Examples("segment", data / KITTI, steps=30_000, validation=0)
    yield "Driving scans, streamed", lambda: Examples("segment", sweeps)
    yield "Whole driving scans, streamed", lambda: Examples("segment", sweeps, **whole)  # type: ignore[arg-type]
    yield "Airborne tiles, in memory", lambda: Examples("segment", tiles)
    yield "Airborne LAZ tiles, streamed", lambda: Examples("segment", repeated(tiles, folder / "tiles", 60))
    yield "Shapes", lambda: Examples("classify", data / "classification/modelnet10")
    yield "Procedural frames, by pixels", lambda: Examples("rgbd", steps=30_000)


def measure(examples: Examples, seconds: float) -> tuple[float, int]:
    """The points a second that reach the trainer once the worker has filled its slots, and its peak memory in MB."""

    def with_peak(batch: Any) -> tuple[Any, int]:
        return batch, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000

    batches = iter(torch.utils.data.DataLoader(examples, None, num_workers=1, collate_fn=with_peak))
    for _ in range(FIRST_DRAWS // examples.config.settings["batch"]):
        next(batches)
    start, points = time.perf_counter(), 0
    for batch, peak in batches:
        points += max(len(batch.features), len(batch.targets))
        if (spent := time.perf_counter() - start) > seconds:
            return points / spent, peak
    raise SystemExit("the run has too few steps for so many --seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seconds", type=float, default=3, help="the time for each row")
    parser.add_argument("--only", nargs="+", default=[""], help="words of the rows to measure")
    arguments = parser.parse_args()
    table("Data", "Million points a second", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in cases(arguments.data, Path(folder)):
            if not any(word in name for word in arguments.only):
                continue
            # Each row has a process of its own, so that it inherits no other's memory.
            if os.fork() == 0:
                rate, peak = measure(make(), arguments.seconds)
                row(name, f"{rate / 1e6:.1f}", f"{peak:,}")
                os._exit(0)
            os.wait()


if __name__ == "__main__":
    main()
