//! The training shapes' points: in memory while there is room, and then in a temporary file.
//!
//! Their own files would be slow to read again, as one may be a large mesh, or a stack of thousands of shapes.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};

use ndarray::Array2;

use crate::error::Result;

const ROW_BYTES: usize = 3 * size_of::<f32>();

/// Where one shape's points are.
pub(super) enum Shelved {
    Memory(Array2<f32>),
    File { start: u64, rows: usize },
}

pub(super) struct Shelf {
    /// The bytes of memory that are left.
    room: usize,
    /// It has no name, so it goes with the process, however that ends.
    file: Option<File>,
    length: u64,
}

/// Reads without the file's own position, which threads and forked workers share.
fn read_at(file: &File, bytes: &mut [u8], start: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, bytes, start);
    #[cfg(windows)]
    match std::os::windows::fs::FileExt::seek_read(file, bytes, start)? == bytes.len() {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

impl Shelf {
    /// A shelf that takes up to so many `bytes` of memory.
    pub fn new(bytes: usize) -> Self {
        Self { room: bytes, file: None, length: 0 }
    }

    pub fn put(&mut self, points: Array2<f32>) -> Result<Shelved> {
        let (start, rows) = (self.length, points.nrows());
        if let Some(room) = self.room.checked_sub(rows * ROW_BYTES) {
            self.room = room;
            return Ok(Shelved::Memory(points));
        }
        let failure = |cause: io::Error| {
            let folder = std::env::temp_dir();
            io::Error::new(cause.kind(), format!("cannot keep the shapes in {}: {cause}; set TMPDIR", folder.display()))
        };
        let mut file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(failure)?;
        file.write_all(&Vec::from_iter(points.iter().flat_map(|x| x.to_ne_bytes()))).map_err(failure)?;
        (self.file, self.length) = (Some(file), start + (rows * ROW_BYTES) as u64);
        Ok(Shelved::File { start, rows })
    }

    pub fn get<'a>(&self, shape: &'a Shelved) -> Result<Cow<'a, Array2<f32>>> {
        match *shape {
            Shelved::Memory(ref points) => Ok(Cow::Borrowed(points)),
            Shelved::File { start, rows } => {
                let mut bytes = vec![0; rows * ROW_BYTES];
                read_at(self.file.as_ref().expect("a shape was put into it"), &mut bytes, start)?;
                let values = bytes.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect();
                Ok(Cow::Owned(Array2::from_shape_vec((rows, 3), values).expect("three values a row")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_past_the_room_come_back_from_the_file() {
        let shapes =
            [4, 9, 1, 7].map(|rows| Array2::from_shape_fn((rows, 3), |(row, axis)| (rows * row + axis) as f32));
        let mut shelf = Shelf::new(5 * ROW_BYTES);
        let shelved = shapes.clone().map(|points| shelf.put(points).unwrap());
        assert_eq!(shelved.each_ref().map(|shape| matches!(shape, Shelved::Memory(_))), [true, false, true, false]);
        assert!(shelved.iter().zip(&shapes).rev().all(|(shape, points)| *shelf.get(shape).unwrap() == points));
    }
}
