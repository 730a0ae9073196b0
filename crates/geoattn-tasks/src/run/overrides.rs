//! The settings that a user has chosen.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use toml::{Table, Value};

use super::config_file::{KEYS, check_format};
use crate::error::{Result, in_file, unsuitable};
use crate::profile::Profile;
use crate::settings::{Settings, parse, read_toml, table_of};

/// Settings that take the place of a task's defaults. They are checked when the training starts.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    file: Option<(PathBuf, Table)>,
    /// The settings that were set one by one. They overrule the file's.
    set: Table,
}

impl Overrides {
    /// Reads a TOML file of `name = value` lines, or the `[settings]` of a run's `config.toml`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut table = read_toml(path)?;
        if let Some(Value::Table(settings)) = table.get("settings") {
            if table.contains_key("format") {
                check_format(&table).map_err(in_file(path))?;
            }
            if let Some(name) = table.keys().find(|name| !KEYS.contains(&name.as_str())) {
                return Err(unsuitable!("{}: `{name}` is outside `[settings]`; move it there", path.display()));
            }
            table = settings.clone();
        }
        Ok(Self { file: Some((path.to_owned(), table)), set: Table::new() })
    }

    /// Overrides one more setting.
    ///
    /// # Panics
    /// If TOML cannot hold `value`.
    pub fn set(mut self, name: &str, value: impl Serialize) -> Self {
        self.set.insert(name.to_owned(), Value::try_from(value).expect("a value that TOML can hold"));
        self
    }

    /// The names of the settings that are overridden.
    pub(super) fn names(&self) -> BTreeSet<String> {
        self.file.iter().flat_map(|(_, table)| table.keys()).chain(self.set.keys()).cloned().collect()
    }

    /// The text that a setting is overridden with.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.set.get(name).or_else(|| self.file.as_ref()?.1.get(name))?.as_str()
    }

    /// Lays the overrides over a task's `defaults`, and checks the result.
    pub(super) fn over(&self, defaults: &Settings, profile: &Profile) -> Result<Settings> {
        let lay = |table: &Table, under: &Settings| {
            profile.check_names(table)?;
            parse::<Settings>(table_of(under).into_iter().chain(table.clone()).collect())
        };
        let from_file =
            self.file.as_ref().map(|(path, table)| lay(table, defaults).map_err(in_file(path))).transpose()?;
        let settings = lay(&self.set, from_file.as_ref().unwrap_or(defaults))?;
        profile.check_settings(&settings).map(|()| settings)
    }
}
