"""What only PyTorch has of the benchmarks: HDF5, LPIPS and the perceptual loss, with stand-ins for their networks."""

import importlib.machinery
import json
import sys
import types

import h5py
import numpy as np
import pytest
import torch
from geoattn import eval as scoring
from geoattn import hdf5, models, submit
from geoattn.models import _perceptual
from runs import SMALL, in_pytorch, png, toml
from scipy.io import savemat


def settings(folder, task, **more):
    (folder / "small.toml").write_text("\n".join(f"{name} = {toml(x)}" for name, x in (SMALL[task] | more).items()))
    return "--config", folder / "small.toml", "--out", folder / "run", "--steps", 2, "--json"


def shapes(path, labels):
    points = np.random.default_rng(len(labels)).normal(size=(len(labels), 80, 3)).astype("f4")
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=points, compression="gzip")
        file["label"] = np.array(labels, "u1")[:, None]
    return points


def test_modelnets_parts_are_joined_with_z_up_and_their_names(tmp_path):
    source, out = tmp_path / "modelnet", tmp_path / "out"
    parts = [shapes(source / f"ply_data_train{at}.h5", labels) for at, labels in enumerate([[1, 0], [1]])]
    shapes(source / "ply_data_test0.h5", [0])
    (source / "shape_names.txt").write_bytes(b"\xef\xbb\xbfairplane\r\nbath tub \r\n\r\n")
    hdf5.main([str(source), "--out", str(out)])
    x, y, z = np.concatenate(parts).transpose(2, 0, 1)
    train = np.load(out / "train.npz")
    assert (train["points"] == np.stack([x, -z, y], -1)).all() and train["labels"].tolist() == [1, 0, 1]
    assert np.load(out / "test.npz")["classes"].tolist() == ["airplane", "bath tub"]

    with pytest.raises(ValueError, match="a new folder"):
        hdf5.main([str(source), "--out", str(out)])
    (source / "ply_data_test1.h5").write_text("cut short")
    with pytest.raises(ValueError, match=r"ply_data_test1\.h5: expected HDF5"):
        hdf5.main([str(source), "--out", str(tmp_path / "other")])
    shapes(source / "corrupted_test.h5", [0])
    with pytest.raises(ValueError, match="different data sets"):
        hdf5.main([str(source), "--out", str(tmp_path / "other")])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["modelnet", "out"]


def test_scanobjectnn_trains_from_its_hardest_files_and_ends_with_their_score(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data, hardest = tmp_path / "h5_files", "objectdataset_augmentedrot_scale75.h5"
    shapes(data / f"main_split/training_{hardest}", [0, 14, 14])
    shapes(data / f"main_split/test_{hardest}", [14, 2])
    for other in ("main_split/training_objectdataset.h5", f"main_split_nobg/training_{hardest}"):
        shapes(data / other, [5])
    in_pytorch("classify", data, "--benchmark", "scanobjectnn", *settings(tmp_path, "classify"))
    metrics, network = json.loads(capfd.readouterr().out)["metrics"], models.load(tmp_path / "run")
    assert [(x["name"], x["count"]) for x in network.config.classes if x["count"]] == [("bag", 1), ("toilet", 2)]
    assert [x["name"] for x in metrics["classes"] if x["count"]] == ["box", "toilet"]
    scoring.main([str(tmp_path / "run"), str(data), "--device", "cpu", "--json"])
    with pytest.warns(UserWarning, match="has 2882 shapes"):
        assert json.loads(capfd.readouterr().out)["metrics"] == metrics == models.evaluate(network, data)


def test_a_submission_has_the_classes_that_the_network_gives(tmp_path):
    for sequence in ("00", "11"):
        (folder := tmp_path / "kitti" / sequence / "velodyne").mkdir(parents=True)
        (np.random.default_rng(0).random((200, 4)) * [50, 50, 5, 1]).astype("f4").tofile(folder / "0.bin")
    np.array([10, 40] * 100, "u4").tofile(tmp_path / "kitti/00/velodyne/0.label")
    in_pytorch("segment", tmp_path / "kitti", "--benchmark", "semantickitti", *settings(tmp_path, "segment"))
    submit.main([str(tmp_path / "run"), str(tmp_path / "kitti"), "--out", str(tmp_path / "sent"), "--device", "cpu"])
    codes, _ = models.label(models.load(tmp_path / "run"), folder / "0.bin")
    assert np.fromfile(tmp_path / "sent/sequences/11/predictions/0.label", "u4").tolist() == codes.tolist()


@pytest.fixture
def vgg(tmp_path, monkeypatch):
    """The layers of a narrow VGG-19, whose file lies in PyTorch's cache in MatConvNet's layout. None is a pooling."""
    random, layers, entries, inputs = np.random.default_rng(0), [], [], 3
    for count in (2, 2, 4, 4, 4):
        for _ in range(count):
            weights = np.empty((1, 2), object)
            weights[0, 0], weights[0, 1] = (
                random.normal(0.02, 0.2, x).astype("f4") for x in [(3, 3, inputs, 4), (4, 1)]
            )
            layers.append(weights[0])
            entries += [{"name": "conv", "type": "conv", "weights": weights}, {"name": "relu", "type": "relu"}]
            inputs = 4
        layers.append(None)
        entries.append({"name": "pool", "type": "pool"})
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    (tmp_path / "checkpoints").mkdir()
    savemat(tmp_path / "checkpoints/imagenet-vgg-verydeep-19.mat", {"layers": np.array([entries], object)})
    yield layers
    _perceptual._convolutions.cache_clear()


def exact_perceptual_loss(layers, rendered, truth):
    """In float64, for two images of `[3, rows, columns]`."""
    x = 255 * np.stack([rendered, truth]).transpose(0, 2, 3, 1).astype("f8") - [123.68, 116.779, 103.939]
    distances = [np.abs(x[0] - x[1]).mean()]
    for layer in layers[:-1]:
        if layer is None:
            x = (x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]) / 4
            continue
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
        x = np.maximum(np.einsum("nyxcij,ijco->nyxo", windows, layer[0]) + layer[1][:, 0], 0)
        distances.append(np.abs(x[0] - x[1]).mean())
    assert distances[14] > 0
    return np.dot(np.take(distances, [0, 2, 4, 6, 10, 14]), [1, 1 / 2.6, 1 / 4.8, 1 / 3.7, 1 / 5.6, 10 / 1.5]) / 255


def test_the_papers_loss_is_the_squared_error_and_half_the_perceptual_one(vgg):
    examples = models.Examples("views", preset="paper", **SMALL["views"] | {"image_width": 32, "mlp_width": 16})
    network, batch = examples.network(), examples[0]
    (views,) = batch.groups
    pairs = zip(views.render(network).numpy(force=True), views.truth.numpy() / 255, strict=True)
    exact = np.mean([np.square(x - y).mean() + 0.5 * exact_perceptual_loss(vgg, x, y) for x, y in pairs])
    loss = examples.loss(network, batch)
    loss.backward()
    assert loss.item() == pytest.approx(exact, rel=1e-5) and network.embed.weight.grad.abs().sum() > 0


def test_lpips_is_among_the_scores_where_its_package_is(tmp_path, monkeypatch, capfd):
    class Lpips(torch.nn.Module):
        """Scores an image by its truth's brightness."""

        def __init__(self, net, verbose):
            super().__init__()
            assert net == "alex"

        def forward(self, rendered, truth, normalize):
            assert normalize and rendered.shape == truth.shape and 0 <= rendered.min() <= rendered.max() <= 1
            return truth.mean((1, 2, 3), keepdim=True)

    for clip in ("train/a", "test/b"):
        for at in range(28):
            png(tmp_path / f"re10k/{clip}/{at}.png", np.full((32, 48, 3), 5 * at, "u1"))
        lines = (f"\n{at} 0.5 0.75 0.5 0.5 0 0 1 0 0 {-at / 10} 0 1 0 0 0 0 1 0" for at in range(28))
        (tmp_path / f"re10k/{clip}.txt").write_text("https://video" + "".join(lines))
    (tmp_path / "index.json").write_text('{"b": {"context": [0, 20], "target": [4, 8]}}')
    package = types.ModuleType("lpips")
    package.LPIPS, package.__spec__ = Lpips, importlib.machinery.ModuleSpec("lpips", None)
    monkeypatch.setitem(sys.modules, "lpips", package)
    data = tmp_path / "re10k", tmp_path / "index.json"
    in_pytorch("views", *data, "--benchmark", "realestate10k", *settings(tmp_path, "views", image_width=32))
    metrics = json.loads(capfd.readouterr().out)["metrics"]
    assert metrics["lpips"] == pytest.approx(30 / 255) and models.evaluate(models.load(tmp_path / "run")) == metrics
    scoring.main([str(tmp_path / "run"), "--save", str(tmp_path / "images"), "--device", "cpu"])
    assert "LPIPS" in capfd.readouterr().out
    monkeypatch.setitem(sys.modules, "lpips", None)
    assert "lpips" not in models.evaluate(models.load(tmp_path / "run"))
