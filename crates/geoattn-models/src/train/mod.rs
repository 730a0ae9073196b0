//! From data and settings to a finished run folder.

mod fit;
mod lock;
mod optimiser;
mod state;
mod store;

use std::path::PathBuf;

use crate::config::{self, Config, Found};
use crate::error::{Result, in_file, unsuitable};
use crate::settings::{read_toml, table_of};
use crate::task::Examples;
use crate::{Class, Metrics, Overrides, Reading, Task};
pub use fit::Rehearsal;
use lock::Lock;
pub use state::History;
use state::State;
use store::Store;
pub use store::is_run;

/// What to do about a run that is already in the folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// Refuse.
    #[default]
    New,
    /// Go on from its last checkpoint, to the same weights as without the break. Its settings hold.
    Resume,
    /// Replace it, once the new one has its first checkpoint.
    Overwrite,
}

/// What a [`Training`] reports as it goes.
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
        /// What will be learned.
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
    /// They have been.
    Saved(&'a History),
}

/// Another set of defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// The paper's model size, which only [`Task::Views`] has.
    Paper,
}

/// How a [`Training`] ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// Of all steps, those before a break included.
    pub history: History,
    /// On the validation data, if any is held out.
    pub metrics: Option<Metrics>,
}

/// The training of one run.
#[derive(Clone, Debug)]
pub struct Training {
    task: Task,
    folder: PathBuf,
    data: Vec<PathBuf>,
    overrides: Overrides,
    reading: Reading,
    start: Start,
    preset: Option<Preset>,
}

impl Training {
    /// On procedural scenes, with the task's defaults.
    pub fn new(task: Task, folder: impl Into<PathBuf>) -> Self {
        let (overrides, reading, start) = Default::default();
        Self { task, folder: folder.into(), data: Vec::new(), overrides, reading, start, preset: None }
    }

    /// Sets the labelled files or folders. Of a folder with splits, `train` is taken.
    pub fn data(self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { data: paths.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the defaults, in place of the task's own.
    pub fn preset(self, preset: impl Into<Option<Preset>>) -> Self {
        Self { preset: preset.into(), ..self }
    }

    /// Sets what differs from the defaults.
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { overrides, ..self }
    }

    /// Sets what the data's files leave unsaid.
    pub fn reading(self, reading: Reading) -> Self {
        Self { reading, ..self }
    }

    /// Sets what to do about an earlier run.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Trains, and calls `report` as it goes. Until it returns, any other training into the same folder is refused.
    pub fn run(&self, mut report: impl FnMut(Event) + Send) -> Result<Trained> {
        self.start_and_fit(&mut report)
    }

    fn start_and_fit(&self, report: &mut (dyn FnMut(Event) + Send)) -> Result<Trained> {
        let folder = &self.folder;
        let mut lock = Lock::new(folder)?;
        let resumes = self.check_folder()?;
        let (mut config, mut warnings) = (if resumes { self.resumed()? } else { self.fresh()? }, Vec::new());
        State::check_memory(&config)?;
        let given = table_of(&config.settings);
        // A damaged checkpoint is refused before the data is read, which can take minutes.
        let restored = resumes.then(|| State::restored(folder, &config)).transpose()?;
        let examples =
            if resumes { same_examples(&config)? } else { self.task.recipe().survey(&mut config, &mut warnings)? };
        config.settings.check(self.task)?;
        let (state, text) = (restored.map_or_else(|| State::new(&config), Ok)?, config.text()?);
        lock.keep_folder();
        let store = if resumes {
            // Unless the data has moved, the file stays as it is, with its owner's comments.
            Store::resumed(folder, (Config::read(folder)?.data != config.data).then_some(text))?
        } else {
            Store::fresh(folder, text)?
        };

        warnings.iter().for_each(|warning| report(Event::Warning(warning)));
        let chosen =
            table_of(&config.settings).into_iter().filter(|(name, _)| !given.contains_key(name) && name != "classes");
        let chosen = &chosen.map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>();
        let Found { items, classes, .. } = &config.found;
        report(Event::Started { items: *items, classes, parameters: state.parameters(), chosen });
        // On one of the pool's own threads, each operator starts without waking another.
        rayon::scope(|_| fit::fit(&config, &*examples, state, store, report))
    }

    /// Whether there is a run to resume.
    fn check_folder(&self) -> Result<bool> {
        let (has, folder) = (|name: &&str| self.folder.join(name).exists(), self.folder.display());
        // One that is to be resumed is a run's own, so the slip of an edit is worth naming.
        if self.start == Start::Resume && has(&config::FILE) {
            read_toml(&self.folder.join(config::FILE))?;
        }
        if self.start == Start::Overwrite || !is_run(&self.folder) || !has(&crate::run::WEIGHTS) {
            store::check_replaceable(&self.folder)?;
        }
        match self.start {
            Start::Overwrite => Ok(false),
            _ if has(&crate::run::WEIGHTS) => {
                Err(unsuitable!("{folder} holds a finished run; choose another folder, or overwrite it"))
            }
            Start::Resume if has(&config::FILE) => Ok(true),
            _ if store::FILES.iter().any(has) => {
                Err(unsuitable!("{folder} holds an unfinished run; resume it, or overwrite it"))
            }
            _ => Ok(false),
        }
    }

    fn absolute_data(&self) -> Result<Vec<PathBuf>> {
        self.data.iter().map(|path| std::path::absolute(path).map_err(in_file(path))).collect()
    }

    fn fresh(&self) -> Result<Config> {
        if self.data.is_empty() {
            self.reading.check_without_data(&[], &Reading::default())?;
        }
        let (task, recipe) = (self.task, self.task.recipe());
        let defaults = if self.preset == Some(Preset::Paper) { recipe.paper() } else { Some(recipe.defaults()) };
        let settings =
            self.overrides.over(&defaults.ok_or_else(|| unsuitable!("{task} has no preset from the paper"))?, task)?;
        Ok(Config {
            format: config::FORMAT,
            task,
            data: self.absolute_data()?,
            reading: self.reading,
            settings,
            found: Found::default(),
        })
    }

    /// The data may have moved, but nothing else may differ.
    fn resumed(&self) -> Result<Config> {
        let stored = Config::read(&self.folder)?;
        let differs = |name: &str, own: &dyn std::fmt::Display| {
            unsuitable!("{}: its {name} is {own}, which cannot change when it is resumed", self.folder.display())
        };
        if stored.task != self.task {
            return Err(differs("task", &stored.task));
        }
        let asked = [table_of(&self.overrides.over(&stored.settings, self.task)?), table_of(&self.reading)];
        for (asked, own) in asked.iter().zip([table_of(&stored.settings), table_of(&stored.reading)]) {
            if let Some((name, _)) = asked.iter().find(|&(name, value)| own.get(name) != Some(value)) {
                return Err(differs(
                    &format!("`{name}`"),
                    &own.get(name).map_or("not set".into(), toml::Value::to_string),
                ));
            }
        }
        Ok(if self.data.is_empty() { stored } else { Config { data: self.absolute_data()?, ..stored } })
    }
}

/// The training data of a recorded run, which must not have changed.
pub(crate) fn same_examples(config: &Config) -> Result<Box<dyn Examples>> {
    let mut again = config.clone();
    let examples = config.task.recipe().survey(&mut again, &mut Vec::new())?;
    // Procedural scenes may differ in their last bits from one system or release to another.
    if let Some(first) = config.data.first().filter(|_| again.found.digest != config.found.digest) {
        return Err(unsuitable!("{}: the data is not what the run was started on", first.display()));
    }
    Ok(examples)
}
