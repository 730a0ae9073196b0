//! The fields that a LAS file's "extra bytes" records describe, at the end of each point.

use std::collections::HashSet;

use las::PointData;

use super::record::Record;
use crate::error::Result;
use crate::read::columns::Column;
use crate::read::scalar::Endian;
use crate::read::scalar::Scalar::{self, *};

/// Each type of a field, and the type in which its mark for a missing value is stored.
const TYPES: [(Scalar, Scalar); 10] = [
    (U8, U64),
    (I8, I64),
    (U16, U64),
    (I16, I64),
    (U32, U64),
    (I32, I64),
    (U64, U64),
    (I64, I64),
    (F32, F64),
    (F64, F64),
];

/// The type code of bytes that have no meaning. Their number takes the place of the options.
const OPAQUE: u8 = 0;

/// The description of one field.
#[derive(Clone, Copy)]
struct Descriptor<'a>(&'a [u8; 192]);

impl<'a> Descriptor<'a> {
    fn name(self) -> &'a [u8] {
        self.0[4..36].split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// The field's bytes in a point. A reserved type has no known size.
    fn size(self) -> Option<usize> {
        match self.0[2] {
            OPAQUE => Some(self.0[3].into()),
            1..=30 => Some(self.width() * self.types().0.size()),
            _ => None,
        }
    }

    fn width(self) -> usize {
        usize::from(self.0[2]).div_ceil(10)
    }

    fn types(self) -> (Scalar, Scalar) {
        TYPES[usize::from(self.0[2] - 1) % 10]
    }

    /// The field's values, which start `offset` bytes into each point.
    fn column(self, points: &PointData, offset: usize) -> Result<Column> {
        let ((scalar, wide), width, name) = (self.types(), self.width(), String::from_utf8_lossy(self.name()));
        // In `direction [1]` the brackets hold an index, and not a unit.
        let is_member = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')?.1.parse::<u8>().ok()).is_some();
        let mut column = scalar.column(&if is_member { name.replace('[', " ").into() } else { name }, width);
        scalar.extend(&mut column, points.raw_bytes(), points.record_len(), offset, Endian::Little)?;
        for (i, value) in column.values.iter_mut().enumerate() {
            let option = |bit: u8, at: usize, stored: Scalar| {
                (self.0[3] & (1 << bit) != 0).then(|| stored.decode(&self.0[at + 8 * (i % width)..], Endian::Little))
            };
            *value = match option(0, 40, wide) {
                Some(missing) if missing == *value => f64::NAN,
                _ => *value * option(3, 112, F64).unwrap_or(1.0) + option(4, 136, F64).unwrap_or(0.0),
            };
        }
        Ok(column)
    }
}

/// The columns of all extra fields. Each record goes on where the one before it ends, and may repeat that one's fields
/// first. A record that describes more than a point has is void, and so are those after it.
pub(super) fn columns(records: &[Record], points: &PointData) -> Result<Vec<Column>> {
    let mut offset = points.record_len() - usize::from(points.format().extra_bytes);
    let (mut columns, mut seen) = (Vec::new(), HashSet::new());
    for record in records.iter().filter(|record| record.is("LASF_Spec", 4)) {
        let all = record.payload().as_chunks().0.iter().map(Descriptor);
        let added: Vec<_> = all.skip_while(|field| seen.contains(field.name())).collect();
        let sizes: Vec<_> = added.iter().map_while(|field| field.size()).collect();
        if offset + sizes.iter().sum::<usize>() > points.record_len() {
            break;
        }
        for (field, size) in added.iter().zip(&sizes) {
            if field.0[2] != OPAQUE {
                columns.push(field.column(points, offset)?);
            }
            seen.insert(field.name());
            offset += size;
        }
        // Nothing can be found after a field of unknown size.
        if sizes.len() < added.len() {
            break;
        }
    }
    Ok(columns)
}
