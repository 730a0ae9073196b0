//! What every reader and scene produces.

use std::collections::BTreeMap;
use std::fmt;

use ndarray::Array2;

use crate::names::{CLASSES, FieldNames, claim, spelled};

/// Points in space, and what is known about each.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cloud {
    /// The points' positions, `[L, 3]`, all finite, in the file's order and units.
    pub positions: Array2<f64>,
    /// What else the file says of each point, `[L, C]` each, by lower-case name. The values need not be finite.
    ///
    /// Whatever the format calls them, `color` is red, green and blue from 0 to 1, `normal` has three columns, and
    /// `intensity`, `classification`, `time`, `ring` and `withheld` have one, holding the file's own values. Where
    /// several fields could have such a name, the likeliest takes it and the others keep theirs.
    pub attributes: BTreeMap<String, Array2<f64>>,
    /// The file's rows that had no finite position, counted from 0, in ascending order.
    pub dropped_rows: Vec<usize>,
    /// Where the points came from.
    pub format: Format,
    /// What the file's coordinate system says of its units. Only LAS has a coordinate system.
    pub units: Units,
    pub(crate) names: FieldNames,
}

/// The units of a [`Cloud`]'s positions, as its file states them. They are not checked against the values.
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
    /// x, y and z are measured from the Earth's centre, so z is not up.
    Geocentric,
}

impl Cloud {
    /// The attribute with this key among [`attributes`](Self::attributes), or the one that the file calls so.
    ///
    /// A file's `Label` is thus found as `label`, whether or not it has become the `classification`.
    pub fn attribute(&self, name: &str) -> Option<&Array2<f64>> {
        let in_file = || self.attributes.get(self.names.in_file.get(&spelled(name))?);
        // Where claims are equal no field has the common name, whichever comes first.
        let numbered = || self.attributes.get(self.names.by_order.get(name).filter(|_| claim(name).is_none())?);
        self.attributes.get(name).or_else(in_file).or_else(numbered)
    }

    /// The attribute that a run of format 1 knows by `name`. In those runs a common name belongs to the first field
    /// that has any claim to it.
    #[doc(hidden)]
    pub fn attribute_by_order(&self, name: &str) -> Option<&Array2<f64>> {
        self.names.by_order.get(name).and_then(|key| self.attributes.get(key)).or_else(|| self.attribute(name))
    }

    /// For each point, whether the file flags it as withheld, which in LAS means deleted.
    pub fn withheld(&self) -> Vec<bool> {
        let flags = self.attributes.get("withheld");
        (0..self.positions.nrows()).map(|point| flags.is_some_and(|flags| flags[(point, 0)] > 0.0)).collect()
    }

    /// Makes `classes` the classification. A field that was that under another name gets its name back.
    pub(crate) fn set_classes(&mut self, classes: Array2<f64>) {
        let displaced = self.attributes.insert(CLASSES.into(), classes);
        let in_file = self.names.in_file.iter().find(|(name, key)| *key == CLASSES && *name != CLASSES);
        self.attributes.extend(in_file.map(|(name, _)| name.clone()).zip(displaced));
        self.names.by_order.remove(CLASSES);
    }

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
    /// Another number of float32 values a point, which a [`CloudReader`](crate::CloudReader) was told.
    Floats,
    /// A procedural scene.
    Procedural,
}

impl Format {
    /// Whether the format is LAS, compressed or not.
    pub fn is_las(self) -> bool {
        matches!(self, Self::Las | Self::Laz)
    }

    /// Whether the format is a `.bin` of float32 values without a header.
    pub fn is_sweep(self) -> bool {
        matches!(self, Self::Kitti | Self::NuScenes | Self::Floats)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
