"""Small data sets, and the two trainers on them."""

import json
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from geoattn import train
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "target/debug/geoattn"
STORED = ROOT / "crates/geoattn-models/tests/models/runs"

needs_program = pytest.mark.skipif(not PROGRAM.exists(), reason="needs the program, which `cargo test` builds")

POINTS = {"widths": [32, 16], "blocks": [1, 1], "tol": 1e-5, "batch": 3}
SMALL = {
    "segment": POINTS | {"airborne": False, "voxel": 3.0, "crop": 60.0},
    "classify": POINTS | {"points": 64},
    "rgbd": POINTS | {"image_width": 32},
    "views": {"width": 48, "heads": 2, "anchors": 2, "layers": 2, "image_width": 16, "batch": 3},
}


def tile(path, seed=0, count=2500):
    """Ground, a roof and a tree on a hectare, with intensities."""
    random = np.random.default_rng(seed)
    x, y, z, shade = random.random((4, count))
    codes = np.select([(x < 0.4) & (y < 0.4), (x > 0.5) & (y > 0.5) & (shade > 0.5)], [6, 5], 2)
    z = 3 * x + np.select([codes == 6, codes == 5], [12, 3 + 9 * z], 0.1 * z)
    rows = np.stack([100 * x, 100 * y, z, 50 * random.random(count) + 3 * codes, codes], 1)
    np.savetxt(path, rows, "%.3f,%.3f,%.3f,%d,%d", header="x,y,z,intensity,class", comments="")
    return path


def shapes(path):
    """Balls and discs."""
    points, labels = np.random.default_rng(0).normal(size=(24, 64, 3)), np.arange(24) % 2
    points[labels == 1, :, 2] *= 0.1
    np.savez(path, points=points, labels=labels)
    return path


def png(path, pixels):
    def chunk(kind, body):
        return len(body).to_bytes(4, "big") + kind + body + zlib.crc32(kind + body).to_bytes(4, "big")

    sides = np.array(pixels.shape[1::-1], ">u4").tobytes()
    header = sides + bytes([8 * pixels.itemsize, 2 * (pixels.ndim == 3), 0, 0, 0])
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def frames(folder):
    """A box before a wall, with some pixels unlabelled."""
    random = np.random.default_rng(0)
    for at in range(10):
        labels = np.ones((24, 32), "u1")
        labels[4:20, at : at + 12], labels[:2] = 2, 0
        png(folder / f"label/{at}.png", labels)
        png(
            folder / f"depth/{at}.png",
            (3000 - 700 * labels.astype(int) + random.integers(50, size=(24, 32))).astype(">u2"),
        )
        png(folder / f"color/{at}.png", (40 * labels[..., None] + random.integers(100, size=(24, 32, 3))).astype("u1"))
    (folder / "intrinsics.txt").write_text("30 0 15.5\n0 30 11.5\n0 0 1")
    return folder


def rigs(folder):
    """Two arcs of cameras that face the origin, and differ in their images' shape and in distortion.

    The images have too little contrast to be matched, which would take the rigs' check seconds.
    """
    random = np.random.default_rng(0)
    for name, height, k1 in ("wide", 24, 0.0), ("square", 32, -0.1):
        views = []
        for at in range(9):
            c, s = np.cos(0.15 * at), np.sin(0.15 * at)
            pose = [[c, 0, s, 3 * s], [0, 1, 0, 0.02 * at], [-s, 0, c, 3 * c], [0, 0, 0, 1]]
            views.append({"file_path": f"{at}.png", "transform_matrix": pose})
            png(
                folder / name / f"{at}.png",
                (random.integers(240, size=3) + random.integers(8, size=(height, 32, 3))).astype("u1"),
            )
        lens = {"w": 32, "h": height, "fl_x": 30, "fl_y": 31, "cx": 15, "cy": height / 2, "camera_model": "OPENCV"}
        (folder / name / "transforms.json").write_text(json.dumps(lens | {"k1": k1, "frames": views}))
    return folder


def data_of(task, folder):
    """The path of a small set, which is written into `folder`."""
    makers = {"segment": (tile, "tile.csv"), "classify": (shapes, "shapes.npz"), "rgbd": (frames, "frames")}
    make, name = makers.get(task, (rigs, "rigs"))
    return make(folder / name)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{name}" = {toml(item)}' for name, item in value.items()) + "}"
    return json.dumps(value)


def words(task, folder, **settings):
    """The arguments that train a small network on a small set, which are both written into `folder`."""
    lines = [f"{name} = {toml(value)}" for name, value in (SMALL[task] | settings).items()]
    (folder / "settings.toml").write_text("\n".join(lines))
    return [task, str(data_of(task, folder)), "--config", str(folder / "settings.toml")]


def program(*arguments):
    """The program's report."""
    done = subprocess.run([PROGRAM, *arguments, "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def in_pytorch(*arguments):
    train.main([*map(str, arguments), "--device", "cpu", *(() if "--workers" in arguments else ("--workers", "0"))])


def weights(run):
    return load_file(Path(run, "weights.safetensors"))


def losses(run):
    return np.loadtxt(Path(run, "metrics.csv"), delimiter=",", skiprows=1, usecols=1, ndmin=1)


def write_checkpoint(run, arrays):
    checksum = zlib.crc32(b"".join(name.encode() + arrays[name].tobytes() for name in sorted(arrays)))
    save_file(arrays, Path(run, "checkpoint.safetensors"), {"crc32": f"{checksum:08x}"})


def distance(these, those):
    assert these.keys() == those.keys()
    return np.sqrt(sum(np.square(these[name] - those[name]).sum() for name in these))
