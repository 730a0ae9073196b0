//! Numbers as binary files store them.

use super::columns::Column;
use crate::error::{Result, malformed};
use crate::{Place, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Endian {
    Little,
    Big,
}

impl Scalar {
    /// The type that a letter and a size in bytes stand for, such as `f4`.
    pub fn from_code(code: &str) -> Option<Self> {
        Some(match code {
            "i1" => Self::I8,
            "u1" | "b1" => Self::U8,
            "i2" => Self::I16,
            "u2" => Self::U16,
            "i4" => Self::I32,
            "u4" => Self::U32,
            "i8" => Self::I64,
            "u8" => Self::U64,
            "f2" => Self::F16,
            "f4" => Self::F32,
            "f8" => Self::F64,
            _ => return None,
        })
    }

    /// The bytes of one value.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The value at the start of `bytes`, which must be long enough.
    #[inline]
    pub fn decode(self, bytes: &[u8], endian: Endian) -> f64 {
        macro_rules! load {
            ($type:ty) => {{
                let raw = *bytes.first_chunk().expect("the caller has checked the length");
                if endian == Endian::Little { <$type>::from_le_bytes(raw) } else { <$type>::from_be_bytes(raw) }
            }};
        }
        match self {
            Self::I8 => load!(i8).into(),
            Self::U8 => load!(u8).into(),
            Self::I16 => load!(i16).into(),
            Self::U16 => load!(u16).into(),
            Self::I32 => load!(i32).into(),
            Self::U32 => load!(u32).into(),
            Self::I64 => load!(i64) as f64,
            Self::U64 => load!(u64) as f64,
            Self::F16 => load!(half::f16).into(),
            Self::F32 => load!(f32).into(),
            Self::F64 => load!(f64),
        }
    }

    /// An empty column for `width` values of this type in each row.
    pub fn column(self, name: &str, width: usize) -> Column {
        Column { name: name.to_owned(), values: Vec::new(), width, is_byte: self == Self::U8 }
    }

    /// Appends the field that starts `offset` bytes into each whole record.
    pub fn extend(
        self,
        column: &mut Column,
        records: &[u8],
        record_size: usize,
        offset: usize,
        endian: Endian,
    ) -> Result<()> {
        limits::reserve(&mut column.values, records.len() / record_size * column.width)?;
        for record in records.chunks_exact(record_size) {
            let field = &record[offset..offset + column.width * self.size()];
            column.values.extend(field.chunks_exact(self.size()).map(|value| self.decode(value, endian)));
        }
        Ok(())
    }
}

/// The end of `count` records from byte `start` on, which a file of this `length` must reach.
pub(super) fn records_end(length: usize, start: usize, count: u64, record_size: usize) -> Result<usize> {
    let end = usize::try_from(count).ok().and_then(|count| count.checked_mul(record_size)?.checked_add(start));
    end.filter(|&end| end <= length).ok_or_else(|| {
        let room = length.saturating_sub(start) / record_size;
        malformed!(Place::Byte(length), "the data ends after {room} of the {count} rows that the header declares")
    })
}

/// The `count` records from byte `start` on.
pub(super) fn records(bytes: &[u8], start: usize, count: u64, record_size: usize) -> Result<&[u8]> {
    Ok(&bytes[start.min(bytes.len())..records_end(bytes.len(), start, count, record_size)?])
}

/// The most bytes after a file's last record that can be padding.
pub(super) const MOST_PADDING: usize = 1 << 20;

/// Refuses what follows the last of `count` points at byte `end`, if it `is_data` and not padding.
pub(super) fn check_surplus(is_data: bool, end: usize, count: u64) -> Result<()> {
    if is_data {
        return Err(malformed!(Place::Byte(end), "more data follows the {count} points that the header declares"));
    }
    Ok(())
}

/// A little-endian count or offset of `N` bytes, if the file is long enough to hold it.
pub(crate) fn unsigned_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<usize> {
    let mut raw = [0; 8];
    raw[..N].copy_from_slice(bytes.get(offset..)?.get(..N)?);
    usize::try_from(u64::from_le_bytes(raw)).ok()
}
