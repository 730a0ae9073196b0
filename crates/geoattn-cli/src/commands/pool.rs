//! `geoattn pool`: one score from the folds of a benchmark.

use std::path::PathBuf;

use geoattn_console::eval::Report;
use geoattn_models::Task;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file for each fold, with what `train --json` or `eval --json` printed
    #[arg(required = true)]
    reports: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    Ok(Report::new(Task::Segment, geoattn_tasks::pool(&arguments.reports)?))
}
