//! All that a run's task needs beside the network's weights. The run folder keeps it in `config.toml`.
//!
//! Runs of every format must load for ever. A new setting needs the value that they imply, and a change to a network's
//! inputs or constants needs a new [`FORMAT`] beside the old behaviour. The tests of `geoattn-models` hold runs of each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::error::{Result, unsuitable};
use crate::settings::{Reading, Settings};

/// The format of the runs that this release starts.
pub const FORMAT: i64 = 2;

/// A run's data, its settings, and what training found in the data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The [`FORMAT`] of the release that started the run. Resuming does not change it.
    pub format: i64,
    /// The absolute paths of the training data. Without any, it is procedural.
    pub data: Vec<PathBuf>,
    pub reading: Reading,
    pub settings: Settings,
    pub found: Found,
}

/// What the training data showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Found {
    /// The number of scans, shapes, frames, rigs, pairs or drives. It is 0 for procedural ones without end.
    pub items: usize,
    /// A hash of the labels and the geometry. A resumed run refuses data with another.
    pub digest: String,
    /// The median distance from a point to the nearest other, or the median width of a patch, in metres.
    pub spacing: Option<f64>,
    /// The metres in a unit of x and y, where a training scan stated another unit than the metre.
    pub unit: Option<f64>,
    /// The median depth, in metres.
    pub depth: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Class>,
}

/// An attribute of the points that serves as a feature, with the mean and deviation of each of its columns in training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attribute {
    pub name: String,
    pub mean: Vec<f64>,
    pub deviation: Vec<f64>,
}

impl Attribute {
    /// The number of the attribute's columns.
    pub fn width(&self) -> usize {
        self.mean.len()
    }
}

impl Config {
    /// Unwraps a value that training always records under this `name`.
    pub fn recorded<T: Copy>(value: Option<T>, name: &str) -> Result<T> {
        value.ok_or_else(|| unsuitable!("the run's config.toml has no `{name}`"))
    }

    /// The map from a user's code to the place of its class among the run's.
    pub(crate) fn targets(&self) -> impl Fn(i64) -> Option<u16> + Sync + use<> {
        let places: rustc_hash::FxHashMap<_, _> = self.found.classes.iter().map(|class| class.code).zip(0..).collect();
        move |code| places.get(&code).copied()
    }
}
