//! What every reader and scene produces.

use std::collections::BTreeMap;
use std::fmt;

use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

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
    /// What the file's coordinate system says of its units. Only LAS and E57 state any.
    pub units: Units,
    pub(crate) names: FieldNames,
}

/// The units of a [`Cloud`]'s positions, as its file states them. They are not checked against the values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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

    /// Each point's x and y.
    #[doc(hidden)]
    pub fn places(&self) -> impl Iterator<Item = [f64; 2]> + Clone {
        (0..self.positions.nrows()).map(|point| [self.positions[(point, 0)], self.positions[(point, 1)]])
    }

    /// The cloud of some of the `points`, which no longer follows the rows of a file.
    pub(crate) fn select(mut self, points: &[usize]) -> Self {
        for values in self.attributes.values_mut().chain([&mut self.positions]) {
            *values = values.select(Axis(0), points);
        }
        Self { dropped_rows: Vec::new(), ..self }
    }

    /// Adds the points of `others` after this cloud's, with the attributes that this cloud has, and with any classes and
    /// flags. A missing class or flag is 0, and any other missing value NaN.
    #[doc(hidden)]
    pub fn append(&mut self, others: &[Self]) {
        const FLAGS: [&str; 2] = [CLASSES, "withheld"];
        fn grow<'a>(values: &mut Array2<f64>, more: usize, added: impl Iterator<Item = &'a f64>) {
            let (rows, width) = values.dim();
            let mut all = Vec::with_capacity((rows + more) * width);
            values.iter().for_each(|&value| all.push(value));
            all.extend(added);
            *values = Array2::from_shape_vec((rows + more, width), all).expect("a row for each point");
        }
        let (count, more) = (self.positions.nrows(), others.iter().map(|other| other.positions.nrows()).sum());
        if more == 0 {
            return;
        }
        for flag in FLAGS.into_iter().filter(|&flag| others.iter().any(|other| other.attributes.contains_key(flag))) {
            self.attributes.entry(flag.into()).or_insert_with(|| Array2::zeros((count, 1)));
        }
        grow(&mut self.positions, more, others.iter().flat_map(|other| &other.positions));
        for (name, values) in &mut self.attributes {
            let (width, missing) = (values.ncols(), if FLAGS.contains(&&name[..]) { &0.0 } else { &f64::NAN });
            let added = others.iter().flat_map(|other| {
                let known = other.attributes.get(name).filter(|known| known.ncols() == width);
                known.into_iter().flatten().chain(std::iter::repeat(missing)).take(other.positions.nrows() * width)
            });
            grow(values, more, added);
        }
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
    /// ASTM E57, as terrestrial scanners write it.
    E57,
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
