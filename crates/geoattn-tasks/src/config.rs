//! All that a run's task needs beside the network's weights. The run folder keeps it in `config.toml`.
//!
//! Runs of every format must load for ever. A new setting needs the value that they imply, and a change to a network's
//! inputs or constants needs a new [`FORMAT`] beside the old behaviour. The tests of `geoattn-models` hold runs of each.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::benchmarks::{self, Benchmark};
use crate::classes::Class;
use crate::error::{Result, unsuitable};
use crate::settings::{Reading, Settings};

/// The format of the runs that this release starts.
pub const FORMAT: i64 = 3;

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
    /// The settings of a new run that the user has chosen. The task's survey may fit the others to the data.
    #[serde(skip)]
    pub given: BTreeSet<String>,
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
    /// The points a square metre of the densest airborne scan.
    pub density: Option<f64>,
    /// The code of the class that is the ground of airborne scans.
    pub ground: Option<i64>,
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

    /// Refuses a process that finds another `count` of training items than the survey did.
    pub(crate) fn check_items(&self, count: usize) -> Result<()> {
        match (self.data.first(), self.found.items) {
            (Some(first), items) if items != count => {
                Err(unsuitable!("{}: this process finds {count} of the run's {items} items", first.display()))
            }
            _ => Ok(()),
        }
    }

    /// Whether the run takes its scans to be from the air. Runs before format 3 do not.
    pub fn is_airborne(&self) -> bool {
        self.settings.airborne == Some(true)
    }

    /// The benchmark whose rules the run follows.
    pub fn benchmark(&self) -> Option<&'static Benchmark> {
        benchmarks::named(self.settings.benchmark.as_deref()?)
    }

    /// A warning if the run's benchmark scores another number of items of this kind than were `found`.
    pub(crate) fn size_warning(&self, found: usize, item: &str) -> Option<String> {
        let benchmark = self.benchmark()?;
        let of_fold = self.settings.fold.map(|fold| benchmark.folds[fold - 1].scored);
        benchmark.size_warning(found, of_fold.or(benchmark.scored), item)
    }

    /// The places of those of the run's classes that have one of these `codes`.
    pub(crate) fn classes_among(&self, codes: &[i64]) -> Vec<u16> {
        self.found.classes.iter().zip(0..).filter_map(|(class, at)| codes.contains(&class.code).then_some(at)).collect()
    }

    /// For each target of a batch, the classes that it allows: each class alone, and then the sets in the `meanings`.
    pub fn choices(&self) -> Vec<Vec<u16>> {
        let meanings = self.settings.meanings.iter().flat_map(|files| files.values()).flat_map(|table| table.values());
        let sets = BTreeSet::from_iter(meanings.map(|codes| self.classes_among(codes)).filter(|set| set.len() > 1));
        (0..self.found.classes.len() as u16).map(|class| vec![class]).chain(sets).collect()
    }

    /// The map from a user's code to the place of its class among the run's.
    pub(crate) fn targets(&self) -> impl Fn(i64) -> Option<u16> + Sync + use<> {
        let places: rustc_hash::FxHashMap<_, _> = self.found.classes.iter().map(|class| class.code).zip(0..).collect();
        move |code| places.get(&code).copied()
    }
}
