//! The files that a run was trained on, which no output may replace.

use std::path::{Path, PathBuf};

use geoattn_data::{Error, Frame, Split, find_frames, find_pairs, find_rigs, find_scans, find_shapes};
use geoattn_data::{read_drives, read_rig};

use crate::Task;
use crate::config::Config;
use crate::error::Result;

/// The files that training finds in the data of the run in `folder`, with those of its other splits.
///
/// A folder in the list stands for all that it holds: it is one cloud, or it can no longer be searched.
pub fn training_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let config = Config::read(folder)?;
    let of_path = |path: &PathBuf| {
        // What counts as data depends on what lies beside it, so the whole may lack a file that a part has.
        let found = [Split::Train, Split::All].map(|split| files_under(path, split, &config));
        let is_whole = path.is_file() || found.iter().all(|files| files.is_err());
        Vec::from_iter(found.into_iter().flatten().flatten().chain(is_whole.then(|| path.clone())))
    };
    Ok(config.data.iter().flat_map(of_path).collect())
}

fn images<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> impl Iterator<Item = PathBuf> {
    frames.into_iter().filter_map(Frame::image_path).map(Path::to_owned)
}

/// Calibrations and tables are left out, since no output of the same run has their extensions and names.
fn files_under(path: &Path, split: Split, config: &Config) -> std::result::Result<Vec<PathBuf>, Error> {
    let (calibration, mut files) = (config.reading.calibration(), Vec::new());
    match config.task {
        Task::Segment => {
            files.extend(
                find_scans(path, split)?.into_iter().flat_map(|scan| scan.labels.into_iter().chain([scan.cloud])),
            );
        }
        Task::Classify => files = find_shapes(path, split)?,
        Task::Rgbd => {
            for frame in find_frames(path, split, calibration)? {
                files.extend([frame.color, frame.depth].into_iter().chain(frame.labels));
            }
        }
        Task::Views => {
            for rig in find_rigs(path, split)? {
                files.extend(images(&read_rig(rig)?.frames));
            }
        }
        Task::Stereo => {
            files.extend(find_pairs(path, split, calibration)?.iter().flat_map(|pair| pair.files().map(Path::to_owned)))
        }
        Task::Detect => {
            let drives = read_drives(path, split)?;
            files
                .extend(images(drives.iter().flat_map(|drive| &drive.keyframes).flat_map(|keyframe| &keyframe.frames)));
        }
    }
    Ok(files)
}
