//! LAZ compression, a chunk at a time.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use laz::record::{LayeredPointRecordCompressor, RecordCompressor, SequentialPointRecordCompressor};
use laz::{LazItemType, LazVlr, LazVlrBuilder};

use super::records::record;
use crate::Place;
use crate::error::{Fault, Result, malformed};
use crate::read::las::file::{BLOCK_POINTS, LasFile};

/// The offset of the first item in a LASzip record. Each item is its type, its size and its version, in two bytes each.
const FIRST_ITEM: usize = 34;

/// How a copy's points are compressed.
pub(super) struct Compression {
    pub scheme: LazVlr,
    /// The record that states the scheme.
    pub record: Vec<u8>,
}

fn unsupported(cause: impl Display) -> Fault {
    malformed!(Place::Header, "it cannot be compressed ({cause}); write .las")
}

impl Compression {
    /// The compression under which the blocks of a `file` become the copy's chunks, as COPC needs.
    pub fn new(file: &LasFile, format: u8, extra_bytes: u16) -> Result<Self> {
        let builder = LazVlrBuilder::default().with_point_format(format, extra_bytes).map_err(unsupported)?;
        let is_variable = file.scheme.as_ref().is_some_and(LazVlr::uses_variable_size_chunks);
        let size = file.blocks.first().map_or(0, |first| first.points.len());
        let is_regular = file
            .blocks
            .iter()
            .enumerate()
            .all(|(at, block)| block.points.start == at * size && block.points.len() <= size);
        let builder = match file.blocks.len() {
            _ if is_variable || !is_regular => builder.with_variable_chunk_size(),
            0 | 1 => builder.with_fixed_chunk_size(BLOCK_POINTS as u32),
            _ => builder.with_fixed_chunk_size(size as u32),
        };
        let mut payload = Vec::new();
        builder.build().write_to(&mut payload)?;
        // The crate gives wave packets the version of the other items. Their coder has only the first, and LASzip checks that.
        for item in payload[FIRST_ITEM..].as_chunks_mut::<6>().0 {
            if item[..2] == u16::from(LazItemType::WavePacket13).to_le_bytes() {
                item[4] = 1;
            }
        }
        let scheme = LazVlr::from_buffer(&payload).map_err(unsupported)?;
        Ok(Self { scheme, record: record(LazVlr::USER_ID, LazVlr::RECORD_ID, "", &payload) })
    }

    /// The chunks of a block's plain `records`, each with its number of points.
    pub fn chunks(&self, records: &[u8]) -> Result<Vec<(u64, Vec<u8>)>> {
        let (items, size) = (self.scheme.items(), self.scheme.items_size() as usize);
        let chunk = |records: &[u8]| {
            let mut encoder: Box<dyn RecordCompressor<_>> = match items[0].item_type() {
                LazItemType::Point14 => Box::new(LayeredPointRecordCompressor::new(Vec::new())),
                _ => Box::new(SequentialPointRecordCompressor::new(Vec::new())),
            };
            encoder.set_fields_from(items).map_err(unsupported)?;
            encoder.compress_many(records).and_then(|()| encoder.done()).map_err(unsupported)?;
            Ok(((records.len() / size) as u64, encoder.box_into_inner()))
        };
        let all = || records.chunks((self.scheme.chunk_size() as usize).saturating_mul(size)).map(chunk).collect();
        // Where overflow is checked, the encoder panics on times that are far apart.
        catch_unwind(AssertUnwindSafe(all)).unwrap_or_else(|_| Err(unsupported("the encoder gave up")))
    }
}
