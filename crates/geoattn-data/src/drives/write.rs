//! From drives to nuScenes' tables and images.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use glam::{DAffine3, DQuat};
use ndarray::{Array2, Array3};
use serde_json::{Value, json};

use super::tables::{CATEGORIES, LIDAR, box_fields, quaternion};
use super::{Drive, Keyframe, OBJECT_ATTRIBUTES};
use crate::rig::{affine_of, to_whole_centres};
use crate::sets::nuscenes::splits;
use crate::write::{StagedFiles, color_image, photograph};

const VERSION: &str = "v1.0-synthetic";
const MAP: &str = "maps/plain.png";

/// The rows of each table, by its name. Tokens are made from those of the samples.
#[derive(Default)]
struct Tables(BTreeMap<&'static str, Vec<Value>>);

/// Writes a data set that nuscenes-devkit opens, with its tables in `v1.0-synthetic`.
///
/// Its `splits.json` calls the two lists of drives `synthetic_train` and `synthetic_val`.
pub fn write_drives(folder: &Path, training: &[Drive], validation: &[Drive]) -> io::Result<()> {
    let (mut tables, mut files) = (Tables::default(), StagedFiles::default());
    let named = |name: &str| json!({"token": name, "name": name, "description": ""});
    tables.0.insert("category", CATEGORIES.map(|names| named(names[0])).into());
    tables.0.insert("attribute", OBJECT_ATTRIBUTES.map(named).into());
    tables.0.extend(["instance", "sample_annotation"].map(|name| (name, Vec::new())));
    tables.add("visibility", json!({"token": "1", "level": "v0-100", "description": "not measured"}));
    tables.add("log", json!({"token": "log", "logfile": "", "vehicle": "", "date_captured": "", "location": "plain"}));
    tables.add("map", json!({"token": "map", "log_tokens": ["log"], "category": "semantic_prior", "filename": MAP}));
    files.put(&folder.join(MAP), &color_image(Array3::from_elem((8, 8, 3), 255).view()))?;
    for drive in training.iter().chain(validation) {
        tables.add_drive(drive, folder, &mut files)?;
    }
    let sensors = tables.0.entry("sensor").or_default();
    sensors.sort_by_key(Value::to_string);
    sensors.dedup();

    let names = |drives: &[Drive]| drives.iter().map(|drive| drive.name.clone()).collect::<Vec<_>>();
    let lists = json!({"synthetic_train": names(training), "synthetic_val": names(validation)});
    files.put(&folder.join(VERSION).join(splits::FILE), lists.to_string().as_bytes())?;
    let write = |(name, rows)| files.put(&folder.join(format!("{VERSION}/{name}.json")), &serde_json::to_vec(&rows)?);
    tables.0.into_iter().try_for_each(write)?;
    files.finish()
}

fn posed(pose: DAffine3, mut row: Value) -> Value {
    row["translation"] = pose.translation.to_array().into();
    row["rotation"] = quaternion(DQuat::from_affine3(&pose).normalize()).into();
    row
}

impl Tables {
    fn add(&mut self, table: &'static str, row: Value) {
        self.0.entry(table).or_default().push(row);
    }

    /// Adds rows that follow one another in time, and returns the tokens of the first and the last.
    fn chain(&mut self, table: &'static str, rows: Vec<Value>) -> [Value; 2] {
        let tokens: Vec<_> =
            ["".into()].into_iter().chain(rows.iter().map(|row| row["token"].clone())).chain(["".into()]).collect();
        for (mut row, around) in rows.into_iter().zip(tokens.windows(3)) {
            (row["prev"], row["next"]) = (around[0].clone(), around[2].clone());
            self.add(table, row);
        }
        [tokens[1].clone(), tokens[tokens.len() - 2].clone()]
    }

    /// Adds a sensor's calibration and pose, and returns its row of `sample_data`. A camera has a `lens`: K and a size.
    fn add_sensor(
        &mut self,
        keyframe: &Keyframe,
        channel: &str,
        mount: DAffine3,
        lens: Option<(Array2<f64>, [usize; 2])>,
    ) -> Value {
        let token = format!("{}-{channel}", keyframe.token);
        let (modality, format) = if lens.is_some() { ("camera", "png") } else { ("lidar", "pcd") };
        let (k, [width, height]) = lens.unwrap_or_default();
        let k: Vec<_> = k.outer_iter().map(|row| row.to_vec()).collect();
        self.add("sensor", json!({"token": channel, "channel": channel, "modality": modality}));
        self.add(
            "calibrated_sensor",
            posed(mount, json!({"token": token, "sensor_token": channel, "camera_intrinsic": k})),
        );
        self.add("ego_pose", posed(affine_of(&keyframe.ego), json!({"token": token, "timestamp": keyframe.time})));
        json!({
            "token": token, "sample_token": keyframe.token, "ego_pose_token": token, "calibrated_sensor_token": token,
            "timestamp": keyframe.time, "is_key_frame": true, "width": width, "height": height, "fileformat": format,
            "filename": format!("samples/{channel}/{}.{format}", keyframe.token),
        })
    }

    fn add_drive(&mut self, drive: &Drive, folder: &Path, files: &mut StagedFiles) -> io::Result<()> {
        let (mut channels, mut tracks) = (BTreeMap::<&str, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for keyframe in &drive.keyframes {
            // It has no sweep, but the devkit takes the vehicle's place from it.
            channels.entry(LIDAR).or_default().push(self.add_sensor(keyframe, LIDAR, DAffine3::IDENTITY, None));
            for frame in &keyframe.frames {
                frame.check_pinhole("nuScenes' layout").map_err(io::Error::other)?;
                let (size, image) = photograph(frame)?;
                let mount =
                    affine_of(&keyframe.ego).inverse() * affine_of(&frame.camera_to_world().map_err(io::Error::other)?);
                let row = self.add_sensor(
                    keyframe,
                    &frame.name,
                    mount,
                    Some((to_whole_centres(&frame.intrinsics(size)), size)),
                );
                files.put(&folder.join(row["filename"].as_str().unwrap_or_default()), &image)?;
                channels.entry(&frame.name).or_default().push(row);
            }
            for object in &keyframe.objects {
                let row = json!({
                    "token": format!("{}-{}", keyframe.token, object.track),
                    "instance_token": format!("{}-{}", drive.name, object.track),
                    "attribute_tokens": Vec::from_iter(object.attribute.map(|at| OBJECT_ATTRIBUTES[at])),
                    "visibility_token": "1", "num_lidar_pts": object.points.unwrap_or(1), "num_radar_pts": 0,
                });
                tracks.entry((object.track, object.class)).or_default().push(box_fields(object, &keyframe.token, row));
            }
        }
        for rows in channels.into_values() {
            self.chain("sample_data", rows);
        }
        for ((_, class), rows) in tracks {
            let (token, count) = (rows[0]["instance_token"].clone(), rows.len());
            let [first, last] = self.chain("sample_annotation", rows);
            let row = json!({
                "token": token, "category_token": CATEGORIES[class][0], "nbr_annotations": count,
                "first_annotation_token": first, "last_annotation_token": last,
            });
            self.add("instance", row);
        }
        let sample = |keyframe: &Keyframe| json!({"token": keyframe.token, "timestamp": keyframe.time, "scene_token": drive.name});
        let [first, last] = self.chain("sample", drive.keyframes.iter().map(sample).collect());
        let row = json!({
            "token": drive.name, "name": drive.name, "description": "synthetic", "log_token": "log",
            "nbr_samples": drive.keyframes.len(), "first_sample_token": first, "last_sample_token": last,
        });
        self.add("scene", row);
        Ok(())
    }
}
