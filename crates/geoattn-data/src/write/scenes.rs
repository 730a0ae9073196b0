//! Rigs and pairs, in layouts that the readers take.

use std::io;
use std::path::Path;

use geoattn::Lens;
use serde_json::json;

use super::{StagedFiles, color_image};
use crate::rig::to_whole_centres;
use crate::{Frame, Pair, Rig, affine_of};

/// A frame's size, and its image as a PNG.
pub(crate) fn photograph(frame: &Frame) -> io::Result<([usize; 2], Vec<u8>)> {
    let size = frame.size.unwrap_or([1; 2]);
    let image = frame.image(size).map_err(io::Error::other)?;
    Ok((
        size,
        color_image(image.ok_or_else(|| io::Error::other(format!("view {:?} has no image", frame.name)))?.view()),
    ))
}

/// Writes a `transforms.json`, with the images and the points. A pinhole's distortion is left out.
pub fn write_rig(folder: &Path, rig: &Rig) -> io::Result<()> {
    let (mut files, mut frames) = (StagedFiles::default(), Vec::new());
    for (at, frame) in rig.frames.iter().enumerate() {
        let (name, (size, image)) = (format!("images/{at}.png"), photograph(frame)?);
        files.put(&folder.join(&name), &image)?;
        let (k, pose) = (frame.intrinsics(size), frame.camera_to_world().map_err(io::Error::other)?);
        let in_opengl: Vec<_> = pose.outer_iter().map(|row| [row[0], -row[1], -row[2], row[3]]).collect();
        let mut keys = json!({
            "file_path": name, "transform_matrix": in_opengl, "w": size[0], "h": size[1],
            "fl_x": k[(0, 0)], "fl_y": k[(1, 1)], "cx": k[(0, 2)], "cy": k[(1, 2)],
        });
        match frame.lens {
            Lens::Pinhole => {}
            Lens::Fisheye => {
                keys["camera_model"] = "OPENCV_FISHEYE".into();
                ["k1", "k2", "k3", "k4"].into_iter().zip(frame.distortion).for_each(|(key, k)| keys[key] = k.into());
            }
            Lens::Panorama => keys["camera_model"] = "EQUIRECTANGULAR".into(),
        }
        frames.push(keys);
    }
    let properties = "property double x\nproperty double y\nproperty double z";
    let mut cloud = format!("ply\nformat ascii 1.0\nelement vertex {}\n{properties}\nend_header\n", rig.points.nrows());
    cloud.extend(rig.points.outer_iter().map(|row| format!("{} {} {}\n", row[0], row[1], row[2])));
    files.put(&folder.join("points.ply"), cloud.as_bytes())?;
    files.put(
        &folder.join("transforms.json"),
        &serde_json::to_vec_pretty(&json!({"ply_file_path": "points.ply", "frames": frames}))?,
    )?;
    files.finish()
}

/// Writes a rectified pair as a Middlebury scene.
pub fn write_rectified(folder: &Path, pair: &Pair) -> io::Result<()> {
    let mut files = StagedFiles::default();
    let centre =
        |frame: &Frame| frame.camera_to_world().map(|pose| affine_of(&pose).translation).map_err(io::Error::other);
    let baseline = centre(&pair.frames[1])?.distance(centre(&pair.frames[0])?);
    let ([width, height], mut text) = (pair.frames[0].size.unwrap_or([1; 2]), String::new());
    for (at, frame) in pair.frames.iter().enumerate() {
        frame.check_pinhole("a Middlebury scene").map_err(io::Error::other)?;
        files.put(&folder.join(format!("im{at}.png")), &photograph(frame)?.1)?;
        let k = to_whole_centres(&frame.intrinsics([width, height]));
        text += &format!("cam{at}=[{} 0 {}; 0 {} {}; 0 0 1]\n", k[(0, 0)], k[(0, 2)], k[(1, 1)], k[(1, 2)]);
    }
    let span = baseline * pair.frames[0].intrinsics([width, height])[(0, 0)];
    text += &format!("doffs=0\nbaseline={}\nwidth={width}\nheight={height}\n", 1000.0 * baseline);
    text.extend(pair.range.map(|[near, _]| format!("ndisp={}\n", (span / near).ceil())));
    if let Some(depth) = pair.depth().map_err(io::Error::other)? {
        files.put(&folder.join("disp0GT.pfm"), &super::float_image(depth.mapv(|depth| span as f32 / depth).view()))?;
    }
    files.put(&folder.join("calib.txt"), text.as_bytes())?;
    files.finish()
}
