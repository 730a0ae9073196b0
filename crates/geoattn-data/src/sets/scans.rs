//! Clouds with a label for each point, in the file itself or beside it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ndarray::Array2;

use super::nuscenes::{self, Sweep};
use super::search::{clouds_among, walk};
use super::semantickitti;
use super::split::Part;
use crate::error::malformed;
use crate::load::{self, FileEnds};
use crate::paths::{entries, extension, first_file, stem};
use crate::{Cloud, CloudReader, Error, Place, Split};

/// A cloud, and the file of its labels if they are kept apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanFiles {
    /// The cloud's file, or its Pointcept folder.
    pub cloud: PathBuf,
    /// The file of labels: SemanticKITTI's `.label`, or nuScenes' `_lidarseg.bin`.
    pub labels: Option<PathBuf>,
    /// The part of its driving data set that a labelled sweep belongs to.
    #[doc(hidden)]
    pub official: Option<Part>,
}

impl ScanFiles {
    /// Reads the cloud, with the labels as its `classification`.
    pub fn read(&self) -> Result<Cloud, Error> {
        CloudReader::default().scan(self)
    }
}

impl CloudReader {
    /// A scan's cloud and labels, as for [`ScanFiles::read`].
    pub fn scan(self, files: &ScanFiles) -> Result<Cloud, Error> {
        let mut cloud = self.cloud(&files.cloud)?;
        let Some(path) = &files.labels else { return Ok(cloud) };
        let (size, rows, kept) = (if extension(path) == "label" { 4 } else { 1 }, cloud.file_rows(), cloud.kept_rows());
        let precheck = |ends: &FileEnds| match ends.length {
            found if found == size * rows => Ok(()),
            found => Err(malformed!(Place::Data, "it has {found} bytes; expected {size} for each of {rows} points")),
        };
        let labels = load::bytes(path, precheck, |bytes| {
            // SemanticKITTI's upper 16 bits are an instance.
            let code = |at: usize| u16::from_le_bytes([bytes[at], if size == 4 { bytes[at + 1] } else { 0 }]);
            Ok(Array2::from_shape_fn((kept.len(), 1), |(point, _)| code(size * kept[point]).into()))
        })?;
        cloud.set_classes(labels);
        Ok(cloud)
    }
}

/// The cloud at `path`, or all those under it, in the order of their names.
///
/// Where some sweeps in a folder have label files, the others are left out: those are the test sequences of
/// SemanticKITTI, and the sweeps between the key frames of nuScenes. The official splits of both apply: [`Split::Test`]
/// is sequence 08 or the validation scenes, and [`Split::Train`] the rest. Sweeps of one part only are all taken.
pub fn find_scans(path: impl AsRef<Path>, split: Split) -> Result<Vec<ScanFiles>, Error> {
    let mut scans = find_scans_of_any_official_part(path.as_ref(), split)?;
    keep_official_part(&mut scans, split);
    Ok(scans)
}

/// Drops the sweeps that their data set puts in another part than the split's, if any is in that one.
pub fn keep_official_part(scans: &mut Vec<ScanFiles>, split: Split) {
    let wanted = match split {
        Split::Train => Part::Train,
        Split::Test => Part::Validation,
        Split::All => return,
    };
    if scans.iter().any(|scan| scan.official == Some(wanted)) {
        scans.retain(|scan| scan.official.is_none_or(|part| part == wanted));
    }
}

/// As [`find_scans`], where only the names of folders make a split.
pub fn find_scans_of_any_official_part(path: &Path, split: Split) -> Result<Vec<ScanFiles>, Error> {
    // The rest of nuScenes is millions of files without labels.
    let key_frames =
        Some(path.join("samples/LIDAR_TOP")).filter(|inner| inner.is_dir() && path.join("lidarseg").is_dir());
    let mut files = walk(key_frames.as_deref().unwrap_or(path), split, 0)?;
    if files != [path] {
        files.retain(|file| !stem(file).ends_with("_lidarseg") && !stem(file).ends_with("_panoptic"));
        // SemanticKITTI's grids for scene completion are `.bin` with `.label` too.
        files.retain(|file| !above(file, 1).ends_with("voxels") || !above(file, 2).join("velodyne").is_dir());
        files = clouds_among(files, path)?;
    }
    let is_nuscenes = |file: &PathBuf| stem(file).ends_with(".pcd");
    let by_name =
        files.iter().find(|file| is_nuscenes(file)).map(|file| lidarseg(file)).transpose()?.unwrap_or_default();
    let scan = |cloud: PathBuf| {
        let adjacent = cloud.with_extension("label");
        let name = adjacent.file_name().unwrap_or_default();
        let beside = first_file([above(&cloud, 2).join("labels").join(name), adjacent.clone()]);
        let listed = cloud.file_name().and_then(|name| by_name.get(name));
        // The official test sequences have no labels, so any with labels are someone's own.
        let of_sequence = || {
            let is_sweep = beside.is_some() && above(&cloud, 1).ends_with("velodyne");
            semantickitti::part_of_sequence(&above(&cloud, 2)).filter(|&part| is_sweep && part != Part::Test)
        };
        let official = listed.map_or_else(of_sequence, |sweep| sweep.part);
        ScanFiles { labels: beside.or(listed.and_then(|sweep| sweep.labels.clone())), official, cloud }
    };
    let mut scans: Vec<_> = files.into_iter().map(scan).collect();
    if scans.iter().any(|scan| scan.labels.is_some()) {
        scans.retain(|scan| scan.labels.is_some() || (extension(&scan.cloud) != "bin" && by_name.is_empty()));
    }
    Ok(scans)
}

/// The folder some `levels` above a file, by the path alone: a folder of sweeps is often a link to another disk, which
/// `..` would follow.
fn above(file: &Path, levels: usize) -> PathBuf {
    std::path::absolute(file).unwrap_or_default().ancestors().nth(levels).unwrap_or(file).to_owned()
}

/// For a sweep in `samples/LIDAR_TOP`, each labelled sweep of its data set, by its file's name.
fn lidarseg(sweep: &Path) -> Result<HashMap<OsString, Sweep>, Error> {
    let (versions, mut found) = (entries(&above(sweep, 3)).unwrap_or_default(), HashMap::<_, Sweep>::new());
    for tables in versions.iter().filter(|folder| folder.join("lidarseg.json").is_file()) {
        for mut sweep in nuscenes::sweeps(tables)?.into_iter().filter(|sweep| sweep.labels.is_some()) {
            let name = sweep.file.file_name().unwrap_or_default().to_owned();
            // Two of v1.0-mini's training scenes are for validation in v1.0-trainval.
            let earlier = found.get(&name).and_then(|earlier| earlier.part);
            sweep.part = earlier.filter(|&part| part == Part::Validation).or(sweep.part).or(earlier);
            found.insert(name, sweep);
        }
    }
    Ok(found)
}
