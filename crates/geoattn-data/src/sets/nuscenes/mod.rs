//! What nuScenes' tables say of its LiDAR sweeps, and its splits.

pub(crate) mod splits;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::split::{Part, Split};
use crate::paths::{folder_of, portable};
use crate::{Error, load};

/// A sweep of a key frame.
pub(crate) struct Sweep {
    /// The sweep's key in `sample_data.json`, and in a submission.
    pub token: String,
    pub file: PathBuf,
    pub labels: Option<PathBuf>,
    /// The part that the sweep's scene belongs to, if the tables have splits.
    pub part: Option<Part>,
}

/// A row of `lidarseg.json` or `sample_data.json`.
#[derive(Deserialize)]
struct FileRow {
    token: String,
    filename: String,
    sample_data_token: Option<String>,
    sample_token: Option<String>,
    #[serde(default)]
    is_key_frame: bool,
}

#[derive(Deserialize)]
struct SampleRow {
    token: String,
    scene_token: String,
}

#[derive(Deserialize)]
struct SceneRow {
    token: String,
    name: String,
}

/// The rows of a table, of which there are none if it is absent.
fn rows<T: DeserializeOwned>(tables: &Path, name: &str) -> Result<Vec<T>, Error> {
    let file = tables.join(name);
    if file.exists() { load::long_text(&file, load::json) } else { Ok(Vec::new()) }
}

/// The part of each sample whose scene is in one split only, by the sample's token. A scene in neither is for testing.
fn parts(tables: &Path) -> Result<HashMap<String, Part>, Error> {
    let scenes: Vec<SceneRow> = rows(tables, "scene.json")?;
    let names = Vec::from_iter(scenes.iter().map(|scene| scene.name.as_str()));
    let chosen = splits::chosen(tables, Split::Train, &names)?.into_iter();
    let by_scene = scenes.iter().zip(chosen.zip(splits::chosen(tables, Split::Test, &names)?));
    let part = |(scene, chosen): (&SceneRow, _)| match chosen {
        (true, true) => None,
        (true, false) => Some((scene.token.clone(), Part::Train)),
        (false, true) => Some((scene.token.clone(), Part::Validation)),
        (false, false) => Some((scene.token.clone(), Part::Test)),
    };
    let by_scene: HashMap<_, _> = by_scene.filter_map(part).collect();
    let samples: Vec<SampleRow> = rows(tables, "sample.json")?;
    Ok(samples.into_iter().filter_map(|row| Some((row.token, *by_scene.get(&row.scene_token)?))).collect())
}

/// The key frames' sweeps in a folder of `tables`, such as `v1.0-trainval`.
pub(crate) fn sweeps(tables: &Path) -> Result<Vec<Sweep>, Error> {
    let file = |row: &FileRow| folder_of(tables).join(portable(&row.filename));
    let by_token = |row: FileRow| (row.sample_data_token.clone().unwrap_or(row.token.clone()), file(&row));
    let mut labels: HashMap<_, _> = rows(tables, "lidarseg.json")?.into_iter().map(by_token).collect();
    let parts = parts(tables)?;
    let sweep = |row: FileRow| {
        let labels = labels.remove(&row.token);
        (labels.is_some() || (row.is_key_frame && row.filename.contains("LIDAR_TOP"))).then(|| Sweep {
            file: file(&row),
            part: row.sample_token.and_then(|token| parts.get(&token).copied()),
            token: row.token,
            labels,
        })
    };
    let all: Vec<FileRow> = load::long_text(&tables.join("sample_data.json"), load::json)?;
    Ok(all.into_iter().filter_map(sweep).collect())
}
