//! From PNG and JPEG files to their pixels.

use std::io::{BufReader, Cursor, Read, Seek};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};
use ndarray::Array2;

use crate::error::{Fault, Result, malformed};
use crate::limits::{self, LARGEST_JPEG};
use crate::{Error, Place, load};

fn undecodable(cause: impl std::fmt::Display) -> Fault {
    malformed!(Place::Data, "not a readable PNG or JPEG image: {cause}")
}

/// Opens an image, choosing the decoder by the file's content. `finish` gets the width and height too.
fn open<T>(path: &Path, finish: impl FnOnce(Box<dyn ImageDecoder>, [usize; 2]) -> Result<T>) -> Result<T, Error> {
    load::with_file(path, |file, length| {
        let reader = ImageReader::new(BufReader::new(file)).with_guessed_format()?;
        let is_jpeg = reader.format() == Some(ImageFormat::Jpeg);
        let decoder: Box<dyn ImageDecoder> = if is_jpeg {
            limits::at_most(length, LARGEST_JPEG, "bytes")?;
            let mut bytes = Vec::new();
            limits::memory(length, 3)?;
            limits::reserve(&mut bytes, length as usize)?;
            reader.into_inner().read_to_end(&mut bytes)?;
            if !reaches_its_end(&bytes) {
                return Err(malformed!(Place::Byte(bytes.len()), "the JPEG image is cut short"));
            }
            Box::new(image::codecs::jpeg::JpegDecoder::new(Cursor::new(bytes)).map_err(undecodable)?)
        } else {
            Box::new(reader.into_decoder().map_err(undecodable)?)
        };
        let size @ [width, height] =
            limits::sides(<[u32; 2]>::from(decoder.dimensions()).map(f64::from), Place::Header)?;
        // JPEG spends a bit or more on each block of 64 pixels, and PNG deflates a bit for each by at most 1,032.
        if (width * height) as u64 > length * if is_jpeg { 8 * 64 } else { 8 * 1032 } {
            return Err(malformed!(Place::Header, "{width} × {height} pixels cannot fit in {length} bytes"));
        }
        finish(decoder, size)
    })
}

/// Whether a JPEG's end mark follows its first scan. The decoder would paint what is missing grey.
fn reaches_its_end(jpeg: &[u8]) -> bool {
    const SCAN: u8 = 0xda;
    const END: u8 = 0xd9;
    // Segments are stepped over, since one may hold a whole thumbnail.
    let mut rest = jpeg.get(2..).unwrap_or_default();
    loop {
        rest = match *rest {
            [0xff, SCAN, ..] => return rest.windows(2).rev().any(|pair| pair == [0xff, END]),
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ref later @ ..] => later,
            [] => return false,
        }
    }
}

/// What an image's file says before its pixels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    /// The width and height of the pixels as they are stored.
    pub size: [usize; 2],
    /// The image's EXIF orientation.
    pub tag: Orientation,
}

fn header_of(decoder: &mut dyn ImageDecoder, size: [usize; 2]) -> Result<Header> {
    Ok(Header { size, tag: decoder.orientation().map_err(undecodable)? })
}

pub(crate) fn header(path: &Path) -> Result<Header, Error> {
    open(path, |mut decoder, size| header_of(&mut decoder, size))
}

/// The width and height of an image as it is stored.
pub(crate) fn size(path: &Path) -> Result<[usize; 2], Error> {
    open(path, |_, size| Ok(size))
}

fn all_pixels(decoder: Box<dyn ImageDecoder>) -> Result<DynamicImage> {
    // A progressive JPEG's coefficients take twice its pixels, and callers convert what they get.
    limits::memory(decoder.total_bytes(), 3)?;
    DynamicImage::from_decoder(decoder).map_err(undecodable)
}

/// An image's pixels as they are stored.
pub(crate) fn decode(path: &Path) -> Result<DynamicImage, Error> {
    open(path, |decoder, _| all_pixels(decoder))
}

/// A photograph as it looks on white, and its header.
///
/// This comes before any resizing, which would mix the colour under transparent pixels into their neighbours.
pub(crate) fn photograph(path: &Path) -> Result<(DynamicImage, Header), Error> {
    open(path, |mut decoder, size| {
        let (header, image) = (header_of(&mut decoder, size)?, all_pixels(decoder)?);
        if !image.color().has_alpha() {
            return Ok((image, header));
        }
        let image = image.into_rgba8();
        let on_white = RgbImage::from_fn(image.width(), image.height(), |column, row| {
            let [color @ .., alpha] = image[(column, row)].0.map(u32::from);
            color.map(|level| (255 - ((255 - level) * alpha + 127) / 255) as u8).into()
        });
        Ok((on_white.into(), header))
    })
}

/// A photograph without its transparency, and its header.
pub(crate) fn opaque_photograph(path: &Path) -> Result<(DynamicImage, Header), Error> {
    open(path, |mut decoder, size| {
        let header = header_of(&mut decoder, size)?;
        Ok((all_pixels(decoder)?.into_rgb8().into(), header))
    })
}

/// A label image's stored values. The `image` crate would turn a palette's into colours.
pub(crate) fn codes(path: &Path) -> Result<Array2<u16>, Error> {
    size(path)?;
    load::with_file(path, |file, _| stored_codes(BufReader::new(file)))
}

fn stored_codes(source: impl std::io::BufRead + Seek) -> Result<Array2<u16>> {
    let bad = |cause: png::DecodingError| malformed!(Place::Data, "not a readable PNG of labels: {cause}");
    let mut reader = png::Decoder::new(source).read_info().map_err(bad)?;
    let size = reader.output_buffer_size().unwrap_or(usize::MAX);
    limits::memory(size as u64, 1)?;
    let mut data = vec![0; size];
    let info = reader.next_frame(&mut data).map_err(bad)?;
    let (bits, samples) = (info.bit_depth as usize, info.color_type.samples());
    let sample = |row: &[u8], at: usize| match bits {
        16 => u16::from_be_bytes([row[2 * at], row[2 * at + 1]]),
        _ => u16::from(row[at * bits / 8]) >> (8 - bits - at * bits % 8) & ((1 << bits) - 1),
    };
    limits::memory(u64::from(info.width) * u64::from(info.height), size_of::<u16>())?;
    let mut is_grey = true;
    let codes = Array2::from_shape_fn((info.height as usize, info.width as usize), |(row, column)| {
        let channel = |at: usize| sample(&data[row * info.line_size..], column * samples + at);
        is_grey &= samples < 3 || [1, 2].map(channel) == [channel(0); 2];
        channel(0)
    });
    let cause = "its labels are colours; expected grey values or a palette's indices, which are the classes' codes";
    if is_grey { Ok(codes) } else { Err(malformed!(Place::Data, "{cause}")) }
}
