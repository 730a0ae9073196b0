//! What is known of a task before any data is read.

use std::path::{Path, PathBuf};

use geoattn_data::Split;
use toml::Table;

use crate::benchmarks;
use crate::error::{Result, unsuitable};
use crate::metrics::{Evaluation, Metrics, Score};
use crate::settings::{Reading, Settings, table_of};

/// The most weights in a network's blocks. LVSM's largest model has a third as many.
const MOST_WEIGHTS: usize = 500_000_000;

/// The settings that every task has.
const COMMON: [&str; 9] =
    ["seed", "steps", "batch", "optimiser", "learning_rate", "weight_decay", "augment", "validation", "benchmark"];

/// The kind of network that a task has, with the settings that all of that kind share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Blocks over ever coarser cells of points, which predict classes.
    Points,
    /// Layers of one width over the patches of posed images.
    Images,
}

/// The files of a data set, or why they could not be found.
pub(crate) type Files = std::result::Result<Vec<PathBuf>, geoattn_data::Error>;

/// A task's names, settings and scores.
pub struct Profile {
    /// The task's name on the command line and in a config.
    pub name: &'static str,
    pub family: Family,
    /// What the task's data is made of, such as "scan".
    pub item: &'static str,
    /// What the task gives a result for, such as "point".
    pub target: &'static str,
    /// The task's settings, beyond those of every task and those of its family.
    pub settings: &'static [&'static str],
    /// The fields of [`Reading`] that the task heeds, as the program's flags spell them.
    pub reading: &'static [&'static str],
    /// The task's main scores, in the order of [`Metrics::main`].
    pub scores: &'static [Score],
    /// Why data may leave the task nothing to score.
    pub unscorable: &'static str,
    pub defaults: fn() -> Settings,
    /// The defaults for the paper's model, where that is the same for all of the task's benchmarks.
    pub paper: Option<fn() -> Settings>,
    /// Refuses settings that are each within their range, but do not suit the task.
    pub check: fn(&Settings) -> Result<()>,
    /// The files of a split under a path that an output could replace. Calibrations and tables are not among them, since
    /// no output has their names.
    pub files: fn(&Path, Split, &Reading) -> Files,
}

impl Profile {
    fn setting_names(&self) -> Vec<&'static str> {
        let shared = match self.family {
            Family::Points => &["balance", "smoothing", "attention", "rotary", "mask", "widths", "blocks", "tol"][..],
            Family::Images => &["encoding", "width", "layers", "heads", "expansion", "anchors", "image_width"],
        };
        [&COMMON[..], shared, self.settings].concat()
    }

    /// Refuses a name in a `table` of settings that the task would not read.
    pub(crate) fn check_names(&self, table: &Table) -> Result<()> {
        let names = self.setting_names();
        table.keys().find(|name| !names.contains(&name.as_str())).map_or(Ok(()), |name| {
            let (name, task) = (name.escape_debug(), self.name);
            Err(unsuitable!("`{name}` is not a setting of {task}, which has {}", names.join(", ")))
        })
    }

    /// The `settings` that the task reads and that are set.
    pub fn table_of(&self, settings: &Settings) -> Table {
        let names = self.setting_names();
        table_of(settings).into_iter().filter(|(name, _)| names.contains(&name.as_str())).collect()
    }

    /// Refuses settings that are out of range, that make too large a network, or that do not suit the task.
    pub(crate) fn check_settings(&self, settings: &Settings) -> Result<()> {
        settings.check_ranges()?;
        benchmarks::check(self.name, settings)?;
        let weights = self.least_weights(settings);
        if weights > MOST_WEIGHTS {
            let names = match self.family {
                Family::Points => "`widths` or `blocks`",
                Family::Images => "`width`, `layers` or `expansion`",
            };
            let millions = weights / 1_000_000;
            return Err(unsuitable!("the blocks have {millions} million weights; expected at most 500. Lower {names}"));
        }
        (self.check)(settings)
    }

    /// The number of weights in one attention and one MLP for each block, which are most of a large network's.
    pub(crate) fn least_weights(&self, settings: &Settings) -> usize {
        let Settings { widths, blocks, layers, width, .. } = settings;
        match self.family {
            Family::Points => widths.iter().zip(blocks).map(|(width, count)| count * 12 * width * width).sum(),
            Family::Images => layers * (4 * width + 2 * settings.hidden_width()) * width,
        }
    }

    /// The scores with their warnings, or an error that says why there are none.
    pub(crate) fn evaluation(&self, metrics: Option<Metrics>, warnings: Vec<String>) -> Result<Evaluation> {
        Ok(Evaluation {
            metrics: metrics.ok_or_else(|| unsuitable!("nothing to score: {}", self.unscorable))?,
            warnings,
        })
    }
}
