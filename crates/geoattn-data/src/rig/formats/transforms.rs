//! `transforms.json`: camera-to-world matrices in OpenGL's axes. A frame's own intrinsics overrule the file's.

use std::path::Path;

use geoattn::{Axes, Lens};
use ndarray::Array2;
use serde_json::Value;

use super::reduced::{self, ImagePlace};
use super::{Contents, Reader, Signature};
use crate::error::{Fault, Result, excerpt, malformed};
use crate::parse::stated_size;
use crate::paths::{first_file, folder_of, portable};
use crate::rig::{Photo, lens, pinhole};
use crate::{Direction, Error, Frame, Place, RigFormat, limits, load};

pub(in crate::rig) const READER: Reader = Reader {
    format: RigFormat::Transforms,
    description: "a transforms.json",
    file_in: |folder| first_file(["transforms.json", "transforms_train.json"].map(|name| folder.join(name))),
    signature: Signature::Name(|_, extension| extension == "json"),
    read: |file, _| read(file),
};

/// The values of `camera_model` that are read, for each lens.
const LENSES: [(Lens, &[&str]); 3] = [
    (Lens::Pinhole, &["OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "PERSPECTIVE"]),
    (Lens::Fisheye, &["OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE"]),
    (Lens::Panorama, &["EQUIRECTANGULAR"]),
];

/// The terms of distortion, in the order of Nerfstudio's list.
const TERMS: [&str; 6] = ["k1", "k2", "k3", "k4", "p1", "p2"];
/// Nerfstudio's key for a list of all six [`TERMS`].
const LIST: &str = "distortion_params";

fn read(file: &Path) -> Result<Contents, Error> {
    let (mut frames, cloud) = load::text(file, |text| {
        let all: Value = load::json(text)?;
        let listed =
            all["frames"].as_array().ok_or_else(|| malformed!(Place::Data, "there is no list of \"frames\""))?;
        limits::views(listed.len() as u64)?;
        let frames =
            listed.iter().enumerate().map(|(at, frame)| FrameKeys { frame, all: &all, at }.frame(folder_of(file)));
        Ok((frames.collect::<Result<Vec<_>>>()?, all["ply_file_path"].as_str().map(portable)))
    })?;
    reduced::fall_back(&mut frames, |frame| Vec::from_iter(image_place(folder_of(file), &frame.name)))?;
    let cloud = first_file(cloud.map(|name| folder_of(file).join(name)));
    Ok(Contents::new(frames, cloud.map(crate::read_cloud).transpose()?.map(|cloud| cloud.positions)))
}

/// Whether an image's path is from the root of the machine that wrote it.
fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || path.contains(":/")
}

/// Splits an image's path into its first folder and the rest. An absolute path, which is from another machine, gives
/// only the image's name.
fn image_place(rig: &Path, path: &str) -> Option<ImagePlace> {
    if is_absolute(path) {
        return Some(ImagePlace { folder: rig.join("images"), name: path.rsplit('/').next()?.to_owned() });
    }
    let parts: Vec<_> = path.split('/').collect();
    let first = parts[..parts.len() - 1].iter().position(|part| !["", ".", ".."].contains(part))?;
    Some(ImagePlace { folder: rig.join(parts[..=first].join("/")), name: parts[first + 1..].join("/") })
}

/// The keys that apply to one frame: those of its entry, and then those of the whole file.
struct FrameKeys<'a> {
    frame: &'a Value,
    all: &'a Value,
    at: usize,
}

impl FrameKeys<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        [&self.frame[key], &self.all[key]].into_iter().find(|value| !value.is_null())
    }

    fn fault(&self, key: &str, expected: &str) -> Fault {
        let found = self.get(key).map_or("missing".to_owned(), |value| excerpt(&value.to_string()));
        malformed!(Place::Data, "frame {}: {key:?} is {found}; expected {expected}", self.at)
    }

    fn number(&self, key: &str) -> Result<Option<f64>> {
        self.get(key).map(|value| value.as_f64().ok_or_else(|| self.fault(key, "a number"))).transpose()
    }

    fn frame(&self, folder: &Path) -> Result<Frame> {
        let rows = serde_json::from_value::<Vec<[f64; 4]>>(self.frame["transform_matrix"].clone());
        let pose = Array2::from(rows.map_err(|_| self.fault("transform_matrix", "rows of four numbers"))?);
        let name = self.frame["file_path"].as_str().map_or_else(|| self.at.to_string(), portable);
        let beside =
            image_place(folder, &name).filter(|_| is_absolute(&name)).map(|place| place.folder.join(place.name));
        let photo = Photo::find([folder.join(&name)].into_iter().chain(beside));
        let size = stated_size(self.number("w")?, self.number("h")?)?;
        let (axes, direction, lens) = (Axes::OpenGl, Direction::CameraToWorld, self.lens()?);
        // Where only this frame is a panorama, the file's intrinsics are those of the other frames.
        let is_alone =
            lens == Lens::Panorama && self.all["camera_model"] != *self.get("camera_model").unwrap_or(&Value::Null);
        let own = FrameKeys { all: if is_alone { &Value::Null } else { self.all }, ..*self };
        let (distortion, intrinsics) = (self.distortion(lens)?, own.intrinsics(lens)?);
        let mask = self.get("mask_path").and_then(Value::as_str).filter(|name| !name.is_empty()).map(portable);
        Ok(Frame {
            axes,
            direction,
            size,
            lens,
            distortion,
            intrinsics,
            mask,
            ..Frame::new(name, Array2::eye(3), pose, photo)
        })
    }

    fn intrinsics(&self, lens: Lens) -> Result<[Array2<f64>; 3]> {
        let mut terms = [pinhole([0.0; 4]), Array2::zeros((3, 3)), Array2::zeros((3, 3))];
        // A focal length is in pixels or, from a field of view, in sides of the image. This gives the index of its term
        // too.
        let focal = |axis: usize| {
            let [pixels, angle, degrees] =
                [["fl_x", "camera_angle_x", "x_fov"], ["fl_y", "camera_angle_y", "y_fov"]][axis];
            let stated = |owner: &Value| {
                let radians = owner[angle].as_f64().or(owner[degrees].as_f64().map(f64::to_radians));
                let from_angle = radians.map(|angle| (1 + axis, 0.5 / (angle / 2.0).tan()));
                owner[pixels].as_f64().map(|pixels| (0, pixels)).or(from_angle)
            };
            for (key, widest, unit) in [(angle, std::f64::consts::PI, "radians"), (degrees, 180.0, "degrees")] {
                if self.number(key)?.is_some_and(|angle| angle <= 0.0 || angle >= widest) {
                    return Err(self.fault(key, &format!("a field of view in {unit}")));
                }
            }
            self.number(pixels).map(|_| stated(self.frame).or(stated(self.all)))
        };
        // A field of view gives only a pinhole's focal length.
        let in_pixels = |axis: usize| Ok::<_, Fault>(self.number(["fl_x", "fl_y"][axis])?.map(|pixels| (0, pixels)));
        let (focals, expected) = match lens {
            Lens::Pinhole => ([focal(0)?, focal(1)?], "it, or \"camera_angle_x\""),
            Lens::Fisheye => ([in_pixels(0)?, in_pixels(1)?], "a fisheye's focal length in pixels"),
            Lens::Panorama => ([in_pixels(0)?.or(Some((1, 0.5))), in_pixels(1)?.or(Some((2, 1.0)))], ""),
        };
        for (axis, centre) in ["cx", "cy"].into_iter().enumerate() {
            let (term, value) = focals[axis].or(focals[1 - axis]).ok_or_else(|| self.fault("fl_x", expected))?;
            terms[term][(axis, axis)] = value;
            let (term, value) = self.number(centre)?.map_or((1 + axis, 0.5), |pixels| (0, pixels));
            terms[term][(axis, 2)] = value;
        }
        Ok(terms)
    }

    fn lens(&self) -> Result<Lens> {
        let Some(model) = self.get("camera_model") else {
            // Instant NGP has a flag in place of a name.
            let is_fisheye = self.get("is_fisheye").is_some_and(|flag| flag == true || flag == 1);
            return Ok(if is_fisheye { Lens::Fisheye } else { Lens::Pinhole });
        };
        let model = model.as_str().map_or(model.to_string(), str::to_uppercase);
        LENSES
            .iter()
            .find(|(_, names)| names.contains(&model.as_str()))
            .map(|&(lens, _)| lens)
            .ok_or(Fault::Lens(model))
    }

    fn distortion(&self, lens: Lens) -> Result<[f64; 8]> {
        let single = match lens {
            Lens::Pinhole => lens::distortion(&|key| self.get(key))?,
            Lens::Fisheye => lens::fisheye(&|key| self.get(key))?,
            // Nerfstudio leaves a panorama's terms out too.
            Lens::Panorama => return Ok([0.0; 8]),
        };
        // The list overrules single terms, but the file's does not overrule a frame's.
        let has_terms = TERMS.iter().any(|key| !self.frame[key].is_null());
        let Some(list) = self.get(LIST).filter(|_| !has_terms || !self.frame[LIST].is_null()) else {
            return Ok(single);
        };
        match serde_json::from_value::<[f64; 6]>(list.clone())
            .map_err(|_| self.fault(LIST, "k1, k2, k3, k4, p1 and p2"))?
        {
            [k1, k2, k3, k4, p1, p2] if lens == Lens::Fisheye => lens::only_four([k1, k2, k3, k4, p1, p2, 0.0, 0.0]),
            [k1, k2, k3, 0.0, p1, p2] => Ok([k1, k2, p1, p2, k3, 0.0, 0.0, 0.0]),
            // Here k4 multiplies r⁸, where OpenCV's divides by r².
            _ => Err(Fault::Lens("a radial term k4".to_owned())),
        }
    }
}
