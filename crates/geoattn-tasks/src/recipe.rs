//! What a task supplies to a trainer, and what it asks of a network.

use std::ops::Range;
use std::path::PathBuf;

use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::metrics::{Evaluation, Metrics};
use crate::profile::Profile;
use crate::random::{Random, random};
use crate::settings::Reading;

/// A trained network in any framework, with the config that it was trained under.
pub struct Model<'a, Input, Output> {
    pub config: &'a Config,
    /// The network's forward pass. Several threads may call it at once.
    pub network: &'a (dyn Fn(&Input) -> Result<Output> + Sync),
}

impl<Input, Output> Clone for Model<'_, Input, Output> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Input, Output> Copy for Model<'_, Input, Output> {}

/// A task. A value of the type holds the task's training data.
pub trait Recipe: Sized + Send + Sync {
    const PROFILE: &Profile;

    /// One step's examples, with their targets.
    type Batch: Send + Sync;
    /// What the network is given for one prediction.
    type Input;
    /// What the network makes of an input.
    type Output;

    /// Reads the training data, and completes `config` from it.
    fn survey(config: &mut Config, warnings: &mut Vec<String>) -> Result<Self>;

    /// What the survey found that took long, and that the config does not hold.
    fn notes(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The same training data in another process, from the complete config and the [`notes`](Self::notes).
    fn reopen(config: &Config, _notes: &[u8]) -> Result<Self> {
        survey_again(config)
    }

    /// A batch with one random example for each generator, augmented.
    fn batch(&self, randoms: Vec<Random>) -> Result<Self::Batch>;

    /// Scores a model on the part of the training data that is held out. `None` if no part is.
    fn validate(&self, model: Model<Self::Input, Self::Output>) -> Result<Option<Metrics>>;

    /// Scores a model on the data at `paths`, or without any on procedural scenes that training has not seen.
    fn score(
        model: Model<Self::Input, Self::Output>,
        paths: &[PathBuf],
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Metrics>>;
}

/// A batch of some of a run's examples, which count from 0 through all its steps. Each follows from the seed and its
/// number alone, so any process can make any.
pub fn batch_of_draws<T: Recipe>(data: &T, config: &Config, draws: Range<usize>) -> Result<T::Batch> {
    data.batch(draws.map(|draw| random(config.settings.seed, draw as u64)).collect())
}

/// The batch of a step, counted from 0.
pub fn batch_of_step<T: Recipe>(data: &T, config: &Config, step: usize) -> Result<T::Batch> {
    batch_of_draws(data, config, step * config.settings.batch..(step + 1) * config.settings.batch)
}

/// Reads the training data of a recorded run again, and refuses it if it has changed.
pub(crate) fn survey_again<T: Recipe>(config: &Config) -> Result<T> {
    let mut again = config.clone();
    let data = T::survey(&mut again, &mut Vec::new())?;
    // Procedural scenes may differ in their last bits from one system or release to another.
    if let Some(first) = config.data.first().filter(|_| again.found.digest != config.found.digest) {
        return Err(unsuitable!("{}: the data is not what the run was started on", first.display()));
    }
    Ok(data)
}

/// Scores a model on the data at `paths`. Without any, a run of procedural data gets new scenes, that of a benchmark
/// its official split, and any other its own validation data.
pub fn evaluate<T: Recipe>(
    model: Model<T::Input, T::Output>,
    paths: &[PathBuf],
    reading: &Reading,
) -> Result<Evaluation> {
    let (config, mut warnings) = (model.config, Vec::new());
    if paths.is_empty() {
        reading.check_without_data(&config.data, &config.reading)?;
    }
    let metrics = if paths.is_empty() && config.benchmark().is_some() {
        T::score(model, &config.data, &config.reading, &mut warnings)?
    } else if paths.is_empty() && !config.data.is_empty() {
        warnings.push("no data was named, so these are the scores on the run's own validation data".into());
        survey_again::<T>(config)?.validate(model)?
    } else {
        T::score(model, paths, reading, &mut warnings)?
    };
    let by_rules = |metrics: Metrics| match config.benchmark() {
        Some(benchmark) => metrics.by_rules_of(benchmark, config.settings.fold),
        None => metrics,
    };
    T::PROFILE.evaluation(metrics.map(by_rules), warnings)
}

/// Warns if any of the `scored` files are among those that training found. Files that are gone are not.
pub(crate) fn warn_of_seen(scored: Vec<PathBuf>, trained: Vec<PathBuf>, warnings: &mut Vec<String>) {
    let trained: std::collections::HashSet<_> =
        trained.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
    if let Some(seen) = scored.into_iter().find(|path| path.canonicalize().is_ok_and(|path| trained.contains(&path))) {
        warnings.push(format!("the run was trained on {}, so these scores are too high", seen.display()));
    }
}
