//! The cameras and images that a COLMAP model lists, as text or as binary.

use std::collections::HashMap;

use ndarray::Array2;

use crate::Place;
use crate::error::{Fault, Result, ambiguous, malformed};
use crate::limits::{self, sides};
use crate::rig::pinhole;

/// COLMAP's lens models, in the order of their numbers. Each that is read has its counts of focal lengths and of
/// distortion coefficients, which come in OpenCV's order.
pub(super) const LENS_MODELS: [(&str, Option<[usize; 2]>); 12] = [
    ("SIMPLE_PINHOLE", Some([1, 0])),
    ("PINHOLE", Some([2, 0])),
    ("SIMPLE_RADIAL", Some([1, 1])),
    ("RADIAL", Some([1, 2])),
    ("OPENCV", Some([2, 4])),
    ("OPENCV_FISHEYE", None),
    ("FULL_OPENCV", Some([2, 8])),
    ("FOV", None),
    ("SIMPLE_RADIAL_FISHEYE", None),
    ("RADIAL_FISHEYE", None),
    ("THIN_PRISM_FISHEYE", None),
    ("RAD_TAN_THIN_PRISM_FISHEYE", None),
];

pub(super) struct CameraRecord {
    pub size: [usize; 2],
    pub k: Array2<f64>,
    pub distortion: [f64; 8],
}

pub(super) struct ImageRecord {
    pub place: Place,
    pub name: String,
    /// The identifier of the image's [`CameraRecord`].
    pub camera: u32,
    /// World to camera: a quaternion, w first, and a translation.
    pub pose: [f64; 7],
}

impl CameraRecord {
    /// A camera of the lens `model`. `parameters` reads the values, given how many the model has.
    pub fn new(
        model: &str,
        size: [f64; 2],
        place: Place,
        parameters: impl FnOnce(usize) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        let known = LENS_MODELS.iter().find(|known| known.0.eq_ignore_ascii_case(model)).and_then(|known| known.1);
        let [focals, coefficients] = known.ok_or_else(|| Fault::Lens(model.to_owned()))?;
        let (count, mut distortion) = (focals + 2 + coefficients, [0.0; 8]);
        let values = parameters(count)?;
        if values.len() != count {
            return Err(malformed!(place, "the {model} camera has {} parameters; expected {count}", values.len()));
        }
        distortion[..coefficients].copy_from_slice(&values[focals + 2..]);
        let k = pinhole([values[0], values[focals - 1], values[focals], values[focals + 1]]);
        Ok(Self { size: sides(size, place)?, k, distortion })
    }
}

pub(super) fn add_camera(
    cameras: &mut HashMap<u32, CameraRecord>,
    id: u32,
    camera: CameraRecord,
    place: Place,
) -> Result<()> {
    match cameras.insert(id, camera) {
        Some(_) => Err(ambiguous!(place, "camera {id} is listed twice; keep one")),
        None => limits::views(cameras.len() as u64),
    }
}
