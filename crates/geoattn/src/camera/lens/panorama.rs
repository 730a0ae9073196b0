//! The equirectangular panorama, whose image plane is longitude and latitude.
//!
//! ```text
//! (x′, y′) = (atan2(x, z), asin(y / ‖ray‖))
//! ```
//!
//! Depth is distance along the ray.

use std::f64::consts::{PI, TAU};

use glam::{DMat3, DVec3, Vec3Swizzles};

use super::angle::atan2;
use super::{Lens, LensModel};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Panorama;

impl Panorama {
    /// The K that spreads the whole sphere over an image of this width and height.
    pub(in crate::camera) fn intrinsics(size: [usize; 2]) -> DMat3 {
        let [width, height] = size.map(|side| side as f64);
        DMat3::from_cols(DVec3::X * width / TAU, DVec3::Y * height / PI, DVec3::new(width / 2.0, height / 2.0, 1.0))
    }
}

impl LensModel for Panorama {
    fn lens(&self) -> Lens {
        Lens::Panorama
    }

    fn ray(&self, image: DVec3) -> Option<DVec3> {
        let ((x, z), (y, off_axis)) = (image.x.sin_cos(), image.y.sin_cos());
        Some(DVec3::new(x * off_axis, y, z * off_axis))
    }

    /// A panorama's K is fixed by its size, so nothing that has a gradient moves its rays.
    fn pull_back_ray(&self, _: DVec3, _: DVec3, _: DVec3) -> DVec3 {
        DVec3::ZERO
    }

    fn image(&self, point: DVec3) -> Option<DVec3> {
        (point != DVec3::ZERO).then(|| self.landing(point))
    }

    fn depth(&self, _: DMat3, point: DVec3) -> f64 {
        point.length()
    }

    #[inline(always)]
    fn landing(&self, point: DVec3) -> DVec3 {
        DVec3::new(atan2(point.x, point.z), atan2(point.y, point.xz().length()), 1.0)
    }

    #[inline(always)]
    fn pull_back_landing(&self, point: DVec3, by_landing: DVec3) -> DVec3 {
        let (square, DVec3 { x, y, z }) = (point.xz().length_squared(), point);
        let (around, upwards) = (by_landing.x / square, by_landing.y / (point.length_squared() * square.sqrt()));
        let by_point = DVec3::new(z, 0.0, -x) * around + DVec3::new(-x * y, square, -z * y) * upwards;
        if square > 0.0 { by_point } else { DVec3::ZERO }
    }

    fn least_divisor(&self, _: f64) -> f64 {
        0.0
    }

    fn lands_on_pixel(&self) -> bool {
        false
    }
}
