//! What a user sees of a training: its progress, its picture and its report.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use geoattn_tasks::{Event, History, Metrics, Task};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::picture;
use crate::interrupt::Hold;
use crate::numbers::{counted, grouped, listed};
use crate::{report, scores};

const PICTURE: &str = "loss.png";

/// The steps that the shown loss is the mean of.
const RECENT: usize = 20;

#[derive(Serialize)]
pub struct Report {
    task: Task,
    run: String,
    steps: usize,
    /// The mean loss of the last steps.
    loss: f32,
    seconds: f64,
    /// The scores on the benchmark, or else on the validation data, if any is held out.
    metrics: Option<Metrics>,
    #[serde(skip_serializing_if = "Option::is_none")]
    benchmark: Option<String>,
    warnings: Vec<String>,
}

fn recent_loss(history: &History) -> f32 {
    history.losses.iter().rev().take(RECENT).sum::<f32>() / history.losses.len().min(RECENT) as f32
}

/// Shows a training's events on standard error, and draws its picture at each checkpoint.
pub struct Progress {
    task: Task,
    folder: PathBuf,
    start: Instant,
    bar: ProgressBar,
    warnings: Vec<String>,
    hold: Option<Hold>,
    benchmark: Option<String>,
    /// How the last picture went. A failure does not stop the training.
    drawn: anyhow::Result<()>,
}

impl Progress {
    /// Starts the clock, and refuses a `folder` in which the picture would replace another file.
    pub fn new(task: Task, folder: &Path) -> anyhow::Result<Self> {
        picture::check_replaceable(&folder.join(PICTURE))?;
        let style = ProgressStyle::with_template("{bar:32} {pos}/{len}  {msg}  {eta} left")?;
        let (start, bar) = (Instant::now(), ProgressBar::no_length().with_style(style));
        Ok(Self {
            task,
            folder: folder.into(),
            start,
            bar,
            warnings: Vec::new(),
            hold: None,
            benchmark: None,
            drawn: Ok(()),
        })
    }

    pub fn show(&mut self, event: Event) {
        let task = self.task;
        match event {
            Event::Warning(warning) => {
                report::warn(warning);
                self.warnings.push(warning.into());
            }
            Event::Started { items, classes, parameters, chosen, .. } => {
                let names: Vec<_> = classes.iter().map(|class| scores::name(task, class)).collect();
                let names = if names.is_empty() { String::new() } else { format!(": {}", listed(&names)) };
                let items = if items == 0 {
                    format!("procedural {}s", task.profile().item)
                } else {
                    counted(items, task.profile().item)
                };
                report::progress(format_args!("training {} weights on {items}{names}", grouped(parameters)));
                chosen.iter().for_each(|line| report::progress(format_args!("  from the data: {line}")));
            }
            Event::Step(history) => self.show_step(history),
            Event::Saving => self.hold = Some(Hold::new()),
            Event::Saved(history) => {
                self.drawn = self.draw(history);
                self.hold = None;
            }
            Event::Scoring(benchmark) => {
                self.bar.finish_and_clear();
                self.benchmark = Some(benchmark.into());
                report::progress(format_args!("the run is saved; scoring it on {benchmark}"));
            }
            _ => {}
        }
    }

    fn show_step(&self, history: &History) {
        let (done, loss, bar) = (history.losses.len(), recent_loss(history), &self.bar);
        let is_first = bar.length().is_none();
        bar.update(|state| {
            state.set_len(history.steps as u64);
            state.set_pos(done as u64);
        });
        if is_first {
            bar.reset_eta();
        }
        bar.set_message(format!("loss {loss:.3}"));
        if let Some((_, values)) = history.scores.last().filter(|scores| scores.0 == done) {
            let each = (self.task.scores().into_iter().zip(values))
                .map(|(score, &value)| format!("{} {}", score.title, scores::shown(score, value.into())));
            let (steps, all) = (history.steps, each.collect::<Vec<_>>().join(", "));
            bar.suspend(|| report::progress(format_args!("step {done}/{steps}: loss {loss:.3}, validation {all}")));
        }
    }

    fn draw(&self, history: &History) -> anyhow::Result<()> {
        let path = &self.folder.join(PICTURE);
        picture::check_replaceable(path)?;
        let bytes = picture::draw(&self.folder.display().to_string(), self.task, history)?;
        Ok(geoattn_data::write_whole(&[(path, &bytes)])?)
    }

    /// The report of a training that has ended with this `history`, and with these `metrics` on its validation data.
    pub fn finish(self, history: &History, metrics: Option<Metrics>) -> anyhow::Result<Report> {
        let Self { task, folder, start, bar, warnings, drawn, benchmark, .. } = self;
        bar.finish_and_clear();
        let (steps, loss, seconds) = (history.steps, recent_loss(history), start.elapsed().as_secs_f64());
        drawn.map(|()| Report {
            task,
            run: folder.display().to_string(),
            steps,
            loss,
            seconds,
            metrics,
            benchmark,
            warnings,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "The run is in {}, after {} and {:.0} s.", self.run, counted(self.steps, "step"), self.seconds)?;
        let metrics = match (&self.metrics, &self.benchmark) {
            (None, None) => return writeln!(f, "No data was held out, so it has no scores yet."),
            (None, Some(_)) => return Ok(()),
            (Some(metrics), _) => metrics,
        };
        writeln!(f, "On {}:\n", self.benchmark.as_deref().unwrap_or("the validation data"))?;
        scores::write(f, self.task, metrics)
    }
}
