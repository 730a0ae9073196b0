//! The named columns that every reader produces.

use crate::error::Result;
use crate::limits;

pub(super) const AXES: [&str; 3] = ["x", "y", "z"];
pub(super) const COLOR: [&str; 3] = ["red", "green", "blue"];
pub(super) const NORMAL: [&str; 3] = ["nx", "ny", "nz"];

/// One quantity of every row.
pub(super) struct Column {
    /// The column's name, as the file has it.
    pub name: String,
    /// The values, `[rows, width]`, row by row.
    pub values: Vec<f64>,
    pub width: usize,
    /// Whether a value is stored in one byte, which settles the scale of a colour however dark it is.
    pub is_byte: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, values: Vec<f64>) -> Self {
        Self { name: name.into(), values, width: 1, is_byte: false }
    }
}

/// Refuses `count` points of `width` values that are too many, or that would not fit in memory beside `other` bytes.
pub(super) fn check_room(count: u64, width: usize, other: usize) -> Result<()> {
    limits::points(count)?;
    limits::memory(count.saturating_mul(8 * width as u64).saturating_add(other as u64), 1)
}

/// The index of an axis among canonical `names`. A height is z only where nothing is called z.
pub(super) fn find_axis(names: &[String], axis: &str) -> Option<usize> {
    let find = |wanted: &str| names.iter().position(|name| name == wanted);
    let heights = ["elevation", "elev", "altitude", "height"];
    find(axis).or_else(|| heights.into_iter().filter(|_| axis == "z").find_map(find))
}
