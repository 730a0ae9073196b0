//! What a run has made of the input, and its classes by name.

use std::collections::BTreeMap;
use std::path::PathBuf;

use geoattn_models::{Run, Task};
use serde::Serialize;

use crate::scores;

/// What a task has made of the input.
#[derive(Default)]
pub struct Outcome {
    /// The files that are yet to be written.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub predicted: usize,
    pub counts: BTreeMap<i64, usize>,
    pub kept: usize,
    pub set_aside: usize,
    pub warnings: Vec<String>,
}

impl Outcome {
    pub fn count(&mut self, codes: impl IntoIterator<Item = i64>) {
        codes.into_iter().for_each(|code| *self.counts.entry(code).or_default() += 1);
    }
}

/// How often a class was given.
#[derive(Serialize)]
pub struct Count {
    pub code: i64,
    name: String,
    pub count: usize,
    #[serde(skip)]
    pub title: String,
}

/// The classes in a result, with those that are kept from the input.
pub fn counts(run: &Run, outcome: &Outcome) -> Vec<Count> {
    let one = |(&code, &count): (&i64, &usize)| match run.classes().iter().find(|class| class.code == code) {
        Some(class) => Count { code, name: class.name.clone(), count, title: scores::name(run.task(), class) },
        None if run.task() == Task::Detect => {
            let name = geoattn_data::OBJECT_CLASSES[code as usize];
            Count { code, name: name.into(), count, title: name.into() }
        }
        None => Count { code, name: String::new(), count, title: format!("{code} (kept)") },
    };
    outcome.counts.iter().map(one).collect()
}
