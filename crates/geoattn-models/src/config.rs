//! `config.toml`: all that a run needs beside its weights.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Result, in_file, unsuitable};
use crate::segment::Attribute;
use crate::settings::{Reading, Settings, read_toml};
use crate::task::Task;

pub(crate) const FILE: &str = "config.toml";
pub(crate) const FORMAT: i64 = 1;
pub(crate) const MOST_CLASSES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Config {
    pub format: i64,
    pub task: Task,
    /// Absolute paths. Without any, the data is procedural.
    pub data: Vec<PathBuf>,
    pub reading: Reading,
    pub settings: Settings,
    pub found: Found,
}

/// What the training data showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Found {
    /// Scans, shapes, frames, rigs, pairs or drives. 0 for procedural ones without end.
    pub items: usize,
    /// Of the labels and the geometry, by which a resumed run knows its data.
    pub digest: String,
    /// In metres: the median distance to the nearest point, or the median width of a patch.
    pub spacing: Option<f64>,
    /// The median depth, in metres.
    pub depth: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Class>,
}

/// A class that a run has learned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Class {
    /// The user's own code. Classes of shapes, which have names, count from 0.
    pub code: i64,
    /// Empty where the data has none.
    pub name: String,
    /// Its points, pixels or shapes in the training data.
    pub count: u64,
}

impl std::fmt::Display for Class {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(format!("{} {}", self.code, self.name.escape_debug()).trim_end())
    }
}

/// How often each code occurs.
pub(crate) type Census = BTreeMap<i64, u64>;

/// The `chosen` classes or, without a choice, all that occur and are not `unlabelled`.
pub(crate) fn classes_of(
    census: &Census,
    chosen: Option<&[i64]>,
    unlabelled: &[i64],
    name: impl Fn(i64) -> Option<&'static str>,
) -> Result<Vec<Class>> {
    let present: Vec<_> = census.keys().copied().filter(|code| *code >= 0 && !unlabelled.contains(code)).collect();
    let codes = chosen.unwrap_or(&present);
    let shown = &present[..present.len().min(40)];
    if !(2..=MOST_CLASSES).contains(&codes.len()) {
        return Err(unsuitable!("the labels hold {} classes, {shown:?}; expected 2 to 1,024", codes.len()));
    }
    let class = |&code: &i64| match census.get(&code) {
        Some(&count) => Ok(Class { code, name: name(code).unwrap_or_default().into(), count }),
        None => Err(unsuitable!("`classes` has {code}, which no training label holds; those are {shown:?}")),
    };
    codes.iter().map(class).collect()
}

/// The name of a class of the procedural rooms.
pub(crate) fn room_class(code: i64) -> Option<&'static str> {
    geoattn_data::ROOM_CLASSES.get(usize::try_from(code - 1).ok()?).copied()
}

/// FNV-1a over whole words, which no release of a library can change.
pub(crate) fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    words
        .into_iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, word| (hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29))
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = &folder.join(FILE);
        if !path.is_file() {
            return Err(unsuitable!("{}: not a run: it has no {FILE}", folder.display()));
        }
        let table = read_toml(path)?;
        if table.get("format").and_then(toml::Value::as_integer) != Some(FORMAT) {
            let found = table.get("format").map_or("missing".into(), toml::Value::to_string);
            return Err(unsuitable!(
                "{}: `format` is {found}; this release reads runs of format {FORMAT}",
                path.display()
            ));
        }
        let config: Self = table.clone().try_into().map_err(in_file(path))?;
        if let Some(name) = config.settings.of(config.task).keys().find(|&name| table["settings"].get(name).is_none()) {
            return Err(unsuitable!("{}: its settings lack `{name}`", path.display()));
        }
        config.settings.check().map_err(in_file(path))?;
        if !config.is_consistent() {
            return Err(unsuitable!(
                "{}: `found` does not fit the settings, or itself; was it edited?",
                path.display()
            ));
        }
        Ok(config)
    }

    fn is_consistent(&self) -> bool {
        let (Found { spacing, depth, attributes, classes, .. }, settings) = (&self.found, &self.settings);
        let is_whole = |own: &Attribute| {
            let is_listed = settings.attributes.as_ref().is_some_and(|names| names.contains(&own.name));
            is_listed && own.deviation.len() == own.width() && (own.name != "normal" || own.width() == 3)
        };
        spacing.iter().chain(depth).all(|length| (1e-30..1e30).contains(length))
            && attributes.iter().all(is_whole)
            && (2..=MOST_CLASSES).contains(&classes.len()) == self.task.has_classes()
            && settings.classes.as_ref().is_none_or(|codes| codes.iter().eq(classes.iter().map(|class| &class.code)))
    }

    pub fn text(&self) -> Result<String> {
        let mut table =
            toml::Table::try_from(self).map_err(|cause| unsuitable!("the data's paths cannot be recorded: {cause}"))?;
        table["settings"] = self.settings.of(self.task).into();
        Ok(table.to_string())
    }

    /// A value that training always records.
    pub fn recorded<T: Copy>(value: Option<T>, name: &str) -> Result<T> {
        value.ok_or_else(|| unsuitable!("the run's {FILE} has no `{name}`"))
    }

    /// The place of each code among the classes.
    pub fn targets(&self) -> impl Fn(i64) -> Option<u16> + Sync + use<> {
        let places: rustc_hash::FxHashMap<_, _> = self.found.classes.iter().map(|class| class.code).zip(0..).collect();
        move |code| places.get(&code).copied()
    }
}
