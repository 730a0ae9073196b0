//! The Ball mask: f = 1 up to a radius, and 0 beyond. Its edge is decided on the caller's own float64 offsets, so a
//! point that lies exactly on it, as voxels do, is inside.

use glam::DVec3;

use super::{Kind, Mask, Scale, Shape};
use crate::error::Result;

impl Mask {
    /// The mask that is 1 where ‖Δ‖ ≤ `radius`, and 0 elsewhere, for [`MaskedSoftmax`](crate::MaskedSoftmax). A radius
    /// for each axis makes an ellipsoid. The radius has no gradient.
    pub fn ball(radius: impl Into<Scale>) -> Result<Self> {
        Ok(Self(Kind::Local(Shape::Ball, radius.into().checked("radius")?)))
    }
}

/// The power of two that brings `length` near 1. Multiplying by it rounds nothing.
pub(crate) fn exact_unit(length: f64) -> f64 {
    2f64.powi(-(length.log2().floor() as i32).clamp(-1022, 1022))
}

/// The largest number whose square root, as float64 rounds it, is at most `radius`.
pub(crate) fn largest_square(radius: f64) -> f64 {
    let squares = std::iter::successors(Some(radius * radius), |square| Some(square.next_up()));
    squares.take_while(|square| square.sqrt() <= radius).last().expect("the root of a square is exact")
}

/// Whether an offset is inside the ball of these radii.
pub(super) fn contains(radii: DVec3, offset: DVec3) -> bool {
    let unit = exact_unit(radii.x);
    (offset * unit * (radii.x / radii)).length() <= radii.x * unit
}
