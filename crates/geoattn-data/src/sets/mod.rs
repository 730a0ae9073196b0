//! Labelled data sets, in the layouts that they come in.

mod frames;
mod pairs;
mod rigs;
mod scans;
mod shapes;

use std::path::{Path, PathBuf};

use crate::Error;
use crate::paths::{entries, extension, stem};
use crate::read::is_cloud_folder;
pub use frames::{Calibration, DepthFrame, FrameFiles, find_frames};
pub(crate) use pairs::Truth;
pub use pairs::{FoundPairs, Pair, find_checked_pairs, find_pairs};
pub use rigs::find_rigs;
pub use scans::{ScanFiles, find_scans};
pub use shapes::{Shape, find_shapes, read_shapes};

/// Which part to take of a folder that has entries called `train`, `val` or `test`, or folders that start so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// `train`.
    Train,
    /// `val` or, without one, `test`.
    Test,
    /// Everything.
    All,
}

/// Deeper folders are taken for a loop of links.
const DEEPEST: usize = 16;

pub(crate) const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];

/// 0, 1 or 2 for a word that names the part for training, validation or testing.
pub(crate) fn part_named(word: &str) -> Option<usize> {
    let names: [&[&str]; 3] = [&["train", "training"], &["val", "valid", "validation"], &["test", "testing"]];
    names.iter().position(|names| names.contains(&word))
}

/// A folder's first word counts, as in `val_grid1mm`, and a file's whole stem.
fn part_of(path: &Path) -> Option<usize> {
    let name = stem(path);
    part_named(&name).or_else(|| part_named(name.split(SEPARATORS).next()?).filter(|_| path.is_dir()))
}

impl Split {
    /// Drops the other parts.
    fn choose(self, paths: &mut Vec<PathBuf>) {
        let has = |wanted| paths.iter().any(|path| part_of(path) == Some(wanted));
        let wanted = match self {
            Self::Train if has(0) => 0,
            Self::Test if has(1) => 1,
            Self::Test if has(2) => 2,
            _ => return,
        };
        // Beside `train`, a `train_chunks` holds the same scenes again.
        let is_exact = |path: &PathBuf| part_named(&stem(path)) == Some(wanted);
        let has_exact = paths.iter().any(|path| is_exact(path) && path.is_dir());
        paths.retain(|path| part_of(path).is_none_or(|own| own == wanted && (!has_exact || is_exact(path))));
    }
}

/// All files under `path`, or itself if it is one. A folder of one cloud counts as a file.
fn walk(path: &Path, split: Split, depth: usize) -> Result<Vec<PathBuf>, Error> {
    if !path.metadata().map_err(Error::io(path))?.is_dir() || is_cloud_folder(path) {
        return Ok(vec![path.to_owned()]);
    }
    if depth == DEEPEST {
        return Err(Error::unsuitable(path, format!("it is {DEEPEST} folders deep; is a link leading in a circle?")));
    }
    let mut inner = entries(path)?;
    split.choose(&mut inner);
    Ok(inner.iter().map(|entry| walk(entry, split, depth + 1)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// The clouds among `files`. Lists and notes abound, so a `.txt` counts only where nothing else does.
fn clouds_among(mut files: Vec<PathBuf>, folder: &Path) -> Result<Vec<PathBuf>, Error> {
    const NOTES: [&str; 7] = ["readme", "licen", "classes", "filelist", "calib", "metadata", "metrics"];
    let is_note = |file: &Path| {
        ["txt", "csv"].contains(&&extension(file)[..]) && NOTES.iter().any(|note| stem(file).starts_with(note))
    };
    files.retain(|file| is_cloud_folder(file) || (crate::read::is_cloud_file(file) && !is_note(file)));
    if files.iter().any(|file| extension(file) != "txt") {
        files.retain(|file| extension(file) != "txt");
    }
    if files.is_empty() {
        return Err(Error::unsuitable(
            folder,
            format!("no clouds: expected names that end in {}", crate::read::EXTENSIONS),
        ));
    }
    Ok(files)
}
