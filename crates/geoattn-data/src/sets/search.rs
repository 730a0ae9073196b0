//! Searches folders for the files and scenes of one split.

use std::path::{Path, PathBuf};

use crate::paths::{entries, extension, stem};
use crate::read::{extensions, is_cloud_file, is_cloud_folder};
use crate::{Error, Split};

/// The most levels of folders that are searched. More are taken for a loop of links.
const DEEPEST: usize = 16;

/// The hidden folder in which `predict` keeps its records of a folder of labelled tiles.
pub const LEDGER: &str = ".geoattn";

/// Whether `predict` has labelled tiles into a folder. A search that comes upon one takes nothing from it.
pub fn holds_predictions(folder: &Path) -> bool {
    folder.join(LEDGER).is_dir()
}

/// All files under `path`, or itself if it is one. A folder of one cloud counts as a file.
pub(super) fn walk(path: &Path, split: Split, depth: usize) -> Result<Vec<PathBuf>, Error> {
    if !path.metadata().map_err(Error::io(path))?.is_dir() || is_cloud_folder(path) {
        return Ok(vec![path.to_owned()]);
    }
    if depth == DEEPEST {
        return Err(Error::unsuitable(path, format!("it is {DEEPEST} folders deep; is a link leading in a circle?")));
    }
    let mut inner = entries(path)?;
    inner.retain(|entry| !holds_predictions(entry));
    split.choose(&mut inner);
    Ok(inner.iter().map(|entry| walk(entry, split, depth + 1)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// The scenes at or under `path`: the folders that `is_scene` accepts, and the files outside those that it accepts.
pub(super) fn scenes(
    path: &Path,
    split: Split,
    depth: usize,
    is_scene: &dyn Fn(&Path) -> bool,
) -> Result<Vec<PathBuf>, Error> {
    if !path.metadata().map_err(Error::io(path))?.is_dir() {
        return Ok(Vec::from_iter((depth == 0 || is_scene(path)).then(|| path.to_owned())));
    }
    if is_scene(path) {
        return Ok(vec![path.to_owned()]);
    }
    let mut inner = if depth < DEEPEST { entries(path)? } else { Vec::new() };
    split.choose(&mut inner);
    Ok(inner.iter().map(|entry| scenes(entry, split, depth + 1, is_scene)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// The clouds among `files`. Lists and notes abound, so a `.txt` counts only where nothing else does.
pub(super) fn clouds_among(mut files: Vec<PathBuf>, folder: &Path) -> Result<Vec<PathBuf>, Error> {
    const NOTES: [&str; 7] = ["readme", "licen", "classes", "filelist", "calib", "metadata", "metrics"];
    let is_note = |file: &Path| {
        ["txt", "csv"].contains(&&extension(file)[..]) && NOTES.iter().any(|note| stem(file).starts_with(note))
    };
    files.retain(|file| is_cloud_folder(file) || (is_cloud_file(file) && !is_note(file)));
    if files.iter().any(|file| extension(file) != "txt") {
        files.retain(|file| extension(file) != "txt");
    }
    if files.is_empty() {
        return Err(Error::unsuitable(folder, format!("no clouds: expected names that end in {}", extensions())));
    }
    Ok(files)
}
