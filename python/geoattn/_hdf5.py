"""Shapes in HDF5, as ModelNet40 and ScanObjectNN come, turned into the `.npz` that `classify` reads."""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ._tensors import Array

# The word that names a file's split, with the number of a part of it, as in `ply_data_train0`.
_SPLIT = re.compile(r"(?<![a-z])(train|test|val)(?:ing|id|idation)?\d*(?![a-z])")

# Of ScanObjectNN's many variants, the one that papers report: PB_T50_RS, with its background, in the main split.
_HARDEST = "_objectdataset_augmentedrot_scale75"
_MAIN_SPLIT = "main_split"


def _files_in(path: Path) -> list[Path]:
    """The HDF5 files of one data set: `path` itself, or those up to two folders under it."""
    found = [file for levels in ("*", "*/*", "*/*/*") for file in path.glob(levels)] if path.is_dir() else [path]
    sets: dict[tuple[Path, str], list[Path]] = {}
    for file in sorted(found):
        if file.suffix.lower() in (".h5", ".hdf5") and not file.name.startswith("."):
            sets.setdefault((file.parent, _SPLIT.sub("", file.stem.lower())), []).append(file)
    hardest = [key for key in sets if key[1] == _HARDEST]
    keys = [key for key in hardest if key[0].name == _MAIN_SPLIT] or hardest or list(sets)
    if len(keys) > 1:
        raise ValueError(f"{sets[keys[0]][0]} and {sets[keys[1]][0]} are of different data sets; name one's files")
    return sets[keys[0]] if keys else []


def _read(file: Path) -> tuple[Array, Array]:
    """A file's points with z up, and its labels."""
    try:
        import h5py
    except ImportError:
        raise ValueError(f"{file}: reading HDF5 needs h5py; run `pip install h5py`") from None
    try:
        with h5py.File(file, "r") as arrays:
            points, labels = np.asarray(arrays["data"], np.float32), np.asarray(arrays["label"]).reshape(-1)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file}: expected HDF5 with the arrays `data` and `label`: {error}") from None
    if points.ndim != 3 or points.shape[2] < 3 or len(labels) != len(points) or labels.dtype.kind not in "iu":
        found = f"`data` is {list(points.shape)}, and `label` has {len(labels)} of {labels.dtype}"
        raise ValueError(f"{file}: {found}; expected [shapes, points, 3], and an integer for each shape")
    return np.stack([points[..., 0], -points[..., 2], points[..., 1]], -1), labels.astype(np.int64)


def _class_names(files: list[Path]) -> list[str]:
    names = files[0].with_name("shape_names.txt")
    text = names.read_text("utf-8-sig") if names.is_file() else ""
    return [name.strip() for name in text.splitlines() if name.strip()]


def _write(files: list[Path], out: Path) -> None:
    """Makes the folder `out`, whole or not at all."""
    by_split: dict[str, list[Path]] = {}
    for file in files:
        word = _SPLIT.search(file.stem.lower())
        by_split.setdefault(word[1] if word else "shapes", []).append(file)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as staging:
        (folder := Path(staging, "shapes")).mkdir()
        for split, parts in by_split.items():
            points, labels = zip(*map(_read, parts), strict=True)
            if len({part.shape[1] for part in points}) > 1:
                raise ValueError(f"{parts[0]}: the other files of its split have other numbers of points in a shape")
            arrays: dict[str, Any] = {"points": np.concatenate(points), "labels": np.concatenate(labels)}
            if names := _class_names(files):
                arrays["classes"] = np.array(names)
            np.savez(folder / f"{split}.npz", **arrays)
        folder.rename(out)


def convert(sources: list[Path], out: Path) -> None:
    """Writes the shapes of HDF5 files, or of folders of them, as `train.npz` and `test.npz` in the new folder `out`.

    A file has `data`, `[shapes, points, 3]` with y up, and `label`. A word in its name gives its split, and a
    `shape_names.txt` beside it the classes' names. The shapes are turned so that z is up.
    """
    files = []
    for source in sources:
        if not (found := _files_in(source)):
            raise ValueError(f"{source}: expected a file that ends in .h5 or .hdf5, or a folder of them")
        files += found
    if out.exists():
        raise ValueError(f"{out}: it exists; expected the name of a new folder")
    _write(files, out)


def readable(task: str, paths: list[Path]) -> list[Path]:
    """The `paths` of a task's data, with one converted folder in the user's cache in place of all that hold HDF5."""
    if task != "classify":
        return paths
    found = {path: [] if path.is_dir() and any(path.glob("*.npz")) else _files_in(path) for path in paths}
    files = [file for some in found.values() for file in some if file.exists()]
    if not files:
        return paths
    # The contents name the folder, so each rank and machine finds the same, wherever the files lie.
    digest = hashlib.sha256(" ".join(_class_names(files)).encode())
    for file in files:
        digest.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    out = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "geoattn", digest.hexdigest()[:16])
    try:
        if not out.is_dir():
            _write(files, out)
    except OSError:
        # Another rank may have been quicker.
        if not out.is_dir():
            raise
    return [out, *(path for path in paths if not found[path] or not path.exists())]
