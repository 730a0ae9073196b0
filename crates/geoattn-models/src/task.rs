//! The tasks, and what each supplies to training and scoring.

use std::path::PathBuf;

use geoattn_data::Split;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::error::Result;
use crate::metrics::Tally;
use crate::network::{Layout, Network, Sample};
use crate::settings::{Reading, Settings};
use crate::{classify, rgbd, segment};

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
}

impl std::fmt::Display for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Task {
    pub(crate) fn recipe(self) -> &'static dyn Recipe {
        match self {
            Self::Segment => &segment::Segment,
            Self::Classify => &classify::Classify,
            Self::Rgbd => &rgbd::Rgbd,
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

    /// Those of the optional settings that it has.
    fn own_settings(&self) -> &'static [&'static str];

    /// Reads the training data, and completes `config` from it.
    fn survey(&self, config: &mut Config, warnings: &mut Vec<String>) -> Result<Box<dyn Examples>>;

    fn layout(&self, config: &Config) -> Result<Layout>;

    /// Without `paths`, on procedural scenes that training has not seen.
    fn score(&self, model: Model, paths: &[PathBuf], reading: &Reading, warnings: &mut Vec<String>) -> Result<Tally>;
}

/// A task's training data.
pub(crate) trait Examples: Sync {
    /// A random one, augmented.
    fn draw(&self, random: &mut Random) -> Result<Sample>;

    /// On the part that is held out.
    fn validate(&self, model: Model) -> Result<Tally>;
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
