"""Times geoattn beside its peers, in turns, and prints the tables of docs/performance.md."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import peers
import torch
from peers import Doubles, Floats, Work

ROOT = Path(__file__).resolve().parent.parent
SCALES = [0.1 * 2**head for head in range(8)]
PASSES = {"forward": False, "forward + backward": True}
RANDOM = np.random.default_rng(0)

Timer = Callable[[], float]


class Case:
    """A set of inputs, and a process of its own that runs geoattn on them."""

    def __init__(self, **arrays: Doubles | Floats) -> None:
        self.folder = tempfile.TemporaryDirectory()
        for name, array in arrays.items():
            np.save(Path(self.folder.name, name), array)
        driver = ROOT / "target/release/geoattn-bench-driver"
        self.process = subprocess.Popen([driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> "Case":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()
        self.folder.cleanup()

    def run(self, **request: object) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps({"folder": self.folder.name, **request}), file=self.process.stdin, flush=True)
        answer: dict[str, Any] = json.loads(self.process.stdout.readline())
        return answer

    def timer(self, **request: object) -> Timer:
        return lambda: float(self.run(**request)["seconds"])

    def output(self, **request: object) -> Floats:
        self.run(save=True, **request)
        out: Floats = np.load(Path(self.folder.name, "out.npy"))
        return out


def timer(work: Work) -> Timer:
    def run() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return run


def best(timers: Sequence[Timer], rounds: int = 7) -> list[float]:
    """The least time of each, over rounds in which all take a turn."""

    def rested(run: Timer) -> float:
        # OpenMP's and OpenBLAS's threads spin for a while after their work, on the cores that the next one needs.
        time.sleep(0.15)
        return run()

    return [min(times) for times in zip(*([rested(run) for run in timers] for _ in range(rounds)), strict=True)]


def normal_qkv(*shape: int) -> dict[str, Floats]:
    return {name: RANDOM.standard_normal(shape, dtype=np.float32) for name in "qkv"}


def relative(got: Floats, exact: Doubles | Floats) -> float:
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.02 else 2}f} ms"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def driving_scan(data: Path) -> Doubles:
    path = data / "segmentation/semantickitti/sequences/00/velodyne/000000.bin"
    return np.fromfile(path, np.float32).reshape(-1, 4)[:, :3].astype(np.float64)


def spectral(_: Path) -> None:
    table("H, D", "Pass", "geoattn", "PyTorch", "Speed-up", "GFLOP/s", "Share of sgemm")
    for heads, size in [(8, 16), (8, 32), (4, 64)]:
        qkv, positions = normal_qkv(65_536, heads, size), RANDOM.random((65_536, 3))
        frequencies = RANDOM.standard_normal((heads, 8, 3))
        weights = np.exp(-np.linalg.norm(frequencies, axis=-1)) / 8
        tensors = [torch.from_numpy(x).transpose(0, 1).contiguous() for x in qkv.values()]
        forms = [peers.spectral(positions, frequencies, weights, chunk) for chunk in (256, 512, 1024)]
        with Case(positions=positions, frequencies=frequencies, weights=weights, **qkv) as case:
            assert relative(case.output(mask="spectral"), forms[0](*tensors).transpose(0, 1).numpy()) < 1e-3
            for name, backward in PASSES.items():
                others = [*peers.products(3072), *(peers.step(form, tensors, backward) for form in forms)]
                ours, *times = best([case.timer(mask="spectral", backward=backward), *map(timer, others)])
                sgemm, peer = 2 * 3072**3 / min(times[:2]), min(times[2:])
                rate = 8 * 8 * size**2 * 65_536 * heads * (3 if backward else 1) / ours
                share = f"{rate / sgemm:.0%} of {sgemm / 1e9:.0f}"
                row(f"{heads}, {size}", name, ms(ours), ms(peer), f"{peer / ours:.1f}×", f"{rate / 1e9:.0f}", share)


def fast_mult(data: Path) -> None:
    positions = np.ascontiguousarray(laspy.read(data / "segmentation/ign_lidarhd/77050_627755.laz").xyz)
    u, rows = RANDOM.standard_normal((len(positions), 272), dtype=np.float32), slice(None, None, 100)
    exact = np.stack([np.exp(-np.square(positions - point).sum(1) / 18) for point in positions[rows]]) @ u
    with Case(positions=positions, v=u[:, None]) as case:
        error = relative(case.output(mask="gaussian", scales=[3.0])[rows, 0], exact)

        def nufft_error(nufft: peers.Nufft, channels: int) -> float:
            return relative(nufft.unpack(nufft(nufft.pack(u[:, :channels])))[rows], exact[:, :channels])

        # The peer gets the fastest of its settings that are within a quarter of our error, or better.
        close = [nufft for nufft in peers.Nufft.settings(positions, 3.0) if nufft_error(nufft, 16) <= 1.25 * error]
        packed = peers.Nufft.pack(u)
        nufft = min(close, key=lambda nufft: best([timer(partial(nufft, packed[:16]))], 2))
        ours, peer = best([case.timer(mask="gaussian", scales=[3.0]), timer(partial(nufft, packed))])
    table("geoattn", "Its error", "FINUFFT", "Its error", "Its settings", "Speed-up")
    row(ms(ours), f"{error:.1e}", ms(peer), f"{nufft_error(nufft, 272):.1e}", nufft.name, f"{peer / ours:.1f}×")


def scan(data: Path) -> None:
    positions = driving_scan(data)
    qkv = normal_qkv(len(positions), 8, 16)
    table("Mask", "Pass", "geoattn", "Softmax in windows", "Ratio")
    with Case(positions=positions, **qkv) as case:
        for mask in ["gaussian", "laplace", "poisson"]:
            for name, backward in PASSES.items():
                windows = timer(peers.softmax(list(qkv.values()), 1024, backward))
                timers = [windows, case.timer(mask=mask, scales=SCALES, backward=backward)]
                if backward and mask == "gaussian":
                    timers.append(case.timer(mask=mask, scales=SCALES, backward=True, learned=True))
                peer, *times = best(timers, 5 if mask == "gaussian" else 2)
                for ours, suffix in zip(times, ["", ", scales learned"], strict=False):
                    row(mask.title(), name + suffix, ms(ours), ms(peer), f"{ours / peer:.2f}×")


def copies(data: Path) -> None:
    one = driving_scan(data)
    ten = np.concatenate([one + np.array([copy * np.ptp(one[:, 0]), 0, 0]) for copy in range(10)])
    table("Pass", "One scan", "Ten scans", "Ratio", "Peak memory beyond inputs and output")
    with (
        Case(positions=one, **normal_qkv(len(one), 8, 16)) as small,
        Case(positions=ten, **normal_qkv(len(ten), 8, 16)) as large,
    ):
        extra = f"{large.run(mask='gaussian', scales=SCALES)['extra_bytes'] / 1e9:.2f} GB"
        for name, backward in PASSES.items():
            a, b = best([case.timer(mask="gaussian", scales=SCALES, backward=backward) for case in (small, large)], 2)
            row(name, ms(a), ms(b), f"{b / a:.1f}×", "" if backward else extra)


def crossover(data: Path) -> None:
    points = RANDOM.permutation(driving_scan(data))
    frequencies, weights = RANDOM.standard_normal((8, 8, 3)), RANDOM.random((8, 8))
    table("Points", "Full softmax", "Gaussian", "Spectral")
    for length in [2**power for power in range(6, 15)]:
        qkv = normal_qkv(length, 8, 16)
        with Case(positions=points[:length], frequencies=frequencies, weights=weights, **qkv) as case:
            full = timer(peers.softmax(list(qkv.values()), length, backward=False))
            timers = [full, case.timer(mask="gaussian", scales=SCALES), case.timer(mask="spectral")]
            # Calls this short are timed in runs, so that all but the first find their threads awake.
            repeats = max(1, 8192 // length)
            runs = [partial(lambda run, count: min(run() for _ in range(count)), run, repeats) for run in timers]
            row(f"{length:,}", *map(ms, best(runs, 3)))


def main() -> None:
    parts = {part.__name__: part for part in [spectral, fast_mult, scan, copies, crossover]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="the folder of the two scans")
    arguments = parser.parse_args()
    torch.set_num_threads(peers.THREADS)
    for name in arguments.only:
        if name == "spectral" or arguments.data.is_dir():
            parts[name](arguments.data)
        else:
            print(f"\n{name}: skipped, as {arguments.data} is absent")


if __name__ == "__main__":
    main()
