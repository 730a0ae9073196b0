//! The scores that a run can have. Each task works out its own.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::benchmarks::Benchmark;
use crate::classes::Class;
use crate::numbers::mean;

/// How a run did on labelled data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// The run's scores.
    pub metrics: Metrics,
    /// What may make the scores mislead.
    pub warnings: Vec<String>,
}

/// The name and the unit of one of a task's main scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Score {
    /// The score's name in JSON and in `metrics.csv`.
    pub key: &'static str,
    /// The score's name for people.
    pub title: &'static str,
    /// The score's unit, which is empty if it has none.
    pub unit: &'static str,
    /// The number of decimals that are worth showing.
    pub decimals: usize,
}

/// A run's scores, of the kind that its task has.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Metrics {
    /// The scores of `segment`, `classify` and `rgbd`.
    Classes(ClassMetrics),
    /// The scores of `views`.
    Views(ViewMetrics),
    /// The scores of `stereo`.
    Stereo(StereoMetrics),
    /// The scores of `detect`.
    Detect(DetectMetrics),
}

impl Metrics {
    /// The values of [`Task::scores`](crate::Task::scores).
    pub fn main(&self) -> Vec<f64> {
        match self {
            Self::Classes(scores) => vec![scores.miou, scores.mean_accuracy, scores.accuracy],
            Self::Views(scores) => vec![scores.psnr, scores.ssim],
            Self::Stereo(scores) => vec![scores.epe, scores.abs_rel, scores.rmse],
            Self::Detect(scores) => vec![scores.map, scores.nds, scores.amota],
        }
    }

    /// The scores as a `benchmark` averages them over its classes, with its name and the `fold` that they are of.
    pub(crate) fn by_rules_of(mut self, benchmark: &Benchmark, fold: Option<usize>) -> Self {
        if let Self::Classes(scores) = &mut self {
            (scores.benchmark, scores.fold) = (Some(benchmark.name), fold);
            if benchmark.absent_classes_count {
                scores.miou = mean(scores.classes.iter().map(|score| score.iou.unwrap_or(0.0)));
                scores.mean_accuracy = mean(scores.classes.iter().map(|score| score.accuracy.unwrap_or(0.0)));
            }
        }
        self
    }
}

/// The scores of a task with classes, in percent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassMetrics {
    /// The mean intersection over union, over the classes that the data holds or that were predicted.
    pub miou: f64,
    /// The mean accuracy, over the classes that the data holds.
    pub mean_accuracy: f64,
    /// The share of all points, pixels or shapes that got the right class.
    pub accuracy: f64,
    /// The number of points, pixels or shapes that were scored.
    pub scored: u64,
    /// The number that were left out, as their class is not one of the run's.
    pub left_out: u64,
    /// The scores of each of the run's classes.
    pub classes: Vec<ClassScore>,
    /// The benchmark whose rules the scores follow. Those may count every class in the two means.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<&'static str>,
    /// The benchmark's fold that was scored, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fold: Option<usize>,
}

impl ClassMetrics {
    pub(crate) const MAIN: &[Score] = &[
        Score { key: "miou", title: "mIoU", unit: "%", decimals: 1 },
        Score { key: "mean_accuracy", title: "mean accuracy", unit: "%", decimals: 1 },
        Score { key: "accuracy", title: "overall accuracy", unit: "%", decimals: 1 },
    ];
}

/// One class's scores, in percent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassScore {
    /// The class, with its count in the scored data.
    #[serde(flatten)]
    pub class: Class,
    /// Intersection over union. None if the class is neither in the data nor predicted.
    pub iou: Option<f64>,
    /// The share of the class's members that were found. None if the data has none.
    pub accuracy: Option<f64>,
    /// The number of the scored points, pixels or shapes that were given the class.
    pub predicted: u64,
    /// The number of those that are of the class.
    pub correct: u64,
}

/// The scores of `views`: means over the rendered images, at the run's working size.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ViewMetrics {
    /// The mean peak signal-to-noise ratio, in dB. See [`psnr`](crate::psnr).
    pub psnr: f64,
    /// The mean structural similarity. See [`ssim`](crate::ssim).
    pub ssim: f64,
    /// The mean LPIPS. It needs a pretrained network, which only the PyTorch package can run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lpips: Option<f64>,
    /// The PSNR of a copy of the nearest context image.
    pub nearest_psnr: f64,
    /// The PSNR of the mean of the context images.
    pub mean_psnr: f64,
    /// The number of images that were scored.
    pub scored: usize,
}

impl ViewMetrics {
    pub(crate) const MAIN: &[Score] = &[
        Score { key: "psnr", title: "PSNR", unit: "dB", decimals: 2 },
        Score { key: "ssim", title: "SSIM", unit: "", decimals: 3 },
    ];
}

/// The scores of `stereo`: means over the pairs of errors at the images' own size, where the true depth is known.
///
/// A pixel whose depth is outside the range that was searched counts like any other.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StereoMetrics {
    /// The mean error of the depth, as a share of it.
    pub abs_rel: f64,
    /// The mean of the depth's squared error over the depth, in metres.
    pub sq_rel: f64,
    /// The root mean square error of the depth, in metres.
    pub rmse: f64,
    /// The root mean square error of the depth's natural logarithm.
    pub rmse_log: f64,
    /// The end-point error: the mean pixels between the found and the true match. For a rectified pair, that of the disparity.
    pub epe: f64,
    /// The percentage of pixels whose match is off by more than 2.
    pub bad2: f64,
    /// The number of pairs that were scored.
    pub scored: usize,
    /// The scores on each of the data sets that the run's benchmark consists of, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub subsets: BTreeMap<String, Self>,
}

impl StereoMetrics {
    pub(crate) const MAIN: &[Score] = &[
        Score { key: "epe", title: "end-point error", unit: "px", decimals: 2 },
        Score { key: "abs_rel", title: "Abs Rel", unit: "", decimals: 4 },
        Score { key: "rmse", title: "RMSE", unit: "m", decimals: 3 },
    ];
}

/// The scores of `detect`, as nuscenes-devkit computes them. The first three are in percent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DetectMetrics {
    /// The mean average precision, over all ten classes and matches within 0.5, 1, 2 and 4 m.
    pub map: f64,
    /// The nuScenes detection score, which joins mAP and the `errors`.
    pub nds: f64,
    /// The tracking accuracy over 40 recalls, averaged over the tracked classes that the data holds.
    pub amota: f64,
    /// The matches' mean errors: of the place in metres, the size as 1 − IoU, the yaw in radians, the velocity in metres
    /// a second, and the attribute as a share.
    pub errors: [f64; 5],
    /// The number of keyframes that were scored.
    pub scored: usize,
    /// The scores of each of the ten classes.
    pub classes: Vec<ObjectScore>,
}

impl DetectMetrics {
    pub(crate) const MAIN: &[Score] = &[
        Score { key: "map", title: "mAP", unit: "%", decimals: 1 },
        Score { key: "nds", title: "NDS", unit: "%", decimals: 1 },
        Score { key: "amota", title: "AMOTA", unit: "%", decimals: 1 },
    ];
}

/// One class's detection scores, in percent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ObjectScore {
    /// The class's name in [`OBJECT_CLASSES`](geoattn_data::OBJECT_CLASSES).
    pub name: &'static str,
    /// The number of labelled boxes that were scored.
    pub count: usize,
    /// The average precision. It is 0 without labels.
    pub ap: f64,
    /// The tracking accuracy. `None` for a class without labels, or one that is not tracked.
    pub amota: Option<f64>,
}
