//! Predictions, in the files that nuScenes' two benchmarks take.

use serde_json::{Map, Value, json};

use super::tables::box_fields;
use super::{Drive, OBJECT_ATTRIBUTES, Object};

fn submission(
    drives: &[Drive],
    found: &[Vec<Vec<Object>>],
    fields: impl Fn(usize, &Object) -> Option<Value>,
) -> Vec<u8> {
    let mut results = Map::new();
    for (at, (drive, found)) in drives.iter().zip(found).enumerate() {
        for (keyframe, objects) in drive.keyframes.iter().zip(found) {
            let one = |object| Some(box_fields(object, &keyframe.token, fields(at, object)?));
            results.insert(keyframe.token.clone(), objects.iter().filter_map(one).collect());
        }
    }
    let meta =
        json!({"use_camera": true, "use_lidar": false, "use_radar": false, "use_map": false, "use_external": false});
    json!({"meta": meta, "results": results}).to_string().into_bytes()
}

/// A submission to nuScenes' detection benchmark. `found` has a list of boxes for each keyframe of each drive.
pub fn detections_json(drives: &[Drive], found: &[Vec<Vec<Object>>]) -> Vec<u8> {
    submission(drives, found, |_, object| {
        Some(json!({
            "velocity": object.velocity,
            "detection_name": object.class_name(),
            "detection_score": object.score,
            "attribute_name": object.attribute.map_or("", |at| OBJECT_ATTRIBUTES[at]),
        }))
    })
}

/// A submission to nuScenes' tracking benchmark, which takes only seven of the classes. `found` is as for
/// [`detections_json`].
pub fn tracks_json(drives: &[Drive], found: &[Vec<Vec<Object>>]) -> Vec<u8> {
    submission(drives, found, |drive, object| {
        object.is_tracked().then(|| {
            json!({
                "velocity": object.velocity,
                "tracking_id": format!("{drive}-{}", object.track),
                "tracking_name": object.class_name(),
                "tracking_score": object.score,
            })
        })
    })
}
