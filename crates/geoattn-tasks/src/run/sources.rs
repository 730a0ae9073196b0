//! The files that a run was trained on, which no output may replace.

use std::path::{Path, PathBuf};

use geoattn_data::Split;

use super::built_in::is_built_in;
use super::config_file::read_config;
use crate::error::Result;

/// The files that training finds in the data of the run in `folder`, with those of its other splits.
///
/// A folder in the list stands for all that it holds: it is one cloud, or it can no longer be searched.
pub fn training_files(folder: &Path) -> Result<Vec<PathBuf>> {
    if is_built_in(folder) {
        return Ok(Vec::new());
    }
    let (task, config) = read_config(folder)?;
    let of_path = |path: &PathBuf| {
        // What counts as data depends on what lies beside it, so the whole may lack a file that a part has.
        let found = [Split::Train, Split::All].map(|split| (task.profile().files)(path, split, &config.reading));
        let is_whole = path.is_file() || found.iter().all(|files| files.is_err());
        Vec::from_iter(found.into_iter().flatten().flatten().chain(is_whole.then(|| path.clone())))
    };
    Ok(config.data.iter().flat_map(of_path).collect())
}
