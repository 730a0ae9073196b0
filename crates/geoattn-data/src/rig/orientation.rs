//! Which way up an image was calibrated.
//!
//! A camera may store a photograph on its side, with an EXIF tag that says how to turn it. Some tools calibrate the
//! stored pixels and others the turned ones, and no format says which.

/// One of the eight rotations and mirrorings that an EXIF tag can ask for.
pub(crate) use image::metadata::Orientation as Turn;
use serde::{Deserialize, Serialize};

use crate::pixels::Header;

/// Which way up an image with an EXIF orientation was when it was calibrated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Orientation {
    /// The image was calibrated as its pixels are stored, which is how COLMAP takes it.
    Stored,
    /// The image was turned as its tag says, which is how OpenCV and image viewers take it.
    Exif,
}

/// The width and height of an image after a turn.
pub(crate) fn turned_size([width, height]: [usize; 2], turn: Turn) -> [usize; 2] {
    match turn {
        Turn::Rotate90 | Turn::Rotate270 | Turn::Rotate90FlipH | Turn::Rotate270FlipH => [height, width],
        Turn::NoTransforms | Turn::Rotate180 | Turn::FlipHorizontal | Turn::FlipVertical => [width, height],
    }
}

/// Whether one size is the other resized, within 2% or the rounding of the smaller one's sides.
pub(crate) fn has_proportions(size: [usize; 2], other: [usize; 2]) -> bool {
    let [ratio, other_ratio] = [size, other].map(|[width, height]| width as f64 / height as f64);
    let shortest = size.into_iter().chain(other).min().unwrap_or(1);
    (ratio / other_ratio).ln().abs() <= (1.0 / shortest as f64).clamp(0.02, 0.1)
}

/// The turn that brings an image to its calibration, or `None` if that could be either of two.
///
/// The `calibrated` size settles a quarter turn of an image that is not square.
pub(crate) fn turn_of(header: Header, calibrated: Option<[usize; 2]>, stated: Option<Orientation>) -> Option<Turn> {
    let fits = |turn| calibrated.is_some_and(|size| has_proportions(turned_size(header.size, turn), size));
    match (fits(Turn::NoTransforms), fits(header.tag), stated) {
        _ if header.tag == Turn::NoTransforms => Some(Turn::NoTransforms),
        (true, false, _) => Some(Turn::NoTransforms),
        (false, true, _) | (_, _, Some(Orientation::Exif)) => Some(header.tag),
        (_, _, Some(Orientation::Stored)) => Some(Turn::NoTransforms),
        (_, _, None) => None,
    }
}

/// What a turn does to an image, in words that follow "it is".
pub(crate) fn described(turn: Turn) -> &'static str {
    match turn {
        Turn::NoTransforms => "left as it is",
        Turn::Rotate90 => "turned a quarter turn clockwise",
        Turn::Rotate180 => "turned by half a turn",
        Turn::Rotate270 => "turned a quarter turn anticlockwise",
        Turn::FlipHorizontal => "mirrored from left to right",
        Turn::FlipVertical => "mirrored from top to bottom",
        Turn::Rotate90FlipH | Turn::Rotate270FlipH => "mirrored about a diagonal",
    }
}

/// Why an image for which [`turn_of`] has no answer is refused.
pub(crate) fn open_orientation_message(header: Header) -> String {
    format!(
        "its EXIF orientation asks for it to be {}, and nothing shows whether it was calibrated so; pass \
         --orientation exif if it was, or else --orientation stored",
        described(header.tag)
    )
}
