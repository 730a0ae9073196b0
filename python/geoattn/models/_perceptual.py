"""Two measures of images that need pretrained networks: the loss that LVSM and URoPE train with, and LPIPS."""

import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

# The loss's weights suit MatConvNet's VGG-19, whose features are on another scale than torchvision's.
_VGG_ADDRESS = "https://www.vlfeat.org/matconvnet/models/imagenet-vgg-verydeep-19.mat"
_VGG_MEAN = 123.68, 116.779, 103.939

# For each of VGG-19's stages, its convolutions up to the last that is needed, and the weight of the second's features.
_STAGES = (2, 1 / 2.6), (2, 1 / 4.8), (4, 1 / 3.7), (4, 1 / 5.6), (2, 10 / 1.5)

# The least side of an image that is left with a pixel after VGG-19's poolings, and after AlexNet's.
_LEAST_VGG_SIDE = 16
_LEAST_ALEXNET_SIDE = 31


@cache
def _convolutions(device: torch.device) -> list[list[tuple[Tensor, Tensor]]]:
    """The kernels and biases of each stage. The file is fetched once, into PyTorch's cache."""
    file = Path(torch.hub.get_dir(), "checkpoints", _VGG_ADDRESS.rpartition("/")[2])
    try:
        from scipy.io import loadmat

        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(_VGG_ADDRESS, str(file))
    except (ImportError, OSError) as error:
        needs = f"`perceptual` needs SciPy, and {_VGG_ADDRESS} as {file}"
        raise ValueError(f"{needs}: {error}. With `perceptual = 0` it needs neither") from None
    layers, stages, first = loadmat(file)["layers"][0], [], 0
    for count, _ in _STAGES:
        # Each convolution has a ReLU after it, and each stage a pooling.
        arrays = (layer[0, 0][2][0] for layer in layers[first : first + 2 * count : 2])
        tensors = ((torch.tensor(kernel).permute(3, 2, 0, 1), torch.tensor(bias).flatten()) for kernel, bias in arrays)
        stages.append([(kernel.contiguous().to(device), bias.to(device)) for kernel, bias in tensors])
        first += 2 * count + 1
    return stages


def _features(images: Tensor) -> list[Tensor]:
    """The colours less their mean, and what the second convolution of each stage makes of them."""
    x = 255 * images - images.new_tensor(_VGG_MEAN)[:, None, None]
    found = [x]
    for at, stage in enumerate(_convolutions(images.device)):
        x = avg_pool2d(x, 2) if at else x
        for place, (kernel, bias) in enumerate(stage):
            x = conv2d(x, kernel, bias, padding=1).relu()
            if place == 1:
                found.append(x)
    return found


def perceptual_loss(rendered: Tensor, truth: Tensor) -> Tensor:
    """Each image's weighted L1 distance from the truth in colours and in features. Both are `[B, 3, rows, columns]`."""
    if min(rendered.shape[2:]) < _LEAST_VGG_SIDE:
        raise ValueError(f"`perceptual` needs images of {_LEAST_VGG_SIDE} pixels a side; raise `image_width`")
    pairs = zip(_features(rendered), _features(truth), strict=True)
    distances = torch.stack([(ours.float() - theirs.float()).abs().mean((1, 2, 3)) for ours, theirs in pairs], 1)
    return (distances * distances.new_tensor([1, *(weight for _, weight in _STAGES)])).sum(1) / 255


class Lpips:
    """The mean LPIPS of rendered images, with AlexNet as in URoPE's code. Without the package `lpips` it has none."""

    def __init__(self, device: torch.device) -> None:
        self._network: torch.nn.Module | None = None
        self._scores: list[float] = []
        if find_spec("lpips") is None:
            return
        try:
            import lpips

            self._network = lpips.LPIPS(net="alex", verbose=False).to(device)
        except (ImportError, OSError) as error:
            warnings.warn(f"there is no LPIPS, as its network could not be loaded: {error}", stacklevel=2)

    def add(self, rendered: Tensor, truth: Tensor) -> None:
        """Scores `[B, 3, rows, columns]` from 0 to 1, rounded to the bytes that the other scores see."""
        if min(rendered.shape[2:]) < _LEAST_ALEXNET_SIDE:
            self._network, self._scores = None, []
        if self._network is not None:
            rounded = (255 * rendered.float().clamp(0, 1)).round() / 255
            self._scores += self._network(rounded, truth, normalize=True).flatten().tolist()

    def mean(self) -> float | None:
        return sum(self._scores) / len(self._scores) if self._scores else None
