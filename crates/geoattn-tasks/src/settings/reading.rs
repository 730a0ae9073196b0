//! What a user may say about the data's files.

use std::path::PathBuf;

use geoattn::Axes;
use geoattn_data::{Calibration, CloudReader, Direction, Orientation, RigReading};
use serde::{Deserialize, Serialize};

use crate::error::{Result, unsuitable};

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
    /// The units in a metre of a depth camera's images.
    pub depth_units_per_metre: Option<f64>,
    /// The nearest and the furthest depth that a pair's scene can have.
    pub depth_range: Option<[f64; 2]>,
    /// Which way a rig's poses map.
    pub pose: Option<Direction>,
    /// The axes of a rig's cameras.
    #[serde(default, with = "axes_by_name", skip_serializing_if = "Option::is_none")]
    pub axes: Option<Axes>,
    /// How images with an EXIF orientation were calibrated.
    pub orientation: Option<Orientation>,
}

impl Reading {
    /// A reader of clouds that heeds these statements.
    pub fn clouds(&self) -> CloudReader {
        CloudReader::default().floats_per_point(self.floats_per_point)
    }

    /// The statements about depth cameras, as [`geoattn_data::find_frames`] takes them.
    pub fn calibration(&self) -> Calibration {
        Calibration::new(self.intrinsics, self.depth_units_per_metre).orientation(self.orientation)
    }

    /// The statements about rigs, as [`geoattn_data::read_checked_rig`] takes them.
    pub fn rigs(&self) -> RigReading {
        let mut reading = RigReading::default();
        (reading.direction, reading.axes, reading.orientation) = (self.pose, self.axes, self.orientation);
        reading
    }

    /// Refuses what would be ignored when a command names no data, and so takes procedural scenes or the `data` that a run was
    /// trained on, as that was `trained`.
    pub(crate) fn check_without_data(&self, data: &[PathBuf], trained: &Self) -> Result<()> {
        let applied =
            if data.is_empty() { Self { depth_range: self.depth_range, ..Self::default() } } else { *trained };
        let [given, applied] = [self, &applied].map(|reading| toml::Table::try_from(reading).expect("plain values"));
        let Some(name) = given.keys().find(|&name| applied.get(name) != given.get(name)) else { return Ok(()) };
        let taken =
            if data.is_empty() { "procedural scenes are taken" } else { "the run's own is read as in training" };
        Err(unsuitable!(
            "--{} is for the data that it is given with; none is named, so {taken}",
            name.replace('_', "-")
        ))
    }
}

/// [`Axes`] in a config, as `--axes` spells them.
mod axes_by_name {
    use geoattn::Axes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(axes: &Option<Axes>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(if *axes == Some(Axes::OpenGl) { "opengl" } else { "opencv" })
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<Axes>, D::Error> {
        match String::deserialize(deserializer)?.as_str() {
            "opencv" => Ok(Some(Axes::OpenCv)),
            "opengl" => Ok(Some(Axes::OpenGl)),
            other => Err(D::Error::unknown_variant(other, &["opencv", "opengl"])),
        }
    }
}
