//! `geoattn eval`: a run's scores on labelled data.

pub use geoattn_console::eval::Arguments;
use geoattn_console::eval::Report;
use geoattn_models::Run;

pub fn run(arguments: &Arguments) -> anyhow::Result<Report> {
    let run = Run::open(&arguments.run)?;
    let found = match arguments.study(run.task())? {
        None => run.evaluate(&arguments.data, &arguments.reading.get()),
        Some(study) => run.study_and_save(&arguments.data, &study, arguments.save.as_deref()),
    };
    Ok(Report::new(run.task(), found?))
}
