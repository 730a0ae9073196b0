//! The 3 × 3 algebra that cameras need beyond glam's, and the way to and from `ndarray`.

use glam::{DMat3, DVec3};
use ndarray::{Array2, ArrayView2};

use crate::error::{Error, Result, check_entries};

/// The outer product a bᵀ.
#[inline(always)]
pub(super) fn outer(a: DVec3, b: DVec3) -> DMat3 {
    DMat3::from_cols(a * b.x, a * b.y, a * b.z)
}

/// The top left 3 × 3 of a matrix that has one of the given shapes, finite entries and an inverse.
pub(super) fn invertible(argument: &'static str, matrix: ArrayView2<f64>, shapes: &[[usize; 2]]) -> Result<DMat3> {
    if !shapes.iter().any(|shape| shape == matrix.shape()) {
        let expected: Vec<_> = shapes.iter().map(|shape| format!("{shape:?}")).collect();
        return Err(Error::dimensions(argument, matrix.shape(), expected.join(" or ")));
    }
    check_entries(argument, matrix.into_dyn(), "finite numbers", |_| true)?;
    let block = DMat3::from_cols(column(matrix, 0), column(matrix, 1), column(matrix, 2));
    let volume =
        DMat3::from_cols_array_2d(&[0, 1, 2].map(|row| block.row(row).normalize_or_zero().into())).determinant();
    if volume.abs() < 1e-12 || !block.inverse().is_finite() {
        return Err(Error::value(argument, format!("singular, {:?}", rows(block)), "an invertible 3 × 3 part"));
    }
    Ok(block)
}

pub(super) fn column(matrix: ArrayView2<f64>, column: usize) -> DVec3 {
    [0, 1, 2].map(|row| matrix[(row, column)]).into()
}

pub(super) fn rows(matrix: DMat3) -> [[f64; 3]; 3] {
    matrix.transpose().to_cols_array_2d()
}

/// [`block` | `last`], cut or padded with zeros to `shape`.
pub(super) fn to_array(block: DMat3, last: DVec3, shape: [usize; 2]) -> Array2<f64> {
    Array2::from_shape_fn(shape, |(row, column)| match (row, column) {
        (3, _) => 0.0,
        (_, 3) => last[row],
        _ => block.col(column)[row],
    })
}

/// Scales a matrix so that its last row has unit length. The third coordinate that it gives is then a depth.
pub(super) fn with_unit_depth(matrix: DMat3) -> DMat3 {
    matrix / matrix.row(2).length()
}

/// The gradient of [`with_unit_depth`].
pub(super) fn pull_back_unit_depth(matrix: DMat3, by_scaled: DMat3) -> DMat3 {
    let scaled = with_unit_depth(matrix);
    let along: f64 = (0..3).map(|column| by_scaled.col(column).dot(scaled.col(column))).sum();
    (by_scaled - outer(DVec3::Z, scaled.row(2)) * along) / matrix.row(2).length()
}
