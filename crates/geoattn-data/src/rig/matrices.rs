//! Intrinsics and poses as matrices.

use glam::{DAffine3, DMat4};
use ndarray::{Array2, array};

/// K from fx, fy, cx and cy.
pub(crate) fn pinhole([fx, fy, cx, cy]: [f64; 4]) -> Array2<f64> {
    array![[fx, 0.0, cx], [0.0, fy, cy], [0.0, 0.0, 1.0]]
}

/// K for pixel centres at halves, from a K for pixel centres at whole numbers.
pub(crate) fn from_whole_centres(k: &Array2<f64>) -> Array2<f64> {
    pinhole([1.0, 1.0, 0.5, 0.5]).dot(k)
}

/// The inverse of [`from_whole_centres`].
pub(crate) fn to_whole_centres(k: &Array2<f64>) -> Array2<f64> {
    pinhole([1.0, 1.0, -0.5, -0.5]).dot(k)
}

/// The 4 × 4 matrix of a motion.
pub(crate) fn matrix_of(pose: DAffine3) -> Array2<f64> {
    DMat4::from(pose).transpose().to_cols_array_2d().to_vec().into()
}

/// The motion that a 3 × 4 or 4 × 4 matrix holds.
pub fn affine_of(matrix: &Array2<f64>) -> DAffine3 {
    DAffine3::from_cols_array(&std::array::from_fn(|at| matrix[(at % 3, at / 3)]))
}
