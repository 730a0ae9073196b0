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
    yield "A driving scan, in memory", lambda: Examples("segment", data / KITTI)
    yield "Driving scans, streamed", lambda: Examples("segment", sweeps)
    yield "Whole driving scans, streamed", lambda: Examples("segment", sweeps, **whole)  # type: ignore[arg-type]
    yield "Airborne tiles, in memory", lambda: Examples("segment", tiles)
    yield "Airborne LAZ tiles, streamed", lambda: Examples("segment", repeated(tiles, folder / "tiles", 60))
    yield "Shapes", lambda: Examples("classify", data / "classification/modelnet10")
    yield "Procedural frames, by pixels", lambda: Examples("rgbd")


def measure(examples: Examples, seconds: float) -> tuple[float, float, int]:
    """The points a second of the worker's own time and of the clock, and its peak memory in MB, from its start on."""

    def with_usage(batch: Any) -> tuple[Any, resource.struct_rusage]:
        return batch, resource.getrusage(resource.RUSAGE_SELF)

    loader, points = torch.utils.data.DataLoader(examples, None, num_workers=1, collate_fn=with_usage), 0
    start = time.perf_counter()
    for batch, usage in loader:
        points += max(len(batch.features), len(batch.targets))
        if (spent := usage.ru_utime + usage.ru_stime) > seconds:
            break
    return points / spent, points / (time.perf_counter() - start), usage.ru_maxrss // 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seconds", type=float, default=10, help="of the worker's time for each row")
    parser.add_argument("--only", default="", help="a word of the rows to measure")
    arguments = parser.parse_args()
    table("Data", "Million points a second of the worker's time", "Of the clock", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in cases(arguments.data, Path(folder)):
            # Each row has a process of its own, so that it inherits no other's memory.
            if arguments.only in name and os.fork() == 0:
                own, clock, peak = measure(make(), arguments.seconds)
                row(name, f"{own / 1e6:.1f}", f"{clock / 1e6:.1f}", f"{peak:,}")
                os._exit(0)
            elif arguments.only in name:
                os.wait()


if __name__ == "__main__":
    main()
