//! What `geoattn predict` prints.

use std::fmt;
use std::time::Instant;

use geoattn_models::{Run, Task};
use serde::Serialize;

use super::outcome::{Count, Outcome, counts};
use crate::names::printable;
use crate::numbers::{counted, grouped, listed};
use crate::report;

#[derive(Serialize)]
pub struct Report {
    task: Task,
    /// The number of points, shapes, pixels, views, pairs or keyframes.
    predicted: usize,
    /// The number of points that keep the class that they had.
    kept: usize,
    /// The points that are noise, withheld or without a return, and so had no effect on the others.
    set_aside: usize,
    classes: Vec<Count>,
    seconds: f64,
    files: Vec<String>,
    warnings: Vec<String>,
    /// What became of each tile, if the input is a folder of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tiles: Option<Tiles>,
}

/// What one job did with a folder's tiles.
#[derive(Default, Serialize)]
pub struct Tiles {
    pub found: usize,
    pub labelled: usize,
    /// The tiles that an earlier job or another had labelled.
    pub up_to_date: usize,
    /// The points that the labelled tiles borrowed from their neighbours.
    pub borrowed: usize,
    pub failed: Vec<Failure>,
    #[serde(skip)]
    pub out: String,
}

/// A tile or a folder of them that has no output, and why.
#[derive(Serialize)]
pub struct Failure {
    pub input: String,
    pub error: String,
    /// Whether the fault lies with the output, so that other input would not cure it.
    #[serde(skip)]
    pub is_of_writing: bool,
}

impl Report {
    /// The report of work that began at `start`, and wrote the `files`.
    pub fn new(run: &Run, outcome: Outcome, files: Vec<String>, start: Instant) -> Self {
        Self {
            task: run.task(),
            predicted: if run.task().has_classes() { outcome.counts.values().sum() } else { outcome.predicted },
            kept: outcome.kept,
            set_aside: outcome.set_aside,
            classes: counts(run, &outcome),
            seconds: start.elapsed().as_secs_f64(),
            files,
            warnings: outcome.warnings,
            tiles: None,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let noun = self.task.profile().target;
        let verb = match self.task {
            Task::Views => "Rendered",
            Task::Stereo => "Matched",
            Task::Detect => "Searched",
            Task::Segment | Task::Classify | Task::Rgbd => "Labelled",
        };
        let (predicted, seconds) = (counted(self.predicted, noun), self.seconds);
        match &self.tiles {
            None => writeln!(f, "{verb} {predicted} in {seconds:.1} s, and wrote {}.", listed(&self.files))?,
            Some(Tiles { labelled, up_to_date, failed, out, .. }) => {
                let (tiles, out) = (counted(*labelled, "tile"), printable(out));
                writeln!(f, "{verb} {predicted} of {tiles} in {seconds:.1} s, into {out}.")?;
                if *up_to_date > 0 {
                    writeln!(f, "{} had been labelled already.", counted(*up_to_date, "tile"))?;
                }
                failed.iter().try_for_each(|failure| writeln!(f, "Not labelled: {}", printable(&failure.error)))?;
            }
        }
        if self.kept > 0 {
            writeln!(f, "{} kept the class in the input.", counted(self.kept, noun))?;
        }
        if self.set_aside > 0 {
            writeln!(f, "{} took no part: noise, withheld, or without a return.", counted(self.set_aside, noun))?;
        }
        if !self.classes.is_empty() {
            writeln!(f)?;
        }
        report::table(
            f,
            &self
                .classes
                .iter()
                .map(|class| (&class.title[..], format!("{:>11}", grouped(class.count))))
                .collect::<Vec<_>>(),
        )
    }
}
