//! From a path to a cloud. Each format's reader turns bytes into named columns, and `assemble` makes the cloud.

mod assemble;
mod columns;
mod e57;
mod extent;
mod folder;
pub(crate) mod las;
mod naming;
mod npy;
pub(crate) mod npz;
mod number;
pub(crate) mod off;
pub(crate) mod pcd;
mod period;
mod ply;
mod reader;
pub(crate) mod scalar;
mod selection;
mod sweep;
mod table;
mod text;
mod unnamed;

use std::path::Path;

use ndarray::Array2;

use crate::error::{Fault, in_words};
use crate::load::{self, FileEnds};
use crate::names::CLASSES;
use crate::paths::{is_las, stem};
use crate::{Cloud, Error};
pub use extent::Extent;
use reader::{Hints, Reader};
pub use selection::{Area, Rectangle, Selection};

/// The formats of clouds.
const READERS: &[Reader] = &[
    ply::READER,
    pcd::READER,
    las::READER,
    e57::READER,
    off::READER,
    table::READER,
    npy::READER,
    npz::READER,
    sweep::READER,
];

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
    pub(crate) takes_first_points: bool,
}

impl CloudReader {
    /// Sets the number of float32 values that a `.bin` file has for each point, from 3 to 64. x, y and z come first.
    ///
    /// Without it the values must show that there are 4, as in KITTI, or 5, as in nuScenes.
    pub fn floats_per_point(self, count: impl Into<Option<usize>>) -> Self {
        Self { floats_per_point: count.into(), ..self }
    }

    /// Sets whether a shape in a stack gives its first points, in place of points from all over its order.
    #[doc(hidden)]
    pub fn first_points(self, takes_first_points: bool) -> Self {
        Self { takes_first_points, ..self }
    }

    /// Reads the cloud at `path`, as [`read_cloud`] does.
    pub fn cloud(self, path: impl AsRef<Path>) -> Result<Cloud, Error> {
        self.whole_or_las_part(path.as_ref(), Selection::default())
    }

    /// Reads the part of a cloud that the `selection` names. An area without a point gives [`Error::Empty`].
    #[doc(hidden)]
    pub fn part(self, path: &Path, selection: Selection) -> Result<Cloud, Error> {
        let area = selection.area;
        let cloud = self.whole_or_las_part(path, selection)?;
        let Some(area) = area.filter(|_| !cloud.format.is_las()) else { return Ok(cloud) };
        let rows =
            Vec::from_iter(cloud.places().zip(0..).filter(|(place, _)| area.contains(*place)).map(|(_, row)| row));
        if rows.is_empty() { Err(Fault::Empty(0).in_file(path)) } else { Ok(cloud.select(&rows)) }
    }

    /// Reads a cloud. Only the reader of LAS heeds the `selection`.
    fn whole_or_las_part(self, path: &Path, selection: Selection) -> Result<Cloud, Error> {
        let io = Error::io(path);
        if is_cloud_folder(path) {
            return folder::read(path);
        }
        // A mistyped path or a folder should not be reported as an unknown format.
        if path.metadata().map_err(io)?.is_dir() {
            return Err(io(std::io::ErrorKind::IsADirectory.into()));
        }
        let unknown = || Error::UnknownFormat { path: path.to_owned(), expected: extensions() };
        let reader = reader_for(path).ok_or_else(unknown)?;
        let hints = Hints { stem: stem(path), floats_per_point: self.floats_per_point };
        let precheck =
            |ends: &FileEnds| if ends.length == 0 { Err(Fault::Empty(0)) } else { (reader.precheck)(ends, &hints) };
        let contents = load::bytes(path, precheck, |bytes| {
            if is_las(path) { las::read(bytes, selection) } else { (reader.read)(bytes, &hints) }
        })?;
        let mut cloud = assemble::cloud(contents).map_err(|fault| fault.in_file(path))?;
        // An extra field that stands in for LAS's classes also keeps its name.
        if cloud.format.is_las() && !cloud.names.in_file.contains_key(CLASSES) {
            cloud.attributes.get(CLASSES).cloned().into_iter().for_each(|classes| cloud.set_classes(classes));
        }
        Ok(cloud)
    }
}

/// Reads an NPY file of one matrix.
pub(crate) fn read_matrix(path: &Path) -> Result<Array2<f64>, Error> {
    let (shape, column) = load::bytes(path, npy::precheck_plain, npy::read_plain)?;
    match shape[..] {
        [rows @ (1..), columns @ (1..)] => {
            Ok(Array2::from_shape_vec((rows, columns), column.values).expect("as many values"))
        }
        _ => Err(Error::unsuitable(path, format!("it has shape {shape:?}; expected rows and columns"))),
    }
}

pub(crate) fn is_cloud_folder(path: &Path) -> bool {
    folder::positions_in(path).is_some()
}

pub(crate) fn is_cloud_file(path: &Path) -> bool {
    reader_for(path).is_some()
}

/// The extensions of all formats, in words.
pub(crate) fn extensions() -> String {
    in_words(READERS.iter().flat_map(|reader| reader.extensions).map(|extension| format!(".{extension}")))
}

fn reader_for(path: &Path) -> Option<&'static Reader> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let (_, extension) = name.rsplit_once('.')?;
    READERS.iter().find(|reader| reader.extensions.contains(&extension))
}
