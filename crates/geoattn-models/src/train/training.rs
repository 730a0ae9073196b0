//! From data and settings to a finished run folder.

use std::path::PathBuf;
use std::sync::LazyLock;

use burn::module::Module;
use geoattn_tasks::run::{Request, Session};
use geoattn_tasks::{Event, History, Metrics, Overrides, Preset, Reading, Result, Start, Task, with_recipe};

use super::learner::{Learner, first_weights};
use crate::network::{Architecture, Network};

/// How a [`Training`] ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// The history of all steps, those before a break included.
    pub history: History,
    /// The scores on the run's benchmark, or else on the validation data, if any is held out.
    pub metrics: Option<Metrics>,
}

/// The training of one run.
#[derive(Clone, Debug)]
pub struct Training(Request);

#[doc(hidden)]
impl From<Request> for Training {
    fn from(request: Request) -> Self {
        Self(request)
    }
}

impl Training {
    /// A training on procedural scenes, with the task's defaults.
    pub fn new(task: Task, folder: impl Into<PathBuf>) -> Self {
        Self(Request::new(task, folder.into()))
    }

    /// Sets the labelled files or folders. Of a folder with splits, `train` is taken.
    pub fn data(self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(Request { data: paths.into_iter().map(Into::into).collect(), ..self.0 })
    }

    /// Sets the defaults, in place of the task's own.
    pub fn preset(self, preset: impl Into<Option<Preset>>) -> Self {
        Self(Request { preset: preset.into(), ..self.0 })
    }

    /// Sets what differs from the defaults.
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self(Request { overrides, ..self.0 })
    }

    /// Sets what the data's files leave unsaid.
    pub fn reading(self, reading: Reading) -> Self {
        Self(Request { reading, ..self.0 })
    }

    /// Sets what to do about an earlier run.
    pub fn start(self, start: Start) -> Self {
        Self(Request { start, ..self.0 })
    }

    /// Trains, and calls `report` as it goes. Until it returns, any other training into the same folder is refused.
    pub fn run(&self, mut report: impl FnMut(Event) + Send) -> Result<Trained> {
        self.run_task(&mut report)
    }

    // It is not generic, so that callers' crates do not compile every task's trainer again.
    fn run_task(&self, report: &mut (dyn FnMut(Event) + Send)) -> Result<Trained> {
        let request = Request { has_perceptual_loss: false, ..self.0.clone() };
        if request.task == Task::Views && request.preset.is_some() {
            report(Event::Warning("the paper's perceptual loss is left out; `python -m geoattn.train` has it"));
        }
        with_recipe!(request.task, T => train::<T>(&request, report))
    }
}

fn train<T: Architecture>(request: &Request, report: &mut (dyn FnMut(Event) + Send)) -> Result<Trained> {
    let (mut session, state) = Session::<T>::begin(request, &first_weights::<T>, report)?;
    let mut learner = Learner::<T>::new(&session.config, state)?;
    // On one of the pool's own threads, each operator starts without waking another.
    rayon::scope(|_| {
        let first = learner.state.history.losses.len();
        let mut next = session.batch(first);
        for step in first..session.config.settings.steps {
            let batch = next?;
            let stepped;
            (stepped, next) = rayon::join(|| learner.step(&session.config, &batch), || session.batch(step + 1));
            stepped?;
            // Most steps have no validation, and need no copy without gradients.
            let network = LazyLock::new(|| learner.network.valid());
            if session.finish_step(&mut learner.state, &|input| network.predict(input), report)? {
                session.save(&learner.state, report)?;
            }
        }
        let network = learner.network.valid();
        session.score_benchmark(&|input| network.predict(input), report);
        Ok(Trained { history: learner.state.history, metrics: session.metrics.take() })
    })
}
