//! `config.toml`: a run's task and its config.

use std::path::Path;

use serde::Deserialize;
use toml::{Table, Value};

use super::built_in::{CONFIG_TEXT, is_built_in};
use crate::classes::MOST_CLASSES;
use crate::config::{Attribute, Config, FORMAT, Found};
use crate::error::{Result, in_file, unsuitable};
use crate::list::Task;
use crate::settings::{MOST_BYTES, parse, read_toml};

pub(super) const CONFIG: &str = "config.toml";

/// The keys at the top of the file.
pub(super) const KEYS: [&str; 6] = ["format", "task", "data", "reading", "settings", "found"];

/// Whether `folder` holds a run, finished or not.
pub fn is_run(folder: &Path) -> bool {
    let path = folder.join(CONFIG);
    path.is_file() && read_toml(&path).is_ok_and(|table| table.contains_key("format") && table.contains_key("task"))
}

pub(super) fn check_format(table: &Table) -> Result<()> {
    match table.get("format") {
        Some(Value::Integer(1..=FORMAT)) => Ok(()),
        Some(Value::Integer(newer)) if *newer > FORMAT => {
            Err(unsuitable!("`format` is {newer}, and this release reads up to {FORMAT}; install a newer geoattn"))
        }
        other => {
            Err(unsuitable!("`format` is {}; expected 1 to {FORMAT}", other.map_or("missing".into(), Value::to_string)))
        }
    }
}

/// The task and the config of the run in `folder`.
pub(super) fn read_config(folder: &Path) -> Result<(Task, Config)> {
    let path = &folder.join(CONFIG);
    if is_built_in(folder) {
        return config_from_text(CONFIG_TEXT);
    }
    if !path.is_file() {
        return Err(unsuitable!("{}: not a run: it has no {CONFIG}", folder.display()));
    }
    parse_config(read_toml(path)?).map_err(in_file(path))
}

/// The task and the config that [`config_text`] has written.
pub fn config_from_text(text: &str) -> Result<(Task, Config)> {
    parse_config(text.parse().map_err(|cause: toml::de::Error| unsuitable!("not a config: {}", cause.message()))?)
}

fn parse_config(mut table: Table) -> Result<(Task, Config)> {
    #[derive(Deserialize)]
    struct Named {
        task: Task,
    }
    check_format(&table)?;
    let (Some(task), Some(Value::Table(given))) = (table.remove("task"), table.get("settings").cloned()) else {
        return Err(unsuitable!("it lacks `task` or `[settings]`"));
    };
    let Named { task } = parse(Table::from_iter([("task".into(), task)]))?;
    task.profile().check_names(&given)?;
    let config: Config = parse(table)?;
    // No default stands in for a setting, since defaults may change.
    if let Some(name) = task.profile().table_of(&config.settings).keys().find(|&name| !given.contains_key(name)) {
        return Err(unsuitable!("its settings lack `{name}`"));
    }
    task.profile().check_settings(&config.settings)?;
    if !is_consistent(task, &config) {
        return Err(unsuitable!("`found` does not fit the settings, or itself; was it edited?"));
    }
    Ok((task, config))
}

fn is_consistent(task: Task, Config { found, settings, .. }: &Config) -> bool {
    let Found { spacing, unit, density, ground, depth, attributes, classes, .. } = found;
    let is_whole = |Attribute { name, mean, deviation }: &Attribute| {
        settings.attributes.as_ref().is_some_and(|names| names.contains(name))
            && mean.iter().chain(deviation).all(|value| value.is_finite())
            && deviation.len() == mean.len()
            && (name != "normal" || mean.len() == 3)
    };
    spacing.iter().chain(unit).chain(density).chain(depth).all(|length| (1e-30..1e30).contains(length))
        && (settings.airborne != Some(true) || classes.iter().any(|class| Some(class.code) == *ground))
        && attributes.iter().all(is_whole)
        && (settings.benchmark.is_some() || classes.iter().all(|class| class.count > 0))
        && (2..=MOST_CLASSES).contains(&classes.len()) == task.has_classes()
        && settings.classes.as_ref().is_none_or(|codes| codes.iter().eq(classes.iter().map(|class| &class.code)))
}

/// The text of a run's `config.toml`.
pub fn config_text(task: Task, config: &Config) -> Result<String> {
    let mut table =
        Table::try_from(config).map_err(|cause| unsuitable!("the data's paths cannot be recorded: {cause}"))?;
    table.insert("task".into(), task.to_string().into());
    table["settings"] = task.profile().table_of(&config.settings).into();
    Some(table.to_string()).filter(|text| text.len() <= MOST_BYTES).ok_or_else(|| {
        unsuitable!("the data's paths and class names take over 16 MiB; name folders in place of their files")
    })
}
