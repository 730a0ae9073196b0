//! KITTI's object, tracking, odometry and raw calibration files: four rectified cameras.
//!
//! A pixel is Pᵢ · R_rect · Tr · X, with pixel centres at whole numbers. The world is the LiDAR's frame where the file
//! has Tr, and camera 0's where it has not.

use std::path::{Path, PathBuf};

use ndarray::{Array2, aview1, s};

use super::{Contents, Reader, Signature};
use crate::error::{Result, malformed};
use crate::limits::sides;
use crate::parse::{Entries, key_and_value};
use crate::paths::{entries, first_file, folder_of};
use crate::rig::{Photo, from_whole_centres};
use crate::{Error, Frame, Place, RigFormat, load};

pub(in crate::rig) const READER: Reader = Reader {
    format: RigFormat::Kitti,
    description: "a KITTI calibration file",
    file_in: |folder| first_file(["calib.txt", "calib_cam_to_cam.txt"].map(|name| folder.join(name))),
    signature: Signature::Line(|_, line| {
        matches!(&key_and_value(line).0[..], "p0" | "p2" | "p_rect_00" | "p_rect_02") && line.contains(':')
    }),
    read: |file, _| read(file),
};

fn read(file: &Path) -> Result<Contents, Error> {
    let (folder, stem) = (folder_of(file), file.file_stem().unwrap_or_default());
    // The raw recordings of one day share their calibration, which has the LiDAR's part in a file of its own.
    let is_drive = |entry: &PathBuf| entry.to_string_lossy().ends_with("_sync");
    let drive = entries(folder).unwrap_or_default().into_iter().filter(is_drive).min().unwrap_or(folder.into());
    let lidar = first_file([folder.join("calib_velo_to_cam.txt")]);
    let lidar = lidar.map(|file| load::text(&file, |text| raw_lidar(&Entries(text)))).transpose()?;
    let (frames, has_lidar) = load::text(file, |text| frames(&Entries(text), file, &drive, lidar))?;
    let scans = [folder.join("../velodyne").join(stem), folder.join("../velodyne").join(stem).join("000000")];
    let scans = scans
        .into_iter()
        .chain([folder.join("velodyne/000000"), drive.join("velodyne_points/data/0000000000")])
        .map(|path| path.with_added_extension("bin"));
    let scan = first_file(scans).filter(|_| has_lidar).map(crate::read_cloud).transpose()?;
    Ok(Contents::new(frames, scan.map(|cloud| cloud.positions)))
}

/// A 4 × 4 identity with three rows of numbers in its top left corner.
fn widened(rows: &[f64]) -> Array2<f64> {
    let (mut matrix, columns) = (Array2::eye(4), rows.len() / 3);
    matrix.slice_mut(s![..3, ..columns]).assign(&aview1(rows).into_shape_with_order((3, columns)).expect("three rows"));
    matrix
}

/// The LiDAR's R and T in a raw recording, as the rows of a 3 × 4 matrix.
fn raw_lidar(entries: &Entries) -> Result<[f64; 12]> {
    let (rotation, translation) = (entries.require::<9>("R")?, entries.require::<3>("T")?);
    Ok(std::array::from_fn(|at| if at % 4 == 3 { translation[at / 4] } else { rotation[at - at / 4] }))
}

/// The cameras, and whether their world is the LiDAR's. `raw_lidar` stands in for a Tr that the file lacks.
fn frames(entries: &Entries, file: &Path, drive: &Path, raw_lidar: Option<[f64; 12]>) -> Result<(Vec<Frame>, bool)> {
    let rectify = entries.get::<9>(&["R0_rect", "R_rect", "R_rect_00"])?;
    let lidar = entries.get::<12>(&["Tr_velo_to_cam", "Tr_velo_cam", "Tr"])?.or(raw_lidar);
    let matrix = |rows: Option<&[f64]>| rows.map_or(Array2::eye(4), widened);
    let to_rectified = matrix(rectify.as_ref().map(|x| &x[..])).dot(&matrix(lidar.as_ref().map(|x| &x[..])));
    let (folder, stem, mut frames) = (folder_of(file), file.file_stem().unwrap_or_default(), Vec::new());
    for camera in 0..4 {
        let name = format!("P{camera}");
        let Some(p) = entries.get::<12>(&[&name, &format!("P_rect_0{camera}")])? else { continue };
        if [p[4], p[8], p[9]] != [0.0; 3] {
            return Err(malformed!(Place::Data, "{name} is not that of a rectified camera, K · [I | t]"));
        }
        // P's last column is K t.
        let mut shift = Array2::eye(4);
        for row in (0..3).rev() {
            let known: f64 = (row + 1..3).map(|column| p[4 * row + column] * shift[(column, 3)]).sum();
            shift[(row, 3)] = (p[4 * row + 3] - known) / p[5 * row];
        }
        let photo = Photo::find([
            folder.join(format!("../image_{camera}")).join(stem),
            folder.join(format!("../image_0{camera}")).join(stem).join("000000"),
            folder.join(format!("image_{camera}/000000")),
            drive.join(format!("image_0{camera}/data/0000000000")),
        ]);
        let k = from_whole_centres(&widened(&p).slice_move(s![..3, ..3]));
        let size = entries.get(&[&format!("S_rect_0{camera}")])?.map(|size| sides(size, Place::Data)).transpose()?;
        frames.push(Frame { size, ..Frame::new(name, k, shift.dot(&to_rectified), photo) });
    }
    Ok((frames, lidar.is_some()))
}
