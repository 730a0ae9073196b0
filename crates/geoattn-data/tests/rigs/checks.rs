//! Rigs whose poses, images and intrinsics do not agree, and right ones that must pass.

use std::path::Path;

use geoattn::Axes;
use geoattn_data::{Orientation, Rig, RigReading, read_checked_rig};
use glam::{DAffine3, DVec3};
use image::metadata::Orientation as Turn;
use image::{DynamicImage, ImageEncoder, RgbImage};
use serde_json::{Value, json};

const SIZE: [u32; 2] = [160, 120];
const FOCAL: f64 = 130.0;

/// Saves a PNG with this EXIF orientation.
pub fn save(image: &DynamicImage, tag: Turn, path: &Path) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut encoder = image::codecs::png::PngEncoder::new(std::fs::File::create(path).unwrap());
    if tag != Turn::NoTransforms {
        let entry = [0x12, 1, 3, 0, 1, 0, 0, 0, tag.to_exif(), 0, 0, 0];
        encoder.set_exif_metadata([&b"II*\0\x08\0\0\0\x01\0"[..], &entry, &[0; 4]].concat()).unwrap();
    }
    image.write_with_encoder(encoder).unwrap();
}

/// What a camera in OpenGL's axes sees from inside a mottled ball of radius 5.
fn photograph(pose: DAffine3) -> DynamicImage {
    let pixel = |column: u32, row: u32| {
        let [x, y] =
            [(column, SIZE[0]), (row, SIZE[1])].map(|(at, side)| (f64::from(at) + 0.5 - f64::from(side) / 2.0) / FOCAL);
        let ray = pose.transform_vector3(DVec3::new(x, -y, -1.0)).normalize();
        let along = pose.translation.dot(ray);
        let point =
            pose.translation + ray * ((along * along + 25.0 - pose.translation.length_squared()).sqrt() - along);
        let wave = |at: u8| {
            let direction = DVec3::new(1.0, 2.3, 3.7).map(|rate| (rate * f64::from(at).powi(2)).sin()).normalize();
            (direction.dot(point) * 1.25_f64.powi(at.into()) + f64::from(at)).sin()
        };
        [(128.0 + 18.0 * (1..18).map(wave).sum::<f64>()) as u8; 3].into()
    };
    RgbImage::from_fn(SIZE[0], SIZE[1], pixel).into()
}

/// Four cameras that move and turn about every axis.
fn wandering() -> Vec<DAffine3> {
    let pose = |at: f64| {
        let turn = glam::DQuat::from_scaled_axis(DVec3::new(0.3 + 0.06 * at.sin(), 0.12 * at, 0.05 * at.cos()));
        DAffine3::from_rotation_translation(turn, DVec3::new(0.5 * at, 0.3 * (2.0 * at).sin(), 0.2 * at))
    };
    (0..4).map(|at| pose(at.into())).collect()
}

/// A rig in a temporary folder.
struct Files {
    folder: tempfile::TempDir,
    poses: Vec<DAffine3>,
    keys: Value,
}

impl Files {
    fn new(poses: Vec<DAffine3>) -> Self {
        let keys = json!({ "fl_x": FOCAL, "cx": 80, "cy": 60, "w": SIZE[0], "h": SIZE[1] });
        let files = Self { folder: tempfile::tempdir().unwrap(), poses, keys };
        files.store(Turn::NoTransforms, |_| ());
        files
    }

    fn store(&self, tag: Turn, edit: impl Fn(&mut DynamicImage)) {
        for (at, &pose) in self.poses.iter().enumerate() {
            let mut image = photograph(pose);
            edit(&mut image);
            save(&image, tag, &self.folder.path().join(format!("{at}.png")));
        }
    }

    /// Reads the rig, with each pose written as `written` makes it.
    fn read_as(&self, written: fn(DAffine3) -> DAffine3, reading: RigReading) -> Result<Rig, String> {
        let frame = |(at, &pose): (usize, &DAffine3)| {
            let rows = glam::DMat4::from(written(pose)).transpose().to_cols_array_2d();
            json!({ "file_path": format!("{at}.png"), "transform_matrix": rows })
        };
        let mut all = self.keys.clone();
        all["frames"] = self.poses.iter().enumerate().map(frame).collect();
        std::fs::write(self.folder.path().join("transforms.json"), all.to_string()).unwrap();
        read_checked_rig(&self.folder, &reading).map_err(|error| error.to_string())
    }

    fn read(&self) -> Result<Rig, String> {
        self.read_as(|pose| pose, RigReading::default())
    }

    #[track_caller]
    fn assert_upright(&self, rig: Result<Rig, String>) {
        let frame = &rig.unwrap().frames[1];
        let image = frame.image([160, 120]).unwrap().unwrap();
        assert!(frame.size == Some([160, 120]) && image.as_slice() == Some(photograph(self.poses[1]).as_bytes()));
    }
}

#[track_caller]
fn assert_refused(rig: Result<Rig, String>, message: &str) {
    let error = rig.err();
    assert!(error.as_ref().is_some_and(|error| error.contains(message)), "{error:?}; expected {message}");
}

fn in_opencv(pose: DAffine3) -> DAffine3 {
    pose * DAffine3::from_scale(DVec3::new(1.0, -1.0, -1.0))
}

#[test]
fn poses_in_another_convention_are_refused_until_it_is_stated() {
    let (files, mut reading) = (Files::new(wandering()), RigReading::default());
    assert_refused(files.read_as(in_opencv, reading), "try --pose camera_to_world --axes opencv");
    assert_refused(files.read_as(|pose| pose.inverse(), reading), "try --pose world_to_camera --axes opengl");
    reading.axes = Some(Axes::OpenCv);
    assert!(files.read_as(in_opencv, reading).unwrap().warnings.is_empty());
    assert_refused(files.read_as(|pose| pose, reading), "--axes opengl");
    reading.axes = Some(Axes::OpenGl);
    assert!(files.read_as(in_opencv, reading).unwrap().warnings[0].contains("looks flipped"));
}

#[test]
fn masks_are_not_passed_over() {
    let mut files = Files::new(wandering());
    files.keys["mask_path"] = "masks/0.png".into();
    assert_refused(files.read(), "has the mask_path \"masks/0.png\"");
    let rig = geoattn_data::read_rig(&files.folder).unwrap();
    let lightly = rig.checked(files.folder.path(), &RigReading::default(), geoattn_data::CheckLevel::Calibration);
    assert_refused(lightly.map_err(|error| error.to_string()), "mask_path");
    files.keys["mask_path"] = Value::Null;
    files.read().unwrap();
}

#[test]
fn right_rigs_pass_whatever_their_shape() {
    let ring = |count: u8| {
        let turn = move |at: u8| DAffine3::from_rotation_y(std::f64::consts::TAU * f64::from(at) / f64::from(count));
        (0..count).map(|at| turn(at) * DAffine3::from_translation(-DVec3::Z)).collect()
    };
    let line = |step: DVec3, count: u8| (0..count).map(|at| DAffine3::from_translation(step * f64::from(at))).collect();
    for poses in [ring(4), ring(10), line(-0.5 * DVec3::Z, 4), line(0.3 * DVec3::X, 2), line(DVec3::ZERO, 2)] {
        Files::new(poses).read().unwrap();
    }
}

#[test]
fn an_exif_orientation_applies_where_the_calibration_is_for_the_turned_image() {
    let mut files = Files::new(wandering());
    for (stored, tag) in [
        (Turn::Rotate180, Turn::Rotate180),
        (Turn::NoTransforms, Turn::Rotate180),
        (Turn::Rotate270, Turn::Rotate90),
        (Turn::NoTransforms, Turn::Rotate90),
    ] {
        files.store(tag, |image| image.apply_orientation(stored));
        files.assert_upright(files.read());
    }
    files.keys = json!({ "fl_x": FOCAL });
    files.store(Turn::Rotate90, |image| image.apply_orientation(Turn::Rotate270));
    files.assert_upright(files.read());

    files.store(Turn::Rotate180, |image| *image = RgbImage::new(160, 120).into());
    assert_refused(files.read(), "--orientation exif");
    let mut reading = RigReading::default();
    reading.orientation = Some(Orientation::Stored);
    files.read_as(|pose| pose, reading).unwrap().frames[0].check_image().unwrap();
}

#[test]
fn images_that_were_changed_after_their_calibration_are_refused() {
    let mut files = Files::new(wandering());
    for (turn, message) in [
        (Turn::Rotate90, "is 120 × 160, but its calibration is for 160 × 120"),
        (Turn::Rotate180, "turned by half a turn"),
        (Turn::FlipVertical, "mirrored from top to bottom"),
    ] {
        files.store(Turn::NoTransforms, |image| image.apply_orientation(turn));
        assert_refused(files.read(), message);
    }
    files.store(Turn::NoTransforms, |image| *image = image.crop_imm(20, 0, 120, 120));
    assert_refused(files.read(), "cropped or stretched");
    files.store(Turn::NoTransforms, |image| *image = image.thumbnail_exact(53, 40));
    files.read().unwrap();
    files.keys = json!({ "fl_x": FOCAL, "cx": 80, "cy": 60 });
    assert_refused(files.read(), "State the width and height");
    files.keys = json!({ "fl_x": 0.8, "cx": 0.5, "cy": 0.5 });
    assert_refused(files.read(), "K looks normalised");
}
