//! From nuScenes' tables to drives.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ndarray::Array2;

use super::tables::*;
use super::{CAMERAS, Drive, Keyframe, OBJECT_ATTRIBUTES, Object, add_velocities};
use crate::paths::{entries, folder_of, portable};
use crate::rig::{Photo, from_whole_centres, matrix_of};
use crate::sets::nuscenes::splits;
use crate::{Direction, Error, Frame, Orientation, Place, Split, limits};

/// The folders of tables that `path` is, or holds.
fn versions(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let has_tables = |folder: &PathBuf| folder.join("sample_data.json").is_file();
    let path = std::path::absolute(path).map_err(Error::io(path))?;
    Ok(if has_tables(&path) { vec![path] } else { entries(&path)?.into_iter().filter(has_tables).collect() })
}

/// Whether `path` holds nuScenes' tables, for [`read_drives`].
pub fn has_drives(path: impl AsRef<Path>) -> bool {
    versions(path.as_ref()).is_ok_and(|found| !found.is_empty())
}

/// Reads nuScenes' tables, from a folder such as `v1.0-mini` or from the one above it. Images are read when asked for.
///
/// The splits are those of a `splits.json` among the tables, or else the official ones.
pub fn read_drives(path: impl AsRef<Path>, split: Split) -> Result<Vec<Drive>, Error> {
    let path = path.as_ref();
    let folder = &match &versions(path)?[..] {
        [one] => one.clone(),
        [] => {
            return Err(Error::unsuitable(
                path,
                "no nuScenes tables: expected a folder such as v1.0-mini with a sample_data.json",
            ));
        }
        [one, other, ..] => {
            return Err(Error::unsuitable(path, format!("it has {} and {}; name one", one.display(), other.display())));
        }
    };
    let (scenes, samples) = (Table::<Named>::read(folder, "scene")?, Table::<Sample>::read(folder, "sample")?);
    let empty = |row: &Sample| Keyframe {
        token: row.token.clone(),
        time: row.timestamp,
        ego: Array2::zeros((0, 0)),
        frames: Vec::new(),
        objects: Vec::new(),
        racks: Vec::new(),
    };
    let mut keyframes: Vec<_> = samples.rows.iter().map(empty).collect();
    add_cameras(folder, &samples, &mut keyframes)?;
    add_objects(folder, &samples, &mut keyframes)?;

    let mut drives: Vec<_> =
        scenes.rows.iter().map(|row| Drive { name: row.name.clone(), keyframes: Vec::new() }).collect();
    for (row, mut keyframe) in samples.rows.iter().zip(keyframes) {
        if keyframe.frames.is_empty() {
            return Err(samples.fault(row, "sample_data.json has no camera's key frame for it"));
        }
        keyframe
            .frames
            .sort_by_key(|frame| CAMERAS.iter().position(|name| *name == frame.name).unwrap_or(CAMERAS.len()));
        drives[scenes.index_of(&row.scene_token)?].keyframes.push(keyframe);
    }
    let names: Vec<_> = scenes.rows.iter().map(|row| row.name.as_str()).collect();
    let mut chosen = splits::chosen(folder, split, &names)?.into_iter();
    drives.retain(|drive| chosen.next() == Some(true) && !drive.keyframes.is_empty());
    for drive in &mut drives {
        drive.keyframes.sort_by_key(|keyframe| keyframe.time);
        add_velocities(&mut drive.keyframes);
    }
    if drives.is_empty() {
        return Err(Error::unsuitable(folder, "no scene of the split has any samples"));
    }
    Ok(drives)
}

/// Reads drives like [`read_drives`], but refuses one whose first images are missing or [do not
/// fit](Frame::check_image).
///
/// `orientation` says how images with an EXIF orientation were calibrated.
pub fn read_checked_drives(
    path: impl AsRef<Path>,
    split: Split,
    orientation: Option<Orientation>,
) -> Result<Vec<Drive>, Error> {
    let mut drives = read_drives(path, split)?;
    if let Some(orientation) = orientation {
        let keyframes = drives.iter_mut().flat_map(|drive| &mut drive.keyframes);
        keyframes.flat_map(|keyframe| &mut keyframe.frames).try_for_each(|frame| frame.set_orientation(orientation))?;
    }
    drives.iter().flat_map(|drive| &drive.keyframes[0].frames).try_for_each(Frame::check_image)?;
    Ok(drives)
}

fn add_cameras(folder: &Path, samples: &Table<Sample>, keyframes: &mut [Keyframe]) -> Result<(), Error> {
    let sensors = Table::<Sensor>::read(folder, "sensor")?;
    let mounts = Table::<Calibrated>::read(folder, "calibrated_sensor")?;
    let data = Table::<SampleData>::read_some(folder, "sample_data", |row| row.is_key_frame)?;
    let used: HashSet<_> = data.rows.iter().map(|row| &row.ego_pose_token).collect();
    let poses = Table::<EgoPose>::read_some(folder, "ego_pose", |row| used.contains(&row.token))?;
    for row in &data.rows {
        let (mount, pose) = (mounts.get(&row.calibrated_sensor_token)?, poses.get(&row.ego_pose_token)?);
        let (sensor, keyframe) =
            (sensors.get(&mount.sensor_token)?, &mut keyframes[samples.index_of(&row.sample_token)?]);
        let ego = poses.pose(pose, pose.translation, pose.rotation)?;
        if sensor.channel == LIDAR || keyframe.ego.is_empty() {
            keyframe.ego = matrix_of(ego);
        }
        if sensor.modality != "camera" {
            continue;
        }
        if mount.camera_intrinsic.len() != 3 {
            return Err(mounts.fault(mount, "a camera's camera_intrinsic is not 3 × 3"));
        }
        let k = from_whole_centres(&mount.camera_intrinsic.clone().into());
        let pose = matrix_of(ego * mounts.pose(mount, mount.translation, mount.rotation)?);
        let photo = Photo::File(folder_of(folder).join(portable(&row.filename)));
        let mut frame = Frame { direction: Direction::CameraToWorld, ..Frame::new(&sensor.channel, k, pose, photo) };
        let stated = || {
            limits::sides([row.width as f64, row.height as f64], Place::Data).map_err(|fault| fault.in_file(&data.file))
        };
        frame.is_sized_by_image = row.width.min(row.height) == 0;
        frame.size = if frame.is_sized_by_image { frame.image_size()? } else { Some(stated()?) };
        // nuImages has this key, with a sixth term for its fisheye.
        match mount.camera_distortion.as_deref().unwrap_or_default() {
            terms if terms.iter().all(|&term| term == 0.0) => {}
            terms if [5, 8].contains(&terms.len()) => frame.distortion[..terms.len()].copy_from_slice(terms),
            _ => {
                return Err(
                    mounts.fault(mount, "its camera_distortion is not OpenCV's 5 or 8 terms; undistort the images")
                );
            }
        }
        frame.camera(frame.size.unwrap_or_default()).map_err(|cause| mounts.fault(mount, cause))?;
        keyframe.frames.push(frame);
    }
    Ok(())
}

fn add_objects(folder: &Path, samples: &Table<Sample>, keyframes: &mut [Keyframe]) -> Result<(), Error> {
    let (categories, attributes) =
        (Table::<Named>::read(folder, "category")?, Table::<Named>::read(folder, "attribute")?);
    let instances = Table::<Instance>::read(folder, "instance")?;
    let labels = Table::<Annotation>::read(folder, "sample_annotation")?;
    for row in &labels.rows {
        let (track, [width, length, height]) = (instances.index_of(&row.instance_token)?, row.size);
        let category = categories.get(&instances.rows[track].category_token)?.name.as_str();
        let class = CATEGORIES.iter().position(|names| names.contains(&category));
        if row.size.iter().any(|&side| side <= 0.0) {
            return Err(labels.fault(row, format!("its size is {:?}; expected lengths above 0", row.size)));
        }
        let ahead = labels.pose(row, row.translation, row.rotation)?.matrix3.x_axis;
        let attribute = row.attribute_tokens.first().map(|token| attributes.get(token)).transpose()?;
        let object = Object {
            attribute: attribute.and_then(|row| OBJECT_ATTRIBUTES.iter().position(|name| *name == row.name)),
            track: track as u64,
            points: Some(row.num_lidar_pts.saturating_add(row.num_radar_pts)),
            ..Object::new(class.unwrap_or(0), row.translation, [length, width, height], ahead.y.atan2(ahead.x))
        };
        let keyframe = &mut keyframes[samples.index_of(&row.sample_token)?];
        keyframe.objects.extend(class.map(|_| object));
        keyframe.racks.extend((category == RACK).then_some(object));
    }
    Ok(())
}
