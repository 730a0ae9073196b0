//! What reports say about any rig.

use std::fmt;

use geoattn::Axes;
use geoattn_data::{Direction, Frame, Rig};
use serde::{Serialize, Serializer};

/// One way to read a pose's matrix.
#[derive(Clone, Copy, PartialEq)]
pub struct Convention {
    pub direction: Direction,
    pub axes: Axes,
}

impl Convention {
    pub fn of(frame: &Frame) -> Self {
        Self { direction: frame.direction, axes: frame.axes }
    }

    pub fn all() -> [Self; 4] {
        let [a, b] = [Direction::WorldToCamera, Direction::CameraToWorld];
        [(a, Axes::OpenCv), (a, Axes::OpenGl), (b, Axes::OpenCv), (b, Axes::OpenGl)]
            .map(|(direction, axes)| Self { direction, axes })
    }

    pub fn apply(self, frame: &mut Frame) {
        (frame.direction, frame.axes) = (self.direction, self.axes);
    }

    /// As `--pose` and `--axes` spell them.
    pub fn names(self) -> [&'static str; 2] {
        let direction = if self.direction == Direction::WorldToCamera { "world_to_camera" } else { "camera_to_world" };
        [direction, if self.axes == Axes::OpenGl { "opengl" } else { "opencv" }]
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = if self.axes == Axes::OpenGl { "OpenGL" } else { "OpenCV" };
        write!(f, "{} in {axes} axes", self.names()[0].replace('_', "-"))
    }
}

impl Serialize for Convention {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(["pose", "axes"].into_iter().zip(self.names()))
    }
}

pub fn missing_images(rig: &Rig) -> Vec<String> {
    rig.frames.iter().filter(|frame| !frame.has_image()).map(|frame| frame.name.clone()).collect()
}
