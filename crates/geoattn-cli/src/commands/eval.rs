//! `geoattn eval`: a run's scores on labelled data.

use std::fmt;
use std::path::PathBuf;

use geoattn_models::{Metrics, Run, Study, Task};
use serde::Serialize;

use crate::input::{ReadingFlags, bad_input};
use crate::{report, scores};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that `train` made, or `airborne` for the built-in run
    run: PathBuf,

    /// Labelled files or folders, rigs, pairs or nuScenes' tables [default: new procedural scenes, or the run's own validation data]
    data: Vec<PathBuf>,

    /// For views: the number of context views [default: as in training]
    #[arg(long, value_name = "N")]
    context: Option<usize>,

    /// For views: a factor on the focal lengths of the procedural scenes
    #[arg(long, value_name = "FACTOR")]
    zoom: Option<f64>,

    /// For views: turn and shift each example's world frame at random
    #[arg(long)]
    move_world: bool,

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
    if arguments.data.is_empty() && geoattn_tasks::run::is_built_in(&arguments.run) {
        return Err(bad_input!(
            "the built-in run has no validation data; name labelled files or folders to score it on"
        ));
    }
    let run = Run::open(&arguments.run)?;
    arguments.reading.check(run.task())?;
    let mut study = Study::default();
    (study.context, study.zoom, study.move_world) = (arguments.context, arguments.zoom, arguments.move_world);
    let found = if study == Study::default() {
        run.evaluate(&arguments.data, &arguments.reading.get())
    } else {
        study.reading = arguments.reading.get();
        run.study(&arguments.data, &study)
    }?;
    found.warnings.iter().for_each(report::warn);
    Ok(Report { task: run.task(), metrics: found.metrics, warnings: found.warnings })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        scores::write(f, self.task, &self.metrics)
    }
}
