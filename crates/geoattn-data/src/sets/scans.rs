//! Clouds with a label for each point, in the file itself or beside it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ndarray::Array2;
use serde::Deserialize;

use super::search::{clouds_among, walk};
use crate::error::malformed;
use crate::load::{self, FileEnds};
use crate::paths::{entries, extension, first_file, portable, stem};
use crate::{Cloud, CloudReader, Error, Place, Split};

/// A cloud, and the file of its labels if they are kept apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanFiles {
    /// The cloud's file, or its Pointcept folder.
    pub cloud: PathBuf,
    /// The file of labels: SemanticKITTI's `.label`, or nuScenes' `_lidarseg.bin`.
    pub labels: Option<PathBuf>,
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
/// SemanticKITTI, and the sweeps between the key frames of nuScenes.
pub fn find_scans(path: impl AsRef<Path>, split: Split) -> Result<Vec<ScanFiles>, Error> {
    let path = path.as_ref();
    let mut files = walk(path, split, 0)?;
    if files != [path] {
        files.retain(|file| !stem(file).ends_with("_lidarseg") && !stem(file).ends_with("_panoptic"));
        files = clouds_among(files, path)?;
    }
    let is_nuscenes = |file: &PathBuf| stem(file).ends_with(".pcd");
    let by_name =
        files.iter().find(|file| is_nuscenes(file)).map(|file| lidarseg(file)).transpose()?.unwrap_or_default();
    let scan = |cloud: PathBuf| {
        let adjacent = cloud.with_extension("label");
        let name = adjacent.file_name().unwrap_or_default();
        let beside = first_file([above(&cloud, 2).join("labels").join(name), adjacent.clone()]);
        let listed = cloud.file_name().and_then(|name| by_name.get(name.to_str()?)).cloned();
        ScanFiles { labels: beside.or(listed), cloud }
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

/// A row of nuScenes' `lidarseg` or `sample_data` table. The two share their tokens.
#[derive(Deserialize)]
struct Row {
    token: String,
    sample_data_token: Option<String>,
    filename: String,
}

/// For a sweep in `samples/LIDAR_TOP`, the label file of each sweep of its data set, by the sweep's name.
fn lidarseg(sweep: &Path) -> Result<HashMap<String, PathBuf>, Error> {
    let (root, mut found) = (above(sweep, 3), HashMap::new());
    let table = |path: PathBuf| load::long_text(&path, load::json::<Vec<Row>>);
    for tables in entries(&root).unwrap_or_default().iter().filter(|folder| folder.join("lidarseg.json").is_file()) {
        let by_token = |row: Row| (row.sample_data_token.unwrap_or(row.token), root.join(portable(&row.filename)));
        let labels: HashMap<_, _> = table(tables.join("lidarseg.json"))?.into_iter().map(by_token).collect();
        let by_name =
            |row: Row| Some((row.filename.rsplit(['/', '\\']).next()?.to_owned(), labels.get(&row.token)?.clone()));
        found.extend(table(tables.join("sample_data.json"))?.into_iter().filter_map(by_name));
    }
    Ok(found)
}
