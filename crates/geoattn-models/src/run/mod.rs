//! A finished run, opened to score data or to label it.

mod sources;
mod weights;

use std::path::{Path, PathBuf};

use burn::tensor::Device;

use crate::config::Config;
use crate::error::{Result, in_file, unsuitable};
use crate::network::Network;
use crate::task::Model;
use crate::{Class, Metrics, Reading, Task};
pub use sources::training_files;
pub(crate) use weights::{read_weights, weights_file};

pub(crate) const WEIGHTS: &str = "weights.safetensors";

/// A trained model.
#[derive(Debug)]
pub struct Run {
    pub(crate) config: Config,
    network: Network,
}

/// How a [`Run`] did on labelled data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// The scores.
    pub metrics: Metrics,
    /// What may make them mislead.
    pub warnings: Vec<String>,
}

impl Evaluation {
    pub(crate) fn of(task: Task, metrics: Option<Metrics>, warnings: Vec<String>) -> Result<Self> {
        let cause = match task {
            Task::Views => "none of the data's frames is held out",
            Task::Stereo => "the data holds no true depth within its range",
            _ => "the data holds no label of the run's classes",
        };
        Ok(Self { metrics: metrics.ok_or_else(|| unsuitable!("nothing to score: {cause}"))?, warnings })
    }
}

impl Run {
    /// Opens the folder that a [`Training`](crate::Training) has finished.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let (config, path) = (Config::read(folder)?, &folder.join(WEIGHTS));
        if !path.exists() {
            return Err(unsuitable!("{}: its training has not finished; resume it", folder.display()));
        }
        let weights = read_weights(path, &config)?;
        let network = config.task.recipe().network(&config, &Device::flex())?;
        Ok(Self { network: network.load(&weights).map_err(in_file(path))?, config })
    }

    /// What it has learned to do.
    pub fn task(&self) -> Task {
        self.config.task
    }

    /// The classes that it tells apart, if its task [has any](Task::has_classes).
    pub fn classes(&self) -> &[Class] {
        &self.config.found.classes
    }

    pub(crate) fn model(&self, task: Task) -> Result<Model<'_>> {
        match self.task() {
            trained if trained == task => Ok(Model { config: &self.config, network: &self.network }),
            trained => Err(unsuitable!("the run's task is {trained}; expected {task}")),
        }
    }

    /// Scores it on labelled files or folders. Of a folder with splits, that is `val` or else `test`.
    ///
    /// Without any, a run of procedural data gets new scenes, and any other its own validation data.
    pub fn evaluate(&self, data: &[PathBuf], reading: &Reading) -> Result<Evaluation> {
        let (recipe, model, mut warnings) = (self.task().recipe(), self.model(self.task())?, Vec::new());
        if data.is_empty() {
            reading.check_without_data(&self.config.data, &self.config.reading)?;
        }
        let metrics = if data.is_empty() && !self.config.data.is_empty() {
            warnings.push("no data was named, so these are the scores on the run's own validation data".into());
            crate::train::same_examples(&self.config)?.validate(model)?
        } else {
            recipe.score(model, data, reading, &mut warnings)?
        };
        Evaluation::of(self.task(), metrics, warnings)
    }
}

/// Warns if any of the `scored` files are among those that training found. Files that are gone are not.
pub(crate) fn warn_of_seen(scored: Vec<PathBuf>, trained: Vec<PathBuf>, warnings: &mut Vec<String>) {
    let trained: std::collections::HashSet<_> =
        trained.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
    if let Some(seen) = scored.into_iter().find(|path| path.canonicalize().is_ok_and(|path| trained.contains(&path))) {
        warnings.push(format!("the run was trained on {}, so these scores are too high", seen.display()));
    }
}
