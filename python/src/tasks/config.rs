//! What a network and its loss need to know of a config.

use geoattn_tasks::config::Config;
use geoattn_tasks::points::{self, Layout, PointTask, class_weights};
use geoattn_tasks::run::config_from_text;
use geoattn_tasks::settings::{Settings, parse};
use geoattn_tasks::{Reading, Result, Task, classify, rgbd, segment};
use pyo3::prelude::*;
use serde_json::json;

use super::errors::failure;
use super::exchange::unported;
use crate::refusal;

pub fn read(text: &str) -> PyResult<(Task, Config)> {
    config_from_text(text).map_err(failure)
}

/// The table of a JSON object.
pub fn table(json: &str) -> PyResult<toml::Table> {
    serde_json::from_str(json).map_err(refusal)
}

/// What a JSON object says about the files of a `task`.
pub fn reading(task: Task, json: &str) -> PyResult<Reading> {
    let (table, known) =
        (table(json)?, Vec::from_iter(task.profile().reading.iter().map(|name| name.replace('-', "_"))));
    match table.keys().find(|name| !known.contains(name)) {
        Some(name) => Err(refusal(format!("`reading` has {name:?}; {task} has {}", known.join(", ")))),
        None => parse(table).map_err(failure),
    }
}

fn layout(task: Task, config: &Config) -> Result<Option<Layout>> {
    match task {
        Task::Segment => segment::Segment::layout(config).map(Some),
        Task::Classify => classify::Classify::layout(config).map(Some),
        Task::Rgbd => rgbd::Rgbd::layout(config).map(Some),
        Task::Views => Ok(None),
        Task::Stereo | Task::Detect => Err(unported(task)),
    }
}

/// A config as JSON. `implied` holds the settings of a run that does not state them.
#[pyfunction]
pub fn describe(config: &str) -> PyResult<String> {
    let (task, config) = read(config)?;
    let layout = layout(task, &config).map_err(failure)?.map(|Layout { inputs, classes, targets, extent, ground }| {
        json!({ "inputs": inputs, "classes": classes, "targets": targets, "extent": extent, "ground": ground })
    });
    let description = json!({
        "task": task,
        "settings": task.profile().table_of(&config.settings),
        "implied": task.profile().table_of(&Settings::common()),
        "classes": config.found.classes,
        "layout": layout,
        "class_weights": class_weights(&config),
        "choices": config.choices(),
    });
    Ok(description.to_string())
}

/// The learning rate of each of a run's steps.
#[pyfunction]
pub fn learning_rates(config: &str) -> PyResult<Vec<f64>> {
    let settings = read(config)?.1.settings;
    Ok((0..settings.steps).map(|step| settings.learning_rate_at(step)).collect())
}

/// The seeds of the sampled masks of a network's first `count` blocks.
#[pyfunction]
pub fn mask_seeds(seed: u32, count: usize) -> Vec<u64> {
    std::iter::repeat_with(points::mask_seeds(seed)).take(count).collect()
}
