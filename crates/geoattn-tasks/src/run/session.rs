//! A training in progress, as any trainer sees it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkpoint::{Checkpoint, History};
use super::config_file::{config_text, read_config};
use super::lock::Lock;
use super::parent::inherit_weights;
use super::request::Request;
use super::store::{CHECKPOINT, Store, WEIGHTS};
use super::weights::{Arrays, decode, encode, read_arrays};
use crate::classes::Class;
use crate::config::Config;
use crate::error::{Result, in_file, unsuitable};
use crate::list::Task;
use crate::metrics::Metrics;
use crate::profile::Profile;
use crate::recipe::{Model, Recipe, batch_of_step, evaluate, survey_again};
use crate::settings::table_of;

/// The number of validations in a run. Each comes with a checkpoint.
const VALIDATIONS: usize = 5;

/// The time between checkpoints, which is the work that a kill can lose.
const SAVE_EVERY: Duration = Duration::from_secs(30);

/// A large model is saved less often, so that it trains for this many times as long as saving takes.
const WORK_PER_SAVE: u32 = 20;

/// What a training reports as it goes.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Something about the data that the user should know.
    Warning(&'a str),
    /// The data has been read.
    #[non_exhaustive]
    Started {
        /// The scans, shapes, frames, rigs, pairs or drives. 0 for procedural ones without end.
        items: usize,
        /// The classes that will be learned.
        classes: &'a [Class],
        /// The model's number of weights.
        parameters: usize,
        /// The settings that were left to the data, as TOML's `name = value`.
        chosen: &'a [String],
    },
    /// A step is done.
    Step(&'a History),
    /// A checkpoint, or the last weights, are about to be written.
    Saving,
    /// The checkpoint, or the last weights, have been written.
    Saved(&'a History),
    /// The run is complete, and is being scored by the rules of the benchmark with this name.
    Scoring(&'a str),
}

/// A run that is being trained: its config, its data and its locked folder.
///
/// For each step a trainer takes the [`batch`](Self::batch), records the loss in the [`Checkpoint`], and calls
/// [`finish_step`](Self::finish_step). When that asks for it, the trainer brings the checkpoint up to date and
/// [saves](Self::save) it.
pub struct Session<T> {
    pub config: Config,
    /// The scores of the latest validation, if any data is held out.
    pub metrics: Option<Metrics>,
    pub data: Arc<T>,
    next_save: Instant,
    // The store is dropped first, since it may have to clear the folder while that is still locked.
    store: Store,
    lock: Lock,
}

/// Whether a run of so many `steps` validates when so many are `done`.
pub fn validates_after(done: usize, steps: usize) -> bool {
    done * VALIDATIONS / steps > (done - 1) * VALIDATIONS / steps
}

/// Writes the `weights` of a network that was trained elsewhere as a finished run. The `folder` must not hold one.
pub fn write_run(folder: &Path, task: Task, config: &Config, weights: &Arrays) -> Result<()> {
    let (text, bytes) = (config_text(task, config)?, encode(weights));
    decode(&bytes, task.profile(), config).map_err(|cause| unsuitable!("the network is not saved: {cause}"))?;
    let _lock = Lock::new(folder)?;
    Request::new(task, folder.into()).check_folder()?;
    Store::fresh(folder, text)?.save(vec![(WEIGHTS, bytes)])
}

/// Refuses a network that the system has no memory for. Each weight is in it, thrice in the checkpoint, and has a gradient.
fn check_memory(profile: &Profile, config: &Config) -> Result<()> {
    let bytes = 5 * size_of::<f32>() * profile.least_weights(&config.settings);
    if crate::memory::is_granted(bytes) {
        return Ok(());
    }
    Err(unsuitable!("the model needs over {} MB, which the system refuses; make it smaller", bytes / 1_000_000))
}

impl<T: Recipe> Session<T> {
    /// Locks the folder, reads the data, and returns the state to train from. `first_weights` makes those of a new network.
    ///
    /// # Panics
    /// If `T` is not the request's task.
    pub fn begin(
        request: &Request,
        first_weights: &dyn Fn(&Config) -> Result<Arrays>,
        report: &mut dyn FnMut(Event),
    ) -> Result<(Self, Checkpoint)> {
        let (folder, profile) = (&request.folder, T::PROFILE);
        assert_eq!(request.task.profile().name, profile.name, "the request is for another task");
        let mut lock = Lock::new(folder)?;
        let resumes = request.check_folder()?;
        let mut config = if resumes { request.resumed_config()? } else { request.fresh_config()? };
        check_memory(profile, &config)?;
        let (given, mut warnings) = (table_of(&config.settings), Vec::new());
        let first_state =
            |config: &Config| first_weights(config).map(|weights| Checkpoint::new(weights, config.settings.steps));
        let (data, state, store) = if resumes {
            // A damaged checkpoint is refused before the data is read, which can take minutes.
            let path = &folder.join(CHECKPOINT);
            let stored = path.exists().then(|| read_arrays(path, profile, &config)).transpose()?;
            let mut state = first_state(&config)?;
            match stored {
                Some(stored) => state.restore(stored, profile.scores).map_err(in_file(path))?,
                None => inherit_weights(&config, &mut state.weights)?,
            }
            let (data, text) = (survey_again(&config)?, config_text(request.task, &config)?);
            // Unless the data has moved, the file stays as it is, with its owner's comments.
            let has_moved = read_config(folder)?.1.data != config.data;
            (data, state, Store::resumed(folder, has_moved.then_some(text))?)
        } else {
            let data = T::survey(&mut config, &mut warnings)?;
            profile.check_settings(&config.settings)?;
            let (mut state, text) = (first_state(&config)?, config_text(request.task, &config)?);
            inherit_weights(&config, &mut state.weights)?;
            lock.keep_folder();
            (data, state, Store::fresh(folder, text)?)
        };

        warnings.iter().for_each(|warning| report(Event::Warning(warning)));
        let chosen = table_of(&config.settings)
            .into_iter()
            .filter(|(name, value)| given.get(name) != Some(value) && name != "classes");
        report(Event::Started {
            items: config.found.items,
            classes: &config.found.classes,
            parameters: state.weights.values().map(|array| array.len()).sum(),
            chosen: &Vec::from_iter(chosen.map(|(name, value)| format!("{name} = {value}"))),
        });
        Ok((
            Self { config, metrics: None, data: data.into(), next_save: Instant::now() + SAVE_EVERY, store, lock },
            state,
        ))
    }

    /// The batch of a step, counted from 0.
    pub fn batch(&self, step: usize) -> Result<T::Batch> {
        batch_of_step(&*self.data, &self.config, step)
    }

    /// Reports the step whose loss is the last in the history, and validates the `network` when that is due.
    /// Returns whether a checkpoint is due.
    pub fn finish_step(
        &mut self,
        state: &mut Checkpoint,
        network: &(dyn Fn(&T::Input) -> Result<T::Output> + Sync),
        report: &mut dyn FnMut(Event),
    ) -> Result<bool> {
        let done = state.history.losses.len();
        let validates = validates_after(done, state.history.steps);
        if validates {
            self.metrics = self.data.validate(Model { config: &self.config, network })?;
            let main =
                self.metrics.iter().map(|metrics| metrics.main().into_iter().map(|score| score as f32).collect());
            state.history.scores.extend(main.map(|scores| (done, scores)));
        }
        report(Event::Step(&state.history));
        Ok(validates || Instant::now() > self.next_save)
    }

    /// Writes the log and the checkpoint or, after the last step, the weights.
    pub fn save(&mut self, state: &Checkpoint, report: &mut dyn FnMut(Event)) -> Result<()> {
        let start = Instant::now();
        report(Event::Saving);
        self.store.save(state.files(T::PROFILE.scores, &self.config.settings))?;
        report(Event::Saved(&state.history));
        self.next_save = Instant::now() + SAVE_EVERY.max(WORK_PER_SAVE * start.elapsed());
        Ok(())
    }

    /// Once the last weights are saved, scores the run of a benchmark on the whole of its official split. A failure is
    /// only a warning, since the run is complete.
    pub fn score_benchmark(
        &mut self,
        network: &(dyn Fn(&T::Input) -> Result<T::Output> + Sync),
        report: &mut dyn FnMut(Event),
    ) {
        let Some(benchmark) = self.config.benchmark() else { return };
        report(Event::Scoring(benchmark.name));
        let warnings = match evaluate::<T>(Model { config: &self.config, network }, &[], &self.config.reading) {
            Ok(evaluation) => {
                self.metrics = Some(evaluation.metrics);
                evaluation.warnings
            }
            Err(error) => {
                self.metrics = None;
                vec![format!("the run is complete, but could not be scored: {error}")]
            }
        };
        warnings.iter().for_each(|warning| report(Event::Warning(warning)));
    }

    /// Ends a forked child's copy of the session. The folder and its lock stay the parent's.
    pub fn leave(self) {
        self.store.leave();
        self.lock.leave();
    }
}
