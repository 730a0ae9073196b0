//! What every reader and scene produces.

use std::collections::BTreeMap;
use std::fmt;

use ndarray::Array2;

/// Points in space, and what is known about each.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cloud {
    /// `[L, 3]`, all finite, in the file's order and units.
    pub positions: Array2<f64>,
    /// `[L, C]` each, by lower-case name. The values need not be finite.
    ///
    /// Whatever the format calls them, `color` is red, green and blue from 0 to 1, `normal` has three columns, and
    /// `intensity`, `classification`, `time` and `ring` have one, holding the file's own values.
    pub attributes: BTreeMap<String, Array2<f64>>,
    /// The file's rows that had no finite position, counted from 0, in ascending order.
    pub dropped_rows: Vec<usize>,
    /// Where the points came from.
    pub format: Format,
    /// What the file's coordinate system says of its units. Only LAS has one.
    pub units: Units,
}

/// The units of a [`Cloud`]'s positions.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Units {
    /// The file does not say.
    Unstated,
    /// The metres in a unit of x and y, and in one of z.
    Metres([f64; 2]),
    /// The metres in a unit of z. That of x and y is not stated.
    Heights(f64),
    /// x and y are longitude and latitude.
    Degrees,
}

impl Cloud {
    /// The number of rows in the file, dropped ones included.
    pub fn file_rows(&self) -> usize {
        self.positions.nrows() + self.dropped_rows.len()
    }

    /// The file's row for each point, counted from 0.
    ///
    /// `tensor.select(Axis(0), &cloud.kept_rows())` aligns a tensor that has a row for every row of the file.
    pub fn kept_rows(&self) -> Vec<usize> {
        let mut dropped = self.dropped_rows.iter().peekable();
        (0..self.file_rows()).filter(|row| dropped.next_if_eq(&row).is_none()).collect()
    }
}

/// The source of a [`Cloud`]. It displays as a short lower-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Stanford polygon file, as text or binary.
    Ply,
    /// Point Cloud Library file, as text, binary or compressed.
    Pcd,
    /// ASPRS LAS.
    Las,
    /// Compressed LAS.
    Laz,
    /// The vertices of an Object File Format mesh.
    Off,
    /// A table with a line for each point: XYZ, PTS, CSV or TXT.
    Text,
    /// One NumPy array, or a folder of them around a `coord.npy`.
    Npy,
    /// An archive of NumPy arrays.
    Npz,
    /// Four float32 values a point.
    Kitti,
    /// Five float32 values a point.
    NuScenes,
    /// A generated scene.
    Procedural,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ply => "ply",
            Self::Pcd => "pcd",
            Self::Las => "las",
            Self::Laz => "laz",
            Self::Off => "off",
            Self::Text => "text",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Kitti => "kitti",
            Self::NuScenes => "nuscenes",
            Self::Procedural => "procedural",
        })
    }
}
