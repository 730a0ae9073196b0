//! `geoattn predict`: a run's results for new data.

mod arguments;
mod boxes;
mod depth_scale;
mod depths;
mod frames;
mod outcome;
mod picture;
mod report;
mod scan;
mod shapes;
mod tiles;
mod views;

use std::time::Instant;

use geoattn_models::{Run, Task};

use crate::output;
use crate::report::{print, warn};
pub use arguments::Arguments;
use report::Report;

pub fn run(arguments: &Arguments, json: bool) -> anyhow::Result<()> {
    let (start, run) = (Instant::now(), Run::open(&arguments.run)?);
    arguments.check(run.task())?;
    let outcome = match run.task() {
        Task::Segment if geoattn_data::is_survey(&arguments.input) => {
            return tiles::predict(&run, arguments, start, json);
        }
        Task::Segment => scan::predict(&run, arguments),
        Task::Views => views::predict(&run, arguments),
        Task::Stereo => depths::predict(&run, arguments),
        Task::Detect => boxes::predict(&run, arguments),
        Task::Classify => shapes::predict(&run, arguments),
        Task::Rgbd => frames::predict(&run, arguments),
    }?;
    outcome.warnings.iter().for_each(warn);
    let files = output::write(&outcome.files)?;
    print(&Report::new(&run, outcome, files, start), json)
}
