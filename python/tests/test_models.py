"""`geoattn.models` in a user's own loop."""

import json
import pickle

import geoattn
import pytest
import torch
from geoattn import _core, models
from runs import SMALL, STORED, data_of, tile
from support import normal, relative, rig


def cloud(count=600, seed=0):
    return normal(count, 5, seed=seed).float(), 6 * normal(count, 3, seed=seed + 1)


@pytest.mark.parametrize("attention", ["relflex", "softmax"])
def test_logits_ignore_the_points_order_the_other_clouds_and_a_shift_by_whole_cells(attention):
    network = models.PointNetwork(5, 4, widths=[16, 32], blocks=[1, 1], attention=attention, tol=1e-5)
    (features, positions), other, order = cloud(), cloud(300, seed=5), torch.randperm(600)
    far = positions[order] + torch.tensor([770_500, 6_277_500, -40])
    found = network(torch.cat([other[0], features[order]]), torch.cat([other[1], far]), [300, 900])
    assert found.shape == (900, 4) and relative(found[300:], network(features, positions)[order]) < 1e-4


def test_the_device_kernels_give_the_cores_results():
    points, renderer = (
        models.PointNetwork(5, 4, widths=[16, 16], blocks=[1, 1], tol=1e-4),
        models.Renderer(48, layers=2),
    )
    images, (intrinsics, poses) = torch.rand(2, 2, 3, 32, 48), rig(2, 3)

    def results():
        outs = (
            points(*cloud(200), [80, 200]),
            renderer(images, intrinsics, poses, size=(24, 16), distortion=normal(4) / 50),
        )
        weights = points.embed.fc1.weight, renderer.embed.weight
        return [*outs, *torch.autograd.grad(sum(out.square().mean() for out in outs), weights)]

    exact = results()
    with geoattn.backend("torch"):
        assert max(map(relative, results(), exact)) < 1e-3
    assert exact[1].shape == (2, 3, 16, 24)


def test_bad_arguments_are_named():
    network, (features, positions) = models.PointNetwork(5, 4, widths=[16], blocks=[0]), cloud(9)
    renderer, images, cameras = models.Renderer(48, layers=1), torch.rand(1, 2, 3, 32, 48), rig(1, 3)
    for call, message in [
        (lambda: models.PointNetwork(5, 4, widths=[20], blocks=[1]), "`widths` is"),
        (lambda: models.PointNetwork(5, 4, widths=[16]), "`blocks` is"),
        (lambda: models.PointNetwork(5, 4, attention="flash"), "`attention` is 'flash'"),
        (lambda: network(features[:, :4], positions), "`features`"),
        (lambda: network(features, positions[:8]), "`positions`"),
        (lambda: network(features, positions, [4, 5]), "`offsets` is"),
        (lambda: network(features, positions * torch.nan), "`positions` span nan"),
        (lambda: network(features, positions * 1e7), "`positions` span"),
        (lambda: network(features, positions.clone().requires_grad_()), "ask for a gradient"),
        (lambda: models.load("airborne")(torch.zeros(9, 1), positions), "`features`"),
        (lambda: renderer(images[..., :30, :], *cameras), "expected multiples of 4"),
        (lambda: renderer(images, *rig(1, 2)), "last for the target"),
        (lambda: models.evaluate(network), "has no config"),
        (lambda: models.load(STORED / "stereo"), "stereo has no PyTorch network"),
        (lambda: models.load(STORED), "not a run"),
        (lambda: models.label(models.load(STORED / "views"), "a.laz"), "expected segment"),
        (lambda: models.Examples("segments"), "`task` is"),
        (lambda: models.Examples("views", widths=[16]), "`widths` is not a setting of views"),
        (lambda: models.Examples("views", reading={"unit": 1}), '`reading` has "unit"'),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_setting_that_the_networks_do_not_know_is_refused_by_name(monkeypatch):
    def describe(text, whole=_core.describe):
        described = json.loads(whole(text))
        return json.dumps(described | {"settings": described["settings"] | {"dropout": 0.1}})

    monkeypatch.setattr(_core, "describe", describe)
    with pytest.raises(ValueError, match=r"`dropout` is 0\.1"):
        models.load("airborne")


def bits(batch):
    found = []
    batch._map(lambda tensor: found.append(tensor.numpy().tobytes()))
    return found


@pytest.mark.parametrize("task", SMALL)
def test_a_pickled_copy_reads_the_same_batches_from_the_files(task, tmp_path):
    examples = models.Examples(task, data_of(task, tmp_path), **SMALL[task], steps=3)
    first, *others = batches = [bits(batch) for batch in examples]
    assert [bits(batch) for batch in pickle.loads(pickle.dumps(examples))] == batches
    assert len(others) == 2 and first not in others


@pytest.mark.parametrize("airborne", [False, True])
def test_scans_that_do_not_fit_are_streamed_alike_by_every_worker(airborne, tmp_path):
    paths = [tile(tmp_path / f"{seed}.csv", seed, 500) for seed in range(5)]
    examples = models.Examples("segment", paths, **SMALL["segment"] | {"airborne": airborne, "steps": 4000})
    # Their records pass the scans off as large ones.
    notes = json.dumps([record | {"points": 6_000_000} for record in json.loads(examples._source.notes())]).encode()
    reopen, (config, _) = examples.__reduce__()
    whole, late, unread = (reopen(config, notes) for _ in range(3))
    in_turn = [bits(whole[step]) for step in [0, 1, 2, 1000, 1001]]
    assert bits(late[1001]) == in_turn[-1] != in_turn[-2]
    for path in paths:
        path.unlink()
    # What is held needs no file. An airborne crop's scene may be older than the scans that are held.
    assert bits(whole[1001]) == in_turn[-1] and (airborne or bits(whole[1002]) not in in_turn)
    with pytest.raises(ValueError, match=r"\d\.csv"):
        unread[0]


def test_a_network_from_ones_own_loop_learns_and_is_saved_as_a_run(tmp_path):
    examples = models.Examples("segment", tile(tmp_path / "a.csv"), **SMALL["segment"] | {"steps": 40, "tol": 1e-2})
    network = examples.network()
    optimiser = torch.optim.AdamW(network.parameters(), 5e-3)
    for batch in torch.utils.data.DataLoader(examples, batch_size=None):
        optimiser.zero_grad()
        examples.loss(network, batch.to("cpu")).backward()
        optimiser.step()
    models.save(network, tmp_path / "run")
    assert models.evaluate(models.load(tmp_path / "run"), tile(tmp_path / "b.csv", seed=1))["miou"] > 80
    with pytest.raises(ValueError, match="holds a finished run"):
        models.save(network, tmp_path / "run")
    network.head.fc2 = torch.nn.Linear(64, 7)
    with pytest.raises(ValueError, match=r"differs from its config in `head\.fc2"):
        models.save(network, tmp_path / "other")


def test_an_exception_in_the_network_ends_an_evaluation(tmp_path):
    network = models.load("airborne")
    network.embed.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        models.evaluate(network, tile(tmp_path / "a.csv"), reading={"unit": 1})
