//! A task's training data, from which any process can draw any of a run's examples.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use geoattn_tasks::config::Config;
use geoattn_tasks::recipe::{Recipe, batch_of_draws};
use geoattn_tasks::run::{Request, config_text};
use geoattn_tasks::{Overrides, Preset, Result, Task};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::config;
use super::errors::failure;
use super::exchange::{Fields, Given, with_ported};
use super::host::apart;
use crate::{pool, refusal};

/// A [`Recipe`] of any task.
pub trait Data: Send + Sync {
    fn draw(&self, config: &Config, draws: Range<usize>) -> Result<Fields>;
    fn notes(&self) -> Vec<u8>;
}

impl<T: Recipe<Batch: Given>> Data for T {
    fn draw(&self, config: &Config, draws: Range<usize>) -> Result<Fields> {
        batch_of_draws(self, config, draws).map(|batch| batch.fields())
    }

    fn notes(&self) -> Vec<u8> {
        Recipe::notes(self)
    }
}

#[pyclass(frozen, module = "geoattn._core")]
pub struct Examples {
    pub(super) task: Task,
    pub(super) config: Config,
    pub(super) data: Arc<dyn Data>,
}

fn shared(data: impl Data + 'static) -> Arc<dyn Data> {
    Arc::new(data)
}

#[pymethods]
impl Examples {
    /// The examples that another process has surveyed.
    #[new]
    fn new(py: Python, config: &str, notes: &[u8], threads: usize) -> PyResult<Self> {
        let (task, config) = config::read(config)?;
        let data = apart(py, threads, || with_ported!(task, T => T::reopen(&config, notes).map(shared)))?;
        Ok(Self { task, config, data: data.map_err(failure)? })
    }

    /// Reads the data of a new run, and returns its warnings too. `settings` and `reading` are JSON objects.
    #[staticmethod]
    fn survey(
        py: Python,
        task: &str,
        data: Vec<PathBuf>,
        settings: &str,
        reading: &str,
        is_paper: bool,
    ) -> PyResult<(Self, Vec<String>)> {
        let task = Task::ALL
            .iter()
            .map(|&(known, _)| known)
            .find(|known| known.profile().name == task)
            .ok_or_else(|| refusal(format!("`task` is {task:?}; expected segment, classify, rgbd or views")))?;
        let set = |overrides: Overrides, (name, value): (String, _)| overrides.set(&name, value);
        let request = Request {
            data,
            overrides: config::table(settings)?.into_iter().fold(Overrides::default(), set),
            reading: config::reading(task, reading)?,
            preset: is_paper.then_some(Preset::Paper),
            ..Request::new(task, PathBuf::new())
        };
        let (mut config, mut warnings) = (request.fresh_config().map_err(failure)?, Vec::new());
        let data = apart(py, 0, || with_ported!(task, T => T::survey(&mut config, &mut warnings).map(shared)))?;
        Ok((Self { task, config, data: data.map_err(failure)? }, warnings))
    }

    fn config(&self) -> PyResult<String> {
        config_text(self.task, &self.config).map_err(failure)
    }

    fn notes(&self) -> Vec<u8> {
        self.data.notes()
    }

    /// The batch of the examples from number `start` up to `stop`.
    fn draw<'py>(&self, py: Python<'py>, start: usize, stop: usize, threads: usize) -> PyResult<Bound<'py, PyDict>> {
        pool::run(py, threads, 0, || self.data.draw(&self.config, start..stop))?.map_err(failure)?.into_dict(py)
    }
}
