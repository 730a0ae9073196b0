//! `geoattn submit`: the files that a benchmark's server takes.

pub use geoattn_console::submit::Arguments;
use geoattn_console::submit::Report;
use geoattn_models::Run;

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    Ok(Run::open(&arguments.run)?.with_segmenter(|model| arguments.run(model))?)
}
