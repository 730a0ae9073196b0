//! What a maker means by a label, where that is not just the class of its code.

use std::collections::BTreeMap;
use std::path::Path;

use crate::classes::Census;
use crate::config::Config;
use crate::settings::Settings;

/// For some of one file's codes, the classes that a point of that code may be.
pub(super) struct Meanings(BTreeMap<i64, Vec<i64>>);

impl Meanings {
    /// The settings' meanings for the file with this `name`. A longer start of a name overrules a shorter one.
    pub fn of(name: &str, settings: &Settings) -> Self {
        let name = Path::new(name).file_name().unwrap_or_default().to_string_lossy();
        let tables = settings.meanings.iter().flatten().filter(|(start, _)| name.starts_with(*start));
        let entries = tables.flat_map(|(_, table)| table);
        Self(entries.filter_map(|(code, classes)| Some((code.parse().ok()?, classes.clone()))).collect())
    }

    /// The counts of a file's codes, each shared among the classes that it may mean.
    pub fn shared(&self, census: &Census) -> Census {
        let mut shared = Census::new();
        for (code, count) in census {
            let classes = self.0.get(code).map_or(std::slice::from_ref(code), Vec::as_slice);
            classes.iter().for_each(|&class| *shared.entry(class).or_default() += count.div_ceil(classes.len() as u64));
        }
        shared
    }

    /// The map from a file's code to its place among the [`choices`](Config::choices).
    pub fn targets(&self, config: &Config) -> impl Fn(i64) -> Option<u16> + use<> {
        let (choices, target) = (config.choices(), config.targets());
        let place = |codes: &[i64]| {
            let classes = config.classes_among(codes);
            choices.iter().position(|choice| *choice == classes).map(|at| at as u16)
        };
        let meant = BTreeMap::from_iter(self.0.iter().map(|(&code, codes)| (code, place(codes))));
        move |code| meant.get(&code).copied().unwrap_or_else(|| target(code))
    }
}
