"""RelFlexformer beside its peers. Every time includes the index and the planning."""

from functools import partial
from pathlib import Path

import geoattn
import peers
import torch
from common import row, table
from geoattn import masks
from geoattn.selfcheck import peers as shared_peers
from geoattn.selfcheck.peers import softmax, windows
from nufft import Nufft
from scenes import SCALES, SPECTRAL_HEADS, VOXEL, airborne_scan, attention, driving_scan, room
from timing import PASSES, best, ms, normal_qkv, relative, rust, step, timer
from torch import Tensor


def spectral() -> None:
    """Shares count the flops of the dense sums. ReLU skips about half of them, and elu + 1 none."""
    table("H, D", "Pass", "geoattn", "PyTorch", "Speed-up", "Share of sgemm", "Under elu + 1", "Its share", "GFLOP/s")
    products = peers.products(3072)
    for heads, size in SPECTRAL_HEADS:
        qkv, positions, mask = (
            normal_qkv(65_536, heads, size),
            torch.rand(65_536, 3).double(),
            masks.Spectral.paper(heads),
        )
        by_head = [x.transpose(0, 1).contiguous() for x in qkv]
        forms = [shared_peers.spectral(positions, mask.frequencies, mask.weights, chunk) for chunk in (256, 512, 1024)]
        assert relative(attention(positions, mask)(*qkv), forms[0](*by_head).transpose(0, 1)) < 1e-3
        for name, backward in PASSES.items():
            others = [*map(timer, products.values()), *(step(form, by_head, backward) for form in forms)]
            timers = [step(partial(attention(positions, mask), features=one), qkv, backward) for one in ("relu", "elu")]
            ours, dense, *times = best([*timers, *others])
            rates = {library: 2 * 3072**3 / seconds for library, seconds in zip(products, times, strict=False)}
            sgemm, peer = max(rates.values()), min(times[len(rates) :])
            ideal = 8 * 8 * size**2 * 65_536 * heads * (3 if backward else 1) / sgemm
            shares = [f"{ideal / ours:.0%}", ms(dense), f"{ideal / dense:.0%}"]
            listed = ", ".join(f"{library} {rate / 1e9:.0f}" for library, rate in rates.items())
            row(f"{heads}, {size}", name, ms(ours), ms(peer), f"{peer / ours:.1f}×", *shares, listed)


def fast_mult(data: Path) -> None:
    positions = airborne_scan(data)
    points, u, rows = positions.numpy(), torch.randn(len(positions), 272), slice(None, None, 100)
    exact = (-torch.cdist(positions[rows] - positions[0], positions - positions[0]).square() / 18).exp() @ u.double()
    product = partial(geoattn.fast_mult, u[:, None], positions, masks.Gaussian(3.0))
    error = relative(product()[rows, 0], exact)

    def nufft_error(nufft: Nufft, channels: int) -> float:
        out = nufft.unpack(nufft(nufft.pack(u[:, :channels].numpy())))
        return relative(torch.from_numpy(out[rows]), exact[:, :channels])

    # The peer gets the fastest of its settings that are within a quarter of our error, or better.
    close = [nufft for nufft in Nufft.settings(points, 3.0) if nufft_error(nufft, 16) <= 1.25 * error]
    packed = Nufft.pack(u.numpy())
    # On a busy machine a short trial can miss the fastest, so the best few are all timed in full.
    finalists = sorted(close, key=lambda nufft: best([timer(partial(nufft, packed[:16]))], 2))[:4]
    ours, *times = best([timer(product), *(timer(partial(nufft, packed)) for nufft in finalists)])
    peer = min(times)
    nufft = finalists[times.index(peer)]
    table("geoattn", "Its error", "FINUFFT", "Its error", "Its settings", "Speed-up")
    row(ms(ours), f"{error:.1e}", ms(peer), f"{nufft_error(nufft, 272):.1e}", nufft.name, f"{peer / ours:.1f}×")


def scan(data: Path) -> None:
    positions = driving_scan(data)
    qkv = normal_qkv(len(positions), 8, 16)

    def learned(q: Tensor, k: Tensor, v: Tensor, scales: Tensor) -> Tensor:
        return attention(positions, masks.Gaussian(scales))(q, k, v)

    table("Mask", "Pass", "geoattn", "Softmax in windows", "Ratio")
    for kind in [masks.Gaussian, masks.Laplace, masks.Poisson]:
        for name, backward in PASSES.items():
            timers = [step(softmax, windows(qkv, 1024), backward)]
            timers.append(step(attention(positions, kind(SCALES)), qkv, backward))
            if backward and kind is masks.Gaussian:
                timers.append(step(learned, [*qkv, torch.tensor(SCALES)], backward))
            peer, *times = best(timers, 4 if kind is masks.Gaussian else 2)
            for ours, suffix in zip(times, ["", ", scales learned"], strict=False):
                row(kind.__name__, name + suffix, ms(ours), ms(peer), f"{ours / peer:.2f}×")


def indoor(data: Path) -> None:
    positions = room(data)
    table("Points", "H, D", "geoattn", "Softmax in windows", "Ratio")
    for size in (16, 32, 64):
        qkv = normal_qkv(len(positions), 2, size)
        timers = [step(attention(positions, masks.Gaussian(8 * VOXEL)), qkv, False)]
        ours, peer = best([*timers, step(softmax, windows(qkv, 1024), False)], 3)
        row(f"{len(positions):,}", f"2, {size}", ms(ours), ms(peer), f"{ours / peer:.2f}×")


def masked(data: Path) -> None:
    """Softmax under a mask, with eight heads of 16."""
    positions = driving_scan(data)
    qkv, distances = normal_qkv(len(positions), 8, 16), torch.cdist(positions[::499], positions)
    # As many pairs are within this radius as windows of 1,024 hold.
    radius = float(distances.flatten().kthvalue(1024 * len(distances)).values)
    scales = (0.05 * 4 ** torch.linspace(0, 1, 8)).tolist()
    cases = {f"Ball of {radius:.2f} m": masks.Ball(radius), "Gaussians, 0.05 to 0.2 m": masks.Gaussian(scales)}
    table("Mask", "Pass", "geoattn", "Softmax in windows", "Ratio")
    for name, backward in PASSES.items():
        ours = [partial(geoattn.softmax_attention, positions=positions, mask=mask) for mask in cases.values()]
        timers = [step(softmax, windows(qkv, 1024), backward), *(step(one, qkv, backward) for one in ours)]
        peer, *times = best(timers, 3)
        for case, seconds in zip(cases, times, strict=True):
            row(case, name, ms(seconds), ms(peer), f"{seconds / peer:.2f}×")


def tables(data: Path) -> None:
    """One head of 16 under a smooth Radial table, forward and backward."""
    scan, tile = driving_scan(data), airborne_scan(data)

    def learned(positions: Tensor, reach: float, q: Tensor, k: Tensor, v: Tensor, entries: Tensor) -> Tensor:
        return attention(positions, masks.Radial(entries, reach))(q, k, v)

    table("Cloud", "Entries", "Reach", "Fixed", "Learned", "Ratio")
    cases = [("Scan", scan, 16, 0.8), ("Scan", scan, 16, 3.2), ("Scan", scan, 16, 12.8), ("Tile", tile, 8, 50.0)]
    for name, positions, count, reach in cases:
        qkv, entries = normal_qkv(len(positions), 1, 16), (1 - torch.linspace(0, 1, count).double() ** 2) ** 4
        fixed = step(attention(positions, masks.Radial(entries, reach)), qkv, True)
        a, b = best([fixed, step(partial(learned, positions, reach), [*qkv, entries], True)], 1)
        row(name, count, f"{reach} m", ms(a), ms(b), f"{b / a:.1f}×")


def regional(data: Path) -> None:
    """Sparse features that vary by region, as a trained network's do, beside random ones that are as sparse."""
    one = driving_scan(data)
    length = float(one[:, 0].max() - one[:, 0].min())
    kinds = torch.cdist(one, one[torch.randperm(len(one))[:12]]).argmin(1) % 6
    centres = torch.randn(2, 6, 8, 16)[:, kinds] - 0.7
    clouds = {
        "The scan": (one, centres),
        "Four scans side by side": (
            torch.cat([one + torch.tensor([copy * length, 0, 0]) for copy in range(4)]),
            centres.repeat(1, 4, 1, 1),
        ),
        "The scan, four times as dense": (
            one.repeat(4, 1) + 0.02 * torch.randn(4 * len(one), 3),
            centres.repeat(1, 4, 1, 1),
        ),
    }
    table("Cloud", "Pass", "By region", "Random", "Ratio")
    for cloud, (positions, means) in clouds.items():
        q, k, v = normal_qkv(len(positions), 8, 16)
        cases = [means[0] + q / 10, means[1] + k / 10, v], [q - 0.7, k - 0.7, v]
        for name, backward in list(PASSES.items())[: 2 if positions is one else 1]:
            a, b = best([step(attention(positions, masks.Gaussian(SCALES)), qkv, backward) for qkv in cases], 2)
            row(cloud, name, ms(a), ms(b), f"{a / b:.1f}×")


def copies(data: Path) -> None:
    one = driving_scan(data)
    length = float(one[:, 0].max() - one[:, 0].min())
    ten = torch.cat([one + torch.tensor([copy * length, 0, 0]) for copy in range(10)])
    small, (q, k, v) = normal_qkv(len(one), 8, 16), normal_qkv(len(ten), 8, 16)
    with rust(positions=ten, q=q, k=k, v=v) as ask:
        extra = f"{(ask(operator='gaussian', scales=SCALES, backward=False)['bytes'] - v.nbytes) / 1e9:.2f} GB"
    table("Pass", "One scan", "Ten scans", "Ratio", "Peak heap beyond inputs and output")
    for name, backward in PASSES.items():
        cases = [(one, small), (ten, [q, k, v])]
        a, b = best([step(attention(positions, masks.Gaussian(SCALES)), qkv, backward) for positions, qkv in cases], 2)
        row(name, ms(a), ms(b), f"{b / a:.1f}×", "" if backward else extra)


def crossover(data: Path) -> None:
    points = driving_scan(data)
    points = points[torch.randperm(len(points))]
    table("Points", "Full softmax", "Gaussian", "Spectral")
    for length in [2**power for power in range(7, 15)]:
        qkv = normal_qkv(length, 8, 16)
        ours = [attention(points[:length], mask) for mask in (masks.Gaussian(SCALES), masks.Spectral.paper(8))]
        timers = [step(softmax, windows(qkv, length), False), *(step(one, qkv, False) for one in ours)]
        row(f"{length:,}", *map(ms, best(timers, 3, max(1, 8192 // length))))
