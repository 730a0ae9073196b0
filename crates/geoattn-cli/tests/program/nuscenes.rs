//! The real nuScenes frame in `../shared`, as tables, against the projections that come with it.

use std::fs;

use glam::{DMat4, DQuat, DVec3};
use serde_json::json;

use crate::*;

/// The categories of nuScenes, in the order of the frame's labels.
const CATEGORIES: [&str; 10] = [
    "vehicle.car",
    "vehicle.truck",
    "vehicle.trailer",
    "vehicle.bus.rigid",
    "vehicle.construction",
    "vehicle.bicycle",
    "vehicle.motorcycle",
    "human.pedestrian.adult",
    "movable_object.trafficcone",
    "movable_object.barrier",
];

fn of<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn matrix(rows: &Value) -> DMat4 {
    DMat4::from_cols_array_2d(&of(rows)).transpose()
}

fn posed(pose: DMat4, mut row: Value) -> Value {
    let [x, y, z, w] = DQuat::from_mat4(&pose).normalize().to_array();
    (row["rotation"], row["translation"]) = (json!([w, x, y, z]), json!(pose.w_axis.truncate().to_array()));
    row
}

fn write_tables(sample: &Value, images: &Path, folder: &Path) {
    let mut tables = json!({
        "scene": [{"token": "scene", "name": "scene-0103"}], "attribute": [],
        "sample": [{"token": sample["token"], "timestamp": 1_532_402_927_647_951_i64, "scene_token": "scene"}],
        "category": CATEGORIES.iter().chain(&["animal"]).map(|name| json!({"token": name, "name": name})).collect::<Value>(),
    });
    let mut add = |table: &str, row: Value| match &mut tables[table] {
        Value::Array(rows) => rows.push(row),
        absent => *absent = json!([row]),
    };
    let mut sensor = |name: &str, mount: DMat4, ego: DMat4, k: &Value| {
        let modality = if name.starts_with("CAM") { "camera" } else { "lidar" };
        add("sensor", json!({"token": name, "channel": name, "modality": modality}));
        add("calibrated_sensor", posed(mount, json!({"token": name, "sensor_token": name, "camera_intrinsic": k})));
        add("ego_pose", posed(ego, json!({"token": name})));
        let row = json!({
            "token": name, "sample_token": sample["token"], "ego_pose_token": name, "calibrated_sensor_token": name,
            "is_key_frame": true, "filename": images.join(format!("{name}.jpg")),
        });
        add("sample_data", row);
    };
    let (ego, mount) = (matrix(&sample["ego2global"]), matrix(&sample["lidar_points"]["lidar2ego"]));
    let lidar = ego * mount;
    for (name, camera) in sample["images"].as_object().unwrap() {
        let mount = matrix(&camera["cam2ego"]);
        sensor(name, mount, lidar * matrix(&camera["lidar2cam"]).inverse() * mount.inverse(), &camera["cam2img"]);
    }
    sensor("LIDAR_TOP", mount, ego, &json!([]));
    for (at, label) in sample["instances"].as_array().unwrap().iter().enumerate() {
        let ([x, y, z, length, width, height, yaw], token): ([f64; 7], _) = (of(&label["bbox_3d"]), at.to_string());
        let category = label["bbox_label"].as_u64().map_or("animal", |at| CATEGORIES[at as usize]);
        add("instance", json!({"token": token, "category_token": category}));
        let row = json!({
            "token": token, "sample_token": sample["token"], "instance_token": token, "attribute_tokens": [],
            "size": [width, length, height], "num_lidar_pts": label["num_lidar_pts"], "num_radar_pts": label["num_radar_pts"],
        });
        let pose = DMat4::from_rotation_translation(DQuat::from_rotation_z(yaw), DVec3::new(x, y, z));
        add("sample_annotation", posed(lidar * pose, row));
    }
    fs::create_dir_all(folder).unwrap();
    for (name, rows) in tables.as_object().unwrap() {
        fs::write(folder.join(format!("{name}.json")), rows.to_string()).unwrap();
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_real_frames_boxes_are_drawn_in_their_places_in_all_six_images() {
    let images = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/driving/nuscenes");
    let file = fs::read(images.join("sample.json")).unwrap();
    let sample = &serde_json::from_slice::<Value>(&file).unwrap()["data_list"][0];
    let folder =
        Folder::with("small.toml", "width = 32\nheads = 2\nanchors = 2\nlayers = 1\nbatch = 1\nvalidation = 0");
    write_tables(sample, &images, &folder.path("real/v1.0-one"));
    folder.text("train detect real --config small.toml --steps 1");
    folder.text("predict run real --out found --draw boxes.png");
    let found: Value = serde_json::from_slice(&fs::read(folder.path("found/detections.json")).unwrap()).unwrap();
    assert!(found["results"][sample["token"].as_str().unwrap()].is_array());

    let drives = geoattn_data::read_drives(folder.path("real"), geoattn_data::Split::All).unwrap();
    let (keyframe, page) = (&drives[0].keyframes[0], pixels(&folder.path("boxes.png")));
    assert_eq!(keyframe.frames.len(), 6);
    for (at, frame) in keyframe.frames.iter().enumerate() {
        let (camera, mut drawn) = (frame.camera([1600, 900]).unwrap(), 0);
        let project = |point| Some(camera.project(point)?.map(|x| x - 0.5));
        for stated in sample["cam_instances"][&frame.name].as_array().unwrap() {
            let ([x, y], bounds): ([f64; 2], [f64; 4]) = (of(&stated["center_2d"]), of(&stated["bbox"]));
            let is_it = |object: &&geoattn_data::Object| {
                project(object.centre).is_some_and(|pixel| (pixel[0] - x).hypot(pixel[1] - y) < 0.1)
            };
            let object = keyframe.objects.iter().find(is_it).unwrap_or_else(|| panic!("{}: {stated}", frame.name));
            for [x, y] in object.corners().into_iter().filter(|&corner| camera.sees(corner)).filter_map(project) {
                // Boxes are made upright on the map, which the stated ones are not quite.
                let slack = 1.0 + 0.04 * (bounds[2] - bounds[0]).max(bounds[3] - bounds[1]);
                let outside = [bounds[0] - x, bounds[1] - y, x - bounds[2], y - bounds[3]];
                assert!(outside.iter().all(|&distance| distance < slack), "{}: {outside:?}", frame.name);
                // The page has panels of 564 × 317 pixels, three to a row.
                let [column, row] = [(36 + at % 3 * 582, x), (134 + at / 3 * 361, y)]
                    .map(|(start, place)| start + ((place + 0.5) * 564.0 / 1600.0) as usize);
                let around = page.slice(ndarray::s![row - 1..=row + 1, column - 1..=column + 1, ..]);
                let is_white = around.rows().into_iter().any(|pixel| pixel.iter().all(|&channel| channel > 225));
                assert!(is_white || object.points == Some(0), "{}: no corner at {x}, {y}", frame.name);
                drawn += 1;
            }
        }
        assert!(drawn >= 8, "{}", frame.name);
    }
}
