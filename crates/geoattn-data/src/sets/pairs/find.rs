//! Searches a folder for scenes, and pairs their views.

use std::path::Path;

use super::checks::Checks;
use super::{DepthSource, Pair, demon, middlebury, neighbours, posed};
use crate::rig::main_file;
use crate::sets::rigs::is_found_rig;
use crate::sets::search::scenes;
use crate::{Calibration, CheckLevel, Error, Rig, RigFormat, RigReading, Split, read_rig};

/// The pairs in a scene, or in all scenes under a folder.
///
/// A scene is a Middlebury folder of any year from 2005 on, one of DeMoN's, a folder for
/// [`find_frames`](crate::find_frames) with poses, or any rig. In the last two, each frame is paired with the next.
///
/// Poses are taken to be in their format's convention. [`find_checked_pairs`] makes sure of that.
pub fn find_pairs(path: impl AsRef<Path>, split: Split, given: Calibration) -> Result<Vec<Pair>, Error> {
    find(path.as_ref(), split, given, None).map(|found| found.pairs)
}

/// The pairs that a search has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FoundPairs {
    /// The pairs, at least one.
    pub pairs: Vec<Pair>,
    /// What the user should know of how the pairs' scenes were read.
    pub warnings: Vec<String>,
}

/// Finds pairs like [`find_pairs`], with the checks of [`read_checked_rig`](crate::read_checked_rig) on each scene.
pub fn find_checked_pairs(
    path: impl AsRef<Path>,
    split: Split,
    given: Calibration,
    reading: &RigReading,
) -> Result<FoundPairs, Error> {
    find(path.as_ref(), split, given.orientation(reading.orientation), Some(reading))
}

fn find(path: &Path, split: Split, given: Calibration, reading: Option<&RigReading>) -> Result<FoundPairs, Error> {
    let is_scene = |path: &Path| {
        middlebury::is_uncalibrated(path) || posed::has_poses(path) || demon::is_scene(path) || is_found_rig(path)
    };
    let (scenes, mut all) = (scenes(path, split, 0, &is_scene)?, Vec::new());
    let mut checks = Checks { reading, level: CheckLevel::Full, warnings: Vec::new() };
    if reading.is_some() && given.is_stated() && !scenes.iter().any(|scene| posed::has_poses(scene)) {
        let unused = "--intrinsics and --depth-units-per-metre are for RGB-D frames with poses, and it has none";
        checks.warnings.push(format!("{}: {unused}", path.display()));
    }
    for (at, scene) in scenes.iter().enumerate() {
        checks.level = CheckLevel::in_set(at, scenes.len());
        let pairs = if middlebury::is_uncalibrated(scene) {
            vec![middlebury::uncalibrated(scene, reading.and_then(|reading| reading.orientation))?]
        } else if posed::has_poses(scene) {
            posed::pairs(scene, given, &mut checks)?
        } else if demon::is_scene(scene) {
            demon::pairs(scene, &mut checks)?
        } else {
            of_rig(checks.apply(read_rig(scene)?, scene)?, scene)?
        };
        let inner = scene.strip_prefix(path).unwrap_or(scene);
        all.extend(pairs.into_iter().map(|pair| {
            let parts = inner.iter().map(|part| part.to_string_lossy()).chain([pair.name.as_str().into()]);
            let name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
            Pair { name: if name.is_empty() { "pair".into() } else { name }, ..pair }
        }));
    }
    let cause =
        "no pairs: expected Middlebury's or DeMoN's scenes, RGB-D frames with a pose.txt, or a rig with two images";
    if all.is_empty() {
        Err(Error::unsuitable(path, cause))
    } else {
        Ok(FoundPairs { pairs: all, warnings: checks.warnings })
    }
}

fn of_rig(rig: Rig, path: &Path) -> Result<Vec<Pair>, Error> {
    if rig.format == RigFormat::Middlebury {
        let file = if path.is_dir() { main_file(path).unwrap_or_default() } else { path.to_owned() };
        return Ok(vec![middlebury::calibrated(rig, &file)?]);
    }
    let frames: Vec<_> = rig.frames.iter().filter(|frame| frame.has_image()).collect();
    let pair = |[first, other]: [usize; 2]| {
        let camera = frames[first].camera(frames[first].size.unwrap_or_default()).ok();
        let seen = rig.points.outer_iter().map(|row| [row[0], row[1], row[2]]);
        let mut depths: Vec<_> = seen
            .filter_map(|point| camera.filter(|camera| camera.sees(point)).map(|camera| camera.depth(point)))
            .collect();
        depths.sort_by(f64::total_cmp);
        let range =
            (depths.len() >= 20).then(|| [0.7 * depths[depths.len() / 50], 2.0 * depths[depths.len() * 49 / 50]]);
        let name = Path::new(&frames[first].name).file_stem().unwrap_or_default().to_string_lossy();
        let frames = [frames[first].clone(), frames[other].clone()];
        Pair { is_in_metres: false, ..Pair::new(format!("{first}_{name}"), frames, range, DepthSource::None) }
    };
    Ok(neighbours(frames.len()).map(pair).collect())
}
