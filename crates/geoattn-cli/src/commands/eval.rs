//! `geoattn eval`: a run's scores on labelled data.

use std::fmt;
use std::path::PathBuf;

use geoattn_models::{Metrics, Run, Task};
use serde::Serialize;

use crate::input::ReadingFlags;
use crate::{report, scores};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that `train` made
    run: PathBuf,

    /// Labelled files or folders [default: new procedural scenes, or the run's own validation data]
    data: Vec<PathBuf>,

    #[command(flatten)]
    reading: ReadingFlags,
}

#[derive(Serialize)]
pub struct Report {
    task: Task,
    metrics: Metrics,
    warnings: Vec<String>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let run = Run::open(&arguments.run)?;
    let found = run.evaluate(&arguments.data, &arguments.reading.get())?;
    found.warnings.iter().for_each(report::warn);
    Ok(Report { task: run.task(), metrics: found.metrics, warnings: found.warnings })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        scores::write(f, self.task, &self.metrics)
    }
}
