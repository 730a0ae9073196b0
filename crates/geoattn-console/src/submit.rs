//! The command `submit`, apart from its network: its flags, its progress and its report.

use std::fmt;
use std::path::PathBuf;
use std::time::Instant;

use geoattn_data::Part;
use geoattn_tasks::points::Model;
use geoattn_tasks::segment::{Submitted, submit};
use geoattn_tasks::{Error, Result, Task};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::flags::ReadingFlags;
use crate::names::printable;
use crate::numbers::counted;
use crate::report;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that `train` made with --benchmark nuscenes, semantickitti, scannet or scannet200
    pub run: PathBuf,

    /// The data set's folder
    data: PathBuf,

    /// A new folder for the submission's files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// The split to label
    #[arg(long, default_value = "test", value_parser = ["test", "val"])]
    split: String,

    #[command(flatten)]
    reading: ReadingFlags,
}

#[derive(Serialize)]
pub struct Report {
    out: String,
    scans: usize,
    /// The number of points that were given a class.
    predicted: usize,
    seconds: f64,
    warnings: Vec<String>,
}

impl Arguments {
    /// Writes the submission of a run of `segment`, and shows its progress and its warnings.
    pub fn run(&self, model: Model) -> Result<Report> {
        self.reading.check(Task::Segment).map_err(|cause| Error::Unsuitable(cause.to_string()))?;
        let (start, bar) = (Instant::now(), ProgressBar::no_length());
        let part = if self.split == "val" { Part::Validation } else { Part::Test };
        let submitted = submit(model, &self.data, part, &self.out, &self.reading.get(), &mut |done, count| {
            bar.set_length(count as u64);
            bar.set_position(done as u64);
        });
        bar.finish_and_clear();
        let Submitted { scans, points, warnings } = submitted?;
        warnings.iter().for_each(report::warn);
        let (out, seconds) = (self.out.display().to_string(), start.elapsed().as_secs_f64());
        Ok(Report { out, scans, predicted: points, seconds, warnings })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (points, scans) = (counted(self.predicted, "point"), counted(self.scans, "scan"));
        writeln!(f, "Labelled {points} of {scans} in {:.1} s, into {}.", self.seconds, printable(&self.out))
    }
}
