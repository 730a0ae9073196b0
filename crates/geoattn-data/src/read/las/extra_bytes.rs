//! The fields that a LAS file's "extra bytes" records describe, at the end of each point.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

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
pub(crate) const OPAQUE: u8 = 0;

// The owner and the number of a record that describes extra fields.
pub(crate) const USER_ID: &str = "LASF_Spec";
pub(crate) const RECORD_ID: u16 = 4;

/// The bytes of a [`Descriptor`].
pub(crate) const DESCRIPTOR_SIZE: usize = 192;

/// The description of one field.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor<'a>(pub &'a [u8; DESCRIPTOR_SIZE]);

impl<'a> Descriptor<'a> {
    pub fn name(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0[4..36].split(|&byte| byte == 0).next().unwrap_or_default())
    }

    pub fn is_opaque(self) -> bool {
        self.0[2] == OPAQUE
    }

    /// The field's bytes in a point. A reserved type has no known size.
    pub fn size(self) -> Option<usize> {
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
}

/// An extra field, and its place in each point.
pub(crate) struct ExtraField<'a> {
    pub descriptor: Descriptor<'a>,
    pub bytes: Range<usize>,
}

impl ExtraField<'_> {
    /// The values of a field that is not opaque.
    pub(super) fn column(&self, points: &PointData) -> Result<Column> {
        let (descriptor, bytes) = (self.descriptor, self.descriptor.0);
        let ((scalar, wide), width, name) = (descriptor.types(), descriptor.width(), descriptor.name());
        // In `direction [1]` the brackets hold an index, and not a unit.
        let is_member = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')?.1.parse::<u8>().ok()).is_some();
        let mut column = scalar.column(&if is_member { name.replace('[', " ").into() } else { name }, width);
        scalar.extend(&mut column, points.raw_bytes(), points.record_len(), self.bytes.start, Endian::Little)?;
        for (i, value) in column.values.iter_mut().enumerate() {
            let option = |bit: u8, at: usize, stored: Scalar| {
                (bytes[3] & (1 << bit) != 0).then(|| stored.decode(&bytes[at + 8 * (i % width)..], Endian::Little))
            };
            *value = match option(0, 40, wide) {
                Some(missing) if missing == *value => f64::NAN,
                _ => *value * option(3, 112, F64).unwrap_or(1.0) + option(4, 136, F64).unwrap_or(0.0),
            };
        }
        Ok(column)
    }
}

/// Whether a record describes extra fields.
pub(crate) fn is_description(record: &Record) -> bool {
    record.is(USER_ID, RECORD_ID)
}

/// The descriptors in a record that [is a description](is_description).
pub(crate) fn descriptors<'a>(record: &Record<'a>) -> impl Iterator<Item = Descriptor<'a>> + use<'a> {
    record.payload().as_chunks().0.iter().map(Descriptor)
}

/// All extra fields, in their order. Each record goes on where the one before it ends, and may repeat that one's fields
/// first. A record that describes more than a point has is void, and so are those after it.
pub(crate) fn fields<'a>(records: &[Record<'a>], format: &las::point::Format) -> Vec<ExtraField<'a>> {
    let mut offset = usize::from(format.len() - format.extra_bytes);
    let (mut fields, mut seen) = (Vec::new(), HashSet::new());
    for record in records.iter().filter(|record| is_description(record)) {
        let added: Vec<_> = descriptors(record).skip_while(|descriptor| seen.contains(&descriptor.name())).collect();
        let sizes: Vec<_> = added.iter().map_while(|descriptor| descriptor.size()).collect();
        if offset + sizes.iter().sum::<usize>() > format.len().into() {
            break;
        }
        for (&descriptor, size) in added.iter().zip(&sizes) {
            fields.push(ExtraField { descriptor, bytes: offset..offset + size });
            seen.insert(descriptor.name());
            offset += size;
        }
        // Nothing can be found after a field of unknown size.
        if sizes.len() < added.len() {
            break;
        }
    }
    fields
}
