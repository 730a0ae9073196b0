//! RGB-D frames whose colour, calibration or lists are untidy.

use std::fs;

use geoattn_data::{Calibration, DepthFrame, Orientation, Split, depth_image, find_frames};
use image::RgbaImage;
use image::metadata::Orientation as Turn;
use tempfile::TempDir;

use crate::checks::save;

const INTRINSICS: &str = "fx 40\nfy 40\ncx 19.5\ncy 14.5\n";

/// Frames 1 to 3, of 40 × 30 pixels. Their colour is black, but for a first pixel that is transparent, and is stored
/// turned.
fn frames(stored: Turn, tag: Turn, intrinsics: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut color: image::DynamicImage =
        RgbaImage::from_fn(40, 30, |x, y| [0, 0, 0, if x + y == 0 { 0 } else { 255 }].into()).into();
    color.apply_orientation(stored);
    for name in 1..=3 {
        save(&color, tag, &folder.path().join(format!("{name}_color.png")));
        fs::write(folder.path().join(format!("{name}_depth.png")), depth_image(ndarray::Array2::ones((30, 40)).view()))
            .unwrap();
    }
    fs::write(folder.path().join("intrinsics.txt"), intrinsics).unwrap();
    folder
}

fn first(folder: &TempDir, given: Calibration) -> Result<DepthFrame, String> {
    find_frames(folder, Split::All, given).and_then(|all| all[0].read()).map_err(|error| error.to_string())
}

#[test]
fn colour_lines_up_with_its_depth_and_is_white_where_transparent() {
    let corner = |stored, tag, orientation| {
        first(&frames(stored, tag, INTRINSICS), Calibration::default().orientation(orientation))
            .map(|frame| frame.color[(0, 0, 0)])
    };
    assert_eq!(corner(Turn::NoTransforms, Turn::NoTransforms, None), Ok(255));
    assert_eq!(corner(Turn::Rotate270, Turn::Rotate90, None), Ok(255));
    assert_eq!(corner(Turn::NoTransforms, Turn::Rotate90, None), Ok(255));
    assert_eq!(corner(Turn::Rotate180, Turn::Rotate180, Some(Orientation::Exif)), Ok(255));
    assert!(corner(Turn::Rotate180, Turn::Rotate180, None).unwrap_err().contains("--orientation"));
}

#[test]
fn intrinsics_bring_their_lens_and_must_be_for_the_image() {
    let read = |text: &str| first(&frames(Turn::NoTransforms, Turn::NoTransforms, text), Calibration::default());
    for lens in ["k1 = 0.1\np2: 0.02", "D = [0.1, 0, 0, 0.02, 0]"] {
        assert_eq!(read(&format!("{INTRINSICS}{lens}")).unwrap().distortion[..4], [0.1, 0.0, 0.0, 0.02]);
    }
    for (text, message) in [
        (&format!("{INTRINSICS}model: Kannala Brandt")[..], "unsupported lens"),
        ("fx 40\nfy 40\ncx 14.5\ncy 19.5\nwidth 30\nheight 40", "its intrinsics are for 30 × 40"),
        ("fx 40\nfy 40\ncx 14.5\ncy 19.5", "turned or resized"),
        ("fx 20\nfy 20\ncx 9.5\ncy 7", "turned or resized"),
    ] {
        assert!(read(text).unwrap_err().contains(message), "{text}");
    }
}

#[test]
fn a_misspelt_line_does_not_shrink_a_split() {
    let folder = frames(Turn::NoTransforms, Turn::NoTransforms, INTRINSICS);
    let count = |test: &str| {
        fs::write(folder.path().join("train.txt"), "1").unwrap();
        fs::write(folder.path().join("test.txt"), test).unwrap();
        find_frames(&folder, Split::Test, Calibration::default())
            .map(|all| all.len())
            .map_err(|error| error.to_string())
    };
    assert_eq!([count("2\n3\n4"), count("Test frames\n2")], [Ok(2), Ok(1)]);
    assert!(
        count("2\n003").unwrap_err().contains("line 2: \"003\" names no frame, while the frame \"3\" is in no list")
    );
}
