"""What OpenCV, scikit-image and nuscenes-devkit make of the same files as the multi-view models."""

import re
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from nuscenes import NuScenes
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.tracking.evaluate import TrackingEval
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

Image = Any


def read(path: Path) -> Image:
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def shrink(path: Path, side: int) -> None:
    cv2.imwrite(str(path), cv2.resize(read(path), (side, side), interpolation=cv2.INTER_AREA))


def image_scores(image: Path, truth: Path) -> list[float]:
    pair = read(truth), read(image)
    ssim = structural_similarity(*pair, gaussian_weights=True, use_sample_covariance=False, channel_axis=2)
    return [peak_signal_noise_ratio(*pair), ssim]


def middlebury(scene: Path) -> tuple[list[Image], Image, int]:
    """The two images, the true disparities with infinity where they are unknown, and how many to search."""
    if (scene / "calib.txt").exists():
        (count,) = re.findall(r"ndisp\s*=\s*(\d+)", (scene / "calib.txt").read_text())
        # OpenCV divides by the header's scale, of which Middlebury means only the sign.
        scale = abs(float((scene / "disp0GT.pfm").read_bytes().split(maxsplit=4)[3]))
        return [read(scene / f"im{at}.png") for at in (0, 1)], scale * read(scene / "disp0GT.pfm"), int(count)
    # These are a third of the size that the stored disparities are for.
    truth = cv2.imread(str(scene / "disp1.png"), cv2.IMREAD_GRAYSCALE)
    return [read(scene / f"view{at}.png") for at in (1, 5)], np.where(truth > 0, truth / 3, np.inf), 85


def matched(images: list[Image], count: int, block: int, is_global: bool) -> Image:
    """Disparities by the block matcher or the semi-global one. A hole takes the further of its row's neighbours."""
    count = -(-count // 16) * 16
    if is_global:
        penalties = {"P1": 24 * block**2, "P2": 96 * block**2}
        matcher = cv2.StereoSGBM_create(0, count, block, **penalties, disp12MaxDiff=1, uniquenessRatio=10)
    else:
        matcher, images = (
            cv2.StereoBM_create(count, block),
            [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in images],
        )
        matcher.setDisp12MaxDiff(1)
    matcher.setSpeckleWindowSize(100)
    matcher.setSpeckleRange(2 if is_global else 32)
    # Without a margin, neither gives anything for the first `count` columns.
    padded = (cv2.copyMakeBorder(image, block, block, count + block, block, cv2.BORDER_REPLICATE) for image in images)
    found = matcher.compute(*padded)[block:-block, count + block : -block] / 16

    def carried(rows: Image) -> Image:
        last = np.maximum.accumulate(np.where(rows >= 0, np.arange(rows.shape[1]), 0), axis=1)
        return np.take_along_axis(np.where(rows >= 0, rows, np.inf), last, axis=1)

    return np.nan_to_num(np.minimum(carried(found), carried(found[:, ::-1])[:, ::-1]), posinf=count / 2)


def disparity_errors(found: Image, truth: Image) -> list[float]:
    """The mean, and the percentage over 2, of all pixels whose truth is known."""
    errors = np.abs(found - truth)[np.isfinite(truth)]
    return [errors.mean(), 100 * (errors > 2).mean()]


def devkit_scores(drives: Path, found: Path) -> list[float]:
    """mAP, NDS and AMOTA in percent, and the five errors."""
    version, split = "v1.0-synthetic", "synthetic_val"
    with tempfile.TemporaryDirectory() as out:
        tables, config = NuScenes(version, str(drives), verbose=False), config_factory("detection_cvpr_2019")
        boxes = DetectionEval(tables, config, str(found / "detections.json"), split, out, verbose=False).evaluate()[0]
        config = config_factory("tracking_nips_2019")
        tracks = TrackingEval(config, str(found / "tracks.json"), split, out, version, str(drives), False).evaluate()[0]
    return [100 * boxes.mean_ap, 100 * boxes.nd_score, 100 * tracks.compute_metric("amota"), *boxes.tp_errors.values()]
