//! Finished runs, and a PyTorch network applied to data. A `predictor` has the method that [`predicted`] calls.

use std::path::PathBuf;

use geoattn_tasks::config::Config;
use geoattn_tasks::recipe::{self, Model};
use geoattn_tasks::run::{StoredRun, config_text, draw_matrices, inherit_weights, write_run};
use geoattn_tasks::{Evaluation, LabelledCloud, Metrics, Reading, Result, Task, segment};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::config;
use super::errors::failure;
use super::exchange::{NumpyWeights, predicted, weights_from_numpy, weights_to_numpy, with_ported};
use super::host::{Host, serve};
use crate::refusal;

/// The config and the weights of a finished run, or of the built-in one.
#[pyfunction]
pub fn open_run(py: Python<'_>, folder: PathBuf) -> PyResult<(String, NumpyWeights<'_>)> {
    let StoredRun { task, config, weights, .. } = py.detach(|| StoredRun::open(&folder)).map_err(failure)?;
    Ok((config_text(task, &config).map_err(failure)?, weights_to_numpy(py, &weights)))
}

#[pyfunction]
pub fn save_run(folder: PathBuf, config: &str, weights: &Bound<PyAny>) -> PyResult<()> {
    let (task, config) = config::read(config)?;
    write_run(&folder, task, &config, &weights_from_numpy(weights)?).map_err(failure)
}

/// The weights that a training would start from, given those of a new network.
#[pyfunction]
pub fn first_weights<'py>(config: &str, weights: &Bound<'py, PyAny>) -> PyResult<NumpyWeights<'py>> {
    let config = config::read(config)?.1;
    let mut first = draw_matrices(weights_from_numpy(weights)?, config.settings.seed);
    inherit_weights(&config, &mut first).map_err(failure)?;
    Ok(weights_to_numpy(weights.py(), &first))
}

/// Has the `host` measure the LPIPS of the images that it renders from now on, if it can.
pub fn start_lpips(host: &Host) -> Result<()> {
    host.call(|predictor| predictor.call_method0("start_lpips").map(drop))
}

/// Adds to some `metrics` what the `host` has measured since [`start_lpips`].
pub fn add_lpips(host: &Host, metrics: Option<&mut Metrics>) -> Result<()> {
    if let Some(Metrics::Views(scores)) = metrics {
        scores.lpips = host.call(|predictor| predictor.call_method0("mean_lpips")?.extract())?;
    }
    Ok(())
}

/// What `evaluate` gives, with any LPIPS.
pub fn with_lpips(host: &Host, evaluate: impl FnOnce() -> Result<Evaluation>) -> Result<Evaluation> {
    let mut evaluation = start_lpips(host).and_then(|()| evaluate())?;
    add_lpips(host, Some(&mut evaluation.metrics)).map(|()| evaluation)
}

pub fn scores(host: &Host, task: Task, config: &Config, data: &[PathBuf], reading: &Reading) -> Result<Evaluation> {
    with_ported!(task, T => with_lpips(host, || {
        recipe::evaluate::<T>(Model { config, network: &|input| predicted(host, input) }, data, reading)
    }))
}

/// A network's scores as JSON, and the warnings.
#[pyfunction]
pub fn evaluate(
    predictor: &Bound<PyAny>,
    config: &str,
    data: Vec<PathBuf>,
    reading: &str,
) -> PyResult<(String, Vec<String>)> {
    let (task, config) = config::read(config)?;
    let reading = config::reading(task, reading)?;
    let found = serve(predictor, 0, |host| scores(host, task, &config, &data, &reading))?.map_err(failure)?;
    Ok((serde_json::to_string(&found.metrics).map_err(refusal)?, found.warnings))
}

type Labels<'py> = (Bound<'py, PyArray1<i64>>, Bound<'py, PyArray1<f32>>, Vec<String>);

/// The code and the confidence of each point of the cloud at `path`, and the warnings.
#[pyfunction]
pub fn label<'py>(predictor: &Bound<'py, PyAny>, config: &str, path: PathBuf, reading: &str) -> PyResult<Labels<'py>> {
    let (py, (task, config)) = (predictor.py(), config::read(config)?);
    if task != Task::Segment {
        return Err(refusal(format!("the network's task is {task}; expected segment")));
    }
    let reading = config::reading(task, reading)?;
    let labelled = serve(predictor, 0, |host| {
        let model = Model { config: &config, network: &|input| predicted(host, input) };
        segment::label(model, reading.clouds().cloud(&path)?, usize::MAX, None, &path.display().to_string(), &reading)
    });
    let LabelledCloud { codes, confidence, warnings, .. } = labelled?.map_err(failure)?;
    Ok((codes.into_pyarray(py), confidence.into_pyarray(py), warnings))
}
