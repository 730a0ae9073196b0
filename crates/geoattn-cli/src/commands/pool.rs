//! `geoattn pool`: one score from the folds of a benchmark.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use geoattn_console::{eval, scores};
use geoattn_models::Task;
use geoattn_tasks::{Pooled, pool};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file for each fold, with what `train --json` or `eval --json` printed
    #[arg(required = true)]
    reports: Vec<PathBuf>,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pooled: eval::Report,
    /// The plain means of the folds' main scores, by the scores' keys.
    mean_of_folds: BTreeMap<&'static str, f64>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let Pooled { evaluation, means } = pool(&arguments.reports)?;
    let mean_of_folds = Task::Segment.scores().iter().map(|score| score.key).zip(means).collect();
    Ok(Report { pooled: eval::Report::new(Task::Segment, evaluation), mean_of_folds })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let each = Task::Segment.scores().into_iter();
        let means =
            each.map(|score| format!("{} {}", score.title, scores::shown(score, self.mean_of_folds[score.key])));
        writeln!(f, "{}\nThe plain means of the folds: {}.", self.pooled, Vec::from_iter(means).join(", "))
    }
}
