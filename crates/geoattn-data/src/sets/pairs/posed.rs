//! RGB-D frames with poses, from the camera's axes, OpenCV's, to the world, in metres.

use std::path::{Path, PathBuf};

use glam::{DAffine3, DQuat};
use ndarray::Array2;

use super::{Pair, Truth, neighbours};
use crate::error::{Result, malformed};
use crate::rig::parse::{lines, number, parse_text};
use crate::rig::{Photo, from_whole_centres, matrix_of, pinhole};
use crate::{Calibration, Direction, Error, Frame, Place, Split, find_frames};

/// Of a depth sensor indoors, in metres.
const RANGE: [f64; 2] = [0.5, 10.0];

/// One file for all frames, or a folder with one for each.
fn poses_in(folder: &Path) -> Option<PathBuf> {
    let has_depth = ["depth", "depths"].iter().any(|name| folder.join(name).is_dir());
    ["pose.txt", "poses.txt", "pose", "poses"]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|path| has_depth && path.exists())
}

pub(super) fn has_poses(folder: &Path) -> bool {
    poses_in(folder).is_some()
}

/// `None` for a frame that the tracker lost, which ScanNet marks by infinities.
fn pose(text: &str, place: Place) -> Result<Option<Array2<f64>>> {
    if text.lines().any(|line| line.contains(',') && line.split(',').any(|own| own.split_whitespace().count() > 1)) {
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
    let values = fields.iter().map(|field| number(field, place)).collect::<Result<Vec<_>>>()?;
    match values[..] {
        [x, y, z, i, j, k, w] | [_, x, y, z, i, j, k, w] => match DQuat::from_xyzw(i, j, k, w) {
            turn if (turn.length() - 1.0).abs() > 0.01 => {
                Err(malformed!(place, "the last four numbers are not a unit quaternion"))
            }
            turn => Ok(Some(matrix_of(DAffine3::from_rotation_translation(turn.normalize(), [x, y, z].into())))),
        },
        _ if [12, 16].contains(&values.len()) => Ok(Array2::from_shape_vec((values.len() / 4, 4), values).ok()),
        _ => Err(malformed!(
            place,
            "a pose has {} numbers; expected tx ty tz qx qy qz qw or a matrix by rows",
            values.len()
        )),
    }
}

/// Sorts `2` before `10`, and `9.5` before `10.25`.
fn natural(name: &str) -> (String, u64, &str) {
    let (start, digits) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let (whole, rest) = digits.split_at(digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len()));
    (start.to_owned(), whole.parse().unwrap_or(0), rest)
}

pub(super) fn pairs(folder: &Path, given: Calibration) -> Result<Vec<Pair>, Error> {
    let (mut all, source) = (find_frames(folder, Split::All, given)?, &poses_in(folder).unwrap_or_default());
    all.sort_by(|a, b| natural(&a.name).cmp(&natural(&b.name)));
    let poses: Vec<_> = if source.is_dir() {
        let own = |color: &Path| source.join(color.file_name().unwrap_or_default()).with_extension("txt");
        all.iter()
            .map(|files| parse_text(&own(&files.color), |text| pose(text, Place::Data)))
            .collect::<Result<_, _>>()?
    } else {
        parse_text(source, |text| lines(text).map(|(place, line)| pose(line, place)).collect())?
    };
    if poses.len() != all.len() {
        let cause = format!("it has {} poses; expected a line for each of {} frames", poses.len(), all.len());
        return Err(Error::unsuitable(source, cause));
    }
    let mut frames = Vec::new();
    for (files, pose) in all.into_iter().zip(poses).filter_map(|(files, pose)| Some((files, pose?))) {
        let mut frame = Frame::new(&files.name, Array2::eye(3), pose, Photo::File(files.color.clone()));
        let size = frame.image_size()?.unwrap_or_default();
        frame.intrinsics[0] = from_whole_centres(&pinhole(files.intrinsics(size)?));
        (frame.size, frame.direction) = (Some(size), Direction::CameraToWorld);
        frame.camera(size).map_err(|cause| Error::unsuitable(source, format!("frame {:?}: {cause}", files.name)))?;
        frames.push((frame, files));
    }
    let pair = |both: [usize; 2]| {
        let files = frames[both[0]].1.clone();
        Pair::new(files.name.clone(), both.map(|at| frames[at].0.clone()), Some(RANGE), Truth::Sensor(files))
    };
    Ok(neighbours(frames.len()).map(pair).collect())
}
