//! OpenCV's radial-tangential lens model, on normalised coordinates.
//!
//! ```text
//! x′ = x · (1 + k₁r² + k₂r⁴ + k₃r⁶) / (1 + k₄r² + k₅r⁴ + k₆r⁶) + 2p₁xy + p₂(r² + 2x²)
//! y′ = y · (the same ratio)                                    + p₁(r² + 2y²) + 2p₂xy
//! ```

use glam::{DMat2, DVec2};

use crate::error::{Error, Result, check_entries};

/// k₁, k₂, p₁, p₂, k₃, k₄, k₅, k₆.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Distortion([f64; 8]);

impl Distortion {
    /// `None` where all coefficients are zero.
    pub fn new(coefficients: &[f64]) -> Result<Option<Self>> {
        if ![4, 5, 8].contains(&coefficients.len()) {
            let found = format!("{} coefficients", coefficients.len());
            return Err(Error::shape("distortion", found, "4, 5 or 8, in OpenCV's order: k1 k2 p1 p2 k3 k4 k5 k6"));
        }
        check_entries("distortion", ndarray::aview1(coefficients).into_dyn(), "finite numbers", |_| true)?;
        let all = std::array::from_fn(|at| coefficients.get(at).copied().unwrap_or(0.0));
        Ok((all != [0.0; 8]).then_some(Self(all)))
    }

    /// The radial factor at r², and its derivative by r².
    fn radial(&self, square: f64) -> (f64, f64) {
        let [k1, k2, _, _, k3, k4, k5, k6] = self.0;
        let cubic = |a: f64, b: f64, c: f64| {
            (1.0 + square * (a + square * (b + square * c)), a + square * (2.0 * b + square * 3.0 * c))
        };
        let ((above, above_slope), (below, below_slope)) = (cubic(k1, k2, k3), cubic(k4, k5, k6));
        (above / below, (above_slope - above / below * below_slope) / below)
    }

    /// The distorted point, and its Jacobian, which is symmetric.
    pub fn apply(&self, point: DVec2) -> (DVec2, DMat2) {
        let ([x, y], square, [_, _, p1, p2, ..]) = (point.to_array(), point.length_squared(), self.0);
        let (factor, slope) = self.radial(square);
        let shift = [2.0 * p1 * x * y + p2 * (square + 2.0 * x * x), p1 * (square + 2.0 * y * y) + 2.0 * p2 * x * y];
        let mixed = 2.0 * (slope * x * y + p1 * x + p2 * y);
        let along_x = factor + 2.0 * slope * x * x + 2.0 * p1 * y + 6.0 * p2 * x;
        let along_y = factor + 2.0 * slope * y * y + 6.0 * p1 * y + 2.0 * p2 * x;
        (point * factor + DVec2::from(shift), DMat2::from_cols_array(&[along_x, mixed, mixed, along_y]))
    }

    /// Whether the model still spreads outwards all the way to `point`. Past its fold, it maps points from far outside
    /// the field of view back into the image.
    pub fn holds_at(&self, point: DVec2) -> bool {
        (1..=8).map(|step| point.length_squared() * f64::from(step) / 8.0).all(|square| {
            let (factor, slope) = self.radial(square);
            factor > 0.0 && factor + 2.0 * square * slope > 0.0
        })
    }

    /// The point that [`Self::apply`] takes to `seen`, by Newton's method from the centre.
    pub fn undo(&self, seen: DVec2) -> Option<DVec2> {
        let mut point = DVec2::ZERO;
        for _ in 0..60 {
            let (image, jacobian) = self.apply(point);
            if image.distance(seen) <= 1e-14 * (1.0 + seen.length()) {
                return Some(point);
            }
            let step = jacobian.inverse() * (seen - image);
            let is_better =
                |&next: &DVec2| self.holds_at(next) && self.apply(next).0.distance(seen) < image.distance(seen);
            point = (0..20).map(|halvings| point + step / f64::from(1 << halvings)).find(is_better)?;
        }
        None
    }
}
