//! The keys that a key mask keeps.
//!
//! The engines get these as a cloud of their own. So whatever the other keys hold, and wherever they lie, they reach
//! neither a sum nor a plan, FAVOR's peaks or the guard's bounds.

use ndarray::{Array3, ArrayViewMut3, Axis, Ix3};

use crate::PointIndex;
use crate::tensor::{Element, View};

#[derive(Debug)]
pub(super) struct KeptKeys {
    /// For each cloud, the rows that are kept.
    rows: Vec<Vec<usize>>,
    pub index: PointIndex,
}

/// The rows of a cloud of `keys` that the mask keeps. Without a mask that is all of them.
pub(super) fn kept_rows(keys: &PointIndex, key_mask: Option<&[bool]>, cloud: usize) -> Vec<usize> {
    let range = keys.range(cloud);
    (0..range.len()).filter(|row| key_mask.is_none_or(|mask| mask[range.start + row])).collect()
}

/// Spreads the `rows` of a cloud's gradient of positions, of `axes` numbers each, among `length` rows of zeros.
pub(super) fn spread_positions(gradient: &[f64], rows: &[usize], length: usize, axes: usize) -> Vec<f64> {
    let mut all = vec![0.0; length * axes];
    for (&row, gradient) in rows.iter().zip(gradient.chunks(axes.max(1))) {
        all[row * axes..][..axes].copy_from_slice(gradient);
    }
    all
}

impl KeptKeys {
    /// The kept keys, or `None` if the mask leaves none out.
    pub fn new(keys: &PointIndex, key_mask: &[bool]) -> Option<Self> {
        key_mask.contains(&false).then(|| Self {
            rows: (0..keys.offsets().len()).map(|cloud| kept_rows(keys, Some(key_mask), cloud)).collect(),
            index: keys.filtered(key_mask),
        })
    }

    pub fn rows(&self, cloud: usize) -> &[usize] {
        &self.rows[cloud]
    }

    /// Zeros in the shape of each cloud's kept rows.
    pub fn zeros_like<T: Element>(&self, clouds: &[View<T, Ix3>]) -> Vec<Array3<T>> {
        let shape = |(all, rows): (&View<T, Ix3>, &Vec<usize>)| Ix3(rows.len(), all.dim().1, all.dim().2);
        clouds.iter().zip(&self.rows).map(shape).map(crate::simd::zeros).collect()
    }

    /// Copies each cloud's kept rows.
    pub fn gather<T: Element>(&self, clouds: &[View<T, Ix3>]) -> Vec<Array3<T>> {
        let mut copies = self.zeros_like(clouds);
        for ((copy, all), rows) in copies.iter_mut().zip(clouds).zip(&self.rows) {
            copy.outer_iter_mut().zip(rows).for_each(|(mut to, &row)| to.assign(&all.index_axis(Axis(0), row)));
        }
        copies
    }

    /// Writes a cloud's kept rows back among all of its rows.
    pub fn scatter<T: Element>(&self, cloud: usize, kept: &Array3<T>, mut all: ArrayViewMut3<T>) {
        kept.outer_iter().zip(self.rows(cloud)).for_each(|(kept, &row)| all.index_axis_mut(Axis(0), row).assign(&kept));
    }
}
