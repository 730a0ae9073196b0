//! The tasks, and what each supplies to training and scoring.

use std::path::PathBuf;

use burn::tensor::Device;
use geoattn_data::Split;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::network::{Lesson, Network};
use crate::settings::{Reading, Settings};
use crate::{classify, detect, rgbd, segment, stereo, views};

/// What a model learns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Task {
    /// A class for each point of a scan.
    Segment,
    /// A class for a whole shape.
    Classify,
    /// A class for each pixel of an image with depth.
    Rgbd,
    /// The image of a camera, from those of others.
    Views,
    /// The depth of one view, from two.
    Stereo,
    /// Boxes and tracks in 3D, from a vehicle's cameras.
    Detect,
}

/// One of a task's main scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Score {
    /// In JSON and in `metrics.csv`.
    pub key: &'static str,
    /// For people.
    pub title: &'static str,
    /// Empty if it has none.
    pub unit: &'static str,
    /// How many are worth showing.
    pub decimals: usize,
}

impl std::fmt::Display for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Task {
    /// The scores that a [`History`](crate::History) follows, in the order of [`Metrics::main`].
    pub fn scores(self) -> Vec<Score> {
        let all: &[_] = match self {
            Self::Views => &[("psnr", "PSNR", "dB", 2), ("ssim", "SSIM", "", 3)],
            Self::Stereo => {
                &[("epe", "end-point error", "px", 2), ("abs_rel", "Abs Rel", "", 4), ("rmse", "RMSE", "m", 3)]
            }
            Self::Detect => &[("map", "mAP", "%", 1), ("nds", "NDS", "%", 1), ("amota", "AMOTA", "%", 1)],
            _ => &[
                ("miou", "mIoU", "%", 1),
                ("mean_accuracy", "mean accuracy", "%", 1),
                ("accuracy", "overall accuracy", "%", 1),
            ],
        };
        all.iter().map(|&(key, title, unit, decimals)| Score { key, title, unit, decimals }).collect()
    }

    /// Whether it gives each point, shape or pixel a class.
    pub fn has_classes(self) -> bool {
        matches!(self, Self::Segment | Self::Classify | Self::Rgbd)
    }

    pub(crate) fn recipe(self) -> &'static dyn Recipe {
        match self {
            Self::Segment => &segment::Segment,
            Self::Classify => &classify::Classify,
            Self::Rgbd => &rgbd::Rgbd,
            Self::Views => &views::Views,
            Self::Stereo => &stereo::Stereo,
            Self::Detect => &detect::Detect,
        }
    }
}

pub(crate) type Random = rand_chacha::ChaCha8Rng;

/// The numbers of one purpose, which no other draws on. A resumed run so needs no generator's state.
pub(crate) fn random(seed: u32, purpose: u64) -> Random {
    let mut random = Random::seed_from_u64(seed.into());
    random.set_stream(purpose);
    random
}

/// The seeds of a split's `count` procedural scenes. The two splits share none.
pub(crate) fn seeds(split: Split, count: u64) -> std::ops::Range<u64> {
    let first = if split == Split::Train { 0 } else { 1 << 32 };
    first..first + count
}

/// Whether an item is held out. They are spread evenly, whatever the seed.
pub(crate) fn is_held_out(item: usize, share: f64) -> bool {
    ((item + 1) as f64 * share) as usize > (item as f64 * share) as usize
}

pub(crate) trait Recipe: Sync {
    fn defaults(&self) -> Settings;

    /// The paper's model, where it states one.
    fn paper(&self) -> Option<Settings> {
        None
    }

    /// Those that not every task has.
    fn own_settings(&self) -> Vec<&'static str>;

    /// Reads the training data, and completes `config` from it.
    fn survey(&self, config: &mut Config, warnings: &mut Vec<String>) -> Result<Box<dyn Examples>>;

    /// Its matrices are yet to be drawn from the seed.
    fn network(&self, config: &Config, device: &Device) -> Result<Network>;

    /// Without `paths`, on procedural scenes that training has not seen.
    fn score(
        &self,
        model: Model,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>>;
}

/// A task's training data.
pub(crate) trait Examples: Sync {
    /// A batch with one random example for each generator, augmented.
    fn lesson(&self, randoms: Vec<Random>) -> Result<Lesson>;

    /// On the part that is held out, if there is one.
    fn validate(&self, model: Model) -> Result<Option<Metrics>>;
}

#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    pub config: &'a Config,
    pub network: &'a Network,
}

/// What `find` gives for each path, end to end.
pub(crate) fn gather<T>(
    paths: &[PathBuf],
    find: impl Fn(&PathBuf) -> std::result::Result<Vec<T>, geoattn_data::Error>,
) -> Result<Vec<T>> {
    paths.iter().try_fold(Vec::new(), |mut all, path| {
        all.extend(find(path)?);
        Ok(all)
    })
}
