//! COLMAP's sparse models: world-to-camera poses in OpenCV's axes, with the first pixel's centre at (0.5, 0.5).

mod binary;
mod models;
mod text;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ndarray::{Array2, array};

use super::reduced::{self, ImagePlace};
use super::{Contents, Frame, Photo, pinhole};
use crate::error::{Fault, Result, ambiguous, malformed};
use crate::limits::{self, sides};
use crate::paths::{extension, first_file, folder_of, portable};
use crate::{Error, Place, load};
pub(super) use models::{largest, models_in};

/// Where the images may be, from a model's folder.
const IMAGE_FOLDERS: [&str; 4] = ["images", "../images", "../../images", "../../../images"];

/// The lens models in the order of their numbers. Those that are read have their counts of focal lengths and of
/// distortion coefficients, which come in OpenCV's order.
const MODELS: [(&str, Option<[usize; 2]>); 12] = [
    ("SIMPLE_PINHOLE", Some([1, 0])),
    ("PINHOLE", Some([2, 0])),
    ("SIMPLE_RADIAL", Some([1, 1])),
    ("RADIAL", Some([1, 2])),
    ("OPENCV", Some([2, 4])),
    ("OPENCV_FISHEYE", None),
    ("FULL_OPENCV", Some([2, 8])),
    ("FOV", None),
    ("SIMPLE_RADIAL_FISHEYE", None),
    ("RADIAL_FISHEYE", None),
    ("THIN_PRISM_FISHEYE", None),
    ("RAD_TAN_THIN_PRISM_FISHEYE", None),
];

struct Lens {
    size: [usize; 2],
    k: Array2<f64>,
    distortion: [f64; 8],
}

struct Image {
    place: Place,
    name: String,
    lens: u32,
    /// A quaternion, w first, and a translation.
    pose: [f64; 7],
}

impl Lens {
    /// `parameters` is given the number that the model has.
    fn new(
        model: &str,
        size: [f64; 2],
        place: Place,
        parameters: impl FnOnce(usize) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        let known = MODELS.iter().find(|known| known.0.eq_ignore_ascii_case(model)).and_then(|known| known.1);
        let [focals, coefficients] = known.ok_or_else(|| Fault::Lens(model.to_owned()))?;
        let (count, mut distortion) = (focals + 2 + coefficients, [0.0; 8]);
        let values = parameters(count)?;
        if values.len() != count {
            return Err(malformed!(place, "the {model} camera has {} parameters; expected {count}", values.len()));
        }
        distortion[..coefficients].copy_from_slice(&values[focals + 2..]);
        let k = pinhole([values[0], values[focals - 1], values[focals], values[focals + 1]]);
        Ok(Self { size: sides(size, place)?, k, distortion })
    }
}

/// Adds a camera to those that are known.
fn add_lens(lenses: &mut HashMap<u32, Lens>, id: u32, lens: Lens, place: Place) -> Result<()> {
    match lenses.insert(id, lens) {
        Some(_) => Err(ambiguous!(place, "camera {id} is listed twice; keep one")),
        None => limits::views(lenses.len() as u64),
    }
}

/// The model's file with this stem, in the same encoding as `file`.
fn sibling(file: &Path, stem: &str) -> PathBuf {
    let named = file.with_file_name(stem).with_extension(file.extension().unwrap_or_default());
    first_file([named.clone()]).unwrap_or(named)
}

fn is_binary(file: &Path) -> bool {
    extension(file) == "bin"
}

/// The views of the model that `file` is part of.
fn listed_images(file: &Path) -> Result<Vec<Image>, Error> {
    let images = &sibling(file, "images");
    if is_binary(file) { binary::images(images) } else { load::long_text(images, text::images) }
}

pub(super) fn read(file: &Path) -> Result<Contents, Error> {
    let (cameras, points) = (&sibling(file, "cameras"), Some(sibling(file, "points3D")).filter(|file| file.is_file()));
    let lenses = if is_binary(file) { binary::lenses(cameras) } else { load::text(cameras, text::lenses) }?;
    let mut listed = listed_images(file)?;
    let points =
        points.map(|file| if is_binary(&file) { binary::points(&file) } else { load::long_text(&file, text::points) });
    listed.sort_by(|a, b| a.name.cmp(&b.name));
    let frames = listed.into_iter().map(|image| image.frame(&lenses, folder_of(file)));
    let mut frames = frames.collect::<Result<Vec<_>>>().map_err(|fault| fault.in_file(&sibling(file, "images")))?;
    reduced::fall_back(&mut frames, |frame| {
        IMAGE_FOLDERS
            .map(|folder| ImagePlace { folder: folder_of(file).join(folder), name: portable(&frame.name) })
            .into()
    })?;
    Ok((frames, points.transpose()?.map(Array2::from)))
}

impl Image {
    fn frame(self, lenses: &HashMap<u32, Lens>, model: &Path) -> Result<Frame> {
        let Self { place, name, lens, pose: [w, x, y, z, tx, ty, tz] } = self;
        let lens =
            lenses.get(&lens).ok_or_else(|| malformed!(place, "{name:?} has camera {lens}, which is not listed"))?;
        let square = w * w + x * x + y * y + z * z;
        if !(0.99..1.01).contains(&square) {
            return Err(malformed!(place, "the quaternion of {name:?} has length {}; expected 1", square.sqrt()));
        }
        let s = 2.0 / square;
        let pose = array![
            [1.0 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w), tx],
            [s * (x * y + z * w), 1.0 - s * (x * x + z * z), s * (y * z - x * w), ty],
            [s * (x * z - y * w), s * (y * z + x * w), 1.0 - s * (x * x + y * y), tz],
        ];
        let photo = Photo::find(IMAGE_FOLDERS.map(|folder| model.join(folder).join(portable(&name))));
        Ok(Frame {
            size: Some(lens.size),
            distortion: lens.distortion,
            ..Frame::new(name, lens.k.clone(), pose, photo)
        })
    }
}
