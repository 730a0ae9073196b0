//! From data and settings to a finished run folder.

mod fit;
mod optimiser;
mod state;

use std::path::{Path, PathBuf};

use crate::config::{self, Config, Found};
use crate::error::{Result, in_file, unsuitable};
use crate::settings::{Settings, read_toml, table_of};
use crate::task::Examples;
use crate::{Class, Metrics, Overrides, Reading, Task};
pub use fit::Rehearsal;
pub use state::History;
use state::State;

/// What to do about a run that is already in the folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// Refuse.
    #[default]
    New,
    /// Go on from its last checkpoint, to the same weights as without the break. Its settings hold.
    Resume,
    /// Replace it.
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
    /// A checkpoint is about to be written.
    Saving(&'a History),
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
    like_the_paper: bool,
}

impl Training {
    /// On procedural scenes, with the task's defaults.
    pub fn new(task: Task, folder: impl Into<PathBuf>) -> Self {
        let (overrides, reading, start) = Default::default();
        Self { task, folder: folder.into(), data: Vec::new(), overrides, reading, start, like_the_paper: false }
    }

    /// Sets the labelled files or folders. Of a folder with splits, `train` is taken.
    pub fn data(self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { data: paths.into_iter().map(Into::into).collect(), ..self }
    }

    /// Takes the paper's model size for the defaults, which only [`Task::Views`] has.
    pub fn like_the_paper(self, like_the_paper: bool) -> Self {
        Self { like_the_paper, ..self }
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

    /// Trains, and returns the scores on the validation data, if any is held out.
    pub fn run(&self, report: &mut (dyn FnMut(Event) + Send)) -> Result<Option<Metrics>> {
        let folder = &self.folder;
        let resumes = self.check_folder()?;
        let (mut config, mut warnings) = (if resumes { self.resumed()? } else { self.fresh()? }, Vec::new());
        let given = table_of(&config.settings);
        let examples =
            if resumes { same_examples(&config)? } else { self.task.recipe().survey(&mut config, &mut warnings)? };
        config.settings.check()?;
        let mut state = State::new(&config)?;
        let text = config.text()?;
        if resumes {
            state.restore(folder, &config)?;
        } else {
            std::fs::create_dir_all(folder).map_err(in_file(folder))?;
            // The weights go first: without them, what is left cannot pass for a finished run.
            state::FILES
                .iter()
                .map(|name| folder.join(name))
                .filter(|path| path.exists())
                .try_for_each(std::fs::remove_file)?;
        }
        geoattn_data::write_whole(&[(&folder.join(config::FILE), text.as_bytes())])?;

        warnings.iter().for_each(|warning| report(Event::Warning(warning)));
        let chosen =
            table_of(&config.settings).into_iter().filter(|(name, _)| !given.contains_key(name) && name != "classes");
        let chosen = &chosen.map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>();
        let Found { items, classes, .. } = &config.found;
        report(Event::Started { items: *items, classes, parameters: state.parameters(), chosen });
        // On one of the pool's own threads, each operator starts without waking another.
        rayon::scope(|_| fit::fit(&config, &*examples, state, folder, report))
    }

    /// Whether there is a run to resume.
    fn check_folder(&self) -> Result<bool> {
        let (has, folder) = (|name: &&str| self.folder.join(name).exists(), self.folder.display());
        let is_run = read_toml(&self.folder.join(config::FILE)).is_ok_and(|own| own.contains_key("found"));
        if let Some(name) = state::FILES.into_iter().find(has).filter(|_| !is_run) {
            return Err(unsuitable!(
                "{folder} is not a run, but has a {name} that one would replace; choose another folder"
            ));
        }
        match self.start {
            Start::Overwrite => Ok(false),
            _ if has(&crate::run::WEIGHTS) => {
                Err(unsuitable!("{folder} holds a finished run; choose another folder, or overwrite it"))
            }
            Start::Resume if has(&config::FILE) => Ok(true),
            _ if state::FILES.iter().any(has) => {
                Err(unsuitable!("{folder} holds an unfinished run; resume it, or overwrite it"))
            }
            _ => Ok(false),
        }
    }

    fn settings(&self, defaults: &Settings) -> Result<Settings> {
        let settings = self.overrides.over(defaults)?;
        if let Some(name) = self.overrides.names().find(|name| !Settings::belongs(name, self.task)) {
            return Err(unsuitable!("`{name}` is not a setting of {}", self.task));
        }
        settings.check().map(|()| settings)
    }

    fn absolute_data(&self) -> Result<Vec<PathBuf>> {
        self.data.iter().map(|path| std::path::absolute(path).map_err(in_file(path))).collect()
    }

    fn fresh(&self) -> Result<Config> {
        let (task, recipe) = (self.task, self.task.recipe());
        let defaults = if self.like_the_paper { recipe.paper() } else { Some(recipe.defaults()) };
        let settings = self.settings(&defaults.ok_or_else(|| unsuitable!("{task} has no preset from the paper"))?)?;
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
        let asked = [table_of(&self.settings(&stored.settings)?), table_of(&self.reading)];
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
    if again.found.digest != config.found.digest {
        let first = config.data.first().map_or(Path::new("the procedural data"), PathBuf::as_path).display();
        return Err(unsuitable!("{first}: the data is not what the run was started on"));
    }
    Ok(examples)
}
