//! Colour images with depth, and perhaps labels.

mod calibration;
mod find;

use std::path::PathBuf;

use image::DynamicImage;
use ndarray::{Array2, Array3};

use crate::pixels::{self, Header};
use crate::rig::orientation::{Turn, open_orientation_message, turn_of, turned_size};
use crate::{Error, Orientation};
pub use calibration::Calibration;
use calibration::Sensor;
pub use find::find_frames;

/// The depths that stand for the nearest and the furthest pixel of an image with relative depth, in metres.
const NOMINAL_RANGE: [f32; 2] = [1.0, 5.0];

/// An image, and how far away each of its pixels is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DepthFrame {
    /// The colour image, `[rows, columns, 3]`. Where the file is transparent it is white.
    pub color: Array3<u8>,
    /// Each pixel's depth in metres along the optical axis, and 0 where it is missing.
    pub depth: Array2<f32>,
    /// Each pixel's class, in the file's codes.
    pub labels: Option<Array2<u16>>,
    /// fx, fy, cx and cy in pixels, whose centres are at whole numbers.
    pub intrinsics: [f64; 4],
    /// The lens's k1, k2, p1, p2, k3, k4, k5 and k6, as in OpenCV.
    pub distortion: [f64; 8],
}

/// The files of one [`DepthFrame`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FrameFiles {
    /// What the files' paths have in common, with `/` between folders.
    pub name: String,
    /// The colour image, a PNG or JPEG.
    pub color: PathBuf,
    /// The depth image, a PNG of 16-bit grey.
    pub depth: PathBuf,
    /// The label image, a PNG of grey or with a palette, whose values are the classes' codes.
    pub labels: Option<PathBuf>,
    calibration: Calibration,
}

impl FrameFiles {
    /// The camera of a colour image of this width and height.
    pub(super) fn sensor(&self, size: [usize; 2]) -> Result<Sensor, Error> {
        self.calibration.for_image(size, &self.color)
    }

    /// Whether the caller or a file states the depth's unit. If not, it is taken for millimetres.
    pub fn states_depth_unit(&self) -> bool {
        self.calibration.units.is_some() || self.calibration.is_relative
    }

    /// The turn that lines the colour image up with the depth, whose own pixels are taken as they are stored.
    fn turn(&self, color: Header) -> Result<Turn, Error> {
        let depth = pixels::header(&self.depth)?;
        let stated = if depth.tag == color.tag { Some(Orientation::Stored) } else { self.calibration.orientation };
        turn_of(color, Some(depth.size), stated)
            .ok_or_else(|| Error::unsuitable(&self.color, open_orientation_message(color)))
    }

    /// How the colour image lines up with the depth, and its width and height when it does.
    pub(super) fn alignment(&self) -> Result<(Orientation, [usize; 2]), Error> {
        let header = pixels::header(&self.color)?;
        let turn = self.turn(header)?;
        Ok((
            if turn == Turn::NoTransforms { Orientation::Stored } else { Orientation::Exif },
            turned_size(header.size, turn),
        ))
    }

    /// Reads the images, which must have one size.
    pub fn read(&self) -> Result<DepthFrame, Error> {
        let (mut color, header) = pixels::photograph(&self.color)?;
        color.apply_orientation(self.turn(header)?);
        let color = color.into_rgb8();
        let size = (color.height() as usize, color.width() as usize);
        for path in [&self.depth].into_iter().chain(&self.labels) {
            let [width, height] = pixels::size(path)?;
            if (height, width) != size {
                let cause = format!("it is {width} × {height}; expected {} × {}, as its colour image", size.1, size.0);
                return Err(Error::unsuitable(path, cause));
            }
        }
        let raw = match pixels::decode(&self.depth)? {
            DynamicImage::ImageLuma16(depth) => depth.into_raw(),
            // One is added, since no level means that the depth is missing.
            other if self.calibration.is_relative => {
                other.into_luma8().iter().map(|&level| u16::from(level) + 1).collect()
            }
            _ => {
                let cause = "it is not 16-bit grey; a depth image of 8 bits has lost its distances, so export it anew";
                return Err(Error::unsuitable(&self.depth, cause));
            }
        };
        let mut raw = Array2::from_shape_vec(size, raw).expect("the size was compared");
        raw.mapv_inplace(|raw| if raw == u16::MAX { 0 } else { raw });
        let labels = self.labels.as_deref().map(pixels::codes).transpose()?;
        let Sensor { intrinsics, distortion, units_per_metre } = self.sensor([size.1, size.0])?;
        Ok(DepthFrame {
            color: Array3::from_shape_vec((size.0, size.1, 3), color.into_raw()).expect("three bytes a pixel"),
            depth: match self.calibration.is_relative {
                true => stretched(&raw),
                false => raw.mapv(|raw| (f64::from(raw) / units_per_metre) as f32),
            },
            labels,
            intrinsics,
            distortion,
        })
    }
}

/// Maps the least and the greatest of some `raw` depths to the ends of the [`NOMINAL_RANGE`]. 0 stays for a missing one.
fn stretched(raw: &Array2<u16>) -> Array2<f32> {
    let known = || raw.iter().copied().filter(|&raw| raw > 0);
    let (least, most, [near, far]) = (known().min().unwrap_or(0), known().max().unwrap_or(0), NOMINAL_RANGE);
    let step = (far - near) / f32::from((most - least).max(1));
    raw.mapv(|raw| if raw == 0 { 0.0 } else { near + step * f32::from(raw - least) })
}
