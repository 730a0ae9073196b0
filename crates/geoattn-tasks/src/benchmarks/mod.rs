//! The published benchmarks. Each is a TOML file of facts, which [`Benchmark`] describes, and a line in the list.

mod facts;

use std::sync::LazyLock;

use crate::error::{Result, unsuitable};
use crate::settings::Settings;
pub use facts::{Benchmark, Fold, StereoRules, SubmissionRules, ViewRules};

macro_rules! benchmarks {
    ($($name:literal,)*) => {
        /// Every benchmark's name.
        pub const NAMES: &[&str] = &[$($name),*];

        static ALL: LazyLock<Vec<Benchmark>> =
            LazyLock::new(|| vec![$(Benchmark::parse($name, include_str!(concat!($name, ".toml")))),*]);
    };
}

benchmarks! {
    "nuscenes",
    "semantickitti",
    "scannet",
    "scannet200",
    "scannetpp",
    "s3dis",
    "modelnet40",
    "scanobjectnn",
    "nyuv2",
    "sunrgbd",
    "realestate10k",
    "objaverse",
    "demon",
}

/// The benchmark with this `name`.
pub fn named(name: &str) -> Option<&'static Benchmark> {
    ALL.iter().find(|benchmark| benchmark.name == name)
}

/// The benchmark with this `name`, which must be one of the `task`'s.
pub(crate) fn of_task(task: &str, name: &str) -> Result<&'static Benchmark> {
    named(name).filter(|benchmark| benchmark.task == task).ok_or_else(|| {
        let names = Vec::from_iter(ALL.iter().filter(|other| other.task == task).map(|other| other.name));
        let names = if names.is_empty() { "none to choose from".into() } else { names.join(", ") };
        unsuitable!("`benchmark` is {}; {task} has {names}", name.escape_debug())
    })
}

/// Refuses a `task`'s settings if they name no benchmark of it, or break that benchmark's rules.
pub(crate) fn check(task: &str, settings: &Settings) -> Result<()> {
    let benchmark = settings.benchmark.as_deref().map(|name| of_task(task, name)).transpose()?;
    let folds = benchmark.map_or(0, |benchmark| benchmark.folds.len());
    match settings.fold {
        Some(_) if folds == 0 => return Err(unsuitable!("`fold` is for a benchmark with folds, such as s3dis")),
        fold if folds > 0 && !(1..=folds).contains(&fold.unwrap_or(0)) => {
            return Err(unsuitable!("`fold` is {}; expected 1 to {folds}", fold.unwrap_or(0)));
        }
        _ => {}
    }
    let Some(benchmark) = benchmark else { return Ok(()) };
    if settings.meanings.is_some() || settings.classes.as_ref().is_some_and(|codes| *codes != benchmark.codes()) {
        return Err(unsuitable!("{} has its own classes; leave out `classes` and `meanings`", benchmark.name));
    }
    Ok(())
}
