"""Run by each of three ranks, of which the second holds nothing. Each compares its shard with the whole."""

import copy
from unittest import mock

import geoattn
import torch
import torch.distributed as dist
from geoattn import masks
from support import cameras, normal, qkv, relative, rig


def compare(name, function, split, whole, rows, within):
    """`split` pairs each input with this rank's index into it; every rank has all of those in `whole`."""
    inputs = [x.detach().requires_grad_() for x in [*(x for x, _ in split), *whole]]
    exact = function(None, *inputs)
    pull = normal(*exact.shape, seed=7, dtype=exact.dtype)
    gradients = torch.autograd.grad(exact, inputs, pull)

    leaves = [x.detach().requires_grad_() for x in [*(x[index] for x, index in split), *whole]]
    out = function(dist.group.WORLD, *leaves)
    out.backward(pull[rows])
    for x in leaves[len(split) :]:
        dist.all_reduce(x.grad)
    indices = [*(index for _, index in split), *[...] * len(whole)]
    errors = [relative(out, exact[rows])] + [
        relative(x.grad, by[at]) for x, by, at in zip(leaves, gradients, indices, strict=True)
    ]
    assert all(error < within for error in errors), (name, errors)


def points(rank):
    # Two clouds, of 300 and 400 points.
    rows = [[*range(250), *range(300, 310)], [], [*range(250, 300), *range(310, 700)]][rank]
    offsets, rows = [[250, 260], [0, 0], [50, 440]][rank], torch.tensor(rows, dtype=torch.long)
    waves = [normal(2, 4, 3) * 0.02, normal(2, 4).abs()]
    for kind, parameters, dtype, within in [
        (masks.Spectral, waves, torch.float32, 1e-4),
        (masks.Spectral, waves, torch.float64, 1e-6),
        (masks.Gaussian, [torch.tensor([0.7, 2.0])], torch.float32, 1e-4),
    ]:

        def attend(group, q, k, v, positions, *parameters, kind=kind):
            options = {"offsets": offsets if group else [300, 700], "process_group": group, "tol": 1e-5}
            return geoattn.relflex_attention(q, k, v, positions, kind(*parameters), **options)

        inputs = [*(x.to(dtype) for x in qkv((700, 2, 6), values=5)), normal(700, 3) + 6e6]
        compare(kind.__name__, attend, [(x, rows) for x in inputs], parameters, rows, within)

    # Here every rank has queries, so none has to repeat its forward pass.
    queries, keys = [slice(0, 10), slice(10, 15), slice(15, 40)][rank], [slice(0, 9), slice(0, 0), slice(9, 50)][rank]
    for mask in (masks.Spectral(*waves), masks.Laplace(1.0)):

        def across(group, q, k, v, positions, key_positions, mask=mask):
            return geoattn.relflex_attention(q, k, v, positions, mask, key_positions=key_positions, process_group=group)

        inputs = [
            *(x.float() for x in qkv((2, 2, 40, 6), (2, 2, 50, 6))),
            normal(2, 40, 3),
            normal(2, 2, 50, 3, seed=4),
        ]
        indices = [(..., side, slice(None)) for side in (queries, keys, keys, queries, keys)]
        compare("across", across, list(zip(inputs, indices, strict=True)), [], indices[0], 1e-4)

    def with_favor(group, q, k, v, positions):
        # Weights this small leave every row under the floor, where FAVOR's peaks matter.
        options = {"offsets": offsets if group else [300, 700], "process_group": group, "features": geoattn.Favor(9)}
        return geoattn.relflex_attention(q, k, v, positions, masks.Spectral(waves[0], waves[1] * 1e-9), **options)

    inputs = [*(x.float() for x in qkv((700, 2, 6), values=5)), normal(700, 3)]
    compare("favor", with_favor, [(x, rows) for x in inputs], [], rows, 1e-4)

    torch.manual_seed(0)
    options = {"rotary": "string", "features": "elu", "tol": 1e-5}
    split = [(normal(700, 24).float(), rows), (normal(700, 3), rows)]
    for mask, is_relative in [(masks.Gaussian(2.0), False), (masks.Gaussian(2.0), True), (masks.Uniform(), True)]:
        layer = geoattn.nn.RelFlexAttention(24, 2, mask, relative_rotary=is_relative, **options)

        def apply(group, x, positions, layer=layer):
            return layer(x, positions, offsets if group else [300, 700], process_group=group)

        compare("layer", apply, split, [], rows, 1e-4)


def halos(rank):
    """Clouds that lie end to end, so that a rank needs only a few of the others' keys."""
    rows = [slice(0, 300), slice(300, 300), slice(300, 700)][rank]
    line = normal(700, 3) * 0.3 + torch.arange(700)[:, None] * torch.tensor([0.1, 0, 0]) + 6e6
    is_kept = normal(700, seed=5) > -1
    q, k, v = (x.float() for x in qkv((700, 4, 6), (700, 2, 6), 5))
    k[~is_kept], v[~is_kept] = torch.nan, torch.nan
    # The first rank's queries lie five to six scales from the nearest keys, which the last rank holds.
    apart = line + (torch.arange(700) >= 300)[:, None] * torch.tensor([2.5, 0, 0])
    for name, mask, positions, kept, features in [
        ("gaussian", masks.Gaussian([[0.5, 1, 1]] * 4), line, is_kept, "relu"),
        ("laplace", masks.Laplace([0.1, 0.2, 0.3, 0.3]), line[:, None] + normal(4, 3), is_kept, "elu"),
        ("table", masks.Radial(torch.linspace(1, 0, 9), 3.0), line, is_kept, "relu"),
        (
            "heads",
            masks.Radial(normal(4, 9).abs(), [1.0, 2.0, 9.0, 40.0]),
            line[:, None] + normal(4, 3),
            is_kept,
            "elu",
        ),
        ("tail", masks.Gaussian(0.5), apart, is_kept & (torch.arange(700) >= 300), "relu"),
        ("peaks", masks.Gaussian(0.5), apart, is_kept & (torch.arange(700) >= 300), geoattn.Favor(9)),
    ]:

        def attend(group, *inputs, mask=mask, kept=kept, features=features):
            options = {"key_mask": kept[rows] if group else kept, "features": features, "tol": 1e-5}
            return geoattn.relflex_attention(*inputs, mask, **options, process_group=group)

        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            compare(name, attend, [(x, rows) for x in (q, k, v, positions)], [], rows, 1e-4)
        received = len(exchange.call_args_list[0].args[0])
        assert received < 220 and (received > 0 or rank > 0), (name, received)

    # A NaN shows on every rank, as it does in every row of one process.
    k[699], v[699], is_kept[699] = 1, 1, True
    v[699, 0, 0] = torch.nan
    options = {"key_mask": is_kept[rows], "process_group": dist.group.WORLD}
    out = geoattn.relflex_attention(q[rows], k[rows], v[rows], line[rows], masks.Gaussian(0.5), **options)
    assert out[:, 0, 0].isnan().all() and out[:, 2:].isfinite().all()


def views(rank):
    of_rank, tokens = [slice(0, 1), slice(1, 1), slice(1, 3)][rank], [slice(0, 7), slice(7, 7), slice(7, 19)][rank]
    view_mask, key_mask = torch.ones(3, 3).tril().bool(), normal(2, 19) > -1

    def attend(group, q, k, v, intrinsics, poses, depths):
        shard = cameras(
            intrinsics,
            poses,
            patches=[(3, 2), (2, 2), (4, 2)][of_rank if group else slice(3)],
            extra_tokens=[1, 0, 0][of_rank if group else slice(3)],
            lens=["pinhole", "fisheye", "panorama"][of_rank if group else slice(3)],
        )
        options = {
            "view_mask": view_mask,
            "key_mask": key_mask[:, tokens] if group else key_mask,
            "process_group": group,
        }
        return geoattn.urope_attention(q, k, v, shard, [2, 6], depths=depths, **options)

    rows = ..., tokens, slice(None)
    split = [*((x.float(), rows) for x in qkv((2, 2, 19, 8))), *((x, (slice(None), of_rank)) for x in rig(2, 3))]
    split.append((normal(2, 19).abs() + 1, (..., tokens)))
    compare("views", attend, split, [], rows, 2e-5)


def data_parallel(rank):
    """DDP's gradients are the mean of those of the ranks' own batches."""
    torch.manual_seed(0)
    for layer, geometry in [
        (geoattn.nn.RelFlexAttention(24, 2, masks.Gaussian(1.0), rotary="string"), normal(1, 12, 3)),
        (geoattn.nn.URoPEAttention(24, 2, [2, 6]), cameras(*rig(1, 2))),
    ]:
        alone, together = copy.deepcopy(layer), torch.nn.parallel.DistributedDataParallel(layer)
        together(normal(1, 12, 24, seed=rank).float(), geometry).square().sum().backward()
        (
            sum(alone(normal(1, 12, 24, seed=other).float(), geometry).square().sum() for other in range(3)) / 3
        ).backward()
        assert all(relative(a.grad, b.grad) < 1e-5 for a, b in zip(layer.parameters(), alone.parameters(), strict=True))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for part in (points, halos, views, data_parallel):
        part(dist.get_rank())
    with geoattn.backend("torch"):
        points(dist.get_rank())
        views(dist.get_rank())
    print("rank matches")
    dist.destroy_process_group()
