//! The tiles of a survey: the clouds in a folder that also holds other things.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::search::{clouds_among, holds_predictions};
use crate::Error;
use crate::paths::{entries, extension, is_las, stem};
use crate::read::{is_cloud_file, is_cloud_folder};

/// The extensions that, beside LAS, are more often a list of the tiles, a trajectory or a raster than a cloud.
const SIDECARS: [&str; 7] = ["txt", "csv", "tsv", "asc", "bin", "npy", "npz"];

/// What a search of a survey's folder found.
#[derive(Debug, Default)]
pub struct FoundTiles {
    /// The clouds, in the order of their names. Some may prove unreadable.
    pub tiles: Vec<PathBuf>,
    /// The files that have the extension of a cloud, and were taken for something else.
    pub passed_over: Vec<PathBuf>,
    /// The folders that could not be searched, each with the cause.
    pub unsearched: Vec<(PathBuf, Error)>,
}

/// Whether a path is a folder to search for tiles, and not one cloud.
pub fn is_survey(path: &Path) -> bool {
    path.is_dir() && !is_cloud_folder(path)
}

/// The clouds under `folder`, but for hidden ones and those in subfolders that are `skipped` or hold predictions.
///
/// A file that several links lead to counts under each of its names, but a folder is searched once.
pub fn find_tiles(folder: &Path, skipped: impl Fn(&Path) -> bool) -> Result<FoundTiles, Error> {
    let (mut found, mut files) = (FoundTiles::default(), Vec::new());
    let (mut pending, mut searched) = (entries(folder)?, BTreeSet::from_iter(folder.canonicalize()));
    // Links come last, so that a folder goes by its own name.
    let mut links = Vec::new();
    while let Some((path, is_deferred)) = pending.pop().map(|path| (path, false)).or_else(|| Some((links.pop()?, true)))
    {
        if !is_survey(&path) {
            files.push(path);
        } else if path.is_symlink() && !is_deferred {
            links.push(path);
        } else if !skipped(&path)
            && !holds_predictions(&path)
            && path.canonicalize().is_ok_and(|real| searched.insert(real))
        {
            entries(&path).map_or_else(|error| found.unsearched.push((path, error)), |inner| pending.extend(inner));
        }
    }
    files.sort();
    let is_labels = |file: &Path| ["_lidarseg", "_panoptic"].iter().any(|end| stem(file).ends_with(end));
    let has_las = files.iter().any(|file| is_las(file));
    let is_sidecar = |file: &PathBuf| is_labels(file) || (has_las && SIDECARS.contains(&&extension(file)[..]));
    found.tiles = match clouds_among(files.iter().filter(|file| !is_sidecar(file)).cloned().collect(), folder) {
        Err(_) if !found.unsearched.is_empty() => return Err(found.unsearched.swap_remove(0).1),
        tiles => tiles?,
    };
    found.passed_over =
        files.into_iter().filter(|file| is_cloud_file(file) && found.tiles.binary_search(file).is_err()).collect();
    Ok(found)
}
