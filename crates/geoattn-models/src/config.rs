//! `config.toml`: all that a run needs beside its weights.
//!
//! Runs of every format must load for ever. A new setting needs the value that they imply, and a change to a network's
//! inputs or constants needs a new [`FORMAT`] beside the old behaviour. `tests/models/runs` holds one of each task.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Result, in_file, unsuitable};
use crate::segment::Attribute;
use crate::settings::{MOST_BYTES, Reading, Settings, parse, read_toml};
use crate::task::Task;

pub(crate) const FILE: &str = "config.toml";
pub(crate) const FORMAT: i64 = 2;
pub(crate) const KEYS: [&str; 6] = ["format", "task", "data", "reading", "settings", "found"];
pub(crate) const MOST_CLASSES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    /// That of the release which started the run. Resuming does not change it.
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
#[serde(deny_unknown_fields)]
pub(crate) struct Found {
    /// Scans, shapes, frames, rigs, pairs or drives. 0 for procedural ones without end.
    pub items: usize,
    /// Of the labels and the geometry, by which a resumed run knows its data.
    pub digest: String,
    /// In metres: the median distance to the nearest point, or the median width of a patch.
    pub spacing: Option<f64>,
    /// The metres in a unit of x and y, where a training scan stated another unit than the metre.
    pub unit: Option<f64>,
    /// The median depth, in metres.
    pub depth: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Class>,
}

/// A class that a run has learned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Class {
    /// The user's own code. Classes of shapes, which have names, count from 0.
    pub code: i64,
    /// Empty where the data has none.
    pub name: String,
    /// Its points, pixels or shapes in the training data.
    pub count: u64,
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

pub(crate) fn check_format(table: &toml::Table) -> Result<()> {
    match table.get("format") {
        Some(toml::Value::Integer(1..=FORMAT)) => Ok(()),
        Some(toml::Value::Integer(newer)) if *newer > FORMAT => {
            Err(unsuitable!("`format` is {newer}, and this release reads up to {FORMAT}; install a newer geoattn"))
        }
        other => Err(unsuitable!(
            "`format` is {}; expected 1 to {FORMAT}",
            other.map_or("missing".into(), |own| own.to_string())
        )),
    }
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = &folder.join(FILE);
        if !path.is_file() {
            return Err(unsuitable!("{}: not a run: it has no {FILE}", folder.display()));
        }
        Self::of(&read_toml(path)?).map_err(in_file(path))
    }

    fn of(table: &toml::Table) -> Result<Self> {
        check_format(table)?;
        let (Some(task), Some(toml::Value::Table(given))) = (table.get("task"), table.get("settings")) else {
            return Err(unsuitable!("it lacks `task` or `[settings]`"));
        };
        // One of no known task is refused below.
        task.clone().try_into().map_or(Ok(()), |task| Settings::check_names(given, task))?;
        let config: Self = parse(table.clone())?;
        // No default stands in for a setting, since defaults may change.
        if let Some(name) = config.settings.of(config.task).keys().find(|&name| !given.contains_key(name)) {
            return Err(unsuitable!("its settings lack `{name}`"));
        }
        config.settings.check(config.task)?;
        if !config.is_consistent() {
            return Err(unsuitable!("`found` does not fit the settings, or itself; was it edited?"));
        }
        Ok(config)
    }

    fn is_consistent(&self) -> bool {
        let (Found { spacing, unit, depth, attributes, classes, .. }, settings) = (&self.found, &self.settings);
        let is_whole = |own: &Attribute| {
            let is_listed = settings.attributes.as_ref().is_some_and(|names| names.contains(&own.name));
            let is_finite = own.mean.iter().chain(&own.deviation).all(|value| value.is_finite());
            is_listed && is_finite && own.deviation.len() == own.width() && (own.name != "normal" || own.width() == 3)
        };
        spacing.iter().chain(unit).chain(depth).all(|length| (1e-30..1e30).contains(length))
            && attributes.iter().all(is_whole)
            && classes.iter().all(|class| class.count > 0)
            && (2..=MOST_CLASSES).contains(&classes.len()) == self.task.has_classes()
            && settings.classes.as_ref().is_none_or(|codes| codes.iter().eq(classes.iter().map(|class| &class.code)))
    }

    pub fn text(&self) -> Result<String> {
        let mut table =
            toml::Table::try_from(self).map_err(|cause| unsuitable!("the data's paths cannot be recorded: {cause}"))?;
        table["settings"] = self.settings.of(self.task).into();
        Some(table.to_string()).filter(|text| text.len() <= MOST_BYTES).ok_or_else(|| {
            unsuitable!("the data's paths and class names take over 16 MiB; name folders in place of their files")
        })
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
