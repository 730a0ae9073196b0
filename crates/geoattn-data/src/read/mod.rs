//! From a path to a cloud. Each reader turns bytes into named columns; `columns` makes the cloud.

mod columns;
mod extra_bytes;
mod folder;
pub(crate) mod las;
mod laz;
mod naming;
mod npy;
pub(crate) mod npz;
mod number;
pub(crate) mod off;
pub(crate) mod pcd;
mod period;
pub(crate) mod pfm;
mod ply;
pub(crate) mod scalar;
mod sweep;
mod table;
pub(crate) mod text;
mod units;
mod unnamed;

use std::path::Path;

use self::columns::Column;
use crate::error::{Fault, Result};
use crate::load::{self, Ends};
use crate::names::CLASSES;
use crate::{Cloud, Error, Format, Units};

pub(crate) const EXTENSIONS: &str =
    ".ply, .pcd, .las, .laz, .off, .xyz, .pts, .csv, .tsv, .txt, .asc, .npy, .npz or .bin";

enum Reader {
    /// For a format whose files describe their rows.
    Described {
        /// Refuses what the file's size and ends already show to be cut short or too large.
        glance: fn(&Ends) -> Result<()>,
        read: fn(&[u8]) -> Result<Contents>,
    },
    /// With the layout that the file's name suggests.
    Sweep(sweep::Layout),
}

type Contents = (Format, Vec<Column>);

/// Reads a point cloud in the format that its extension names, in upper or lower case, or from Pointcept's folder of
/// `coord.npy` and its companions.
///
/// Rows without a finite position are left out, and listed in [`Cloud::dropped_rows`].
///
/// ```
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("scan.csv");
/// std::fs::write(&path, "X,Y,Z,Reflectance\n1,2,3,0.5\nnan,nan,nan,0\n4,5,6,0.25\n")?;
///
/// let cloud = geoattn_data::read_cloud(&path)?;
/// assert_eq!(cloud.positions, ndarray::array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
/// assert_eq!(cloud.attributes["intensity"], ndarray::array![[0.5], [0.25]]);
/// assert_eq!(cloud.kept_rows(), [0, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// A file that is missing, of an unknown format, malformed, open to several readings, too large or without a finite
/// point gives the [`Error`] of that name. A cloud that is returned has at least one point.
pub fn read_cloud(path: impl AsRef<Path>) -> Result<Cloud, Error> {
    CloudReader::default().cloud(path)
}

/// Reads clouds, given what their files cannot say. The functions such as [`read_cloud`] use the default one.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("xyz.bin");
/// std::fs::write(&path, [1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_le_bytes).concat())?;
///
/// let cloud = geoattn_data::CloudReader::default().floats_per_point(3).cloud(&path)?;
/// assert_eq!(cloud.positions, ndarray::array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CloudReader {
    floats_per_point: Option<usize>,
}

impl CloudReader {
    /// Sets the number of float32 values that a `.bin` file has for each point, from 3 to 64. x, y and z come first.
    ///
    /// Without it the values must show that there are 4, as in KITTI, or 5, as in nuScenes.
    pub fn floats_per_point(self, count: impl Into<Option<usize>>) -> Self {
        Self { floats_per_point: count.into() }
    }

    /// The cloud at `path`, as for [`read_cloud`].
    pub fn cloud(self, path: impl AsRef<Path>) -> Result<Cloud, Error> {
        let path = path.as_ref();
        let io = Error::io(path);
        if is_cloud_folder(path) {
            return folder::read(path);
        }
        // A mistyped path or a folder should not be reported as an unknown format.
        if path.metadata().map_err(io)?.is_dir() {
            return Err(io(std::io::ErrorKind::IsADirectory.into()));
        }
        let reader = reader_for(path).ok_or_else(|| Error::UnknownFormat { path: path.to_owned() })?;
        let glance = |ends: &Ends| match reader {
            _ if ends.length == 0 => Err(Fault::Empty(0)),
            Reader::Described { glance, .. } => glance(ends),
            Reader::Sweep(_) => sweep::glance(ends, self.floats_per_point),
        };
        let (format, columns, units) = load::bytes(path, glance, |bytes| {
            let (format, columns) = match reader {
                Reader::Described { read, .. } => read(bytes),
                Reader::Sweep(named) => sweep::read(bytes, named, self.floats_per_point),
            }?;
            let records = format.is_las().then(|| las::variable_records(bytes).unwrap_or_default());
            Ok((format, columns, records.as_deref().map_or(Units::Unstated, units::of)))
        })?;
        let mut cloud = Cloud { units, ..columns::into_cloud(format, columns).map_err(|fault| fault.in_file(path))? };
        // An extra field that stands in for LAS's own classes is still a field beside them.
        if format.is_las() && !cloud.names.in_file.contains_key(CLASSES) {
            cloud.attributes.get(CLASSES).cloned().into_iter().for_each(|classes| cloud.set_classes(classes));
        }
        Ok(cloud)
    }
}

pub(crate) fn is_cloud_folder(path: &Path) -> bool {
    folder::positions_in(path).is_some()
}

pub(crate) fn is_cloud_file(path: &Path) -> bool {
    reader_for(path).is_some()
}

fn reader_for(path: &Path) -> Option<Reader> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let (stem, extension) = name.rsplit_once('.')?;
    Some(match extension {
        "ply" => Reader::Described { glance: ply::glance, read: ply::read },
        "pcd" => Reader::Described { glance: pcd::glance, read: pcd::read },
        "las" | "laz" => Reader::Described { glance: las::glance, read: las::read },
        "off" => Reader::Described { glance: off::glance, read: off::read },
        "xyz" | "pts" | "csv" | "tsv" | "txt" | "asc" => Reader::Described { glance: table::glance, read: table::read },
        "npy" => Reader::Described { glance: npy::glance, read: npy::read },
        "npz" => Reader::Described { glance: npz::glance, read: npz::read },
        "bin" if stem.ends_with(".pcd") => Reader::Sweep(sweep::Layout::NuScenes),
        "bin" => Reader::Sweep(sweep::Layout::Kitti),
        _ => return None,
    })
}
