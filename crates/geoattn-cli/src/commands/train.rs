//! `geoattn train`: from data to a run folder.

pub use geoattn_console::train::Arguments;
use geoattn_console::train::{Progress, Report};
use geoattn_models::{Trained, Training};

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let mut progress = Progress::new(arguments.task, &arguments.out)?;
    let Trained { history, metrics, .. } = Training::from(arguments.request()?).run(|event| progress.show(event))?;
    progress.finish(&history, metrics)
}
