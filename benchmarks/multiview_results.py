"""Trains and scores the models of posed images, and prints the tables of docs/multiview-results.md."""

import argparse
import functools
import shutil
import tempfile
from pathlib import Path

import multiview_peers as peers
import numpy as np
from common import DATA, geoattn, row, table
from runs import SEEDS, Run, Runs, add_arguments, scores, summary

STUDIES = ["--zoom=0.6", "--zoom=1.6", "--context=3", "--context=4", "--context=6", "--move-world"]

# The middle one has heads of 24 channels, which RayRoPE needs for its three rays a patch.
SIZES = {
    "2 × 32": {"layers": 2, "width": 32, "heads": 2, "anchors": 2, "learning_rate": 0.01},
    "3 × 96": {"layers": 3, "width": 96, "learning_rate": 0.01},
    "5 × 128": {"layers": 5, "width": 128, "learning_rate": 0.01},
}


def encoded(runs: Runs, task: str, compared: list[str], others: list[str]) -> dict[str, list[Run]]:
    """Three seeds of each encoding that is compared, and one of the others."""
    return {
        name: [runs.start(task, encoding=name, seed=seed) for seed in (SEEDS if name in compared else [0])]
        for name in compared + others
    }


def views(runs: Runs, data: Path, scratch: Path) -> None:
    encodings = encoded(runs, "views", ["urope", "plucker"], ["prope", "gta", "rope6d"])
    # Eight anchors need eight heads.
    wide = functools.partial(runs.start, "views", heads=8, width=128, layers=3, steps=1800, learning_rate=0.01)
    anchors = {f"{count} by head": [wide(anchors=count)] for count in (1, 2, 4, 8)}
    anchors["4 by channel"] = [wide(anchors_by="channel")]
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


def photographs(runs: Runs, data: Path, scratch: Path) -> None:
    fox = data / "multiview/fox"
    foxes = {name: runs.seeds("views", [fox], encoding=name, batch=7) for name in ("urope", "plucker")}
    summary("fox", foxes, fox, psnr=2, ssim=3, nearest_psnr=2, mean_psnr=2)


def sizes(runs: Runs, data: Path, scratch: Path) -> None:
    groups = {
        f"{size}, {name}": runs.seeds("views", encoding=name, **settings)
        for size, settings in SIZES.items()
        for name in ("urope", "plucker")
    }
    summary("sizes", groups, psnr=2, ssim=3)


def depths(runs: Runs, data: Path, scratch: Path) -> None:
    """Fixed anchors against depths that the layers learn."""
    seeds = functools.partial(runs.seeds, "views", **SIZES["3 × 96"])
    groups = {name: seeds(encoding=name) for name in ("urope", "urope-learned", "rayrope", "plucker")}
    groups["urope-learned, one depth"] = seeds(encoding="urope-learned", anchors=1)
    groups["rayrope, heads of 48"] = seeds(encoding="rayrope", heads=2, anchors=2)
    summary("depths", groups, psnr=2, ssim=3)


def stereo(runs: Runs, data: Path, scratch: Path) -> None:
    encodings = encoded(runs, "stereo", ["urope", "none"], ["prope"])
    older, newer = data / "stereo/middlebury_2005_2006", data / "stereo/middlebury_v3"
    trained = runs.start("stereo", [older], validation=0)
    trained.result()

    def unrefined(run: Run) -> Run:
        """A copy of a run that gives the network's own depths."""

        def copy() -> Path:
            folder = Path(shutil.copytree(run.result(), scratch / f"unrefined {run.result().name}", dirs_exist_ok=True))
            config = folder / "config.toml"
            config.write_text(config.read_text().replace("refine = true", "refine = false"))
            return folder

        return runs.pool.submit(copy)

    # After one step a network knows nothing, so this is what the refinement does alone.
    alone, first = runs.start("stereo", exactly=1), encodings["urope"][0]
    networks = {name: [unrefined(run) for run in group] for name, group in encodings.items()}
    refined = {"urope, refined": [first], "the refinement alone": [alone]}
    summary("stereo", networks | refined, epe=3, bad2=2, abs_rel=4, rmse=3)

    scenes = {path: peers.middlebury(path) for folder in (newer, older) for path in sorted(folder.glob("*/"))}

    def ours(run: Run, path: Path) -> peers.Image:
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
    for name, (run, *_) in (networks | refined).items():
        report(name, [ours(run, path) for path in scenes])
    for name, run in [("urope, on the six others", unrefined(trained)), ("that, refined", trained)]:
        report(name, [ours(run, path) for path in list(scenes)[:2]])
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
    memory = runs.start("detect", encoding="urope", memory=True, seed=0)
    groups = encoded(runs, "detect", ["urope", "petr"], ["relflex"]) | {"urope, memory": [memory]}
    summary("detect", groups, map=1, nds=1, amota=1)

    drives, found = scratch / "drives", scratch / "found"
    geoattn("generate", "detect", "--out", drives, "--train=0", "--val=10")
    geoattn("predict", memory.result(), drives, "--out", found)
    ours = scores(memory, drives)
    table("Ten drives, as tables", "map", "nds", "amota", "place", "size", "yaw", "velocity", "attribute")
    row("geoattn", *(f"{score:.6f}" for score in [ours["map"], ours["nds"], ours["amota"], *ours["errors"]]))
    row("nuscenes-devkit", *(f"{score:.6f}" for score in peers.devkit_scores(drives, found)))


def streaming(runs: Runs, data: Path, scratch: Path) -> None:
    """With memory, `petr` is the paper's StreamPETR baseline."""
    groups = {name: runs.seeds("detect", encoding=name, memory=True) for name in ("urope", "petr")}
    summary("detect, with memory", groups, map=1, nds=1, amota=1)


def main() -> None:
    parser, tasks = (
        argparse.ArgumentParser(description=__doc__),
        {task.__name__: task for task in (views, lenses, photographs, sizes, depths, stereo, detect, streaming)},
    )
    parser.add_argument("--tasks", nargs="+", choices=list(tasks), default=list(tasks))
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the fox and the Middlebury pairs")
    add_arguments(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = Runs(arguments, Path(scratch))
        for task in arguments.tasks:
            tasks[task](runs, arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
