//! Photographs and disparities that are cut short or claim too much.

use geoattn_data::{Error, read_rig};

use crate::sets::folder;

pub const CALIBRATION: &str = "cam0=[9 0 1; 0 9 1; 0 0 1]\ncam1=[9 0 1; 0 9 1; 0 0 1]\nbaseline=2\nndisp=9\n";

/// An image of 16 × 16 pixels.
pub fn encoded(format: image::ImageFormat) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    let image = image::RgbImage::from_fn(16, 16, |x, y| [(x * y) as u8, 200, 0].into());
    image.write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// A PNG with the checksum of each chunk made right.
pub fn resealed(mut png: Vec<u8>) -> Vec<u8> {
    let mut at = 8;
    while let Some(length) = png.get(at..).and_then(<[u8]>::first_chunk).map(|&raw| u32::from_be_bytes(raw) as usize)
        && let Some(chunk) = png.get_mut(at + 4..at + 12 + length)
    {
        let (content, sum) = chunk.split_at_mut(4 + length);
        let step = |sum: u32, _| sum >> 1 ^ (0xedb8_8320 * (sum & 1));
        sum.copy_from_slice(
            &(!content.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), step))).to_be_bytes(),
        );
        at += 12 + length;
    }
    png
}

/// The green of an image's last pixel, as a rig reads it.
fn green(image: &[u8]) -> Result<u8, Error> {
    let root = folder(&[("calib.txt", CALIBRATION.into()), ("im0.png", image.into())]);
    Ok(read_rig(&root)?.frames[0].image([16, 16])?.unwrap()[(15, 15, 1)])
}

#[test]
fn a_cut_image_is_not_filled_in() {
    let [png, jpeg] = [image::ImageFormat::Png, image::ImageFormat::Jpeg].map(encoded);
    // A segment that holds a thumbnail's marks, and data after the end, as in a motion photo.
    let jpeg = [&jpeg[..2], &[0xff, 0xef, 0, 6, 0xff, 0xda, 0xff, 0xd9], &jpeg[2..]].concat();
    assert!(green(&[&jpeg[..], b"video"].concat()).unwrap().abs_diff(200) < 9 && green(&png).unwrap() == 200);
    assert!(green(&jpeg[..jpeg.len() - 9]).unwrap_err().to_string().contains("the JPEG image is cut short"));
    assert!(green(&png[..png.len() - 30]).unwrap_err().to_string().contains("im0.png: data: not a readable"));
}

#[test]
fn colour_under_transparent_pixels_never_shows() {
    use png::ColorType::{GrayscaleAlpha, Indexed, Rgb, Rgba};
    // A black pixel, and one that is wholly or half transparent.
    let mean = |color, data: &[u8], transparency: &[u8]| {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, 2, 1);
        encoder.set_color(color);
        if color == Indexed {
            encoder.set_palette(&[0, 0, 0, 9, 9, 9][..]);
        }
        if !transparency.is_empty() {
            encoder.set_trns(transparency);
        }
        encoder.write_header().unwrap().write_image_data(data).unwrap();
        let root = folder(&[("calib.txt", CALIBRATION.into()), ("im0.png", file)]);
        read_rig(&root).unwrap().frames[0].image([1, 1]).unwrap().unwrap()[(0, 0, 0)]
    };
    assert_eq!([0, 200].map(|hidden| mean(Rgba, &[0, 0, 0, 255, hidden, 9, 9, 0], &[])), [128; 2]);
    assert_eq!(mean(GrayscaleAlpha, &[0, 255, 9, 0], &[]), 128);
    assert_eq!(mean(Indexed, &[0, 1], &[255, 0]), 128);
    assert_eq!(mean(Rgb, &[0, 0, 0, 9, 9, 9], &[0, 9, 0, 9, 0, 9]), 128);
    assert_eq!(mean(GrayscaleAlpha, &[0, 255, 0, 127], &[]), 64);
}

#[test]
fn claimed_pixels_are_refused_before_they_are_decoded() {
    for (side, message) in [(60_000_u16, "over the limit"), (16_000, "16000 × 16000 pixels cannot fit")] {
        let [mut png, mut jpeg] = [image::ImageFormat::Png, image::ImageFormat::Jpeg].map(encoded);
        png[16..24].copy_from_slice([u32::from(side).to_be_bytes(); 2].as_flattened());
        let frame = jpeg.windows(2).position(|mark| mark == [0xff, 0xc0]).unwrap();
        jpeg[frame + 5..frame + 9].copy_from_slice([side.to_be_bytes(); 2].as_flattened());
        for file in [resealed(png), jpeg] {
            let error = green(&file).unwrap_err().to_string();
            assert!(error.contains("im0.png") && error.contains(message), "{error}");
        }
    }
}

#[test]
fn any_blanks_part_the_words_of_a_pfm() {
    let depth = |header: &str, value: [u8; 4]| {
        let root = folder(&[("CALIB.TXT", CALIBRATION.into()), ("disp0.PFM", [header.as_bytes(), &value].concat())]);
        read_rig(&root).map(|rig| rig.points[(0, 2)]).map_err(|error| error.to_string())
    };
    for header in ["Pf\n1 1\n-1\n", "Pf 1 1 -0.5 ", "Pf\r\n1\r\n1\r\n-1.0 \r\n"] {
        assert_eq!(depth(header, 3_f32.to_le_bytes()), Ok(6.0), "{header:?}");
    }
    assert_eq!(depth("Pf\n1 1\n1\n", 3_f32.to_be_bytes()), Ok(6.0));
    for (header, message) in
        [("Pf\n1 1\n0\n", "the scale is 0"), ("Pf\n2 1\n1\n", "4 bytes are not"), ("Pf\n60000 60000\n1\n", "the limit")]
    {
        assert!(depth(header, [0; 4]).unwrap_err().contains(message), "{header:?}");
    }
}
