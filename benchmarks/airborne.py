"""Scores the recipe of the built-in run at places that it has not seen, and prints the tables of docs/airborne.md.

The places form two folds. A run and the peer are trained on each, and scored on the other.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

import laspy
import numpy as np
import tomllib
from common import DATA, ROOT, geoattn, row, table

RECIPE = ROOT / "crates/geoattn-tasks/runs/airborne.toml"
GROUPS = {"ground": [2], "vegetation": [3, 4, 5], "building": [6]}
TITLES = [name.capitalize() for name in GROUPS]

# Each place is the start of its files' names.
FOLDS = [
    "fr_dordogne fr_pilat fr_brittany fr_bank fr_cliff nl_amsterdam us_florida bl_saint_barth fr_field",
    "770 sparse_0382 fr_alsace fr_fontblanche fr_slope fr_gorge es_sevilla nz_coromandel nl_biesbosch ca_quebec",
]
FOLD_OF = {place: fold for fold, places in enumerate(FOLDS) for place in places.split()}

# The places with all three classes and at least 10 points a m², which leave something when they are thinned.
VARIED = ["770", "fr_dordogne", "fr_alsace", "fr_slope", "bl_saint_barth"]
PATCHED = ["fr_dordogne", "bl_saint_barth"]
PATCH = 35.0

Scores = dict[str, float]


def score(truth: np.ndarray, guess: np.ndarray) -> Scores:
    """The peer's IoU, over the points of classes 2 to 6. Where no vegetation is labelled, class 1 counts too."""
    scored = np.isin(truth, range(2 if np.isin(truth, GROUPS["vegetation"]).any() else 1, 7))
    found = {}
    for name, codes in GROUPS.items():
        labelled, predicted = np.isin(truth[scored], codes), np.isin(guess[scored], codes)
        if labelled.any():
            found[name] = 100 * float((labelled & predicted).sum() / (labelled | predicted).sum())
    return found


def means(all_scores: list[Scores]) -> Scores:
    present = {name: [scores[name] for scores in all_scores if name in scores] for name in GROUPS}
    return {name: mean(values) for name, values in present.items() if values}


def cells(scores: Scores) -> list[str]:
    return [f"{scores[name]:.1f}" if name in scores else "" for name in GROUPS]


class Study:
    """The scans, and the runs that are trained on them. Whatever is already in `folder` is not made again."""

    def __init__(self, data: Path, folder: Path, steps: int) -> None:
        self.data, self.folder, self.steps = data, folder, steps

    def files(self, *places: str) -> list[Path]:
        return [path for place in places for path in sorted(self.data.glob(f"segmentation/*/{place}*.laz"))]

    def trained(self, name: str, *arguments: object) -> Path:
        if not (self.folder / name / "weights.safetensors").exists():
            geoattn("train", "segment", *arguments, "--out", self.folder / name, "--resume")
        return self.folder / name

    def run_without(self, place: str) -> Path:
        other = 1 - FOLD_OF[place]
        files = self.files(*FOLDS[other].split())
        return self.trained(f"fold-{other}", *files, "--config", RECIPE, f"--steps={self.steps}")

    def peer_without(self, place: str) -> dict[str, Scores]:
        """The peer's scores on the fold of `place`, by the names of the files."""
        fold = FOLD_OF[place]
        report = self.folder / f"peer-on-{fold}.json"
        if not report.exists():
            test, train = (self.files(*FOLDS[at].split()) for at in (fold, 1 - fold))
            command = [sys.executable, self.data.parent / "peers/boosted_trees.py", "--train", *train, "--test", *test]
            report.write_bytes(subprocess.check_output(list(map(str, command))))
        return {Path(path).name: found["iou"] for path, found in json.loads(report.read_text())["files"].items()}

    def label(self, run: Path, scan: laspy.LasData) -> laspy.LasData:
        """The scan as `run` labels it, without seeing its classes."""
        bare = laspy.LasData(scan.header, scan.points.copy())
        bare.classification = np.zeros(len(bare), np.uint8)
        with tempfile.TemporaryDirectory() as folder:
            bare.write(Path(folder, "bare.las"))
            geoattn("predict", run, Path(folder, "bare.las"), "--out", Path(folder, "labelled.las"), "--confidence")
            return laspy.read(Path(folder, "labelled.las"))

    def score(self, run: Path, scan: laspy.LasData) -> Scores:
        return score(np.asarray(scan.classification), np.asarray(self.label(run, scan).classification))


def is_right(path: Path, truth: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each point's label allows its guess, by the recipe's meanings, and whether it allows any class."""
    recipe = tomllib.loads(RECIPE.read_text())
    allowed = np.zeros((256, 256), bool)
    allowed[recipe["classes"], recipe["classes"]] = True
    for start, meanings in sorted(recipe["meanings"].items()):
        for code, classes in meanings.items() if path.name.startswith(start) else ():
            allowed[int(code)] = np.isin(np.arange(256), classes)
    return allowed[truth, guess], np.asarray(allowed.any(1))[truth]


def places(study: Study) -> None:
    """Each place's scores beside the peer's, and how often each confidence is right."""
    table("Place", *TITLES, *(f"Trees: {name}" for name in GROUPS))
    ours, theirs, edges = [], [], np.array([0, 0.5, 0.65, 0.75, 0.85, 0.95, 1.001])
    # For each place and range of confidence: the points, the sum of their confidence, and those that are right.
    sums = np.zeros((len(FOLD_OF), 3, len(edges) - 1))
    for place, of_place in zip(FOLD_OF, sums, strict=True):
        found, files = [], study.files(place)
        for path in files:
            scan = laspy.read(path)
            labelled = study.label(study.run_without(place), scan)
            truth, guess = np.asarray(scan.classification), np.asarray(labelled.classification)
            found.append(score(truth, guess))
            right, counts = is_right(path, truth, guess)
            confidence = np.asarray(labelled["confidence"], float)
            of_place += [
                np.histogram(confidence, edges, weights=counts * each)[0] for each in (1.0, confidence, 1.0 * right)
            ]
        ours.append(means(found))
        theirs.append(means([study.peer_without(place)[path.name] for path in files]))
        row(f"`{place}`", *cells(ours[-1]), *cells(theirs[-1]))
    row("Mean", *cells(means(ours)), *cells(means(theirs)))
    table("Confidence", "Share of the points", "Their mean confidence", "Right", "At the median place", "At the worst")
    for at, (points, said, correct) in enumerate(sums.sum(0).T):
        shares = [place[2] / place[0] for place in sums[:, :, at] if place[0]]
        figures = (f"{figure:.2f}" for figure in (said / points, correct / points, median(shares), min(shares)))
        row(f"{edges[at]:.2f} to {edges[at + 1]:.2f}", f"{points / sums[:, 0].sum():.1%}", *figures)


def changed(scan: laspy.LasData, change: str) -> laspy.LasData:
    scan = laspy.LasData(scan.header, scan.points.copy())
    x, z = np.asarray(scan.x) - np.mean(scan.x), np.asarray(scan.z) - np.median(scan.z)
    if change == "Turned by 30°":
        cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
        scan.x, scan.z = np.mean(scan.x) + cos * x - sin * z, np.median(scan.z) + sin * x + cos * z
    elif change == "Sheared to 30°":
        scan.z = np.asarray(scan.z) + np.tan(np.pi / 6) * x
    elif change == "Thinned to a tenth":
        scan.points = scan.points[np.random.default_rng(0).random(len(scan)) < 0.1]
    elif change == "Without returns":
        scan.return_number = scan.number_of_returns = np.ones(len(scan), np.uint8)
    return scan


def changes(study: Study) -> None:
    table("The scans", *TITLES, "The largest fall at one place")
    plain: list[Scores] = []
    for change in ("As they are", "Turned by 30°", "Sheared to 30°", "Thinned to a tenth", "Without returns"):
        found = [
            means([study.score(study.run_without(place), changed(laspy.read(path), change)) for path in files])
            for place, files in ((place, study.files(place)) for place in VARIED)
        ]
        plain = plain or found
        fall, place, name = max(
            (before[name] - after[name], place, name)
            for place, before, after in zip(VARIED, plain, found, strict=True)
            for name in after
        )
        row(change, *cells(means(found)), f"{fall:.1f}, {name} at `{place}`" if fall > 0 else "")


def patch_of(scan: laspy.LasData) -> np.ndarray:
    """The points of the square, on a grid of half its side, whose rarest group of classes is the largest."""
    spots, truth = scan.xyz[:, :2] - scan.xyz[:, :2].min(0), np.asarray(scan.classification)
    xs, ys = (np.arange(0, extent - PATCH, PATCH / 2) for extent in spots.max(0))
    squares = (((spots >= (x, y)) & (spots < (x + PATCH, y + PATCH))).all(1) for x in xs for y in ys)
    best = max(squares, key=lambda inside: min(np.isin(truth[inside], codes).sum() for codes in GROUPS.values()))
    return np.asarray(best)


def patches(study: Study) -> None:
    """Training on one patch with the default settings, scored on the rest of its scan."""
    table("Place", "Run", *TITLES)
    for place in PATCHED:
        scan, patch = laspy.read(study.files(place)[0]), study.folder / f"patch-{place}.las"
        inside, truth = patch_of(scan), np.asarray(scan.classification)
        laspy.LasData(scan.header, scan.points[inside]).write(patch)
        classes = "--classes=" + ",".join(str(code) for code in np.unique(truth[inside]) if 2 <= code <= 6)
        parent = study.run_without(place)
        runs = {
            "As it is": parent,
            "Fine-tuned": study.trained(f"tuned-{place}", patch, classes, "--from", parent),
            "From nothing": study.trained(f"new-{place}", patch, classes),
        }
        for name, run in runs.items():
            guess = np.asarray(study.label(run, scan).classification)
            row(f"`{place}`", name, *cells(score(truth[~inside], guess[~inside])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (places, changes, patches)}
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--steps", type=int, default=2500, help="the steps of each fold's run")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the scans, with peers/ beside it")
    parser.add_argument("--runs", type=Path, help="a folder to keep the runs and the peer's scores in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        study = Study(arguments.data, arguments.runs or Path(folder), arguments.steps)
        study.folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.only:
            parts[name](study)


if __name__ == "__main__":
    main()
