//! Boxes on the ground, and which of them count.

use geoattn_data::{Keyframe, Object};
use glam::{DAffine3, DVec2, DVec3};

/// A query's box, and its state if it is to be carried.
#[derive(Clone)]
pub struct Trace {
    pub object: Object,
    pub state: Vec<f32>,
}

/// A box in another frame with the same z axis.
pub(super) fn moved(mut object: Object, map: DAffine3) -> Object {
    object.centre = map.transform_point3(object.centre.into()).into();
    object.velocity = map.transform_vector3(DVec2::from(object.velocity).extend(0.0)).truncate().into();
    object.yaw += map.x_axis.truncate().to_angle();
    object
}

/// The centre of a box, seen from above.
pub fn place(object: &Object) -> DVec2 {
    DVec3::from(object.centre).truncate()
}

/// Where the vehicle is on the map at a keyframe.
pub(super) fn vehicle_place(keyframe: &Keyframe) -> DVec2 {
    DVec2::new(keyframe.ego[(0, 3)], keyframe.ego[(1, 3)])
}

/// Whether a label or a prediction is near enough, is not hidden, and is no parked cycle in a rack.
pub(super) fn counts(object: &Object, keyframe: &Keyframe) -> bool {
    let (reach, is_cycle) = match object.class_name() {
        "traffic_cone" | "barrier" => (30.0, false),
        "pedestrian" => (40.0, false),
        "motorcycle" | "bicycle" => (40.0, true),
        _ => (50.0, false),
    };
    place(object).distance(vehicle_place(keyframe)) < reach
        && object.points != Some(0)
        && !(is_cycle && keyframe.racks.iter().any(|rack| rack.holds(object.centre)))
}
