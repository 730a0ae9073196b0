//! RealEstate10K: the video's address, then a line for each frame.
//!
//! A line has a timestamp, fx fy cx cy as fractions of the image's width and height, two zeros, and a world-to-camera
//! 3 × 4 matrix in OpenCV's axes.

use std::path::Path;

use ndarray::{Array2, array};

use super::{Contents, Reader, Signature};
use crate::error::Result;
use crate::parse::{key_and_value, lines, numbers};
use crate::rig::{Photo, pinhole};
use crate::{Frame, RigFormat, limits, load};

pub(in crate::rig) const READER: Reader = Reader {
    format: RigFormat::RealEstate10k,
    description: "a RealEstate10K clip (the video's address, then its frames)",
    file_in: |_| None,
    signature: Signature::Line(|index, line| index == 0 && matches!(&key_and_value(line).0[..], "http" | "https")),
    read: |file, _| Ok(Contents::new(load::text(file, |text| frames(text, file))?, None)),
};

fn frames(text: &str, file: &Path) -> Result<Vec<Frame>> {
    limits::views(lines(text).skip(1).count() as u64)?;
    let frame = |(place, line): (_, &str)| {
        let [_, fx, fy, cx, cy, _, _, pose @ ..]: [f64; 19] = numbers(line.split_whitespace(), place, "the frame")?;
        let name = line.split_whitespace().next().unwrap_or_default();
        let pose = Array2::from_shape_fn((3, 4), |(row, column)| pose[4 * row + column]);
        let mut frame = Frame::new(name, pinhole([0.0; 4]), pose, Photo::find([file.with_extension("").join(name)]));
        frame.intrinsics[1].row_mut(0).assign(&array![fx, 0.0, cx]);
        frame.intrinsics[2].row_mut(1).assign(&array![0.0, fy, cy]);
        Ok(frame)
    };
    lines(text).skip(1).map(frame).collect()
}
