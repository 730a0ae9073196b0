//! Lenses: how a camera's rays meet its image. Each is one file that implements [`LensModel`].

mod angle;
mod fisheye;
mod panorama;
mod pinhole;
mod radial_tangential;

use std::fmt;

use glam::{DMat3, DVec3};
pub(super) use panorama::Panorama;
pub(super) use pinhole::Pinhole;

use crate::error::{Error, Result, check_entries};

/// How a camera's rays meet its image. It displays as its name in lower case, and is parsed from that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Lens {
    /// Perspective, with or without radial-tangential distortion. Depth runs along the optical axis.
    #[default]
    Pinhole,
    /// OpenCV's and COLMAP's fisheye, whose rays may be more than 90° from the axis. Depth runs along each ray.
    Fisheye,
    /// An equirectangular image of the whole sphere, which does not use K. Depth runs along each ray.
    Panorama,
}

impl fmt::Display for Lens {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl std::str::FromStr for Lens {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Pinhole, Self::Fisheye, Self::Panorama].into_iter();
        all.find(|lens| lens.to_string().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| Error::value("lens", format!("{name:?}"), "pinhole, fisheye or panorama"))
    }
}

/// A [`Lens`] with its coefficients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Model {
    Pinhole(pinhole::Pinhole),
    RadialTangential(radial_tangential::RadialTangential),
    Fisheye(fisheye::Fisheye),
    Panorama(panorama::Panorama),
}

/// Evaluates `$body` on a [`Model`]'s [`LensModel`]. It is compiled once for each, which takes the choice out of its
/// loops.
macro_rules! with_model {
    ($lens:expr, $model:ident => $body:expr) => {
        match $lens {
            $crate::camera::lens::Model::Pinhole($model) => $body,
            $crate::camera::lens::Model::RadialTangential($model) => $body,
            $crate::camera::lens::Model::Fisheye($model) => $body,
            $crate::camera::lens::Model::Panorama($model) => $body,
        }
    };
}
pub(crate) use with_model;

impl Model {
    pub(super) fn new(lens: Lens, distortion: &[f64]) -> Result<Self> {
        check_entries("distortion", ndarray::aview1(distortion).into_dyn(), "finite numbers", |_| true)?;
        let is_ideal = distortion.iter().all(|&coefficient| coefficient == 0.0);
        match lens {
            Lens::Pinhole if distortion.is_empty() => Ok(Self::Pinhole(Pinhole)),
            Lens::Pinhole => {
                let distorted = radial_tangential::RadialTangential::new(distortion)?;
                Ok(if is_ideal { Self::Pinhole(Pinhole) } else { Self::RadialTangential(distorted) })
            }
            Lens::Fisheye => fisheye::Fisheye::new(distortion).map(Self::Fisheye),
            Lens::Panorama if is_ideal => Ok(Self::Panorama(Panorama)),
            Lens::Panorama => Err(Error::value("distortion", format!("{distortion:?}"), "zeros for a panorama")),
        }
    }

    pub fn get(&self) -> &dyn LensModel {
        with_model!(self, model => model)
    }
}

/// The map between a camera's frame, in OpenCV's axes, and its image plane.
///
/// A point of the image plane is homogeneous, and K takes it to a pixel. So a lens needs to know neither K nor the pose.
pub(crate) trait LensModel {
    /// The kind of lens that this is a model of.
    fn lens(&self) -> Lens;

    /// The ray through a point of the image plane, as the step for a unit of depth. `None` if no ray arrives there.
    fn ray(&self, image: DVec3) -> Option<DVec3>;

    /// The gradient of the `image` that [`Self::ray`] was given, from that of the `ray` that it returned.
    fn pull_back_ray(&self, image: DVec3, ray: DVec3, by_ray: DVec3) -> DVec3;

    /// Where a point appears in the image plane. `None` where the model does not hold.
    fn image(&self, point: DVec3) -> Option<DVec3>;

    /// A point's depth: the multiple of its ray that it lies at, in a camera with the intrinsics `k`.
    fn depth(&self, k: DMat3, point: DVec3) -> f64;

    /// Where URoPE takes a point to land in the image plane. Unlike [`Self::image`], every point lands somewhere. It
    /// runs for each key and view, so it must be `#[inline(always)]`.
    fn landing(&self, point: DVec3) -> DVec3;

    /// The gradient of the `point` that [`Self::landing`] was given, from that of its result. It too must be
    /// `#[inline(always)]`.
    fn pull_back_landing(&self, point: DVec3, by_landing: DVec3) -> DVec3;

    /// URoPE's δ: the least that a landing's third coordinate is taken to be, given the nearest anchor.
    fn least_divisor(&self, nearest_anchor: f64) -> f64;

    /// Whether every pixel's ray lands on that pixel, so that a token's position is its pixel, with no gradient.
    fn lands_on_pixel(&self) -> bool;
}
