//! A finished run, opened to score data or to label it. Each task's module adds the methods that apply it.

use std::any::Any;
use std::path::{Path, PathBuf};

use burn::tensor::Device;
use geoattn_burn::Weights;
use geoattn_tasks::config::Config;
use geoattn_tasks::recipe::{Model, evaluate};
use geoattn_tasks::run::StoredRun;
use geoattn_tasks::{Class, Error, Evaluation, Reading, Result, Task, in_file, with_recipe};

use crate::network::{Architecture, Network};

/// A trained model.
#[derive(Debug)]
pub struct Run {
    task: Task,
    pub(crate) config: Config,
    /// The [`StoredRun::checksum`].
    pub(crate) checksum: u32,
    /// The task's [`Architecture::Network`].
    network: Box<dyn Any + Send + Sync>,
}

impl Run {
    /// Opens the folder that a [`Training`](crate::Training) has finished. The name `airborne` opens the built-in run
    /// for airborne scans, unless a folder of that name holds a run.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        StoredRun::open(folder.as_ref()).and_then(Self::from_stored)
    }

    fn from_stored(stored: StoredRun) -> Result<Self> {
        with_recipe!(stored.task, T => Self::load::<T>(stored))
    }

    fn load<T: Architecture>(stored: StoredRun) -> Result<Self> {
        let (checksum, StoredRun { task, config, weights, weights_path }) = (stored.checksum(), stored);
        let network = Weights(weights).load(T::Network::new(&config, &Device::flex())?);
        Ok(Self { task, config, checksum, network: Box::new(network.map_err(in_file(&weights_path))?) })
    }

    /// What the run has learned to do.
    pub fn task(&self) -> Task {
        self.task
    }

    /// The classes that the run tells apart, if its task [has any](Task::has_classes).
    pub fn classes(&self) -> &[Class] {
        &self.config.found.classes
    }

    /// Calls `apply` with the run's model, or refuses a run of another task than `T`.
    pub(crate) fn apply<T: Architecture, R>(
        &self,
        apply: impl FnOnce(Model<T::Input, T::Output>) -> Result<R>,
    ) -> Result<R> {
        let (found, expected) = (self.task.profile().name, T::PROFILE.name);
        match self.network.downcast_ref::<T::Network>().filter(|_| found == expected) {
            Some(network) => apply(Model { config: &self.config, network: &|input| network.predict(input) }),
            None => Err(Error::Unsuitable(format!("the run's task is {found}; expected {expected}"))),
        }
    }

    /// Scores the run on labelled files or folders. Of a folder with splits, that is `val` or else `test`.
    ///
    /// Without any, a run of procedural data gets new scenes, that of a benchmark the split which it scores, and any
    /// other its own validation data.
    pub fn evaluate(&self, data: &[PathBuf], reading: &Reading) -> Result<Evaluation> {
        with_recipe!(self.task, T => self.apply::<T, _>(|model| evaluate::<T>(model, data, reading)))
    }
}
