//! Colour images with depth, and perhaps labels.

mod calibration;
mod find;

use std::path::{Path, PathBuf};

use image::DynamicImage;
use ndarray::{Array2, Array3};

use crate::Error;
use crate::rig::decode_image;
pub use calibration::Calibration;
pub use find::find_frames;

/// An image, and how far away each of its pixels is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DepthFrame {
    /// `[rows, columns, 3]`.
    pub color: Array3<u8>,
    /// In metres along the optical axis, and 0 where it is missing.
    pub depth: Array2<f32>,
    /// The file's own codes.
    pub labels: Option<Array2<u16>>,
    /// fx, fy, cx and cy in pixels, whose centres are at whole numbers.
    pub intrinsics: [f64; 4],
}

/// The files of one [`DepthFrame`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FrameFiles {
    /// What their paths have in common, with `/` between folders.
    pub name: String,
    /// A PNG or JPEG image.
    pub color: PathBuf,
    /// A PNG of 16-bit grey.
    pub depth: PathBuf,
    /// A PNG of grey, or with a palette, whose values are the codes.
    pub labels: Option<PathBuf>,
    calibration: Calibration,
}

impl FrameFiles {
    /// As in [`DepthFrame`], for a colour image of this width and height.
    pub(super) fn intrinsics(&self, size: [usize; 2]) -> Result<[f64; 4], Error> {
        Ok(self.calibration.for_image(size, &self.color)?.0)
    }

    /// Reads the images, which must have one size.
    pub fn read(&self) -> Result<DepthFrame, Error> {
        let color = decode_image(&self.color)?.into_rgb8();
        let size = (color.height() as usize, color.width() as usize);
        let fitting = |path: &Path, (own, values): ((usize, usize), Vec<u16>)| {
            let cause =
                || format!("it is {} × {}; expected {} × {}, as its colour image", own.1, own.0, size.1, size.0);
            Array2::from_shape_vec(size, values)
                .ok()
                .filter(|_| own == size)
                .ok_or_else(|| Error::unsuitable(path, cause()))
        };
        let DynamicImage::ImageLuma16(depth) = decode_image(&self.depth)? else {
            let cause = "it is not 16-bit grey; a depth image of 8 bits has lost its distances, so export it anew";
            return Err(Error::unsuitable(&self.depth, cause));
        };
        let depth = fitting(&self.depth, ((depth.height() as usize, depth.width() as usize), depth.into_raw()))?;
        let labels = self.labels.as_ref().map(|path| fitting(path, codes(path)?)).transpose()?;
        let (intrinsics, units) = self.calibration.for_image([size.1, size.0], &self.color)?;
        Ok(DepthFrame {
            color: Array3::from_shape_vec((size.0, size.1, 3), color.into_raw()).expect("three bytes a pixel"),
            depth: depth.mapv(|raw| if raw == u16::MAX { 0.0 } else { (f64::from(raw) / units) as f32 }),
            labels,
            intrinsics,
        })
    }
}

/// A label image's rows and columns, and its stored values. The `image` crate would turn a palette's into colours.
fn codes(path: &Path) -> Result<((usize, usize), Vec<u16>), Error> {
    let bytes = std::fs::read(path).map_err(Error::io(path))?;
    let bad = |cause: png::DecodingError| Error::unsuitable(path, format!("not a readable PNG of labels: {cause}"));
    let mut reader = png::Decoder::new(std::io::Cursor::new(bytes)).read_info().map_err(bad)?;
    let Some(size @ ..=MOST_BYTES) = reader.output_buffer_size() else {
        return Err(Error::unsuitable(path, format!("its pixels take more than {MOST_BYTES} bytes")));
    };
    let mut data = vec![0; size];
    let info = reader.next_frame(&mut data).map_err(bad)?;
    let (bits, samples, width) = (info.bit_depth as usize, info.color_type.samples(), info.width as usize);
    let sample = |row: &[u8], at: usize| match bits {
        16 => u16::from_be_bytes([row[2 * at], row[2 * at + 1]]),
        _ => u16::from(row[at * bits / 8]) >> (8 - bits - at * bits % 8) & ((1 << bits) - 1),
    };
    let pixels = data.chunks(info.line_size).flat_map(|row| (0..width).map(move |column| (row, column * samples)));
    let grey = |(row, at)| {
        Some(sample(row, at)).filter(|&code| samples < 3 || [1, 2].map(|next| sample(row, at + next)) == [code; 2])
    };
    let cause = "its labels are colours; expected grey values or a palette's indices, which are the classes' codes";
    Ok((
        (info.height as usize, width),
        pixels.map(grey).collect::<Option<_>>().ok_or_else(|| Error::unsuitable(path, cause))?,
    ))
}

/// As the `image` crate allows.
const MOST_BYTES: usize = 512 << 20;
