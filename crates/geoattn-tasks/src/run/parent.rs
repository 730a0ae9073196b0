//! The finished run that a new one is fine-tuned from.

use std::path::{Path, PathBuf};

use ndarray::Axis;

use super::built_in::is_built_in;
use super::stored::StoredRun;
use super::weights::Arrays;
use crate::config::Config;
use crate::error::{Result, in_file, unsuitable};
use crate::list::Task;
use crate::settings::{MaskShape, Settings, parse, table_of};

/// The settings that shape a network or its inputs, which a new run therefore shares with its parent.
const INHERITED: [&str; 9] =
    ["airborne", "attention", "rotary", "mask", "widths", "blocks", "attributes", "voxel", "crop"];

/// The layers whose weight and bias have a row for each class.
const CLASS_LAYERS: [&str; 2] = ["head.fc2", "ground.guess"];

/// A parent's name as a config records it.
pub(super) fn recorded(parent: &Path) -> Result<PathBuf> {
    if is_built_in(parent) { Ok(parent.into()) } else { std::path::absolute(parent).map_err(in_file(parent)) }
}

/// Gives the config of a new run of this `task` its parent's network and attributes, if it has a parent.
pub(super) fn inherit_settings(task: Task, config: &mut Config) -> Result<()> {
    let Some(folder) = config.settings.from.clone() else { return Ok(()) };
    let StoredRun { task: parent_task, config: mut parent, .. } = StoredRun::open(&folder)?;
    if parent_task != task {
        return Err(unsuitable!("{}: its task is {parent_task}; expected {task}", folder.display()));
    }
    parent.settings.airborne = Some(parent.is_airborne());
    parent.settings.mask.get_or_insert(MaskShape::Gaussian);
    let (mut settings, inherited) = (table_of(&config.settings), table_of(&parent.settings));
    for (name, value) in inherited.into_iter().filter(|(name, _)| INHERITED.contains(&name.as_str())) {
        if !config.given.insert(name.clone()) && settings[&name] != value {
            return Err(unsuitable!("{}: its `{name}` is {value}, which fine-tuning cannot change", folder.display()));
        }
        settings.insert(name, value);
    }
    config.settings = Settings { from: Some(recorded(&folder)?), ..parse(settings)? };
    config.found.attributes = parent.found.attributes;
    Ok(())
}

/// Replaces a new network's `weights` by its parent's, if it has one. A class that the parent lacks keeps its new weights.
pub fn inherit_weights(config: &Config, weights: &mut Arrays) -> Result<()> {
    let Some(folder) = &config.settings.from else { return Ok(()) };
    let parent = StoredRun::open(folder)?;
    let target = parent.config.targets();
    for (name, array) in weights {
        let is_by_class = name.rsplit_once('.').is_some_and(|(layer, _)| CLASS_LAYERS.contains(&layer));
        let (skipped, classes) = (usize::from(is_by_class), parent.config.found.classes.len());
        let stored = parent.weights.get(name).filter(|stored| {
            stored.shape().get(skipped..) == array.shape().get(skipped..)
                && (!is_by_class || stored.shape()[0] == classes)
        });
        let stored =
            stored.ok_or_else(|| unsuitable!("{}: it has no {name:?} that fits", parent.weights_path.display()))?;
        if !is_by_class {
            array.assign(stored);
            continue;
        }
        for (mut row, class) in array.outer_iter_mut().zip(&config.found.classes) {
            target(class.code).iter().for_each(|&at| row.assign(&stored.index_axis(Axis(0), at.into())));
        }
    }
    Ok(())
}
