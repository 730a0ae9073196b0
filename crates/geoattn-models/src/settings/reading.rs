//! What a user may say about the data's files.

use geoattn_data::{Calibration, CloudReader};
use serde::{Deserialize, Serialize};

/// What files may leave unsaid. Each overrules them, and holds only for the data that it is given with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Reading {
    /// The metres in a unit of a cloud's positions.
    pub unit: Option<f64>,
    /// The number of float32 values for each point of a `.bin` file.
    pub floats_per_point: Option<usize>,
    /// A depth camera's fx, fy, cx and cy, in pixels.
    pub intrinsics: Option<[f64; 4]>,
    /// The units in a metre of its images.
    pub depth_units_per_metre: Option<f64>,
    /// The nearest and the furthest depth that a pair's scene can have.
    pub depth_range: Option<[f64; 2]>,
}

impl Reading {
    /// The reader of clouds that heeds it.
    pub fn clouds(&self) -> CloudReader {
        CloudReader::default().floats_per_point(self.floats_per_point)
    }

    /// For [`geoattn_data::find_frames`].
    pub fn calibration(&self) -> Calibration {
        Calibration::new(self.intrinsics, self.depth_units_per_metre)
    }
}
