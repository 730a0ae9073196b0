//! A class for each point of each tile in a folder.

use std::time::Instant;

use anyhow::anyhow;
use geoattn_models::{Error, Run};
use geoattn_tasks::tiles::{LabelledTile, Labeller, Listing, Progress, Survey};
use indicatif::{ProgressBar, ProgressStyle};

use super::arguments::Arguments;
use super::outcome::Outcome;
use super::report::{Failure, Report, Tiles};
use crate::input::bad_input;
use crate::names::shortened;
use crate::numbers::{counted, listed};
use crate::{output, report};

/// What a job has done so far. It tells the user of each step.
struct Journal {
    /// The bar, which only a terminal shows.
    bar: ProgressBar,
    /// When the tile in hand was begun.
    begun: Instant,
    outcome: Outcome,
    files: Vec<String>,
    tiles: Tiles,
}

impl Journal {
    fn say(&self, line: impl std::fmt::Display) {
        self.bar.suspend(|| report::progress(line));
    }

    fn warn(&mut self, warning: String) {
        self.bar.suspend(|| report::warn(&warning));
        self.outcome.warnings.push(warning);
    }

    fn fail(&mut self, input: String, error: Error) {
        let is_of_writing = matches!(error, Error::Write(_));
        self.say(format_args!("error: {error}"));
        self.tiles.failed.push(Failure { input, error: error.to_string(), is_of_writing });
    }

    fn note(&mut self, progress: Progress) {
        match progress {
            Progress::Measuring(input) => self.say(format_args!("finding where {} lies", input.display())),
            Progress::Waiting(input) => self.say(format_args!("waiting for the job that has {}", input.display())),
            Progress::Labelling { input, outdated } => {
                self.begun = Instant::now();
                self.bar.set_message(shortened(&input.file_name().unwrap_or_default().to_string_lossy()));
                outdated
                    .inspect(|reason| self.say(format_args!("replacing the output of {}: {reason}", input.display())));
            }
            Progress::Labelled(LabelledTile { input, output, counts, kept, set_aside, borrowed }) => {
                let (points, seconds) = (counted(counts.values().sum(), "point"), self.begun.elapsed().as_secs_f64());
                counts.into_iter().for_each(|(code, count)| *self.outcome.counts.entry(code).or_default() += count);
                self.outcome.kept += kept;
                self.outcome.set_aside += set_aside;
                self.tiles.borrowed += borrowed;
                self.tiles.labelled += 1;
                self.files.push(output.display().to_string());
                self.bar.inc(1);
                let (done, found) = (self.bar.position(), self.tiles.found);
                self.say(format_args!("[{done}/{found}] {}: {points} in {seconds:.1} s", input.display()));
            }
            Progress::Current => {
                self.tiles.up_to_date += 1;
                self.bar.inc(1);
                // The tiles of an earlier job say nothing of this one's speed.
                if self.tiles.labelled == 0 {
                    self.bar.reset_eta();
                }
            }
            Progress::Failed { input, error } => {
                self.bar.inc(1);
                self.fail(input.display().to_string(), error);
            }
            Progress::Warning(warning) => self.warn(warning),
        }
    }
}

/// Labels the tiles and prints the report. If any tile failed, so does this, once the others are done.
pub fn predict(run: &Run, arguments: &Arguments, start: Instant, json: bool) -> anyhow::Result<()> {
    let Arguments { input, out, .. } = arguments;
    if arguments.draw.is_some() {
        return Err(bad_input!("--draw is for one cloud; {} is a folder", input.display()));
    }
    if !out.is_dir() && (out.exists() || geoattn_data::names_output(out)) {
        return Err(bad_input!("--out {}: expected a folder, as the input is one", out.display()));
    }
    let mut listing = Listing::new(input, out)?;
    output::prepare_tiles(out, &listing.outputs(), &listing.found.tiles, &arguments.run)?;

    let (found, style) =
        (listing.found.tiles.len(), ProgressStyle::with_template("{bar:32} {pos}/{len}  {msg}  {eta} left")?);
    let mut journal = Journal {
        bar: ProgressBar::new(found as u64).with_style(style),
        begun: start,
        outcome: Outcome::default(),
        files: Vec::new(),
        tiles: Tiles { found, out: out.display().to_string(), ..Tiles::default() },
    };
    journal.say(format_args!("found {} in {}", counted(found, "tile"), input.display()));
    if !listing.found.passed_over.is_empty() {
        let names = Vec::from_iter(listing.found.passed_over.iter().map(|file| file.display().to_string()));
        journal.warn(format!("not taken for tiles: {}", listed(&names)));
    }
    for (folder, error) in std::mem::take(&mut listing.found.unsearched) {
        journal.fail(folder.display().to_string(), error.into());
    }
    let labeller = Labeller { run, options: arguments.options() };
    let ended = Survey::new(&listing, &labeller, arguments.overwrite, &mut |progress| journal.note(progress))
        .and_then(Survey::label);
    journal.bar.finish_and_clear();
    ended?;

    let Journal { outcome, files, tiles, .. } = journal;
    let inputs = Vec::from_iter(tiles.failed.iter().map(|failure| failure.input.clone()));
    let is_of_writing = tiles.failed.iter().any(|failure| failure.is_of_writing);
    let mut report = Report::new(run, outcome, files, start);
    report.tiles = Some(tiles);
    report::print(&report, json)?;
    let message = format!("{} could not be labelled: {}", counted(inputs.len(), "input"), listed(&inputs));
    match (inputs.is_empty(), is_of_writing) {
        (true, _) => Ok(()),
        (false, true) => Err(anyhow!(message)),
        (false, false) => Err(bad_input!("{message}")),
    }
}
