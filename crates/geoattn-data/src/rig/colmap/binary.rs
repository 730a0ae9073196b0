//! `cameras.bin`, `images.bin` and `points3D.bin`: a count, then that many little-endian records.

use std::collections::HashMap;

use super::{Image, Lens, MODELS};
use crate::Place;
use crate::error::{Result, malformed};

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    fn place(&self) -> Place {
        Place::Byte(self.at)
    }

    fn take(&mut self, count: u64) -> Result<&[u8]> {
        let taken = usize::try_from(count).ok().and_then(|count| self.bytes[self.at..].get(..count));
        let taken =
            taken.ok_or_else(|| malformed!(self.place(), "the file ends before the records that it declares"))?;
        self.at += taken.len();
        Ok(taken)
    }

    /// An unsigned number of so many bytes.
    fn whole(&mut self, bytes: u64) -> Result<u64> {
        Ok(self.take(bytes)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn float(&mut self) -> Result<f64> {
        let (place, value) = (self.place(), f64::from_bits(self.whole(8)?));
        if value.is_finite() { Ok(value) } else { Err(malformed!(place, "{value} is not a finite number")) }
    }

    fn floats<const N: usize>(&mut self) -> Result<[f64; N]> {
        let mut values = [0.0; N];
        values.iter_mut().try_for_each(|value| self.float().map(|read| *value = read))?;
        Ok(values)
    }

    /// Passes over a count, and that many items of `size` bytes.
    fn skip_list(&mut self, size: u64) -> Result<()> {
        let count = self.whole(8)?;
        self.take(count.saturating_mul(size)).map(drop)
    }
}

fn records<R, C: FromIterator<R>>(bytes: &[u8], record: impl Fn(&mut Cursor) -> Result<R>) -> Result<C> {
    let mut cursor = Cursor { bytes, at: 0 };
    let all = (0..cursor.whole(8)?).map(|_| record(&mut cursor)).collect::<Result<_>>()?;
    if cursor.at < bytes.len() {
        return Err(malformed!(cursor.place(), "data follows the last record that the file declares"));
    }
    Ok(all)
}

pub(super) fn lenses(bytes: &[u8]) -> Result<HashMap<u32, Lens>> {
    records(bytes, |cursor| {
        let (place, id, model) = (cursor.place(), cursor.whole(4)? as u32, cursor.whole(4)?);
        let name = MODELS.get(model as usize).map_or(format!("number {model}"), |known| known.0.to_owned());
        let size = [cursor.whole(8)? as f64, cursor.whole(8)? as f64];
        Ok((id, Lens::new(&name, size, place, |count| (0..count).map(|_| cursor.float()).collect())?))
    })
}

pub(super) fn images(bytes: &[u8]) -> Result<Vec<Image>> {
    records(bytes, |cursor| {
        let (place, _id, pose, lens) = (cursor.place(), cursor.whole(4)?, cursor.floats()?, cursor.whole(4)? as u32);
        let length = cursor.bytes[cursor.at..].iter().take_while(|&&byte| byte != 0).count();
        let name = String::from_utf8_lossy(&cursor.take(length as u64 + 1)?[..length]).into_owned();
        cursor.skip_list(24)?;
        Ok(Image { place, name, lens, pose })
    })
}

pub(super) fn points(bytes: &[u8]) -> Result<Vec<[f64; 3]>> {
    records(bytes, |cursor| {
        let (_id, position, _color_and_error) = (cursor.whole(8)?, cursor.floats()?, cursor.take(3 + 8)?);
        cursor.skip_list(8)?;
        Ok(position)
    })
}
