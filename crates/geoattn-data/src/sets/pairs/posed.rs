//! RGB-D frames with poses, from the camera's axes, OpenCV's, to the world, in metres.

use std::path::{Path, PathBuf};

use glam::{DAffine3, DQuat};
use ndarray::Array2;

use super::checks::Checks;
use super::{DepthSource, INDOOR_RANGE, Pair, neighbours};
use crate::error::{Result, malformed};
use crate::parse::{number, values};
use crate::paths::first_file;
use crate::rig::{Photo, from_whole_centres, matrix_of, pinhole};
use crate::{Calibration, Direction, Error, Frame, FrameFiles, Place, Rig, RigFormat, Split, find_frames, load};

/// The poses of a folder of RGB-D frames: one file for all frames, or a folder with a file for each.
fn poses_in(folder: &Path) -> Option<PathBuf> {
    let has_depth = ["depth", "depths"].iter().any(|name| folder.join(name).is_dir());
    let inner = || ["pose", "poses"].map(|name| folder.join(name)).into_iter().find(|path| path.exists());
    has_depth.then(|| first_file(["pose.txt", "poses.txt"].map(|name| folder.join(name))).or_else(inner))?
}

pub(super) fn has_poses(folder: &Path) -> bool {
    poses_in(folder).is_some()
}

/// Parses a pose. It is `None` for a frame that the tracker lost, which ScanNet marks by infinities.
fn pose(text: &str, place: Place) -> Result<Option<Array2<f64>>> {
    if text.lines().any(|line| line.contains(',') && line.split(',').any(|field| field.split_whitespace().count() > 1))
    {
        return Err(malformed!(
            place,
            "both commas and spaces part the numbers; expected one kind, and decimal points"
        ));
    }
    let fields: Vec<_> =
        text.split(|c: char| c.is_whitespace() || c == ',').filter(|field| !field.is_empty()).collect();
    if fields.iter().any(|field| field.parse().is_ok_and(f64::is_infinite)) {
        return Ok(None);
    }
    let numbers = fields.iter().map(|field| number(field, place)).collect::<Result<Vec<_>>>()?;
    match numbers[..] {
        [x, y, z, i, j, k, w] | [_, x, y, z, i, j, k, w] => match DQuat::from_xyzw(i, j, k, w) {
            turn if (turn.length() - 1.0).abs() > 0.01 => {
                Err(malformed!(place, "the last four numbers are not a unit quaternion"))
            }
            turn => Ok(Some(matrix_of(DAffine3::from_rotation_translation(turn.normalize(), [x, y, z].into())))),
        },
        _ if [12, 16].contains(&numbers.len()) => Ok(Array2::from_shape_vec((numbers.len() / 4, 4), numbers).ok()),
        _ => Err(malformed!(
            place,
            "a pose has {} numbers; expected tx ty tz qx qy qz qw or a matrix by rows",
            numbers.len()
        )),
    }
}

/// A key that sorts by each number in a name: `cam1_2` before `cam1_10`, and the times `9.25` before `9.5` before
/// `10.1`.
fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs: Vec<_> = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).collect();
    let key = |(at, run): (usize, &&[u8])| {
        let is_fraction = at >= 2 && runs[at - 1] == b".";
        if !run[0].is_ascii_digit() || is_fraction {
            return (0, run.to_vec());
        }
        let digits: Vec<_> = run.iter().copied().skip_while(|&digit| digit == b'0').collect();
        (digits.len(), digits)
    };
    runs.iter().enumerate().map(key).collect()
}

pub(super) fn pairs(folder: &Path, given: Calibration, checks: &mut Checks) -> Result<Vec<Pair>, Error> {
    let (mut all, source) = (find_frames(folder, Split::All, given)?, &poses_in(folder).unwrap_or_default());
    all.sort_by_cached_key(|files| natural_order(&files.color.with_extension("").to_string_lossy()));
    let poses: Vec<_> = if source.is_dir() {
        let pose_file = |color: &Path| source.join(color.file_name().unwrap_or_default()).with_extension("txt");
        all.iter()
            .map(|files| load::text(&pose_file(&files.color), |text| pose(text, Place::Data)))
            .collect::<Result<_, _>>()?
    } else {
        load::text(source, |text| values(text).map(|(place, line)| pose(line, place)).collect())?
    };
    if poses.len() != all.len() {
        let cause = format!("it has {} poses; expected a line for each of {} frames", poses.len(), all.len());
        return Err(Error::unsuitable(source, cause));
    }
    let (mut frames, mut sources) = (Vec::new(), Vec::new());
    for (files, pose) in all.into_iter().zip(poses).filter_map(|(files, pose)| Some((files, pose?))) {
        let (orientation, size) = files.alignment()?;
        let sensor = files.sensor(size)?;
        let k = from_whole_centres(&pinhole(sensor.intrinsics));
        let frame = Frame {
            direction: Direction::CameraToWorld,
            size: Some(size),
            distortion: sensor.distortion,
            orientation: Some(orientation),
            ..Frame::new(&files.name, k, pose, Photo::File(files.color.clone()))
        };
        frame.camera(size).map_err(|cause| Error::unsuitable(source, format!("frame {:?}: {cause}", files.name)))?;
        frames.push(frame);
        sources.push(files);
    }
    if frames.len() < 2 {
        return Ok(Vec::new());
    }
    let rig = Rig { frames, points: Array2::zeros((0, 3)), format: RigFormat::DepthFrames, warnings: Vec::new() };
    let rig = checks.apply(rig, source)?;
    if checks.is_full() {
        check_unit(&rig, &sources, folder)?;
    }
    let pair = |both: [usize; 2]| {
        let files = sources[both[0]].clone();
        Pair::new(
            files.name.clone(),
            both.map(|at| rig.frames[at].clone()),
            Some(INDOOR_RANGE),
            DepthSource::Sensor(files.into()),
        )
    };
    Ok(neighbours(sources.len()).map(pair).collect())
}

/// Refuses depths of no stated unit that are far from those at which the images match.
fn check_unit(rig: &Rig, sources: &[FrameFiles], folder: &Path) -> Result<(), Error> {
    if sources.iter().all(FrameFiles::states_depth_unit) {
        return Ok(());
    }
    let depth = |frame: &Frame| {
        Ok(sources.iter().find(|files| files.name == frame.name).expect("each frame has its files").read()?.depth)
    };
    rig.depth_factor(depth)?.filter(|factor| !(0.6..1.7).contains(factor)).map_or(Ok(()), |factor| {
        let cause = format!(
            "its depth is taken for millimetres, but its images match as if it had about {:.0} units in a metre of the \
             poses; state the unit with --depth-units-per-metre",
            1000.0 / factor
        );
        Err(Error::unsuitable(folder, cause))
    })
}
