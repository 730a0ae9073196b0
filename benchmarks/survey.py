"""Times `geoattn predict airborne` beside laspy, measures the seams, and prints the tables of docs/surveys.md."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
from common import DATA, PROGRAM, geoattn, row, table

PLACE = "segmentation/airborne/fr_dordogne.laz"
POINTS = 10_000_000
TURNS = 3
TILE_SIDE = 50.0
SEAM_WIDTH = 5.0

# One thread, in a process of its own. It prints the time of reading and writing alone.
COPY = """
import sys, time, laspy
start = time.perf_counter()
laspy.read(sys.argv[1], laz_backend=laspy.LazBackend.Lazrs).write(sys.argv[2], laz_backend=laspy.LazBackend.Lazrs)
print(time.perf_counter() - start)
"""


def write_mosaic(source: Path, path: Path) -> None:
    """Writes mirror images of a tile side by side, so that its ground runs on without a step, up to POINTS points."""
    tile = laspy.read(source)
    across = int(np.ceil(np.sqrt(POINTS / len(tile))))
    with laspy.open(path, "w", header=tile.header) as writer:
        for at, done in enumerate(range(0, POINTS, len(tile))):
            copy = tile.points[: POINTS - done].copy()
            copy.classification[:] = 1
            for axis, step in zip("XY", divmod(at, across), strict=True):
                low, high = tile[axis].min(), tile[axis].max()
                copy[axis] = (high + low - copy[axis] if step % 2 else copy[axis]) + step * (high - low + 1)
            writer.write_points(copy)


def measured(*arguments: object) -> tuple[float, float]:
    """The program's seconds on two threads, and its peak resident memory in GB."""
    start = time.perf_counter()
    child = subprocess.Popen([PROGRAM, *map(str, arguments), "--threads", "2"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit("geoattn failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def speed(source: Path, run: str, folder: Path) -> None:
    """geoattn and laspy take turns, and each time is the least of its turns."""
    large, out = folder / "large.laz", folder / "labelled.laz"
    write_mosaic(source, large)
    ours, peers = [], []
    for _ in range(TURNS):
        peers.append(float(subprocess.check_output([sys.executable, "-c", COPY, large, out])))
        ours.append(measured("predict", run, large, "--out", out))
    seconds, memory = min(seconds for seconds, _ in ours), max(memory for _, memory in ours)
    table("Points", "geoattn, two cores", "laspy's read and write, one core", "× laspy's time", "Peak memory")
    row(f"{POINTS:,}", f"{seconds:.1f} s", f"{min(peers):.1f} s", f"{seconds / min(peers):.1f}", f"{memory:.2f} GB")


def seams(source: Path, run: str, folder: Path) -> None:
    """Cuts a place into tiles, and counts the labels that differ from those of the place as one file."""
    place = laspy.read(source)
    place.classification[:] = 1
    place.write(folder / "whole.laz")
    geoattn("predict", run, folder / "whole.laz", "--out", folder / "expected.laz")
    expected = np.asarray(laspy.read(folder / "expected.laz").classification)

    cells, within = np.divmod(place.xyz[:, :2] - place.header.mins[:2], TILE_SIDE)
    behind = (within < SEAM_WIDTH) & (cells > 0)
    ahead = (within > TILE_SIDE - SEAM_WIDTH) & (cells < cells.max(0))
    is_near_seam = (behind | ahead).any(1)
    numbers = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    names = [f"{number}.laz" for number in range(numbers.max() + 1)]
    for inner in ("tiles", "alone"):
        (folder / inner).mkdir()
    for number, name in enumerate(names):
        place[numbers == number].write(folder / "tiles" / name)
        geoattn("predict", run, folder / "tiles" / name, "--out", folder / "alone" / name)
    geoattn("predict", run, folder / "tiles", "--out", folder / "together")

    table(f"The {len(names)} tiles are labelled", f"Within {SEAM_WIDTH:.0f} m of a seam", "Elsewhere")
    for title, inner in [("Each alone", "alone"), ("As a folder", "together")]:
        found = np.empty_like(expected)
        for number, name in enumerate(names):
            found[numbers == number] = laspy.read(folder / inner / name).classification
        row(title, *(f"{100 * (found != expected)[where].mean():.2f}%" for where in (is_near_seam, ~is_near_seam)))


def main() -> None:
    parts = {part.__name__: part for part in (speed, seams)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the real scans")
    parser.add_argument("--run", default="airborne", help="the run to label with")
    arguments = parser.parse_args()
    if not (arguments.data / PLACE).is_file():
        raise SystemExit(f"{arguments.data / PLACE} is absent")
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](arguments.data / PLACE, arguments.run, Path(folder))


if __name__ == "__main__":
    main()
