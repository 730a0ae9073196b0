//! What a user asks of a training, and the config that follows from it.

use std::path::PathBuf;

use toml::Table;

use super::config_file::{CONFIG, is_run, read_config};
use super::overrides::Overrides;
use super::parent;
use super::store::{self, WEIGHTS};
use crate::benchmarks;
use crate::config::{Config, FORMAT, Found};
use crate::error::{Result, in_file, unsuitable};
use crate::list::Task;
use crate::settings::{Reading, Settings, parse, read_toml, table_of};

/// What to do about a run that is already in the folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// Refuse to train.
    #[default]
    New,
    /// Go on from the run's last checkpoint, to the same weights as without the break. Its settings hold.
    Resume,
    /// Replace the run, once the new one has its first checkpoint.
    Overwrite,
}

/// A set of defaults in place of a task's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// The size and the schedule of the paper's model for the run's `benchmark`. [`Task::Views`] has one without that too.
    Paper,
}

/// A training that is yet to start. `geoattn_models::Training` describes the fields.
#[derive(Clone, Debug)]
pub struct Request {
    pub task: Task,
    pub folder: PathBuf,
    pub data: Vec<PathBuf>,
    pub overrides: Overrides,
    pub reading: Reading,
    pub start: Start,
    pub preset: Option<Preset>,
    /// Whether the trainer has a perceptual loss. Without one, a preset does without it.
    pub has_perceptual_loss: bool,
}

impl Request {
    /// Asks for a new run on procedural scenes, with the task's defaults.
    pub fn new(task: Task, folder: PathBuf) -> Self {
        let (overrides, reading, start) = Default::default();
        Self { task, folder, data: Vec::new(), overrides, reading, start, preset: None, has_perceptual_loss: true }
    }

    /// Refuses a folder that does not suit the request, and says whether it has a run to resume.
    pub(super) fn check_folder(&self) -> Result<bool> {
        let (has, folder) = (|name: &&str| self.folder.join(name).exists(), self.folder.display());
        // One that is to be resumed is a run's own, so the slip of an edit is worth naming.
        if self.start == Start::Resume && has(&CONFIG) {
            read_toml(&self.folder.join(CONFIG))?;
        }
        if self.start == Start::Overwrite || !is_run(&self.folder) || !has(&WEIGHTS) {
            store::check_replaceable(&self.folder)?;
        }
        match self.start {
            Start::Overwrite => Ok(false),
            _ if has(&WEIGHTS) => {
                Err(unsuitable!("{folder} holds a finished run; choose another folder, or overwrite it"))
            }
            Start::Resume if has(&CONFIG) => Ok(true),
            _ if store::FILES.iter().any(has) => {
                Err(unsuitable!("{folder} holds an unfinished run; resume it, or overwrite it"))
            }
            _ => Ok(false),
        }
    }

    fn absolute_data(&self) -> Result<Vec<PathBuf>> {
        self.data.iter().map(|path| std::path::absolute(path).map_err(in_file(path))).collect()
    }

    /// The defaults under the benchmark and the preset, and the names of those that these two fix.
    fn defaults(&self) -> Result<(Settings, Vec<String>)> {
        let profile = self.task.profile();
        let benchmark =
            self.overrides.text("benchmark").map(|name| benchmarks::of_task(profile.name, name)).transpose()?;
        if let Some(benchmark) = benchmark.filter(|_| self.data.is_empty()) {
            return Err(unsuitable!("no data is named; expected the folder of {}", benchmark.name));
        }
        let (base, sizes) = match (self.preset, profile.paper, benchmark) {
            (None, ..) => (profile.defaults, None),
            (Some(Preset::Paper), None, None) => {
                return Err(unsuitable!("{} has no preset from the paper without a `benchmark`", self.task));
            }
            (Some(Preset::Paper), paper, _) => (paper.unwrap_or(profile.defaults), benchmark.map(|rules| &rules.paper)),
        };
        let fixed: Table =
            benchmark.map(|rules| &rules.settings).into_iter().chain(sizes).flat_map(Table::clone).collect();
        let mut defaults: Settings = parse(table_of(&base()).into_iter().chain(fixed.clone()).collect())?;
        defaults.perceptual = defaults.perceptual.filter(|_| self.has_perceptual_loss);
        Ok((defaults, fixed.keys().cloned().collect()))
    }

    /// Refuses `settings` with a loss that the trainer lacks.
    fn checked_loss(&self, settings: Settings) -> Result<Settings> {
        if settings.perceptual.is_some_and(|weight| weight > 0.0) && !self.has_perceptual_loss {
            return Err(unsuitable!("`perceptual` needs a pretrained network; train with `python -m geoattn.train`"));
        }
        Ok(settings)
    }

    /// The config of a new run, which the task's survey is yet to complete.
    pub fn fresh_config(&self) -> Result<Config> {
        if self.data.is_empty() {
            self.reading.check_without_data(&[], &Reading::default())?;
        }
        let (defaults, fixed) = self.defaults()?;
        let settings = self.checked_loss(self.overrides.over(&defaults, self.task.profile())?)?;
        let mut config = Config {
            format: FORMAT,
            data: self.absolute_data()?,
            reading: self.reading,
            settings,
            found: Found::default(),
            given: self.overrides.names().into_iter().chain(fixed).collect(),
        };
        parent::inherit_settings(self.task, &mut config).map(|()| config)
    }

    /// The config of the run in the folder. Its data may have moved, but nothing else may differ from the request.
    pub(super) fn resumed_config(&self) -> Result<Config> {
        let (task, stored) = read_config(&self.folder)?;
        let differs = |name: &str, value: &dyn std::fmt::Display| {
            unsuitable!("{}: its {name} is {value}, which cannot change when it is resumed", self.folder.display())
        };
        if task != self.task {
            return Err(differs("task", &task));
        }
        let mut settings = self.checked_loss(self.overrides.over(&stored.settings, task.profile())?)?;
        settings.from = settings.from.as_deref().map(parent::recorded).transpose()?;
        let asked = [table_of(&settings), table_of(&self.reading)];
        for (asked, recorded) in asked.iter().zip([table_of(&stored.settings), table_of(&stored.reading)]) {
            if let Some((name, _)) = asked.iter().find(|&(name, value)| recorded.get(name) != Some(value)) {
                return Err(differs(
                    &format!("`{name}`"),
                    &recorded.get(name).map_or("not set".into(), toml::Value::to_string),
                ));
            }
        }
        Ok(if self.data.is_empty() { stored } else { Config { data: self.absolute_data()?, ..stored } })
    }
}
