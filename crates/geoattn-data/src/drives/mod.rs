//! Drives of a vehicle with cameras, and the boxes around it, in nuScenes' terms.

mod read;
mod submission;
mod tables;
mod write;

use std::collections::HashMap;

use glam::{DMat3, DVec3};
use ndarray::Array2;

use crate::Frame;
pub use read::{has_drives, read_checked_drives, read_drives};
pub use submission::{detections_json, tracks_json};
pub use write::write_drives;

/// The classes of nuScenes' detection benchmark.
pub const OBJECT_CLASSES: [&str; 10] = [
    "car",
    "truck",
    "bus",
    "trailer",
    "construction_vehicle",
    "pedestrian",
    "motorcycle",
    "bicycle",
    "traffic_cone",
    "barrier",
];

/// What an object may be doing, in nuScenes' words.
pub const OBJECT_ATTRIBUTES: [&str; 8] = [
    "vehicle.moving",
    "vehicle.parked",
    "vehicle.stopped",
    "pedestrian.moving",
    "pedestrian.standing",
    "pedestrian.sitting_lying_down",
    "cycle.with_rider",
    "cycle.without_rider",
];

/// nuScenes' cameras from left to right, the front row first. Cameras of other names follow these.
pub(crate) const CAMERAS: [&str; 6] =
    ["CAM_FRONT_LEFT", "CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_BACK_LEFT", "CAM_BACK", "CAM_BACK_RIGHT"];

/// A run of keyframes from one vehicle, which nuScenes calls a scene.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Drive {
    /// The drive's name in `scene.json`.
    pub name: String,
    /// The keyframes, at least one, in the order of time.
    pub keyframes: Vec<Keyframe>,
}

/// The views and boxes of one instant, which nuScenes calls a sample. All is in the map's frame, in metres, with z up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Keyframe {
    /// The keyframe's key in the tables and in a submission.
    pub token: String,
    /// The keyframe's time, in microseconds.
    pub time: i64,
    /// The vehicle's pose: the 4 × 4 matrix from its axes, with x ahead, to the map.
    pub ego: Array2<f64>,
    /// The cameras' views, named by their channels. Each is posed at the time of its exposure.
    pub frames: Vec<Frame>,
    /// The labelled objects of the ten classes.
    pub objects: Vec<Object>,
    /// Bicycle racks, inside which no cycle is scored.
    pub racks: Vec<Object>,
}

/// An upright box, labelled or predicted.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    /// The index of the object's class in [`OBJECT_CLASSES`].
    pub class: usize,
    /// The centre of the box's volume.
    pub centre: [f64; 3],
    /// The box's length, width and height.
    pub size: [f64; 3],
    /// The angle about z from x to the box's length, in radians.
    pub yaw: f64,
    /// The velocity along x and y, in metres a second. It is NaN where it is unknown.
    pub velocity: [f64; 2],
    /// The index in [`OBJECT_ATTRIBUTES`] of what the object is doing.
    pub attribute: Option<usize>,
    /// A number that is the same for one object throughout a drive.
    pub track: u64,
    /// A prediction's confidence.
    pub score: f64,
    /// The number of LiDAR and radar returns in a label. A label with none is not scored.
    pub points: Option<u32>,
}

impl Object {
    /// A box of unknown velocity, with track 0 and score 1.
    pub fn new(class: usize, centre: [f64; 3], size: [f64; 3], yaw: f64) -> Self {
        Self { class, centre, size, yaw, velocity: [f64::NAN; 2], attribute: None, track: 0, score: 1.0, points: None }
    }

    /// The object with this velocity, and with the attribute that is usual for its class at that speed.
    pub fn moving(self, velocity: [f64; 2]) -> Self {
        let stands = usize::from(velocity[0].hypot(velocity[1]) < 0.5);
        let attribute = match self.class_name() {
            "traffic_cone" | "barrier" => None,
            "pedestrian" => Some(3 + stands),
            "motorcycle" | "bicycle" => Some(6 + stands),
            _ => Some(stands),
        };
        Self { velocity, attribute, ..self }
    }

    /// The name of the object's class, from [`OBJECT_CLASSES`].
    pub fn class_name(&self) -> &'static str {
        OBJECT_CLASSES[self.class]
    }

    /// Whether the object's class is one of the seven of nuScenes' tracking benchmark.
    pub fn is_tracked(&self) -> bool {
        !matches!(self.class_name(), "construction_vehicle" | "traffic_cone" | "barrier")
    }

    /// The box's corners. Bits 0, 1 and 2 of a corner's index say whether it is at the front, on the left and on top.
    pub fn corners(&self) -> [[f64; 3]; 8] {
        std::array::from_fn(|at| {
            let side = DVec3::from([1, 2, 4].map(|bit| if at & bit == 0 { -0.5 } else { 0.5 }));
            (DVec3::from(self.centre) + DMat3::from_rotation_z(self.yaw) * (side * DVec3::from(self.size))).into()
        })
    }

    /// Whether a point is inside the box.
    pub fn holds(&self, point: [f64; 3]) -> bool {
        let in_box = DMat3::from_rotation_z(-self.yaw) * (DVec3::from(point) - DVec3::from(self.centre));
        in_box.abs().cmple(DVec3::from(self.size) / 2.0).all()
    }
}

/// Gives each object the velocity between its neighbours in time on its track, as nuScenes defines it.
pub(crate) fn add_velocities(keyframes: &mut [Keyframe]) {
    /// The most seconds to a neighbour that still gives a velocity.
    const LONGEST_GAP: f64 = 1.5;
    let mut tracks = HashMap::<u64, Vec<(i64, &mut Object)>>::new();
    for keyframe in keyframes {
        keyframe
            .objects
            .iter_mut()
            .for_each(|object| tracks.entry(object.track).or_default().push((keyframe.time, object)));
    }
    for mut track in tracks.into_values() {
        for at in 0..track.len() {
            let (before, after) = (at.saturating_sub(1), (at + 1).min(track.len() - 1));
            let seconds = track[after].0.abs_diff(track[before].0) as f64 / 1e6;
            let seconds =
                if seconds > 0.0 && seconds <= LONGEST_GAP * (after - before) as f64 { seconds } else { f64::NAN };
            track[at].1.velocity =
                [0, 1].map(|axis| (track[after].1.centre[axis] - track[before].1.centre[axis]) / seconds);
        }
    }
}
