//! Calibrated cameras, and the tokens of their images.
//!
//! ```text
//! ray = K⁻¹ (u, v, 1)        X = o + z · R⁻¹ ray        (u, v, 1) ∝ K R (X − o)
//! ```
//!
//! Inside, R takes the world to OpenCV's axes, the first pixel's centre is (0.5, 0.5), and z is depth along the
//! optical axis. A whole projection matrix is a camera with K = I whose R is no rotation. A [`lens`] other than
//! a pinhole bends the ray between K and R. Under a fisheye or a panorama the ray has unit length, so z is a distance.

mod flat;
mod lens;
mod linear;
mod pose;
mod projection;
mod rig;
mod view;

use glam::{DMat3, DVec2, DVec3, Vec3Swizzles};
use ndarray::{Array2, ArrayView2};

use crate::error::{Error, Result};
pub use lens::Lens;
use lens::{Model, Panorama, Pinhole};
use linear::{invertible, pull_back_unit_depth, rows, to_array, with_unit_depth};
pub use pose::{Axes, Pose};
pub(crate) use projection::{Projection, ViewMatrices};
pub use rig::Cameras;
pub(crate) use rig::{Rig, RigGradient};
pub use view::View;

/// One calibrated camera. Pixels count from the image's top left corner, so the first one's centre is (0.5, 0.5).
///
/// ```
/// use geoattn::{Axes, Camera, Pose, ndarray::{Array2, array}};
///
/// let intrinsics = array![[500.0, 0.0, 320.0], [0.0, 500.0, 240.0], [0.0, 0.0, 1.0]];
/// let pose = Pose::world_to_camera(Array2::eye(4).view(), Axes::OpenCv)?;
/// let camera = Camera::new(intrinsics.view(), pose, [640, 480])?;
/// assert_eq!(camera.project([1.0, 0.0, 5.0]), Some([420.0, 240.0]));
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Camera {
    /// K as it was given, or `None` for a projection matrix.
    intrinsics: Option<DMat3>,
    pose: Pose,
    size: [usize; 2],
    model: Model,
    /// K, R and o, ready for use.
    k: DMat3,
    rotation: DMat3,
    origin: DVec3,
}

/// The gradient of one camera's matrices, each in the shape and the convention that it was given in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CameraGradient {
    /// The gradient of the intrinsics. `None` for a camera that was made from a projection matrix, and zero for a
    /// panorama, which does not use them.
    pub intrinsics: Option<Array2<f64>>,
    /// The gradient of the pose, or of the projection matrix. Every entry counts as free, so it is not confined to
    /// rigid motions.
    pub pose: Array2<f64>,
}

impl Camera {
    /// A camera from any invertible 3 × 3 K in pixels, a pose, and the image's width and height.
    pub fn new(intrinsics: ArrayView2<f64>, pose: Pose, size: [usize; 2]) -> Result<Self> {
        let k = invertible("intrinsics", intrinsics, &[[3, 3]])?;
        if k.z_axis.xy() == DVec2::ZERO && k.row(2).xy().abs().min_element() > k.z_axis.z.abs() {
            let found = format!("{:?}, which is transposed", rows(k));
            return Err(Error::value("intrinsics", found, "the principal point in the last column"));
        }
        Self::build(Some(k), pose, size)
    }

    /// A camera from a 3 × 4 or 4 × 4 matrix that takes the world to homogeneous pixels, with a positive third coordinate
    /// in front of the camera. Its scale does not matter, and the world or the image may be mirrored.
    pub fn from_projection(matrix: ArrayView2<f64>, size: [usize; 2]) -> Result<Self> {
        Self::build(None, Pose::projection(matrix)?, size)
    }

    fn build(intrinsics: Option<DMat3>, pose: Pose, size: [usize; 2]) -> Result<Self> {
        if size.contains(&0) {
            return Err(Error::value("size", format!("{size:?}"), "a width and a height of at least 1 pixel"));
        }
        let (model, k) = (Model::Pinhole(Pinhole), ready_intrinsics(intrinsics));
        Ok(Self { intrinsics, pose, size, model, k, rotation: pose.rotation(), origin: pose.origin() })
    }

    /// A camera whose image is an equirectangular panorama of the whole sphere. The optical axis is in its middle.
    pub fn panorama(pose: Pose, size: [usize; 2]) -> Result<Self> {
        Self::build(Some(Panorama::intrinsics(size)), pose, size)?.with_lens(Lens::Panorama, &[])
    }

    /// Sets the lens, and its `distortion`, which may be empty.
    ///
    /// A pinhole has 4, 5 or 8 radial-tangential coefficients in OpenCV's order, k1 k2 p1 p2 k3 k4 k5 k6. A fisheye has
    /// k1 to k4 and a panorama has none; zeros may follow those.
    ///
    /// ```
    /// use geoattn::{Axes, Camera, Lens, Pose, ndarray::{Array2, array}};
    ///
    /// let intrinsics = array![[100.0, 0.0, 320.0], [0.0, 100.0, 320.0], [0.0, 0.0, 1.0]];
    /// let pose = Pose::world_to_camera(Array2::eye(4).view(), Axes::OpenCv)?;
    /// let camera = Camera::new(intrinsics.view(), pose, [640, 640])?.with_lens(Lens::Fisheye, &[])?;
    /// let [u, _] = camera.project([1.0, 0.0, -1.0]).unwrap(); // 135° from the axis
    /// assert!((u - 320.0 - 100.0 * 135f64.to_radians()).abs() < 1e-9);
    /// # Ok::<(), geoattn::Error>(())
    /// ```
    pub fn with_lens(self, lens: Lens, distortion: &[f64]) -> Result<Self> {
        let model = Model::new(lens, distortion)?;
        if self.intrinsics.is_none() && model != Model::Pinhole(Pinhole) {
            let argument = if lens == Lens::Pinhole { "distortion" } else { "lens" };
            return Err(Error::unsupported(argument, "a lens on a projection matrix", "give intrinsics and a pose"));
        }
        let k =
            if lens == Lens::Panorama { Panorama::intrinsics(self.size) } else { ready_intrinsics(self.intrinsics) };
        Ok(Self { model, k, ..self })
    }

    /// Sets the coefficients of the lens that the camera has, as in [`Self::with_lens`]. A new camera is a pinhole.
    pub fn distortion(self, coefficients: &[f64]) -> Result<Self> {
        self.with_lens(self.lens(), coefficients)
    }

    /// The camera's lens.
    pub fn lens(&self) -> Lens {
        self.model.get().lens()
    }

    /// Cuts the image into a grid of `[columns, rows]` patches, with a token for each.
    pub fn patches(self, patches: [usize; 2]) -> View {
        View::new(self, patches)
    }

    /// The image's width and height.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The camera's centre in the world.
    pub fn centre(&self) -> [f64; 3] {
        self.origin.into()
    }

    /// A world point's depth. A pinhole's runs along the optical axis, and is negative behind the camera. Under the other
    /// lenses it is the distance from the camera's centre.
    pub fn depth(&self, point: [f64; 3]) -> f64 {
        self.model.get().depth(self.k, self.in_camera(point))
    }

    /// The pixel where a world point appears, inside the image or not. `None` behind a pinhole, and so far to the side
    /// that the lens model no longer holds.
    pub fn project(&self, point: [f64; 3]) -> Option<[f64; 2]> {
        let pixel = self.k * self.model.get().image(self.in_camera(point))?;
        (pixel.z > 0.0).then(|| (pixel.xy() / pixel.z).into())
    }

    /// Whether a world point appears inside the image.
    pub fn sees(&self, point: [f64; 3]) -> bool {
        let inside = |pixel: [f64; 2]| (0..2).all(|axis| (0.0..self.size[axis] as f64).contains(&pixel[axis]));
        self.project(point).is_some_and(|pixel| self.lens() == Lens::Panorama || inside(pixel))
    }

    /// The world point that a pixel sees at a [depth](Self::depth).
    pub fn lift(&self, pixel: [f64; 2], depth: f64) -> Result<[f64; 3]> {
        Ok((self.origin + self.rotation.inverse() * self.ray(self.k.inverse(), pixel.into())? * depth).into())
    }

    /// A world point in the camera's frame.
    fn in_camera(&self, point: [f64; 3]) -> DVec3 {
        self.rotation * (DVec3::from(point) - self.origin)
    }

    /// A pixel's ray in the camera's frame. `unproject` is K⁻¹.
    fn ray(&self, unproject: DMat3, pixel: DVec2) -> Result<DVec3> {
        self.model.get().ray(unproject * pixel.extend(1.0)).ok_or_else(|| {
            let found = format!("a lens that brings no ray to pixel {:?}", pixel.to_array());
            Error::value("distortion", found, "coefficients that hold over the whole image, with K in pixels")
        })
    }

    /// The gradient of the given matrices, from those of K, R and o.
    fn pull_back(&self, by_k: DMat3, by_rotation: DMat3, by_origin: DVec3) -> CameraGradient {
        let by_k = if self.lens() == Lens::Panorama { DMat3::ZERO } else { by_k };
        let by_given = |k: DMat3| to_array(pull_back_unit_depth(k, by_k * k.z_axis.z.signum()), DVec3::ZERO, [3, 3]);
        CameraGradient { intrinsics: self.intrinsics.map(by_given), pose: self.pose.pull_back(by_rotation, by_origin) }
    }
}

/// The given K, scaled so that the third coordinate that it gives is a depth.
fn ready_intrinsics(given: Option<DMat3>) -> DMat3 {
    given.map_or(DMat3::IDENTITY, |k| with_unit_depth(k) * k.z_axis.z.signum())
}
