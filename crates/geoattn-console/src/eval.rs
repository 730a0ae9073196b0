//! The command `eval`, apart from its network: its flags and its report.

use std::fmt;
use std::path::PathBuf;

use geoattn_tasks::{Error, Evaluation, Metrics, Study, Task};
use serde::Serialize;

use crate::flags::ReadingFlags;
use crate::{report, scores};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that `train` made, or `airborne` for the built-in run
    pub run: PathBuf,

    /// Labelled files or folders, rigs, pairs or nuScenes' tables [default: new procedural scenes, the split that the run's benchmark scores, or the run's own validation data]
    pub data: Vec<PathBuf>,

    /// For views: the number of context views [default: as in training]
    #[arg(long, value_name = "N")]
    context: Option<usize>,

    /// For views: a factor on the focal lengths of the procedural scenes
    #[arg(long, value_name = "FACTOR")]
    zoom: Option<f64>,

    /// For views: turn and shift each example's world frame at random
    #[arg(long)]
    move_world: bool,

    /// For views: a new folder for the rendered and the true images
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,

    #[command(flatten)]
    pub reading: ReadingFlags,
}

#[derive(Serialize)]
pub struct Report {
    task: Task,
    metrics: Metrics,
    warnings: Vec<String>,
}

impl Arguments {
    /// Refuses flags that do not suit a run of this `task`. Returns how the test differs from training, if it does.
    pub fn study(&self, task: Task) -> anyhow::Result<Option<Study>> {
        if self.data.is_empty() && geoattn_tasks::run::is_built_in(&self.run) {
            let words = "the built-in run has no validation data; name labelled files or folders to score it on";
            return Err(Error::Unsuitable(words.into()).into());
        }
        self.reading.check(task)?;
        let mut study = Study::default();
        (study.context, study.zoom, study.move_world) = (self.context, self.zoom, self.move_world);
        let differs = study != Study::default() || self.save.is_some();
        study.reading = self.reading.get();
        Ok(differs.then_some(study))
    }
}

impl Report {
    /// The report of an evaluation, whose warnings it shows at once.
    pub fn new(task: Task, Evaluation { metrics, warnings, .. }: Evaluation) -> Self {
        warnings.iter().for_each(report::warn);
        Self { task, metrics, warnings }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        scores::write(f, self.task, &self.metrics)
    }
}
