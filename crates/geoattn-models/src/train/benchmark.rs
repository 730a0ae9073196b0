//! Steps on one fixed batch, for the benchmark that times the same network in PyTorch.

use std::path::PathBuf;

use geoattn_burn::Weights;
use geoattn_tasks::config::Config;
use geoattn_tasks::points::{Batch, class_weights};
use geoattn_tasks::recipe::{Recipe, batch_of_step};
use geoattn_tasks::run::{Checkpoint, Request};
use geoattn_tasks::segment::Segment;
use geoattn_tasks::{Overrides, Result, Task};
use ndarray::Array1;

use super::learner::{Learner, first_weights};

/// A new network for `segment`, and the first batch of its training.
pub struct StepBenchmark {
    config: Config,
    learner: Learner<Segment>,
    batch: Batch,
}

impl StepBenchmark {
    /// Starts a training on the scans in `data`, with the defaults for scans from the ground and without a run folder.
    pub fn new(data: Vec<PathBuf>) -> Result<Self> {
        let overrides = Overrides::default().set("airborne", false);
        let mut config = Request { data, overrides, ..Request::new(Task::Segment, PathBuf::new()) }.fresh_config()?;
        let scans = Segment::survey(&mut config, &mut Vec::new())?;
        let state = Checkpoint::new(first_weights::<Segment>(&config)?, config.settings.steps);
        Ok(Self { learner: Learner::new(&config, state)?, batch: batch_of_step(&scans, &config, 0)?, config })
    }

    /// The weights and the batch. Targets that are left out are −1.
    pub fn arrays(&self) -> Weights {
        let list = |values: Vec<f32>| Array1::from(values).into_dyn();
        let counts = |values: &[usize]| list(values.iter().map(|&x| x as f32).collect());
        let targets = self.batch.targets.iter().map(|target| target.map_or(-1.0, f32::from));
        let mut all = self.learner.state.weights.clone();
        all.insert("batch.features".into(), self.batch.features.clone().into_dyn());
        all.insert("batch.targets".into(), list(targets.collect()));
        all.insert("batch.weights".into(), list(class_weights(&self.config)));
        for (at, level) in self.batch.levels.iter().enumerate() {
            let arrays = [
                ("ends", counts(&level.ends)),
                ("offsets", level.offsets.clone().into_dyn()),
                ("positions", level.positions.mapv(|x| x as f32).into_dyn()),
                ("clouds", counts(level.index.offsets())),
            ];
            all.extend(arrays.map(|(name, array)| (format!("batch.{at}.{name}"), array)));
        }
        Weights(all)
    }

    /// Takes a step, and returns the loss before it.
    pub fn step(&mut self) -> Result<f32> {
        rayon::scope(|_| self.learner.step(&self.config, &self.batch))?;
        Ok(*self.learner.state.history.losses.last().expect("a step was taken"))
    }
}
