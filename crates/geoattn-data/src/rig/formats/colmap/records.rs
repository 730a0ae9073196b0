//! The cameras and images that a COLMAP model lists, as text or as binary.

use std::collections::HashMap;

use geoattn::Lens::{self, Fisheye, Pinhole};
use ndarray::Array2;

use crate::Place;
use crate::error::{Fault, Result, ambiguous, malformed};
use crate::limits::{self, sides};
use crate::rig::pinhole;

/// A model's lens, and its counts of focal lengths and of distortion coefficients, which come in OpenCV's order.
type Parameters = (Lens, usize, usize);

/// COLMAP's lens models, in the order of their numbers. Those without parameters are not read.
pub(super) const LENS_MODELS: [(&str, Option<Parameters>); 18] = [
    ("SIMPLE_PINHOLE", Some((Pinhole, 1, 0))),
    ("PINHOLE", Some((Pinhole, 2, 0))),
    ("SIMPLE_RADIAL", Some((Pinhole, 1, 1))),
    ("RADIAL", Some((Pinhole, 1, 2))),
    ("OPENCV", Some((Pinhole, 2, 4))),
    ("OPENCV_FISHEYE", Some((Fisheye, 2, 4))),
    ("FULL_OPENCV", Some((Pinhole, 2, 8))),
    ("FOV", None),
    ("SIMPLE_RADIAL_FISHEYE", Some((Fisheye, 1, 1))),
    ("RADIAL_FISHEYE", Some((Fisheye, 1, 2))),
    ("THIN_PRISM_FISHEYE", None),
    ("RAD_TAN_THIN_PRISM_FISHEYE", None),
    ("SIMPLE_DIVISION", None),
    ("DIVISION", None),
    ("SIMPLE_FISHEYE", None),
    ("FISHEYE", None),
    ("EUCM", None),
    ("EQUIRECTANGULAR", None),
];

pub(super) struct CameraRecord {
    pub size: [usize; 2],
    pub k: Array2<f64>,
    pub lens: Lens,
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
        let (lens, focals, coefficients) = known.ok_or_else(|| Fault::Lens(model.to_owned()))?;
        let (count, mut distortion) = (focals + 2 + coefficients, [0.0; 8]);
        let values = parameters(count)?;
        if values.len() != count {
            return Err(malformed!(place, "the {model} camera has {} parameters; expected {count}", values.len()));
        }
        distortion[..coefficients].copy_from_slice(&values[focals + 2..]);
        let k = pinhole([values[0], values[focals - 1], values[focals], values[focals + 1]]);
        Ok(Self { size: sides(size, place)?, k, lens, distortion })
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
