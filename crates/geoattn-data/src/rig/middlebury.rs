//! Middlebury's `calib.txt`: a rectified pair, with pixel centres at whole numbers.
//!
//! The world is the left camera's frame, in millimetres. `doffs` repeats the gap between the two principal points.

use std::path::{Path, PathBuf};

use ndarray::{Array2, aview1};

use super::frame::from_whole_centres;
use super::parse::{Entries, folder_of, numbers, parse_bytes, parse_text, sides};
use super::{Contents, Frame, Photo};
use crate::error::{Result, malformed};
use crate::{Error, Place};

/// Every so many pixels of the true disparity become a point of the scene.
const STRIDE: usize = 4;

pub(super) fn read(file: &Path) -> Result<Contents, Error> {
    let frames = parse_text(file, |text| frames(&Entries::new(text), folder_of(file)))?;
    let truth = truth_in(folder_of(file));
    let points = truth.map(|path| parse_bytes(&path, |bytes| Ok(points(&disparities(bytes)?, &frames)))).transpose()?;
    Ok((frames, points))
}

/// The left view's true disparities.
pub(crate) fn truth_in(folder: &Path) -> Option<PathBuf> {
    ["disp0GT.pfm", "disp0.pfm"].map(|name| folder.join(name)).into_iter().find(|path| path.is_file())
}

fn frames(entries: &Entries, folder: &Path) -> Result<Vec<Frame>> {
    let ([baseline], size) = (entries.require("baseline")?, entries.get(&["width"])?.zip(entries.get(&["height"])?));
    let size = size.map(|([width], [height])| sides([width, height], Place::Data)).transpose()?;
    let frame = |at: u8| {
        let k =
            aview1(&entries.require::<9>(&format!("cam{at}"))?).to_owned().into_shape_with_order((3, 3)).expect("nine");
        let (name, mut pose) = (format!("im{at}"), Array2::eye(4));
        pose[(0, 3)] = -baseline * f64::from(at);
        Ok(Frame { size, ..Frame::new(&name, from_whole_centres(&k), pose, Photo::find([folder.join(&name)])) })
    };
    (0..2).map(frame).collect()
}

/// A one-channel PFM file. Its rows run upwards, and its scale gives only the byte order.
pub(crate) fn disparities(bytes: &[u8]) -> Result<Array2<f32>> {
    let mut parts = bytes.splitn(4, |&byte| byte == b'\n');
    let header: Vec<_> = parts.by_ref().take(3).map(String::from_utf8_lossy).collect();
    let mut fields = header.iter().flat_map(|line| line.split_whitespace());
    if fields.next() != Some("Pf") {
        return Err(malformed!(Place::Header, "expected a one-channel PFM file, which starts with \"Pf\""));
    }
    let [width, height, scale] = numbers(fields, Place::Header, "the header")?;
    let ([width, height], data) = (sides([width, height], Place::Header)?, parts.next().unwrap_or_default());
    if data.len() != 4 * width * height {
        return Err(malformed!(Place::Data, "{} bytes are not {width} × {height} floats", data.len()));
    }
    let decode = if scale < 0.0 { f32::from_le_bytes } else { f32::from_be_bytes };
    Ok(Array2::from_shape_fn((height, width), |(row, column)| {
        decode(data.as_chunks().0[(height - 1 - row) * width + column])
    }))
}

fn points(disparities: &Array2<f32>, frames: &[Frame]) -> Array2<f64> {
    let [left, right] = [0, 1].map(|at| frames[at].intrinsics([disparities.ncols(), disparities.nrows()]));
    let point = |((row, column), &disparity): ((usize, usize), &f32)| {
        let depth = -frames[1].pose[(0, 3)] * left[(0, 0)] / (f64::from(disparity) + right[(0, 2)] - left[(0, 2)]);
        let along = |axis: usize, at: usize| (at as f64 + 0.5 - left[(axis, 2)]) / left[(axis, axis)] * depth;
        let point = [along(0, column), along(1, row), depth];
        (row % STRIDE == 0 && column % STRIDE == 0 && depth > 0.0 && point.iter().all(|x| x.is_finite()))
            .then_some(point)
    };
    disparities.indexed_iter().filter_map(point).collect::<Vec<_>>().into()
}
