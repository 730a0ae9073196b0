"""`python -m geoattn.hdf5`: turns the HDF5 files of ModelNet40 or ScanObjectNN into `.npz` for the program."""

import argparse
from pathlib import Path

from ._hdf5 import convert
from ._program import run


def main(words: list[str]) -> None:
    """Converts as a command line of these `words` would."""
    parser = argparse.ArgumentParser("python -m geoattn.hdf5", description="Convert shapes from HDF5 to .npz.")
    parser.add_argument("sources", nargs="+", type=Path, help="HDF5 files, or folders of them")
    parser.add_argument("--out", required=True, type=Path, help="a new folder for train.npz and test.npz")
    arguments = parser.parse_args(words)
    convert(arguments.sources, arguments.out)


if __name__ == "__main__":
    run(main)
