//! The fisheye of OpenCV and COLMAP (Kannala and Brandt), on the whole sphere of rays.
//!
//! ```text
//! (x′, y′) = ρ(θ) (cos ψ, sin ψ)        ρ = θ (1 + k₁θ² + k₂θ⁴ + k₃θ⁶ + k₄θ⁸)
//! ```
//!
//! θ is a ray's angle from the optical axis, and ψ its direction around that axis. Depth is distance along the ray.

use std::f64::consts::PI;

use glam::{DMat3, DVec2, DVec3, Vec3Swizzles};

use super::angle::atan2;
use super::{Lens, LensModel};
use crate::error::{Error, Result};

/// The widest θ of any lens. At π itself a ray would have no ψ, and rounding would choose where it lands.
const BACKWARDS: f64 = PI - 1e-8;

/// The steps in which θ is searched for the place where ρ stops growing.
const STEPS: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fisheye {
    coefficients: [f64; 4],
    /// The θ at which ρ stops growing, or [`BACKWARDS`].
    widest: f64,
}

impl Fisheye {
    /// A lens with k₁ to k₄. Those that are left out are zero.
    pub(super) fn new(coefficients: &[f64]) -> Result<Self> {
        if coefficients.len() > 8 || coefficients.iter().skip(4).any(|&further| further != 0.0) {
            let expected = "a fisheye's k1 k2 k3 k4, and after them at most four zeros";
            return Err(Error::value("distortion", format!("{coefficients:?}"), expected));
        }
        let coefficients = std::array::from_fn(|at| coefficients.get(at).copied().unwrap_or(0.0));
        let lens = Self { coefficients, widest: BACKWARDS };
        let grows = |angle: f64| lens.radius(angle).1 > 0.0;
        let angles = (1..=STEPS).map(|step| BACKWARDS * f64::from(step) / f64::from(STEPS));
        let Some(mut past) = angles.into_iter().find(|&angle| !grows(angle)) else { return Ok(lens) };
        let mut widest = past - BACKWARDS / f64::from(STEPS);
        for _ in 0..60 {
            let middle = widest.midpoint(past);
            *if grows(middle) { &mut widest } else { &mut past } = middle;
        }
        Ok(Self { widest, ..lens })
    }

    /// k₁ to k₄, and then the widest θ.
    pub(in crate::camera) fn numbers(&self) -> [f64; 5] {
        std::array::from_fn(|at| self.coefficients.get(at).copied().unwrap_or(self.widest))
    }

    /// ρ at θ, and its derivative.
    #[inline(always)]
    fn radius(&self, angle: f64) -> (f64, f64) {
        let ([k1, k2, k3, k4], square) = (self.coefficients, angle * angle);
        (
            angle * (1.0 + square * (k1 + square * (k2 + square * (k3 + square * k4)))),
            1.0 + square * (3.0 * k1 + square * (5.0 * k2 + square * (7.0 * k3 + square * 9.0 * k4))),
        )
    }

    /// The θ that has a given ρ, by Newton's method within a shrinking bracket. `None` past the widest.
    fn angle(&self, radius: f64) -> Option<f64> {
        if radius >= self.radius(self.widest).0 {
            return None;
        }
        let (mut low, mut high) = (0.0, self.widest);
        let mut angle = if radius < high { radius } else { high / 2.0 };
        for _ in 0..100 {
            let (found, slope) = self.radius(angle);
            if (found - radius).abs() <= 2.0 * f64::EPSILON * radius {
                break;
            }
            *if found < radius { &mut low } else { &mut high } = angle;
            let next = angle - (found - radius) / slope;
            angle = if low < next && next < high { next } else { low.midpoint(high) };
        }
        Some(angle)
    }
}

/// A vector's length and its direction, which is along x for the zero vector.
#[inline(always)]
fn polar(vector: DVec2) -> (f64, DVec2) {
    let length = vector.length();
    let direction = vector * length.recip();
    (length, if length > 0.0 { direction } else { DVec2::X })
}

impl LensModel for Fisheye {
    fn lens(&self) -> Lens {
        Lens::Fisheye
    }

    fn ray(&self, image: DVec3) -> Option<DVec3> {
        let (radius, direction) = polar(image.xy() / image.z);
        let (sin, cos) = self.angle(radius).unwrap_or(self.widest).sin_cos();
        radius.is_finite().then(|| (direction * sin).extend(cos))
    }

    fn pull_back_ray(&self, image: DVec3, _: DVec3, by_ray: DVec3) -> DVec3 {
        let seen = image.xy() / image.z;
        let (radius, direction) = polar(seen);
        let (angle, outwards) = (self.angle(radius), by_ray.xy().dot(direction));
        // The given ray has been to the world and back, and near the axis its rounding would swamp sin θ.
        let (sin, cos) = angle.unwrap_or(self.widest).sin_cos();
        let by_radius = angle.map_or(0.0, |angle| (outwards * cos - by_ray.z * sin) / self.radius(angle).1);
        let sideways = (by_ray.xy() - direction * outwards) * if radius > 0.0 { sin / radius } else { 1.0 };
        let by_seen = sideways + direction * by_radius;
        by_seen.extend(-by_seen.dot(seen)) / image.z
    }

    fn image(&self, point: DVec3) -> Option<DVec3> {
        (point != DVec3::ZERO && atan2(point.xy().length(), point.z) <= self.widest).then(|| self.landing(point))
    }

    fn depth(&self, _: DMat3, point: DVec3) -> f64 {
        point.length()
    }

    #[inline(always)]
    fn landing(&self, point: DVec3) -> DVec3 {
        let (off_axis, direction) = polar(point.xy());
        (direction * self.radius(atan2(off_axis, point.z).min(self.widest)).0).extend(1.0)
    }

    #[inline(always)]
    fn pull_back_landing(&self, point: DVec3, by_landing: DVec3) -> DVec3 {
        let (off_axis, direction) = polar(point.xy());
        let (angle, outwards) = (atan2(off_axis, point.z), by_landing.xy().dot(direction));
        let (radius, slope) = self.radius(angle.min(self.widest));
        let by_angle = outwards * slope / point.length_squared();
        let by_angle = if angle < self.widest { by_angle } else { 0.0 };
        // On the axis, ρ over the distance from it tends to 1 / z.
        let gain = if off_axis > 0.0 { radius } else { 1.0 } / if off_axis > 0.0 { off_axis } else { point.z };
        let sideways = (by_landing.xy() - direction * outwards) * gain;
        let by_point = (sideways + direction * (by_angle * point.z)).extend(-by_angle * off_axis);
        if (off_axis > 0.0) | (point.z > 0.0) { by_point } else { DVec3::ZERO }
    }

    fn least_divisor(&self, _: f64) -> f64 {
        0.0
    }

    fn lands_on_pixel(&self) -> bool {
        false
    }
}
