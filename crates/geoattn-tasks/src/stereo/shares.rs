//! The depths of a pair's first view at one size, which can be read at any other.

use glam::{DMat3, DVec3};
use ndarray::Array2;

use super::undistorted::bilinear;

/// The s of each pixel of a pinhole's image. See [`Sweep`](super::Sweep).
pub(super) struct Shares {
    pub values: Array2<f32>,
    /// The pinhole's intrinsics.
    pub k: DMat3,
}

impl Shares {
    /// The s along a `ray` in the camera's frame.
    pub fn along(&self, ray: DVec3) -> f32 {
        let size = [self.values.ncols(), self.values.nrows()];
        bilinear((self.k * (ray / ray.z)).truncate(), size, |pixel| self.values[pixel])
    }
}
