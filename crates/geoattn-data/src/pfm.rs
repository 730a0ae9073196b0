//! Portable float maps of one channel. The rows run upwards, and the scale gives only the byte order.

use std::path::Path;

use ndarray::Array2;

use crate::error::{Result, malformed};
use crate::parse::numbers;
use crate::{Error, Place, limits, load};

pub(crate) fn read(path: &Path) -> Result<Array2<f32>, Error> {
    let precheck =
        |ends: &load::FileEnds| header(ends.head, ends.length).and_then(|_| limits::memory(ends.length as u64, 3));
    load::bytes(path, precheck, |bytes| {
        let ([width, height], scale) = header(bytes, bytes.len())?;
        let values = bytes[bytes.len() - 4 * width * height..].as_chunks().0;
        let decode = if scale < 0.0 { f32::from_le_bytes } else { f32::from_be_bytes };
        Ok(Array2::from_shape_fn((height, width), |(row, column)| decode(values[(height - 1 - row) * width + column])))
    })
}

/// The image's size and the scale, which must account for the file's `length`.
fn header(head: &[u8], length: usize) -> Result<([usize; 2], f64)> {
    let mut rest = head;
    let words = [(); 4].map(|()| {
        let start = rest.trim_ascii_start();
        let word;
        (word, rest) = start.split_at(start.iter().position(u8::is_ascii_whitespace).unwrap_or(start.len()));
        String::from_utf8_lossy(word)
    });
    if words[0] != "Pf" {
        return Err(malformed!(Place::Header, "expected a one-channel PFM file, which starts with \"Pf\""));
    }
    let [width, height, scale] = numbers(words[1..].iter().map(|word| &word[..]), Place::Header, "the header")?;
    if scale == 0.0 {
        return Err(malformed!(Place::Header, "the scale is 0; expected its sign to give the byte order"));
    }
    let size @ [width, height] = limits::sides([width, height], Place::Header)?;
    // One blank ends the header, or else the end of its line.
    let blanks = rest.iter().take_while(|byte| b" \t\r".contains(byte)).count();
    let gap = if rest.get(blanks) == Some(&b'\n') { blanks + 1 } else { 1 };
    match length.saturating_sub(head.len() - rest.len() + gap) {
        data if data == 4 * width * height => Ok((size, scale)),
        data => Err(malformed!(Place::Data, "{data} bytes are not {width} × {height} floats")),
    }
}
