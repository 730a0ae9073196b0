//! The sizes of a token's vectors, and the layout of a state.
//!
//! A token has two vectors: x (its features) and y (its values and a 1, or their gradients). A dense state is
//! `[y, wave, x]`. A sparse one keeps only the row of y's last entry so, and then the values as `[x, wave, value]`.
//! In FastMult x is u itself and there is no y.

use crate::relflex::feature_map::FeatureMap;
use crate::simd::{LANES, padded};

/// The fewest waves for the sparse products. With fewer, finding a token takes longer than the products that are saved.
const FEWEST_SPARSE_WAVES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub waves: usize,
    pub x_width: usize,
    /// The number of values plus one, or 0 in FastMult.
    pub y_width: usize,
    pub x_stride: usize,
    pub y_stride: usize,
    pub is_sparse: bool,
}

impl Shape {
    pub fn new(waves: usize, map: Option<&FeatureMap>, values: usize) -> Self {
        let (x_width, y_width) = map.map_or((values, 0), |map| (map.count, values + 1));
        let fills_vectors = values > 0 && values.is_multiple_of(LANES);
        let is_sparse = map.is_some_and(FeatureMap::is_sparse) && waves >= FEWEST_SPARSE_WAVES && fills_vectors;
        Self { waves, x_width, y_width, x_stride: padded(x_width), y_stride: padded(y_width), is_sparse }
    }

    /// The number of values, in attention.
    pub fn values(&self) -> usize {
        self.y_width - 1
    }

    /// Where the first row keeps the unmasked total Σ x, which the floor needs. In the other rows that room only
    /// keeps the stride off a power of two, at which rows would evict each other from the cache.
    pub fn total(&self) -> usize {
        self.waves * self.x_stride
    }

    /// The length of a dense row, and so where a sparse state's values start.
    pub fn state_stride(&self) -> usize {
        self.total() + self.x_stride
    }

    pub fn state_length(&self) -> usize {
        match self.is_sparse {
            true => self.state_stride() + self.x_width * self.waves * self.values(),
            false => self.y_width.max(1) * self.state_stride(),
        }
    }
}
