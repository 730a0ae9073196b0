//! Middlebury's pairs: those with a `calib.txt`, and those of 2005 and 2006, which get a nominal calibration.

use std::path::Path;

use image::DynamicImage;
use ndarray::Array2;

use super::{Pair, Truth};
use crate::paths::{first_file, folder_of};
use crate::rig::parse::Entries;
use crate::rig::{Photo, pinhole, truth_in};
use crate::{Direction, Error, Frame, Orientation, Rig, load, pixels};

/// Of the older sets at full size, in pixels: about their width, their focal length, and a typical offset of disparities.
const NOMINAL: [f64; 3] = [1330.0, 3740.0, 240.0];
const BASELINE: f64 = 0.16;

/// From a disparity in an image of `size`.
pub(super) fn depth_of(frames: &[Frame; 2], size: [usize; 2]) -> impl Fn(f64) -> f64 + use<> {
    let ([left, right], baseline) = (frames.each_ref().map(|frame| frame.intrinsics(size)), -frames[1].pose[(0, 3)]);
    move |disparity| baseline * left[(0, 0)] / (disparity + right[(0, 2)] - left[(0, 2)])
}

/// The range is that of disparities from 0 to `most`, cut off at a thousand times the nearest depth.
fn pair(frames: [Frame; 2], most: Option<f64>, truth: Truth, folder: &Path) -> Result<Pair, Error> {
    if let Some(frame) = frames.iter().find(|frame| !frame.has_image()) {
        return Err(Error::unsuitable(folder, format!("it has no image {}.png", frame.name)));
    }
    let depth = depth_of(&frames, frames[0].size.unwrap_or_default());
    let range = most.map(|most| [depth(most), 1.0 / (1.0 / depth(0.0)).max(1e-3 / depth(most))]);
    Ok(Pair::new(String::new(), frames, range, truth))
}

pub(super) fn calibrated(rig: Rig, file: &Path) -> Result<Pair, Error> {
    if rig.frames[0].direction != Direction::WorldToCamera || rig.frames[0].axes != geoattn::Axes::OpenCv {
        return Err(Error::unsuitable(file, "it has no poses to be read another way; im0 must be the left view"));
    }
    let most = load::text(file, |text| Entries(text).one("ndisp"))?;
    if let Some(most @ ..=0.0) = most {
        return Err(Error::unsuitable(file, format!("ndisp is {most}; expected pixels above 0")));
    }
    let mut frames = [0, 1].map(|at| rig.frames[at].clone());
    frames[1].pose[(0, 3)] /= 1000.0;
    pair(frames, most, truth_in(folder_of(file)).map_or(Truth::None, Truth::Floats), folder_of(file))
}

pub(super) fn is_uncalibrated(folder: &Path) -> bool {
    first_file([folder.join("view1.png")]).is_some()
}

pub(super) fn uncalibrated(folder: &Path, orientation: Option<Orientation>) -> Result<Pair, Error> {
    let frame = |name: &str| Frame::new(name, Array2::eye(3), Array2::eye(4), Photo::find([folder.join(name)]));
    let mut frames = ["view1", "view5"].map(|name| Frame { orientation, ..frame(name) });
    let size = frames[0].image_size()?.unwrap_or_default();
    // They come at full, half and third size, and the stored disparities are always those of the first.
    let shrink = (NOMINAL[0] / size[0] as f64).round().clamp(1.0, 3.0);
    for (frame, at) in frames.iter_mut().zip([0.0, 1.0]) {
        let (focal, [cx, cy]) = (NOMINAL[1] / shrink, size.map(|side| side as f64 / 2.0));
        frame.intrinsics[0] = pinhole([focal, focal, cx + at * NOMINAL[2] / shrink, cy]);
        (frame.size, frame.pose[(0, 3)]) = (Some(size), -at * BASELINE);
    }
    let truth = first_file([folder.join("disp1.png")]);
    pair(frames, Some(255.0 / shrink), truth.map_or(Truth::None, |path| Truth::Bytes(path, shrink as f32)), folder)
}

/// The disparities in a PNG. They are infinite, as in a PFM, where it is zero or transparent.
pub(super) fn from_bytes(path: &Path, units: f32) -> Result<Array2<f32>, Error> {
    let image = DynamicImage::into_luma_alpha8(pixels::decode(path)?);
    Ok(Array2::from_shape_fn((image.height() as usize, image.width() as usize), |(row, column)| {
        match image[(column as u32, row as u32)].0 {
            [0, _] | [_, 0] => f32::INFINITY,
            [value, _] => f32::from(value) / units,
        }
    }))
}
