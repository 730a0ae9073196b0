//! `cameras.bin`, `images.bin` and `points3D.bin`: a count, then that many little-endian records.
//!
//! Most of a model is keypoints and tracks, so the files are streamed, and those are stepped over.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use super::records::{CameraRecord, ImageRecord, LENS_MODELS, add_camera};
use crate::error::{Result, malformed};
use crate::{Error, Place, limits, load};

/// The most bytes in an image's name, as in a path.
const LONGEST_NAME: usize = 4096;

struct Cursor {
    source: BufReader<File>,
    at: u64,
    length: u64,
}

impl Cursor {
    fn place(&self) -> Place {
        Place::Byte(self.at as usize)
    }

    fn check_remaining(&self, bytes: u64) -> Result<()> {
        if bytes > self.length - self.at {
            return Err(malformed!(self.place(), "the file ends before the records that it declares"));
        }
        Ok(())
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.check_remaining(N as u64)?;
        self.source.read_exact(&mut bytes)?;
        self.at += N as u64;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn float(&mut self) -> Result<f64> {
        let (place, value) = (self.place(), f64::from_bits(self.u64()?));
        if value.is_finite() { Ok(value) } else { Err(malformed!(place, "{value} is not a finite number")) }
    }

    fn floats<const N: usize>(&mut self) -> Result<[f64; N]> {
        let mut values = [0.0; N];
        values.iter_mut().try_for_each(|value| self.float().map(|read| *value = read))?;
        Ok(values)
    }

    fn name(&mut self) -> Result<String> {
        let mut name = Vec::new();
        while let [byte @ 1..=u8::MAX] = self.take()? {
            name.push(byte);
            if name.len() > LONGEST_NAME {
                return Err(malformed!(self.place(), "an image's name is longer than {LONGEST_NAME} bytes"));
            }
        }
        Ok(String::from_utf8_lossy(&name).into_owned())
    }

    /// Passes over a count, and that many items of `size` bytes.
    fn skip_list(&mut self, size: u64) -> Result<()> {
        let bytes = self.u64()?.saturating_mul(size);
        self.check_remaining(bytes)?;
        self.at += bytes;
        Ok(self.source.seek_relative(bytes as i64)?)
    }
}

/// Reads a file's count, and calls `add` for each record. A record takes at least `least_bytes`.
fn records<C: Default>(
    path: &Path,
    check_count: fn(u64) -> Result<()>,
    least_bytes: u64,
    add: impl Fn(&mut Cursor, &mut C) -> Result<()>,
) -> Result<C, Error> {
    load::with_file(path, |file, length| {
        let (mut cursor, mut all) = (Cursor { source: BufReader::new(file), at: 0, length }, C::default());
        let count = cursor.u64()?;
        check_count(count)?;
        cursor.check_remaining(count * least_bytes)?;
        limits::memory(count, size_of::<[f64; 3]>())?;
        (0..count).try_for_each(|_| add(&mut cursor, &mut all))?;
        if cursor.at < length {
            return Err(malformed!(cursor.place(), "data follows the last record that the file declares"));
        }
        Ok(all)
    })
}

pub(super) fn cameras(path: &Path) -> Result<HashMap<u32, CameraRecord>, Error> {
    records(path, limits::views, 24, |cursor, cameras| {
        let (place, id, model) = (cursor.place(), cursor.u32()?, cursor.u32()?);
        let name = LENS_MODELS.get(model as usize).map_or(format!("number {model}"), |known| known.0.to_owned());
        let size = [cursor.u64()? as f64, cursor.u64()? as f64];
        add_camera(
            cameras,
            id,
            CameraRecord::new(&name, size, place, |count| (0..count).map(|_| cursor.float()).collect())?,
            place,
        )
    })
}

pub(super) fn images(path: &Path) -> Result<Vec<ImageRecord>, Error> {
    records(path, limits::views, 73, |cursor, images| {
        let (place, _id, pose, camera) = (cursor.place(), cursor.u32()?, cursor.floats()?, cursor.u32()?);
        limits::push(images, ImageRecord { place, name: cursor.name()?, camera, pose })?;
        cursor.skip_list(24)
    })
}

pub(super) fn points(path: &Path) -> Result<Vec<[f64; 3]>, Error> {
    records(path, limits::points, 51, |cursor, points| {
        let (_id, position, _color_and_error) = (cursor.u64()?, cursor.floats()?, cursor.take::<11>()?);
        limits::push(points, position)?;
        cursor.skip_list(8)
    })
}
