//! Lenses: how a camera's rays meet its image. Each is one file that implements [`LensModel`].

mod pinhole;
mod radial_tangential;

use glam::{DMat3, DVec3};
pub(super) use pinhole::Pinhole;

/// Which model a camera's lens follows, with its coefficients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lens {
    Pinhole(pinhole::Pinhole),
    RadialTangential(radial_tangential::RadialTangential),
}

/// Evaluates `$body` on a lens's [`LensModel`]. It is compiled once for each, which takes the choice out of its loops.
macro_rules! with_model {
    ($lens:expr, $model:ident => $body:expr) => {
        match $lens {
            $crate::camera::lens::Lens::Pinhole($model) => $body,
            $crate::camera::lens::Lens::RadialTangential($model) => $body,
        }
    };
}
pub(crate) use with_model;

impl Lens {
    pub fn model(&self) -> &dyn LensModel {
        with_model!(self, model => model)
    }
}

/// The map between a camera's frame, in OpenCV's axes, and its image plane.
///
/// A point of the image plane is homogeneous, and K takes it to a pixel. So a lens needs to know neither K nor the pose.
pub(crate) trait LensModel {
    /// The ray through a point of the image plane, as the step for a unit of depth. `None` if no ray arrives there.
    fn ray(&self, image: DVec3) -> Option<DVec3>;

    /// The gradient of the point that [`Self::ray`] was given, from that of the `ray` that it returned.
    fn pull_back_ray(&self, ray: DVec3, by_ray: DVec3) -> DVec3;

    /// Where a point appears in the image plane. `None` where the model does not hold.
    fn image(&self, point: DVec3) -> Option<DVec3>;

    /// A point's depth: the multiple of its ray that it lies at, in a camera with the intrinsics `k`.
    fn depth(&self, k: DMat3, point: DVec3) -> f64;

    /// Where URoPE takes a point to land in the image plane. Unlike [`Self::image`], every point lands somewhere. It
    /// runs for each key and view, so it must be `#[inline(always)]`.
    fn landing(&self, point: DVec3) -> DVec3;

    /// The gradient of the `point` that [`Self::landing`] was given, from that of its result.
    fn pull_back_landing(&self, point: DVec3, by_landing: DVec3) -> DVec3;

    /// URoPE's δ: the least that a landing's third coordinate is taken to be, given the nearest anchor.
    fn least_divisor(&self, nearest_anchor: f64) -> f64;

    /// Whether every pixel's ray lands on that pixel, so that a token's position is its pixel, with no gradient.
    fn lands_on_pixel(&self) -> bool;
}
