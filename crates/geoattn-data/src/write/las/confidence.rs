//! The extra field `confidence`: a float32 at the end of each point, or in place of an earlier field of that name.

use std::ops::Range;

use super::records::{record, set_text};
use crate::error::{Result, excerpt, malformed};
use crate::names::CONFIDENCE;
use crate::read::las::extra_bytes::{self, DESCRIPTOR_SIZE, OPAQUE, RECORD_ID, USER_ID};
use crate::read::las::record::Record;
use crate::{Place, limits};

/// The type code of a float32.
const FLOAT: u8 = 9;

/// The most opaque bytes that one descriptor is given. Their number takes the place of the options, and from 8 on some
/// readers take it for the options' bits.
const MOST_OPAQUE: usize = 7;

/// Where the field goes in a file's points.
pub(super) struct ConfidenceField {
    /// The bytes of a point that the field replaces.
    replaced: Range<usize>,
    /// The bytes of a point that has the field.
    pub point_size: u16,
    /// The one record that describes all extra fields.
    pub record: Vec<u8>,
}

fn descriptor(kind: u8, options: u8, name: &str, description: &str) -> [u8; DESCRIPTOR_SIZE] {
    let mut bytes = [0; DESCRIPTOR_SIZE];
    bytes[2..4].copy_from_slice(&[kind, options]);
    set_text(&mut bytes, 4, name);
    set_text(&mut bytes, 160, description);
    bytes
}

impl ConfidenceField {
    pub fn new(records: &[Record], format: &las::point::Format) -> Result<Self> {
        let refusal = |cause: &str| malformed!(Place::Header, "it has no room for a confidence: {cause}");
        let described = records.iter().filter(|record| extra_bytes::is_description(record));
        if let Some(unknown) = described.flat_map(extra_bytes::descriptors).find(|field| field.size().is_none()) {
            return Err(refusal(&format!("its extra field {} is of an unknown type", excerpt(&unknown.name()))));
        }
        let (fields, size) = (extra_bytes::fields(records, format), usize::from(format.len()));
        let mut descriptors = Vec::from_iter(fields.iter().map(|field| *field.descriptor.0));
        let added = descriptor(FLOAT, 0, CONFIDENCE, "Probability of the class");
        let earlier = fields.iter().position(|field| field.descriptor.name().trim().eq_ignore_ascii_case(CONFIDENCE));
        let replaced = if let Some(at) = earlier {
            descriptors[at] = added;
            fields[at].bytes.clone()
        } else {
            // Bytes that no record describes stay in their place, so they need descriptors for the new field to be found.
            let first = fields.last().map_or(size - usize::from(format.extra_bytes), |field| field.bytes.end);
            for start in (first..size).step_by(MOST_OPAQUE) {
                let name = if start == first { "ExtraBytes".into() } else { format!("ExtraBytes{start}") };
                descriptors.push(descriptor(OPAQUE, MOST_OPAQUE.min(size - start) as u8, &name, ""));
            }
            descriptors.push(added);
            size..size
        };
        let (point_size, payload) = (size - replaced.len() + size_of::<f32>(), descriptors.as_flattened());
        if point_size.max(payload.len()) > u16::MAX.into() {
            return Err(refusal("it has too many extra fields"));
        }
        Ok(Self { replaced, point_size: point_size as u16, record: record(USER_ID, RECORD_ID, "Extra bytes", payload) })
    }

    /// The `records`, of `size` bytes each, with the `values` in the field.
    pub fn inserted(&self, records: &[u8], size: usize, values: &[f32]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        limits::reserve(&mut out, values.len() * usize::from(self.point_size))?;
        for (point, value) in records.chunks_exact(size).zip(values) {
            out.extend_from_slice(&point[..self.replaced.start]);
            out.extend_from_slice(&value.to_le_bytes());
            out.extend_from_slice(&point[self.replaced.end..]);
        }
        Ok(out)
    }
}
