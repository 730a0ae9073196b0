//! The session of the rank that keeps the run folder.

use std::sync::Arc;

use geoattn_console::report;
use geoattn_console::train::Progress;
use geoattn_tasks::config::Config;
use geoattn_tasks::recipe::Recipe;
use geoattn_tasks::run::{self, Checkpoint, Request, Session, config_text, draw_matrices};
use geoattn_tasks::{Event, Metrics, Result, Task};
use pyo3::prelude::*;

use super::errors::failure;
use super::examples::{Data, Examples};
use super::exchange::{Answer, Given, NumpyWeights, predicted, weights_from_numpy, weights_to_numpy, with_ported};
use super::host::{Host, serve};
use super::runs::{add_lpips, start_lpips};
use crate::refusal;

/// A [`Session`] of any task.
trait Running: Send + Sync {
    fn examples(&self, task: Task) -> Examples;
    /// Validates and saves, if they are due.
    fn finish_step(&mut self, state: &mut Checkpoint, host: &Host, report: &mut dyn FnMut(Event)) -> Result<()>;
    fn metrics(&self) -> Option<Metrics>;
    fn leave(self: Box<Self>);
}

impl<T: Recipe<Batch: Given, Input: Given, Output: Answer> + 'static> Running for Session<T> {
    fn examples(&self, task: Task) -> Examples {
        Examples { task, config: self.config.clone(), data: self.data.clone() as Arc<dyn Data> }
    }

    fn finish_step(&mut self, state: &mut Checkpoint, host: &Host, report: &mut dyn FnMut(Event)) -> Result<()> {
        let network = |input: &T::Input| predicted(host, input);
        if Session::finish_step(self, state, &network, report)? {
            for (at, part) in [&mut state.weights, &mut state.means, &mut state.squares].into_iter().enumerate() {
                *part = host.call(move |learner| weights_from_numpy(&learner.call_method1("arrays", (at,))?))?;
            }
            self.save(state, report)?;
        }
        if state.history.losses.len() == state.history.steps && self.config.benchmark().is_some() {
            start_lpips(host)?;
            self.score_benchmark(&network, report);
            add_lpips(host, self.metrics.as_mut())?;
        }
        Ok(())
    }

    fn metrics(&self) -> Option<Metrics> {
        self.metrics.clone()
    }

    fn leave(self: Box<Self>) {
        Session::leave(*self);
    }
}

struct Open {
    task: Task,
    session: Box<dyn Running>,
    state: Checkpoint,
    progress: Progress,
    threads: usize,
}

/// A run that is being trained. It holds the folder's lock until it is finished or closed.
#[pyclass(module = "geoattn._core")]
pub struct Training(Option<Open>);

impl Training {
    /// Locks the folder and reads the data. `new_weights` takes a config to the arrays of a new network.
    pub(super) fn begin(request: &Request, new_weights: &Bound<PyAny>, threads: usize) -> PyResult<Self> {
        let (task, mut progress) = (request.task, Progress::new(request.task, &request.folder).map_err(failure)?);
        let begun = serve(new_weights, threads, |host| {
            let first_weights = |config: &Config| {
                let text = config_text(task, config)?;
                let weights = host.call(|new_weights| weights_from_numpy(&new_weights.call1((text,))?))?;
                Ok(draw_matrices(weights, config.settings.seed))
            };
            with_ported!(task, T => Session::<T>::begin(request, &first_weights, &mut |event| progress.show(event))
                .map(|(session, state)| (Box::new(session) as Box<dyn Running>, state)))
        });
        let (session, state) = begun?.map_err(failure)?;
        Ok(Self(Some(Open { task, session, state, progress, threads })))
    }

    fn open(&mut self) -> PyResult<&mut Open> {
        self.0.as_mut().ok_or_else(|| refusal("the training has ended"))
    }
}

#[pymethods]
impl Training {
    fn examples(&mut self) -> PyResult<Examples> {
        self.open().map(|open| open.session.examples(open.task))
    }

    /// The number of steps that are done.
    fn done(&mut self) -> PyResult<usize> {
        Ok(self.open()?.state.history.losses.len())
    }

    /// The weights, and their gradients' running means and mean squares, as they were last saved.
    fn state<'py>(&mut self, py: Python<'py>) -> PyResult<[NumpyWeights<'py>; 3]> {
        let Checkpoint { weights, means, squares, .. } = &self.open()?.state;
        Ok([weights, means, squares].map(|arrays| weights_to_numpy(py, arrays)))
    }

    /// Records a step's `loss`. The `learner` has `predict` for a validation, and `arrays` for a checkpoint.
    fn finish_step(&mut self, loss: f32, learner: &Bound<PyAny>) -> PyResult<()> {
        let Open { session, state, progress, threads, .. } = self.open()?;
        state.history.losses.push(loss);
        let threads = if validates_after(state.history.losses.len(), state.history.steps) { *threads } else { 1 };
        serve(learner, threads, |host| session.finish_step(state, host, &mut |event| progress.show(event)))?
            .map_err(failure)
    }

    /// Prints the report, and lets go of the folder.
    fn finish(&mut self, json: bool) -> PyResult<()> {
        let Some(Open { session, state, progress, .. }) = self.0.take() else { return Ok(()) };
        report::print(&progress.finish(&state.history, session.metrics()).map_err(failure)?, json).map_err(failure)
    }

    /// Lets go of the folder.
    fn close(&mut self) {
        self.0 = None;
    }

    /// In a forked child: leaves the folder, its lock and the terminal to the parent.
    fn leave(&mut self) {
        if let Some(Open { session, progress, .. }) = self.0.take() {
            std::mem::forget(progress);
            session.leave();
        }
    }
}

#[pyfunction]
pub fn validates_after(done: usize, steps: usize) -> bool {
    run::validates_after(done, steps)
}
