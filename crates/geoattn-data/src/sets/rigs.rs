//! Folders of rigs.

use std::path::{Path, PathBuf};

use super::search::scenes;
use crate::paths::{extension, first_file, stem};
use crate::rig::{is_rig_file, main_file, no_rig};
use crate::{Error, Split};

/// Whether a search takes `path` for a rig. Of loose files only text counts, since JSON is too common to be taken for
/// cameras.
pub(super) fn is_found_rig(path: &Path) -> bool {
    if path.is_dir() { main_file(path).is_some() } else { extension(path) == "txt" && is_rig_file(path) }
}

/// The paths for [`read_rig`](crate::read_rig): `path` itself if it is a rig, or else all rigs under it.
pub fn find_rigs(path: impl AsRef<Path>, split: Split) -> Result<Vec<PathBuf>, Error> {
    let path = path.as_ref();
    Some(scenes(path, split, 0, &is_found_rig)?).filter(|found| !found.is_empty()).ok_or_else(|| no_rig(path))
}

/// The `transforms_test.json` of a folder whose rig is its `transforms_train.json`, as in NeRF's synthetic scenes.
pub fn test_views_of(rig: &Path) -> Option<PathBuf> {
    first_file([rig.join("transforms_test.json")])
        .filter(|_| main_file(rig).is_some_and(|file| stem(&file) == "transforms_train"))
}
