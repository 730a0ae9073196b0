//! OpenCV's radial-tangential lens model, on normalised coordinates.
//!
//! ```text
//! x′ = x · (1 + k₁r² + k₂r⁴ + k₃r⁶) / (1 + k₄r² + k₅r⁴ + k₆r⁶) + 2p₁xy + p₂(r² + 2x²)
//! y′ = y · (the same ratio)                                    + p₁(r² + 2y²) + 2p₂xy
//! ```

use glam::{DMat2, DMat3, DVec2, DVec3, Vec3Swizzles};

use super::{Lens, LensModel, Pinhole};
use crate::error::{Error, Result};

/// A pinhole with distortion. k₁ to k₃ and k₄ to k₆ are the radial ratio's coefficients, and p₁ and p₂ the tangential.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RadialTangential {
    numerator: [f64; 3],
    denominator: [f64; 3],
    tangential: [f64; 2],
}

// URoPE leaves the distortion out, since the polynomial means nothing far outside the image, where many keys land.
impl LensModel for RadialTangential {
    fn lens(&self) -> Lens {
        Lens::Pinhole
    }

    fn ray(&self, image: DVec3) -> Option<DVec3> {
        Some(self.undo(image.xy())?.extend(image.z))
    }

    fn pull_back_ray(&self, _: DVec3, ray: DVec3, by_ray: DVec3) -> DVec3 {
        (self.apply(ray.xy()).1.inverse() * by_ray.xy()).extend(by_ray.z)
    }

    fn image(&self, point: DVec3) -> Option<DVec3> {
        let ideal = point.xy() / point.z;
        self.holds_at(ideal).then(|| self.apply(ideal).0.extend(1.0) * point.z)
    }

    fn depth(&self, k: DMat3, point: DVec3) -> f64 {
        Pinhole.depth(k, point)
    }

    #[inline(always)]
    fn landing(&self, point: DVec3) -> DVec3 {
        Pinhole.landing(point)
    }

    #[inline(always)]
    fn pull_back_landing(&self, point: DVec3, by_landing: DVec3) -> DVec3 {
        Pinhole.pull_back_landing(point, by_landing)
    }

    fn least_divisor(&self, nearest_anchor: f64) -> f64 {
        Pinhole.least_divisor(nearest_anchor)
    }

    fn lands_on_pixel(&self) -> bool {
        false
    }
}

impl RadialTangential {
    /// A lens with 4, 5 or 8 coefficients in OpenCV's order.
    pub(super) fn new(coefficients: &[f64]) -> Result<Self> {
        if ![4, 5, 8].contains(&coefficients.len()) {
            let found = format!("{} coefficients", coefficients.len());
            return Err(Error::shape("distortion", found, "4, 5 or 8, in OpenCV's order: k1 k2 p1 p2 k3 k4 k5 k6"));
        }
        let [k1, k2, p1, p2, k3, k4, k5, k6] = std::array::from_fn(|at| coefficients.get(at).copied().unwrap_or(0.0));
        Ok(Self { numerator: [k1, k2, k3], denominator: [k4, k5, k6], tangential: [p1, p2] })
    }

    /// The radial factor at r², and its derivative by r².
    fn radial(&self, square: f64) -> (f64, f64) {
        let cubic = |[a, b, c]: [f64; 3]| {
            (1.0 + square * (a + square * (b + square * c)), a + square * (2.0 * b + square * 3.0 * c))
        };
        let ((above, above_slope), (below, below_slope)) = (cubic(self.numerator), cubic(self.denominator));
        (above / below, (above_slope - above / below * below_slope) / below)
    }

    /// The distorted point, and its Jacobian, which is symmetric.
    fn apply(&self, point: DVec2) -> (DVec2, DMat2) {
        let ([x, y], square, [p1, p2]) = (point.to_array(), point.length_squared(), self.tangential);
        let (factor, slope) = self.radial(square);
        let shift = [2.0 * p1 * x * y + p2 * (square + 2.0 * x * x), p1 * (square + 2.0 * y * y) + 2.0 * p2 * x * y];
        let mixed = 2.0 * (slope * x * y + p1 * x + p2 * y);
        let along_x = factor + 2.0 * slope * x * x + 2.0 * p1 * y + 6.0 * p2 * x;
        let along_y = factor + 2.0 * slope * y * y + 6.0 * p1 * y + 2.0 * p2 * x;
        (point * factor + DVec2::from(shift), DMat2::from_cols_array(&[along_x, mixed, mixed, along_y]))
    }

    /// Whether the model still spreads outwards all the way to `point`. Past its fold, it maps points from far outside
    /// the field of view back into the image.
    fn holds_at(&self, point: DVec2) -> bool {
        (1..=8).map(|step| point.length_squared() * f64::from(step) / 8.0).all(|square| {
            let (factor, slope) = self.radial(square);
            factor > 0.0 && factor + 2.0 * square * slope > 0.0
        })
    }

    /// The point that [`Self::apply`] takes to `seen`, by Newton's method from the centre.
    fn undo(&self, seen: DVec2) -> Option<DVec2> {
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
