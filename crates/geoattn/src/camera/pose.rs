//! Where a camera stands and which way it looks, in the convention that the caller states.

use glam::{DMat3, DVec3};
use ndarray::{Array2, ArrayView2};

use super::linear::{column, invertible, outer, pull_back_unit_depth, to_array, with_unit_depth};
use crate::error::{Error, Result};

/// How far a pose may be from rigid. Poses that were stored as text or in float32 are well inside it.
const RIGID: f64 = 1e-3;

/// How far from rigid a few products in bfloat16 can leave a pose.
const ROUNDED: f64 = 3e-2;

/// The camera's own axes. Pixels count from the image's top left corner in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Axes {
    /// x right, y down, looking along +z: OpenCV, COLMAP, KITTI and nuScenes.
    OpenCv,
    /// x right, y up, looking along −z: OpenGL, Blender and NeRF's `transforms.json`.
    OpenGl,
}

/// A camera's rigid pose. It cannot be built without saying which way it maps, and in which axes.
///
/// ```
/// use geoattn::{Axes, Pose, ndarray::array};
///
/// let matrix = array![[1.0, 0.0, 0.0, 4.0], [0.0, 1.0, 0.0, 5.0], [0.0, 0.0, 1.0, 6.0]];
/// let pose = Pose::camera_to_world(matrix.view(), Axes::OpenGl)?;
/// assert_eq!((pose.centre(), pose.forward()), ([4.0, 5.0, 6.0], [0.0, 0.0, -1.0]));
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pose {
    /// The matrix as it was given, which gradients come back in.
    block: DMat3,
    last: DVec3,
    rows: usize,
    convention: Convention,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Convention {
    WorldToCamera(Axes),
    CameraToWorld(Axes),
    /// World to homogeneous pixels, at any positive scale.
    Projection,
}

impl Axes {
    /// The matrix that takes these axes to OpenCV's, and back.
    fn flip(self) -> DMat3 {
        DMat3::from_diagonal(if self == Self::OpenGl { DVec3::new(1.0, -1.0, -1.0) } else { DVec3::ONE })
    }
}

impl Pose {
    /// A pose from [R | t], 3 × 4 or 4 × 4, which takes a world point X to R X + t in the camera's axes.
    pub fn world_to_camera(matrix: ArrayView2<f64>, axes: Axes) -> Result<Self> {
        Self::rigid(matrix, Convention::WorldToCamera(axes))
    }

    /// A pose from [R | o], 3 × 4 or 4 × 4, whose columns are the camera's axes and its centre in the world.
    pub fn camera_to_world(matrix: ArrayView2<f64>, axes: Axes) -> Result<Self> {
        Self::rigid(matrix, Convention::CameraToWorld(axes))
    }

    fn new(argument: &'static str, matrix: ArrayView2<f64>, convention: Convention) -> Result<Self> {
        let block = invertible(argument, matrix, &[[3, 4], [4, 4]])?;
        if let Some(row) = matrix.outer_iter().nth(3) {
            let corner = if convention == Convention::Projection { row[3] } else { 1.0 };
            if row
                .iter()
                .zip([0.0, 0.0, 0.0, corner])
                .any(|(given, wanted)| (given - wanted).abs() > RIGID * corner.abs())
            {
                let found = format!("a matrix whose last row is {:?}", row.to_vec());
                return Err(Error::value(argument, found, "[0, 0, 0, 1], with the translation in the last column"));
            }
        }
        let pose = Self { block, last: column(matrix, 3), rows: matrix.nrows(), convention };
        if pose.origin().abs().max_element() < 1e100 {
            return Ok(pose);
        }
        Err(Error::value(argument, format!("a camera at {:?}", pose.centre()), "one within 1e100 of the origin"))
    }

    fn rigid(matrix: ArrayView2<f64>, convention: Convention) -> Result<Self> {
        let pose = Self::new("pose", matrix, convention)?;
        let errors = (pose.block.transpose() * pose.block - DMat3::IDENTITY).to_cols_array();
        // RᵀR − I is twice R's own distance from a rotation.
        let off = errors.into_iter().map(f64::abs).fold(0.0, f64::max) / 2.0;
        let found = match pose.block.determinant() {
            _ if off > RIGID => format!("{off:.1e} from rigid"),
            ..0.0 => "a reflection".to_owned(),
            _ => return Ok(pose),
        };
        let remedy = match off > RIGID && off < ROUNDED {
            true => {
                "so small an error is likely rounding, as from composing poses in half precision or under autocast. \
                     Compose them in float32 or float64, or pass a pose that is meant to be scaled as a projection"
            }
            false => "pass a scaled or mirrored pose as a projection",
        };
        Err(Error::value("pose", found, format!("a rotation, to within 1e-3; {remedy}")))
    }

    pub(super) fn projection(matrix: ArrayView2<f64>) -> Result<Self> {
        Self::new("projection", matrix, Convention::Projection)
    }

    /// The camera's centre in the world.
    pub fn centre(&self) -> [f64; 3] {
        self.origin().into()
    }

    /// The direction that the camera looks in, in the world.
    pub fn forward(&self) -> [f64; 3] {
        self.rotation().row(2).into()
    }

    // True inverses rather than transposes: a pose in float32 is 1e-7 from rigid, which a far origin would magnify
    // until a token no longer landed on itself.
    pub(super) fn origin(&self) -> DVec3 {
        if let Convention::CameraToWorld(_) = self.convention { self.last } else { -(self.block.inverse() * self.last) }
    }

    /// The matrix from directions in the world to the camera's OpenCV axes.
    pub(super) fn rotation(&self) -> DMat3 {
        match self.convention {
            Convention::WorldToCamera(axes) => axes.flip() * self.block,
            Convention::CameraToWorld(axes) => axes.flip() * self.block.inverse(),
            Convention::Projection => with_unit_depth(self.block),
        }
    }

    /// The gradient of the given matrix, from those of [`Self::rotation`] and [`Self::origin`].
    pub(super) fn pull_back(&self, by_rotation: DMat3, by_origin: DVec3) -> Array2<f64> {
        let back = self.block.inverse().transpose();
        let by_last = -(back * by_origin);
        let (by_block, by_last) = match self.convention {
            Convention::WorldToCamera(axes) => (axes.flip() * by_rotation + outer(by_last, self.origin()), by_last),
            Convention::CameraToWorld(axes) => (-(back * axes.flip() * by_rotation * back), by_origin),
            Convention::Projection => {
                (pull_back_unit_depth(self.block, by_rotation) + outer(by_last, self.origin()), by_last)
            }
        };
        to_array(by_block, by_last, [self.rows, 4])
    }
}
