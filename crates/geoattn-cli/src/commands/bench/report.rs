//! What `geoattn bench` prints.

use std::fmt;

use serde::Serialize;

use super::measure::{DENSE_SCALE, Run};
use crate::numbers::{counted, grouped, short};

#[derive(Serialize)]
pub struct Report {
    pub scene: &'static str,
    pub scale: f64,
    pub tol: f64,
    pub heads: usize,
    pub head_size: usize,
    pub backward: bool,
    pub threads: usize,
    pub instruction_set: String,
    pub max_seconds: f64,
    pub lengths: Vec<usize>,
    pub series: Vec<Series>,
    pub files: Vec<String>,
}

#[derive(Serialize)]
pub struct Series {
    pub name: &'static str,
    /// A run for each length, from the first.
    pub runs: Vec<Run>,
    /// The first length that would have taken too long.
    pub stopped_before: Option<usize>,
}

/// A quantity that the table and the picture both show.
pub struct Quantity {
    pub title: &'static str,
    pub unit: &'static str,
    pub of: fn(&Run) -> f64,
}

pub const QUANTITIES: [Quantity; 2] = [
    Quantity { title: "Time, with index and planning", unit: "milliseconds", of: |run| run.seconds * 1e3 },
    Quantity { title: "Peak heap beyond inputs and results", unit: "megabytes", of: |run| run.bytes as f64 / 1e6 },
];

impl Report {
    pub fn setting(&self) -> [String; 4] {
        [
            format!("scale {} m", short(self.scale)),
            format!("{} of {}", counted(self.heads, "head"), self.head_size),
            (if self.backward { "forward and backward" } else { "forward" }).to_owned(),
            format!("{} ({})", counted(self.threads, "thread"), self.instruction_set),
        ]
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = vec![
            format!("The 6 × 5 m room gets denser as points are added. Float32, tolerance {}.", self.tol),
            "Spectral is the paper's setting: 8 random frequencies a head, which do not make a local mask.".to_owned(),
            format!(
                "All pairs is a quadratic baseline, not softmax: the pairs engine under a {DENSE_SCALE} m Gaussian."
            ),
        ];
        let stopped: Vec<_> = self.series.iter().filter(|s| s.stopped_before.is_some()).map(|s| s.name).collect();
        if !stopped.is_empty() {
            notes.push(format!("Stopped before a run of over {} s: {}.", short(self.max_seconds), stopped.join(", ")));
        }
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Synthetic room, {}", self.setting().join(", "))?;
        for quantity in QUANTITIES {
            write!(f, "\n{} ({})\n{:>11}", quantity.title, quantity.unit, "points")?;
            self.series.iter().try_for_each(|series| write!(f, "{:>11}", series.name))?;
            for (row, &points) in self.lengths.iter().enumerate() {
                write!(f, "\n{:>11}", grouped(points))?;
                for series in &self.series {
                    write!(f, "{:>11}", series.runs.get(row).map_or("-".into(), |run| short((quantity.of)(run))))?;
                }
            }
            writeln!(f)?;
        }
        writeln!(f, "\n{}", self.notes().join("\n"))?;
        self.files.iter().try_for_each(|file| writeln!(f, "Wrote {file}"))
    }
}
