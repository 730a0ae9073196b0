//! DeMoN's scenes, as UniMatch's scripts export them: `cam.txt`, `poses.txt`, and `0000.jpg` with its depth in `0000.npy`.

use std::path::{Path, PathBuf};

use ndarray::Array2;

use super::checks::Checks;
use super::{DepthSource, INDOOR_RANGE, Pair};
use crate::error::malformed;
use crate::parse::{numbers, values};
use crate::paths::{entries, extension, first_file};
use crate::rig::{Photo, from_whole_centres, pinhole};
use crate::{Error, Frame, Place, Rig, RigFormat, load};

/// The files of a scene's intrinsics and of its poses.
fn calibration_in(folder: &Path) -> Option<[PathBuf; 2]> {
    Some([first_file([folder.join("cam.txt")])?, first_file([folder.join("poses.txt")])?])
}

pub(super) fn is_scene(folder: &Path) -> bool {
    calibration_in(folder).is_some()
}

fn intrinsics(text: &str) -> crate::error::Result<Array2<f64>> {
    match numbers(values(text).flat_map(|(_, line)| line.split_whitespace()), Place::Data, "the matrix")? {
        [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0] => Ok(from_whole_centres(&pinhole([fx, fy, cx, cy]))),
        _ => Err(malformed!(Place::Data, "expected the matrix fx 0 cx, 0 fy cy, 0 0 1")),
    }
}

/// A matrix from the world to the camera, in OpenCV's axes, from each line.
fn poses(text: &str) -> crate::error::Result<Vec<Array2<f64>>> {
    let pose = |(place, line): (Place, &str)| {
        let entries: [f64; 12] = numbers(line.split_whitespace(), place, "the pose")?;
        Ok(Array2::from_shape_fn((3, 4), |(row, column)| entries[4 * row + column]))
    };
    values(text).map(pose).collect()
}

/// Each view with the one before it, and the first with the second.
pub(super) fn pairs(folder: &Path, checks: &mut Checks) -> Result<Vec<Pair>, Error> {
    let Some([camera_file, pose_file]) = calibration_in(folder) else { return Ok(Vec::new()) };
    let mut images = entries(folder)?;
    images.retain(|file| extension(file) == "jpg");
    if images.len() < 2 {
        return Ok(Vec::new());
    }
    let (k, poses) = (load::text(&camera_file, intrinsics)?, load::text(&pose_file, poses)?);
    if poses.len() != images.len() {
        let cause = format!("it has {} poses; expected a line for each of {} images", poses.len(), images.len());
        return Err(Error::unsuitable(&pose_file, cause));
    }
    let frame = |(image, pose): (&PathBuf, _)| {
        let name = image.file_stem().unwrap_or_default().to_string_lossy();
        let mut frame = Frame::new(name, k.clone(), pose, Photo::File(image.clone()));
        (frame.size, frame.is_sized_by_image) = (frame.image_size()?, true);
        let camera = frame.camera(frame.size.unwrap_or_default());
        camera.map_err(|cause| Error::unsuitable(folder, format!("view {:?}: {cause}", frame.name)))?;
        Ok(frame)
    };
    let frames = images.iter().zip(poses).map(frame).collect::<Result<_, Error>>()?;
    let rig = Rig { frames, points: Array2::zeros((0, 3)), format: RigFormat::DepthFrames, warnings: Vec::new() };
    let frames = checks.apply(rig, folder)?.frames;
    let pair = |at: usize| {
        let both = [at, at.checked_sub(1).unwrap_or(1)].map(|at| frames[at].clone());
        let truth = first_file([images[at].with_extension("npy")]).map_or(DepthSource::None, DepthSource::Npy);
        Pair::new(frames[at].name.clone(), both, Some(INDOOR_RANGE), truth)
    };
    Ok((0..frames.len()).map(pair).collect())
}
