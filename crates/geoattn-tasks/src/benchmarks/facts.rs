//! What a benchmark's file says, and what follows from it.

use std::path::Path;

use geoattn_data::SubmissionFormat;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use toml::Table;

use crate::classes::{Census, Class};
use crate::error::{Result, unsuitable};

/// A data set with the rules by which its published scores are made.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Benchmark {
    /// The benchmark's name in the settings.
    #[serde(skip)]
    pub name: &'static str,
    /// The name of the benchmark's task.
    pub task: String,
    /// The number of scans, shapes or frames in the split that is scored.
    pub scored: Option<usize>,
    /// The parts of which any one is scored, after training on the others.
    pub folds: Vec<Fold>,
    classes: Vec<Entry>,
    /// The code of the first class, where the classes are plain names.
    first_code: i64,
    /// The labels that are neither learned nor scored, beside negative ones.
    ignored: Vec<i64>,
    /// Whether a class that the scored data lacks counts as 0 in the means, or else is left out of them.
    pub absent_classes_count: bool,
    pub submission: Option<SubmissionRules>,
    pub views: Option<ViewRules>,
    pub stereo: Option<StereoRules>,
    /// The defaults that the rules call for.
    pub settings: Table,
    /// The defaults for a model of the paper's size, beyond those that the task has for it.
    pub paper: Table,
    /// The code of each label's class, and −1 for an ignored label.
    #[serde(skip)]
    by_label: FxHashMap<i64, i64>,
}

/// A class in a benchmark's file.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Entry {
    /// A class whose code follows from its place, and is also its label in the data.
    Name(String),
    /// A class that stands for some of the data's `labels`.
    Group { code: i64, name: String, labels: Vec<i64> },
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fold {
    /// The name of the fold's folder, or the start of its files' names.
    pub name: String,
    /// The number of the fold's scans.
    pub scored: usize,
}

/// What a benchmark's server takes.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubmissionRules {
    pub format: SubmissionFormat,
    /// The number of scans in the test split.
    pub tested: usize,
    /// The code that is written for each class, where that is not the class's own.
    pub codes: Option<Vec<u16>>,
}

/// How a benchmark of `views` makes its examples. Their images are the squares in the middle of the photographs.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ViewRules {
    /// The nearest and the furthest depth of the scenes, in the poses' unit.
    pub depths: [f64; 2],
    /// The least and the most frames from a training example's first context view to its last. Its target lies between.
    pub gap: Option<[usize; 2]>,
    /// The range of the random factor on each training view's focal length.
    pub zoom: Option<[f64; 2]>,
    /// The most of a scene's listed targets that are scored.
    pub targets: Option<usize>,
}

/// How a benchmark of `stereo` scores its pairs.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StereoRules {
    /// Only the true depths strictly between these are scored, in metres.
    pub depths: [f64; 2],
    /// The data sets that get scores of their own. Their scenes' names start with theirs.
    pub subsets: Vec<String>,
}

impl Benchmark {
    pub(super) fn parse(name: &'static str, text: &str) -> Self {
        let mut benchmark = Self { name, ..toml::from_str(text).expect("the tests read every benchmark") };
        benchmark.settings.insert("validation".into(), 0.0.into());
        let labels = |(entry, code): (&Entry, i64)| match entry {
            Entry::Name(_) => vec![(code, code)],
            Entry::Group { labels, .. } => labels.iter().map(|&label| (label, code)).collect(),
        };
        let learned = benchmark.classes.iter().zip(benchmark.codes()).flat_map(labels);
        benchmark.by_label = learned.chain(benchmark.ignored.iter().map(|&label| (label, -1))).collect();
        benchmark
    }

    /// The code and the name of each class.
    pub fn classes(&self) -> impl Iterator<Item = (i64, &str)> {
        self.classes.iter().zip(self.first_code..).map(|(entry, place)| match entry {
            Entry::Name(name) => (place, &name[..]),
            Entry::Group { code, name, .. } => (*code, &name[..]),
        })
    }

    pub fn codes(&self) -> Vec<i64> {
        self.classes().map(|(code, _)| code).collect()
    }

    /// The code of the class for a `label` in the data that messages call `source`. It is −1 for one that is ignored.
    pub(crate) fn code_of(&self, label: i64, source: &dyn std::fmt::Display) -> Result<i64> {
        let code = if label < 0 { Some(-1) } else { self.by_label.get(&label).copied() };
        code.ok_or_else(|| unsuitable!("{source}: it has the label {label}, which {} does not have", self.name))
    }

    /// All classes, with their counts in a `census` of the training data. Those that it lacks get a warning.
    pub(crate) fn counted(&self, census: &Census, warnings: &mut Vec<String>) -> Vec<Class> {
        const SHOWN: usize = 8;
        let class =
            |(code, name): (i64, &str)| Class { code, name: name.into(), count: *census.get(&code).unwrap_or(&0) };
        let classes = Vec::from_iter(self.classes().map(class));
        let absent = Vec::from_iter(classes.iter().filter(|class| class.count == 0).map(|class| &class.name[..]));
        if !absent.is_empty() {
            let (count, all, name) = (absent.len(), classes.len(), self.name);
            let shown = absent[..count.min(SHOWN)].join(", ") + if count > SHOWN { ", …" } else { "" };
            warnings.push(format!("the training data lacks {count} of the {all} classes of {name}: {shown}"));
        }
        classes
    }

    /// The number of the fold that the scan at `path` is in, counted from 1. The last name in the path that shows one decides.
    pub(crate) fn fold_of(&self, path: &Path) -> Result<usize> {
        let fold_named = |part: &std::ffi::OsStr| {
            let part = part.to_string_lossy().to_lowercase();
            self.folds.iter().position(|fold| {
                part.strip_prefix(&fold.name.to_lowercase()).is_some_and(|rest| !rest.starts_with(char::is_numeric))
            })
        };
        let whole = std::path::absolute(path).unwrap_or_default();
        whole.iter().rev().find_map(fold_named).map(|at| at + 1).ok_or_else(|| {
            unsuitable!(
                "{}: it is in no fold of {}; expected a name such as {}",
                path.display(),
                self.name,
                self.folds[0].name
            )
        })
    }

    /// A warning if `found` items of this kind are not the `expected` number, so that results are not the benchmark's.
    pub(crate) fn size_warning(&self, found: usize, expected: Option<usize>, item: &str) -> Option<String> {
        let (expected, name) = (expected.filter(|&expected| expected != found)?, self.name);
        Some(format!(
            "this split of {name} has {expected} {item}s, and the data has {found}, so the result is not the benchmark's"
        ))
    }
}
