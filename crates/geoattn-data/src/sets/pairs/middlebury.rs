//! Middlebury's pairs: those with a `calib.txt`, and those of 2005 and 2006, which get a nominal calibration.

use std::path::Path;

use ndarray::Array2;

use super::{DepthSource, Pair, depth_from_disparity};
use crate::parse::Entries;
use crate::paths::{first_file, folder_of};
use crate::rig::{Photo, disparities_in, pinhole};
use crate::{Direction, Error, Frame, Orientation, Rig, load};

/// About the width, in pixels, of the older sets at full size.
const FULL_WIDTH: f64 = 1330.0;
/// The focal length, in pixels, of the older sets at full size.
const FULL_FOCAL: f64 = 3740.0;
/// A typical offset of the older sets' disparities at full size, in pixels.
const FULL_OFFSET: f64 = 240.0;
/// The baseline of the older sets, in metres.
const BASELINE: f64 = 0.16;

/// A pair whose range is that of disparities from 0 to `most`, cut off at a thousand times the nearest depth.
fn pair(frames: [Frame; 2], most: Option<f64>, truth: DepthSource, folder: &Path) -> Result<Pair, Error> {
    if let Some(frame) = frames.iter().find(|frame| !frame.has_image()) {
        return Err(Error::unsuitable(folder, format!("it has no image {}.png", frame.name)));
    }
    let depth = depth_from_disparity(&frames, frames[0].size.unwrap_or_default());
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
    pair(frames, most, disparities_in(folder_of(file)).map_or(DepthSource::None, DepthSource::Pfm), folder_of(file))
}

pub(super) fn is_uncalibrated(folder: &Path) -> bool {
    first_file([folder.join("view1.png")]).is_some()
}

pub(super) fn uncalibrated(folder: &Path, orientation: Option<Orientation>) -> Result<Pair, Error> {
    let frame = |name: &str| Frame::new(name, Array2::eye(3), Array2::eye(4), Photo::find([folder.join(name)]));
    let mut frames = ["view1", "view5"].map(|name| Frame { orientation, ..frame(name) });
    let size = frames[0].image_size()?.unwrap_or_default();
    // They come at full, half and third size, and the stored disparities are always those of the first.
    let shrink = (FULL_WIDTH / size[0] as f64).round().clamp(1.0, 3.0);
    for (frame, at) in frames.iter_mut().zip([0.0, 1.0]) {
        let (focal, [cx, cy]) = (FULL_FOCAL / shrink, size.map(|side| side as f64 / 2.0));
        frame.intrinsics[0] = pinhole([focal, focal, cx + at * FULL_OFFSET / shrink, cy]);
        (frame.size, frame.pose[(0, 3)]) = (Some(size), -at * BASELINE);
    }
    let truth = first_file([folder.join("disp1.png")]);
    pair(
        frames,
        Some(255.0 / shrink),
        truth.map_or(DepthSource::None, |path| DepthSource::Png(path, shrink as f32)),
        folder,
    )
}
