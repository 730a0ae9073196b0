//! Calibrated cameras, and the tokens of their images.
//!
//! ```text
//! ray = K⁻¹ (u, v, 1)        X = o + z · R⁻¹ ray        (u, v, 1) ∝ K R (X − o)
//! ```
//!
//! Inside, R takes the world to OpenCV's axes, the first pixel's centre is (0.5, 0.5), and z is depth along the
//! optical axis. A whole projection matrix is a camera with K = I whose R is no rotation. A [`lens`] other than
//! a pinhole bends the ray between K and R.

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
use lens::{Lens, Pinhole};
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
    lens: Lens,
    /// K, R and o, ready for use.
    k: DMat3,
    rotation: DMat3,
    origin: DVec3,
}

/// The gradient of one camera's matrices, each in the shape and the convention that it was given in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CameraGradient {
    /// The gradient of the intrinsics. `None` for a camera that was made from a projection matrix.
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
        let k = intrinsics.map_or(DMat3::IDENTITY, |k| with_unit_depth(k) * k.z_axis.z.signum());
        Ok(Self {
            intrinsics,
            pose,
            size,
            lens: Lens::Pinhole(Pinhole),
            k,
            rotation: pose.rotation(),
            origin: pose.origin(),
        })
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

    /// A world point's depth along the optical axis, which is negative behind the camera.
    pub fn depth(&self, point: [f64; 3]) -> f64 {
        self.lens.model().depth(self.k, self.in_camera(point))
    }

    /// The pixel where a world point appears, inside the image or not. `None` behind the camera, and so far to the side
    /// that the lens model no longer holds.
    pub fn project(&self, point: [f64; 3]) -> Option<[f64; 2]> {
        let pixel = self.k * self.lens.model().image(self.in_camera(point))?;
        (pixel.z > 0.0).then(|| (pixel.xy() / pixel.z).into())
    }

    /// Whether a world point appears inside the image.
    pub fn sees(&self, point: [f64; 3]) -> bool {
        let inside = |pixel: [f64; 2]| (0..2).all(|axis| (0.0..self.size[axis] as f64).contains(&pixel[axis]));
        self.project(point).is_some_and(inside)
    }

    /// The world point that a pixel sees at a depth.
    pub fn lift(&self, pixel: [f64; 2], depth: f64) -> Result<[f64; 3]> {
        Ok((self.origin + self.rotation.inverse() * self.ray(self.k.inverse(), pixel.into())? * depth).into())
    }

    /// A world point in the camera's frame.
    fn in_camera(&self, point: [f64; 3]) -> DVec3 {
        self.rotation * (DVec3::from(point) - self.origin)
    }

    /// A pixel's ray in the camera's frame. `unproject` is K⁻¹.
    fn ray(&self, unproject: DMat3, pixel: DVec2) -> Result<DVec3> {
        self.lens.model().ray(unproject * pixel.extend(1.0)).ok_or_else(|| {
            let found = format!("a lens that brings no ray to pixel {:?}", pixel.to_array());
            Error::value("distortion", found, "coefficients that hold over the whole image, with K in pixels")
        })
    }

    /// The gradient of the given matrices, from those of K, R and o.
    fn pull_back(&self, by_k: DMat3, by_rotation: DMat3, by_origin: DVec3) -> CameraGradient {
        let by_given = |k: DMat3| to_array(pull_back_unit_depth(k, by_k * k.z_axis.z.signum()), DVec3::ZERO, [3, 3]);
        CameraGradient { intrinsics: self.intrinsics.map(by_given), pose: self.pose.pull_back(by_rotation, by_origin) }
    }
}
