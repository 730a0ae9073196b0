//! The flags of `python -m geoattn.train`, `geoattn.eval` and `geoattn.submit`, which are the program's and a few more.

use std::path::PathBuf;

use clap::Parser;
use geoattn_console::flags::CommonFlags;
use geoattn_console::{eval, interrupt, report, submit, train};
use geoattn_tasks::recipe::Model;
use geoattn_tasks::{Error, Task, views};
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;

use super::errors::failure;
use super::exchange::predicted;
use super::host::serve;
use super::training::Training;
use super::{config, runs};

/// Parses a command's `words`. Help and usage errors are printed, and raise `SystemExit`.
fn parsed<T: Parser>(words: Vec<PathBuf>) -> PyResult<T> {
    T::try_parse_from([PathBuf::new()].into_iter().chain(words)).or_else(|error| {
        error.print()?;
        Err(PySystemExit::new_err(error.exit_code()))
    })
}

/// Train segment, classify, rgbd or views in PyTorch. Under torchrun, the ranks share each step's batch.
#[derive(Parser)]
#[command(name = "geoattn.train", bin_name = "python -m geoattn.train", version)]
#[pyclass(module = "geoattn._core")]
pub struct TrainCommand {
    #[command(flatten)]
    arguments: train::Arguments,

    /// The device to train on, such as cpu or cuda:1 [default: the rank's GPU, or without any the CPU]
    #[arg(long, help_heading = "PyTorch")]
    #[pyo3(get)]
    device: Option<String>,

    /// The type of the network's products. Weights, losses and scores stay in float32 [default: bfloat16 on a GPU that
    /// has it]
    #[arg(long, help_heading = "PyTorch", value_parser = ["float32", "bfloat16"])]
    #[pyo3(get)]
    precision: Option<String>,

    /// The processes that prepare examples for each rank [default: 4 for a GPU, and 1 for the CPU]
    #[arg(long, help_heading = "PyTorch", value_name = "N")]
    #[pyo3(get)]
    workers: Option<u8>,

    /// Take a rank's share of the batch in so many parts, one after the other, to save memory
    #[arg(long, help_heading = "PyTorch", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=1024))]
    #[pyo3(get)]
    accumulate: u16,

    #[command(flatten, next_help_heading = "Options")]
    common: CommonFlags,
}

#[pymethods]
impl TrainCommand {
    #[new]
    fn new(words: Vec<PathBuf>) -> PyResult<Self> {
        parsed(words)
    }

    #[getter]
    fn data(&self) -> Vec<PathBuf> {
        self.arguments.data.clone()
    }

    #[setter]
    fn set_data(&mut self, data: Vec<PathBuf>) {
        self.arguments.data = data;
    }

    #[getter]
    fn threads(&self) -> Option<u16> {
        self.common.threads
    }

    #[getter]
    fn task(&self) -> String {
        self.arguments.task.to_string()
    }

    #[getter]
    fn json(&self) -> bool {
        self.common.json
    }

    fn begin(&self, new_weights: &Bound<PyAny>) -> PyResult<Training> {
        let request = self.arguments.request().map_err(failure)?;
        Training::begin(&request, new_weights, self.common.threads.map_or(0, usize::from))
    }
}

/// Score a run of segment, classify, rgbd or views in PyTorch.
#[derive(Parser)]
#[command(name = "geoattn.eval", bin_name = "python -m geoattn.eval", version)]
#[pyclass(module = "geoattn._core")]
pub struct EvalCommand {
    #[command(flatten)]
    arguments: eval::Arguments,

    /// The device to run the network on, such as cpu or cuda:1 [default: a GPU, or without any the CPU]
    #[arg(long, help_heading = "PyTorch")]
    #[pyo3(get)]
    device: Option<String>,

    #[command(flatten, next_help_heading = "Options")]
    common: CommonFlags,
}

#[pymethods]
impl EvalCommand {
    #[new]
    fn new(words: Vec<PathBuf>) -> PyResult<Self> {
        parsed(words)
    }

    #[getter]
    fn run(&self) -> PathBuf {
        self.arguments.run.clone()
    }

    #[getter]
    fn data(&self) -> Vec<PathBuf> {
        self.arguments.data.clone()
    }

    #[setter]
    fn set_data(&mut self, data: Vec<PathBuf>) {
        self.arguments.data = data;
    }

    #[getter]
    fn threads(&self) -> Option<u16> {
        self.common.threads
    }

    /// Scores the run's network, and prints the report.
    fn report(&self, predictor: &Bound<PyAny>, config: &str) -> PyResult<()> {
        let ((task, config), eval::Arguments { data, reading, save, .. }) = (config::read(config)?, &self.arguments);
        let study = self.arguments.study(task).map_err(failure)?;
        let found = serve(predictor, self.common.threads.map_or(0, usize::from), |host| match study {
            None => runs::scores(host, task, &config, data, &reading.get()),
            Some(study) if task == Task::Views => runs::with_lpips(host, || {
                let model = Model { config: &config, network: &|input| predicted(host, input) };
                views::study(model, data, &study, save.as_deref())
            }),
            Some(_) => Err(Error::Unsuitable(format!("the run's task is {task}; expected views"))),
        });
        report::print(&eval::Report::new(task, found?.map_err(failure)?), self.common.json).map_err(failure)
    }
}

/// Label a benchmark's test split in PyTorch, as its server takes it.
#[derive(Parser)]
#[command(name = "geoattn.submit", bin_name = "python -m geoattn.submit", version)]
#[pyclass(module = "geoattn._core")]
pub struct SubmitCommand {
    #[command(flatten)]
    arguments: submit::Arguments,

    /// The device to run the network on, such as cpu or cuda:1 [default: a GPU, or without any the CPU]
    #[arg(long, help_heading = "PyTorch")]
    #[pyo3(get)]
    device: Option<String>,

    #[command(flatten, next_help_heading = "Options")]
    common: CommonFlags,
}

#[pymethods]
impl SubmitCommand {
    #[new]
    fn new(words: Vec<PathBuf>) -> PyResult<Self> {
        parsed(words)
    }

    #[getter]
    fn run(&self) -> PathBuf {
        self.arguments.run.clone()
    }

    #[getter]
    fn threads(&self) -> Option<u16> {
        self.common.threads
    }

    /// Writes the submission of the run's network, and prints the report.
    fn report(&self, predictor: &Bound<PyAny>, config: &str) -> PyResult<()> {
        let config = config::read(config)?.1;
        let written = serve(predictor, self.common.threads.map_or(0, usize::from), |host| {
            self.arguments.run(Model { config: &config, network: &|input| predicted(host, input) })
        });
        report::print(&written?.map_err(failure)?, self.common.json).map_err(failure)
    }
}

/// Makes the process stop as the program does: at once on an interrupt, unless files are being written.
#[pyfunction]
pub fn act_as_program() -> PyResult<()> {
    report::silence_decoder_panics();
    Ok(interrupt::listen()?)
}

/// Says a line on standard error, with any control characters spelt out.
#[pyfunction]
pub fn say(line: &str) {
    report::progress(line);
}
