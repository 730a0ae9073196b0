//! Two posed views, and the true depth of the first.

mod checks;
mod demon;
mod find;
mod middlebury;
mod posed;

use std::path::{Path, PathBuf};

use ndarray::Array2;

use crate::read::read_matrix;
use crate::rig::Photo;
use crate::{Error, Frame, FrameFiles, pfm, pixels};
pub use find::{FoundPairs, find_checked_pairs, find_pairs};

/// The depths that a sensor measures indoors, in metres.
const INDOOR_RANGE: [f64; 2] = [0.5, 10.0];

/// Two views of one scene. Lengths are in metres or, for a rig that states no unit, in its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pair {
    /// A name that is unique under the path that was searched, with `/` between folders.
    pub name: String,
    /// The view whose depth is sought, and the other. Both have an image and a size.
    pub frames: [Frame; 2],
    /// The nearest and the furthest depth to search, where the data says.
    pub range: Option<[f64; 2]>,
    /// Whether the pair's lengths are known to be metres.
    pub is_in_metres: bool,
    truth: DepthSource,
}

/// Where the true depth of a pair's first view comes from.
#[derive(Clone, Debug)]
pub(crate) enum DepthSource {
    None,
    /// The ray caster that makes the first view.
    Cast,
    /// The depth image of an RGB-D frame.
    Sensor(Box<FrameFiles>),
    /// An NPY of depths.
    Npy(PathBuf),
    /// A PFM of disparities.
    Pfm(PathBuf),
    /// A PNG of disparities, and its units in a pixel.
    Png(PathBuf, f32),
}

impl Pair {
    pub(crate) fn new(name: String, frames: [Frame; 2], range: Option<[f64; 2]>, truth: DepthSource) -> Self {
        Self { name, frames, range, is_in_metres: true, truth }
    }

    /// Whether the first view's true depth is known.
    pub fn has_depth(&self) -> bool {
        !matches!(self.truth, DepthSource::None)
    }

    /// The files that the pair is read from, but for its calibration.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let truth = match &self.truth {
            DepthSource::Sensor(files) => Some(files.depth.as_path()),
            DepthSource::Npy(path) | DepthSource::Pfm(path) | DepthSource::Png(path, _) => Some(path.as_path()),
            DepthSource::None | DepthSource::Cast => None,
        };
        self.frames.iter().filter_map(Frame::image_path).chain(truth)
    }

    /// The first view's true depth along its axis, which is 0 where it is unknown.
    pub fn depth(&self) -> Result<Option<Array2<f32>>, Error> {
        let known = |depth: f32| if depth > 0.0 && depth.is_finite() { depth } else { 0.0 };
        let disparities = match (&self.truth, &self.frames[0].photo) {
            (DepthSource::Cast, Photo::Cast(camera)) => return Ok(Some(camera.depth(camera.size))),
            (DepthSource::Sensor(files), _) => return Ok(Some(files.read()?.depth)),
            (DepthSource::Npy(path), _) => {
                let (depths, [width, height]) = (read_matrix(path)?, self.frames[0].size.unwrap_or_default());
                if depths.dim() != (height, width) {
                    let cause =
                        format!("it has shape {:?}; expected [{height}, {width}], as its image", depths.shape());
                    return Err(Error::unsuitable(path, cause));
                }
                return Ok(Some(depths.mapv(|depth| known(depth as f32))));
            }
            (DepthSource::Pfm(path), _) => pfm::read(path)?,
            (DepthSource::Png(path, units), _) => png_disparities(path, *units)?,
            _ => return Ok(None),
        };
        let depth = depth_from_disparity(&self.frames, [disparities.ncols(), disparities.nrows()]);
        Ok(Some(disparities.mapv(|disparity| known(depth(disparity.into()) as f32))))
    }
}

/// The indices of each of a sequence's frames with the next, and of the last with the one before.
fn neighbours(count: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..if count < 2 { 0 } else { count }).map(move |at| [at, if at + 1 < count { at + 1 } else { at - 1 }])
}

/// The map from disparity to depth, for a rectified pair whose images have this `size`.
fn depth_from_disparity(frames: &[Frame; 2], size: [usize; 2]) -> impl Fn(f64) -> f64 + use<> {
    let ([left, right], baseline) = (frames.each_ref().map(|frame| frame.intrinsics(size)), -frames[1].pose[(0, 3)]);
    move |disparity| baseline * left[(0, 0)] / (disparity + right[(0, 2)] - left[(0, 2)])
}

/// The disparities in a PNG with this many `units` in a pixel. As in a PFM, they are infinite where they are unknown.
fn png_disparities(path: &Path, units: f32) -> Result<Array2<f32>, Error> {
    let image = pixels::decode(path)?.into_luma_alpha8();
    Ok(Array2::from_shape_fn((image.height() as usize, image.width() as usize), |(row, column)| {
        match image[(column as u32, row as u32)].0 {
            [0, _] | [_, 0] => f32::INFINITY,
            [value, _] => f32::from(value) / units,
        }
    }))
}
