//! `geoattn train`: from data to a run folder.

mod arguments;
mod picture;

use std::fmt;
use std::time::Instant;

use geoattn_models::{Event, History, Metrics, Task, Trained};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::interrupt::Hold;
use crate::numbers::{counted, grouped, listed};
use crate::{report, scores};
pub use arguments::Arguments;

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
    /// The scores on the validation data, if any is held out.
    metrics: Option<Metrics>,
    warnings: Vec<String>,
}

fn recent_loss(history: &History) -> f32 {
    history.losses.iter().rev().take(RECENT).sum::<f32>() / history.losses.len().min(RECENT) as f32
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let (start, task, run) = (Instant::now(), arguments.task, arguments.out.display().to_string());
    let picture_path = &arguments.out.join(PICTURE);
    picture::check_replaceable(picture_path)?;
    let (mut warnings, mut is_first, mut hold) = (Vec::new(), true, None);
    let style = ProgressStyle::with_template("{bar:32} {pos}/{len}  {msg}  {eta} left")?;
    let (bar, mut drawn) = (ProgressBar::no_length().with_style(style), Ok(()));
    let watch = |event: Event| match event {
        Event::Warning(warning) => {
            report::warn(warning);
            warnings.push(warning.into());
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
        Event::Step(history) => {
            let (done, loss) = (history.losses.len(), recent_loss(history));
            bar.update(|state| {
                state.set_len(history.steps as u64);
                state.set_pos(done as u64);
            });
            if std::mem::take(&mut is_first) {
                bar.reset_eta();
            }
            bar.set_message(format!("loss {loss:.3}"));
            if let Some((_, values)) = history.scores.last().filter(|scores| scores.0 == done) {
                let each = task
                    .scores()
                    .into_iter()
                    .zip(values)
                    .map(|(score, &value)| format!("{} {}", score.title, scores::shown(score, value.into())));
                let (steps, all) = (history.steps, each.collect::<Vec<_>>().join(", "));
                bar.suspend(|| report::progress(format_args!("step {done}/{steps}: loss {loss:.3}, validation {all}")));
            }
        }
        Event::Saving => hold = Some(Hold::new()),
        Event::Saved(history) => {
            let write = |bytes: Vec<u8>| Ok(geoattn_data::write_whole(&[(picture_path, &bytes)])?);
            drawn = picture::check_replaceable(picture_path)
                .and_then(|()| picture::draw(&run, task, history))
                .and_then(write);
            drop(hold.take());
        }
        _ => {}
    };
    let trained = arguments.training()?.run(watch);
    bar.finish_and_clear();
    let Trained { history, metrics, .. } = trained?;
    let (steps, loss, seconds) = (history.steps, recent_loss(&history), start.elapsed().as_secs_f64());
    drawn.map(|()| Report { task, run, steps, loss, seconds, metrics, warnings })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "The run is in {}, after {} and {:.0} s.", self.run, counted(self.steps, "step"), self.seconds)?;
        let Some(metrics) = &self.metrics else {
            return writeln!(f, "No data was held out, so it has no scores yet.");
        };
        writeln!(f, "On the validation data:\n")?;
        scores::write(f, self.task, metrics)
    }
}
