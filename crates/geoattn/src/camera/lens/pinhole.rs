//! The ideal pinhole. Rays are straight, so a point is its own homogeneous image, and depth runs along the optical axis.

use glam::{DMat3, DVec3};

use super::{Lens, LensModel};

/// δ as a share of the nearest anchor, so that it scales with the scene.
const LEAST_DEPTH: f64 = 5e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pinhole;

impl LensModel for Pinhole {
    fn lens(&self) -> Lens {
        Lens::Pinhole
    }

    fn ray(&self, image: DVec3) -> Option<DVec3> {
        Some(image)
    }

    fn pull_back_ray(&self, _: DVec3, _: DVec3, by_ray: DVec3) -> DVec3 {
        by_ray
    }

    fn image(&self, point: DVec3) -> Option<DVec3> {
        Some(point)
    }

    fn depth(&self, k: DMat3, point: DVec3) -> f64 {
        k.row(2).dot(point)
    }

    #[inline(always)]
    fn landing(&self, point: DVec3) -> DVec3 {
        point
    }

    #[inline(always)]
    fn pull_back_landing(&self, _: DVec3, by_landing: DVec3) -> DVec3 {
        by_landing
    }

    fn least_divisor(&self, nearest_anchor: f64) -> f64 {
        LEAST_DEPTH * nearest_anchor
    }

    fn lands_on_pixel(&self) -> bool {
        true
    }
}
