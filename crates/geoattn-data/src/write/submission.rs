//! The files that a benchmark's server takes for the scans of a whole split.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use crate::Error;
use crate::paths::{entries, extension};
use crate::read::is_cloud_folder;
use crate::sets::{Part, nuscenes, semantickitti};

/// A benchmark's layout of predicted classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SubmissionFormat {
    /// `lidarseg/SPLIT/TOKEN_lidarseg.bin` of bytes, and `SPLIT/submission.json`.
    NuScenes,
    /// `sequences/NN/predictions/FRAME.label` of uint32.
    SemanticKitti,
    /// `SCENE.txt` with a line for each vertex.
    ScanNet,
}

/// What a submission consists of. The outputs' paths start at the submission's folder.
#[derive(Debug, Default)]
pub struct Submission {
    /// Each scan's cloud, and the output for its classes.
    pub scans: Vec<(PathBuf, PathBuf)>,
    /// The outputs that hold no classes, with their bytes.
    pub notes: Vec<(PathBuf, Vec<u8>)>,
}

impl SubmissionFormat {
    /// The submission for a `part` of the data set in the folder `root`.
    pub fn plan(self, root: &Path, part: Part) -> Result<Submission, Error> {
        root.read_dir().map_err(Error::io(root))?;
        let (submission, expected) = match self {
            Self::NuScenes => (for_nuscenes(root, part)?, "v1.0-trainval or v1.0-mini, and v1.0-test"),
            Self::SemanticKitti => (for_semantickitti(root, part)?, "sequences/08/velodyne, and sequences 11 to 21"),
            Self::ScanNet => (for_scannet(root, part)?, "val and test, each with a folder for each scene"),
        };
        if submission.scans.is_empty() {
            let cause = format!("it has no scans of the split {part}; the splits are expected in {expected}");
            return Err(Error::unsuitable(root, cause));
        }
        // A missing scan should not end the work after hours.
        submission.scans.iter().try_for_each(|(cloud, _)| cloud.metadata().map(drop).map_err(Error::io(cloud)))?;
        Ok(submission)
    }

    /// The file for a scan whose rows have these `codes`.
    pub fn file(self, codes: impl Iterator<Item = u16>) -> Vec<u8> {
        match self {
            Self::NuScenes => codes.map(|code| code as u8).collect(),
            Self::SemanticKitti => codes.flat_map(|code| u32::from(code).to_le_bytes()).collect(),
            Self::ScanNet => codes.flat_map(|code| format!("{code}\n").into_bytes()).collect(),
        }
    }
}

fn for_nuscenes(root: &Path, part: Part) -> Result<Submission, Error> {
    let versions: &[_] = match part {
        Part::Test => &[("v1.0-test", "")],
        Part::Train | Part::Validation => &[("v1.0-trainval", ""), ("v1.0-mini", "mini_")],
    };
    let Some((version, prefix)) = versions.iter().find(|(version, _)| root.join(version).is_dir()) else {
        return Ok(Submission::default());
    };
    let (split, mut sweeps) = (format!("{prefix}{part}"), nuscenes::sweeps(&root.join(version))?);
    sweeps.retain(|sweep| part == Part::Test || sweep.part == Some(part));
    if let Some(sweep) = sweeps.iter().find(|sweep| !sweep.token.chars().all(|c| c.is_alphanumeric() || c == '-')) {
        return Err(Error::unsuitable(&sweep.file, "its token cannot be a file's name; expected letters and digits"));
    }
    let output = |token| Path::new("lidarseg").join(&split).join(format!("{token}_lidarseg.bin"));
    let meta =
        json!({"use_camera": false, "use_lidar": true, "use_radar": false, "use_map": false, "use_external": false});
    Ok(Submission {
        scans: sweeps.into_iter().map(|sweep| (sweep.file, output(sweep.token))).collect(),
        notes: vec![(Path::new(&split).join("submission.json"), json!({"meta": meta}).to_string().into_bytes())],
    })
}

fn for_semantickitti(root: &Path, part: Part) -> Result<Submission, Error> {
    let folder = ["dataset/sequences", "sequences"].map(|inner| root.join(inner)).into_iter().find(|at| at.is_dir());
    let mut submission = Submission::default();
    for sequence in entries(folder.as_deref().unwrap_or(root))? {
        if semantickitti::part_of_sequence(&sequence) != Some(part) {
            continue;
        }
        let outputs = Path::new("sequences").join(sequence.file_name().unwrap_or_default()).join("predictions");
        for sweep in entries(&sequence.join("velodyne"))?.into_iter().filter(|file| extension(file) == "bin") {
            let output = outputs.join(sweep.file_name().unwrap_or_default()).with_extension("label");
            submission.scans.push((sweep, output));
        }
    }
    Ok(submission)
}

fn for_scannet(root: &Path, part: Part) -> Result<Submission, Error> {
    let scenes = entries(&root.join(part.to_string())).unwrap_or_default().into_iter();
    let scan = |scene: PathBuf| {
        let output = Path::new(scene.file_name().unwrap_or_default()).with_added_extension("txt");
        (scene, output)
    };
    Ok(Submission { scans: scenes.filter(|scene| is_cloud_folder(scene)).map(scan).collect(), notes: Vec::new() })
}
