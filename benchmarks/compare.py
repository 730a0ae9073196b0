"""Times geoattn beside its peers, in turns, and prints the tables of docs/performance.md."""

import argparse
from pathlib import Path

import overhead
import points
import torch
import training
import views
from common import DATA
from instructions import instructions
from launches import launches
from ranks import ranks
from timing import THREADS
from trained import trained

SYNTHETIC = {
    part.__name__: part for part in [points.spectral, views.urope, views.lenses, views.lifted, overhead.overhead]
}
SCANNED = [
    points.fast_mult,
    points.scan,
    points.indoor,
    points.masked,
    points.tables,
    trained,
    points.regional,
    points.copies,
    ranks,
    points.crossover,
    instructions,
    launches,
    training.training,
]
ON_SCANS = {part.__name__: part for part in SCANNED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*SYNTHETIC, *ON_SCANS], default=[*SYNTHETIC, *ON_SCANS])
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the two scans")
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    for name in arguments.only:
        torch.manual_seed(0)
        if name in SYNTHETIC:
            SYNTHETIC[name]()
        elif arguments.data.is_dir():
            ON_SCANS[name](arguments.data)
        else:
            print(f"\n{name}: skipped, as {arguments.data} is absent")


if __name__ == "__main__":
    main()
