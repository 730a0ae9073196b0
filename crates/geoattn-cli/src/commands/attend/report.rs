//! What `geoattn attend` prints.

use std::fmt;

use serde::Serialize;

use crate::masks::Kind;
use crate::numbers::{counted, grouped, short};

#[derive(Serialize)]
pub struct Report {
    /// Rows with a finite position, and rows without.
    pub points: usize,
    pub dropped: usize,
    /// The points that are noise, withheld or without a return, and so neither measured nor drawn.
    pub set_aside: usize,
    pub heads: usize,
    pub head_size: usize,
    /// What q, k and v were made from. None if the user gave them.
    pub attributes: Option<Vec<&'static str>>,
    pub mask: Kind,
    /// Whether the attention is softmax under the mask, rather than linear.
    pub softmax: bool,
    /// Each head's scale, or none without a mask. `engines` and `plans` have an entry for each head too.
    pub scale: Vec<f64>,
    pub engines: Vec<String>,
    pub plans: Vec<String>,
    pub scale_proposed: bool,
    pub tol: f64,
    /// The time for the index, the planning and the attention.
    pub seconds: f64,
    pub threads: usize,
    pub instruction_set: String,
    /// The relative L2 error, on `checked_rows` rows.
    pub error: f64,
    pub checked_rows: usize,
    /// The row of the file and the head that the picture shows.
    pub query: usize,
    pub head: usize,
    pub files: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &str, value: fmt::Arguments| writeln!(f, "{name:9} {value}");
        line("points", format_args!("{}", grouped(self.points)))?;
        if self.dropped > 0 {
            line("dropped", format_args!("{} (no finite position)", grouped(self.dropped)))?;
        }
        if self.set_aside > 0 {
            line("not drawn", format_args!("{} (noise, withheld, or without a return)", grouped(self.set_aside)))?;
        }
        let source = match self.attributes.as_deref() {
            None => "from --qkv".to_owned(),
            Some([]) => "constant, as no attribute varies".to_owned(),
            Some(names) => format!("from {}", names.join(", ")),
        };
        line("features", format_args!("{} of {}, {source}", counted(self.heads, "head"), self.head_size))?;
        let remark =
            if self.scale_proposed { ", with a scale proposed from the spacing (set it with --scale)" } else { "" };
        line("attention", format_args!("{}", if self.softmax { "softmax" } else { "linear" }))?;
        let mask = if self.softmax && self.mask == Kind::Uniform { "none" } else { self.mask.title() };
        line("mask", format_args!("{mask}{remark}"))?;
        for (head, plan) in self.plans.iter().enumerate() {
            let scale = self.scale.get(head).map_or(String::new(), |scale| format!("scale {}: ", short(*scale)));
            line(&format!("head {head}"), format_args!("{scale}{plan}"))?;
        }
        let threads = counted(self.threads, "thread");
        line("time", format_args!("{} s on {threads} ({})", short(self.seconds), self.instruction_set))?;
        let rows = counted(self.checked_rows, "row");
        line("error", format_args!("{:.1e} on {rows}, for a tolerance of {:e}", self.error, self.tol))?;
        line("query", format_args!("row {}, head {}", self.query, self.head))?;
        self.files.iter().try_for_each(|file| line("wrote", format_args!("{file}")))
    }
}
