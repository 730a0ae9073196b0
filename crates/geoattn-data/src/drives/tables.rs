//! The rows of nuScenes' tables, with the fields that are read. Rotations are quaternions w, x, y, z.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use glam::{DAffine3, DQuat, DVec4};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use crate::error::excerpt;
use crate::{Error, load};

/// nuScenes' categories that make up each class. The first of each is the one that is written.
pub(super) const CATEGORIES: [&[&str]; 10] = [
    &["vehicle.car"],
    &["vehicle.truck"],
    &["vehicle.bus.rigid", "vehicle.bus.bendy"],
    &["vehicle.trailer"],
    &["vehicle.construction"],
    &[
        "human.pedestrian.adult",
        "human.pedestrian.child",
        "human.pedestrian.construction_worker",
        "human.pedestrian.police_officer",
    ],
    &["vehicle.motorcycle"],
    &["vehicle.bicycle"],
    &["movable_object.trafficcone"],
    &["movable_object.barrier"],
];

pub(super) const RACK: &str = "static_object.bicycle_rack";

/// The sensor at whose time the vehicle's pose is taken.
pub(super) const LIDAR: &str = "LIDAR_TOP";

macro_rules! rows {
    ($($row:ident { $($(#[$note:meta])? $field:ident: $kind:ty),* })*) => {$(
        #[derive(Deserialize)]
        pub(super) struct $row {
            pub token: String,
            $($(#[$note])? pub $field: $kind,)*
        }

        impl Row for $row {
            fn token(&self) -> &str {
                &self.token
            }
        }
    )*};
}

pub(super) trait Row: DeserializeOwned {
    fn token(&self) -> &str;
}

rows! {
    Named { name: String }
    Sensor { channel: String, modality: String }
    Calibrated {
        sensor_token: String,
        translation: [f64; 3],
        rotation: [f64; 4],
        camera_intrinsic: Vec<[f64; 3]>,
        #[serde(default)] camera_distortion: Option<Vec<f64>>
    }
    EgoPose { translation: [f64; 3], rotation: [f64; 4] }
    Sample { #[serde(deserialize_with = "whole")] timestamp: i64, scene_token: String }
    SampleData {
        sample_token: String,
        ego_pose_token: String,
        calibrated_sensor_token: String,
        is_key_frame: bool,
        filename: String,
        #[serde(default, deserialize_with = "whole")] width: usize,
        #[serde(default, deserialize_with = "whole")] height: usize
    }
    Instance { category_token: String }
    Annotation {
        sample_token: String,
        instance_token: String,
        attribute_tokens: Vec<String>,
        translation: [f64; 3],
        size: [f64; 3],
        rotation: [f64; 4],
        #[serde(deserialize_with = "whole")] num_lidar_pts: u32,
        #[serde(deserialize_with = "whole")] num_radar_pts: u32
    }
}

/// A whole number, also as `900.0`, which converters write for one that has passed through a float array.
fn whole<'de, D: Deserializer<'de>, T: TryFrom<i64>>(deserializer: D) -> Result<T, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    let from_float = number.as_f64().filter(|&float| (float as i64) as f64 == float).map(|float| float as i64);
    let whole = number.as_i64().or(from_float).and_then(|whole| whole.try_into().ok());
    whole.ok_or_else(|| D::Error::custom(format!("{number} is not a whole number in the range of its field")))
}

pub(super) struct Table<T> {
    pub file: PathBuf,
    pub rows: Vec<T>,
    indices: HashMap<String, usize>,
}

impl<T: Row> Table<T> {
    pub fn read(folder: &Path, name: &str) -> Result<Self, Error> {
        Self::read_some(folder, name, |_| true)
    }

    /// Reads the rows that `keeps` accepts.
    pub fn read_some(folder: &Path, name: &str, keeps: impl Fn(&T) -> bool) -> Result<Self, Error> {
        let file = folder.join(format!("{name}.json"));
        let mut table = Self { rows: load::long_text(&file, load::json)?, file, indices: HashMap::new() };
        table.rows.retain(keeps);
        table.rows.shrink_to_fit();
        for (at, row) in table.rows.iter().enumerate() {
            if table.indices.insert(row.token().to_owned(), at).is_some() {
                return Err(table.fault(row, "another row has the same token"));
            }
        }
        Ok(table)
    }

    pub fn index_of(&self, token: &str) -> Result<usize, Error> {
        let cause = || format!("no row has the token {}, which another table names", excerpt(token));
        self.indices.get(token).copied().ok_or_else(|| Error::unsuitable(&self.file, cause()))
    }

    pub fn get(&self, token: &str) -> Result<&T, Error> {
        Ok(&self.rows[self.index_of(token)?])
    }

    pub fn fault(&self, row: &T, cause: impl std::fmt::Display) -> Error {
        Error::unsuitable(&self.file, format!("row {}: {cause}", excerpt(row.token())))
    }

    pub fn pose(&self, row: &T, translation: [f64; 3], [w, x, y, z]: [f64; 4]) -> Result<DAffine3, Error> {
        let rotation = DVec4::new(x, y, z, w);
        if (rotation.length() - 1.0).abs() > 0.01 {
            return Err(self.fault(row, "its rotation is not a unit quaternion"));
        }
        Ok(DAffine3::from_rotation_translation(DQuat::from_vec4(rotation.normalize()), translation.into()))
    }
}

pub(super) fn quaternion(rotation: DQuat) -> [f64; 4] {
    [rotation.w, rotation.x, rotation.y, rotation.z]
}

/// The fields that a label and a prediction share. The tables have the width before the length.
pub(super) fn box_fields(object: &crate::Object, sample: &str, more: serde_json::Value) -> serde_json::Value {
    let ([length, width, height], mut all) = (object.size, more);
    all["sample_token"] = sample.into();
    all["translation"] = object.centre.into();
    all["size"] = [width, length, height].into();
    all["rotation"] = quaternion(DQuat::from_rotation_z(object.yaw)).into();
    all
}
