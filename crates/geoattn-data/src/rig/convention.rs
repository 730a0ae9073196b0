//! The ways to read a pose's matrix, and what a user may say about a rig.

use std::fmt;

use geoattn::Axes;
use serde::{Deserialize, Serialize, Serializer};

use super::Orientation;

/// Which way a pose maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// The pose maps from the world to the camera's axes.
    WorldToCamera,
    /// The pose maps from the camera's axes to the world.
    CameraToWorld,
}

/// One way to read a pose's matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convention {
    /// Which way the matrix maps.
    pub direction: Direction,
    /// The camera's axes.
    pub axes: Axes,
}

impl Convention {
    /// This convention, and then the other three.
    pub(super) fn and_others(self) -> impl Iterator<Item = Self> {
        let all = [Direction::WorldToCamera, Direction::CameraToWorld]
            .into_iter()
            .flat_map(|direction| [Axes::OpenCv, Axes::OpenGl].map(|axes| Self { direction, axes }));
        [self].into_iter().chain(all.filter(move |&other| other != self))
    }

    fn direction_name(self) -> &'static str {
        if self.direction == Direction::WorldToCamera { "world_to_camera" } else { "camera_to_world" }
    }

    fn axes_name(self) -> &'static str {
        if self.axes == Axes::OpenGl { "opengl" } else { "opencv" }
    }

    /// The program's flags that ask for this convention.
    pub(super) fn flags(self) -> String {
        format!("--pose {} --axes {}", self.direction_name(), self.axes_name())
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = if self.axes == Axes::OpenGl { "OpenGL" } else { "OpenCV" };
        write!(f, "{} in {axes} axes", self.direction_name().replace('_', "-"))
    }
}

impl Serialize for Convention {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("pose", self.direction_name()), ("axes", self.axes_name())])
    }
}

/// What a user says about posed images. The default is nothing, which leaves all to the format and the evidence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RigReading {
    /// Which way the poses map, in place of the format's direction.
    pub direction: Option<Direction>,
    /// The cameras' axes, in place of the format's.
    pub axes: Option<Axes>,
    /// How images with an EXIF orientation were calibrated.
    pub orientation: Option<Orientation>,
}

impl RigReading {
    /// The convention of a file's `format`, with what the user has stated in place of its direction or axes.
    pub(super) fn over(&self, format: Convention) -> Convention {
        Convention { direction: self.direction.unwrap_or(format.direction), axes: self.axes.unwrap_or(format.axes) }
    }
}
