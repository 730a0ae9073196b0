//! Copies a LAS file byte for byte, but for its classes, their confidence, its compression and the offsets that follow.

mod compression;
mod confidence;
mod copc;
mod records;

use laz::laszip::{ChunkTable, ChunkTableEntry};
use laz::{DecompressionSelection, LazVlr};

use crate::error::{Result, malformed};
use crate::read::las::file::{LasFile, in_parallel};
use crate::read::las::header::variable_records;
use crate::read::las::record::Record;
use crate::read::las::{Block, extra_bytes};
use crate::read::scalar::unsigned_at;
use crate::{Place, limits};
use compression::Compression;
use confidence::ConfidenceField;
use copc::Octree;
use records::set;

// Offsets in the header. The last three exist from versions 1.3 and 1.4 on.
const MINOR_VERSION: usize = 25;
const HEADER_SIZE: usize = 94;
const POINTS_START: usize = 96;
const RECORD_COUNT: usize = 100;
const FORMAT: usize = 104;
const POINT_SIZE: usize = 105;
const WAVEFORMS_START: usize = 227;
const EXTENDED_START: usize = 235;
const EXTENDED_COUNT: usize = 243;

const COMPRESSED: u8 = 0x80;
const WAVEFORMS_ID: u16 = 65535;

/// How a LAS file will be written again.
pub(super) struct LasCopy<'a> {
    file: LasFile<'a>,
    records: Vec<Record<'a>>,
    /// The number of the point format.
    pub format: u8,
    confidence: Option<ConfidenceField>,
    compression: Option<Compression>,
    /// The index of a COPC file, which a compressed copy keeps.
    octree: Option<Octree>,
}

impl<'a> LasCopy<'a> {
    /// Plans the copy of a file that has passed its precheck, or refuses one that cannot be made.
    pub fn new(bytes: &'a [u8], compresses: bool, has_confidence: bool) -> Result<Self> {
        let (file, records, format) = (LasFile::new(bytes)?, variable_records(bytes)?, bytes[FORMAT] & 0x3f);
        let stored = file.header.point_format();
        let confidence = has_confidence.then(|| ConfidenceField::new(&records, stored)).transpose()?;
        let size = confidence.as_ref().map_or(stored.len(), |field| field.point_size);
        let extra_bytes = size - (stored.len() - stored.extra_bytes);
        let compression = compresses.then(|| Compression::new(&file, format, extra_bytes)).transpose()?;
        let octree = Octree::of(&file, &records).filter(|_| compresses);
        Ok(Self { file, records, format, confidence, compression, octree })
    }

    pub fn is_copc(&self) -> bool {
        self.octree.is_some()
    }

    /// The bytes of the copy. It has a `confidence` for each point if it was planned with one.
    pub fn write(&self, codes: &[i64], confidence: &[f32]) -> Result<Vec<u8>> {
        let (bytes, count) = (self.file.bytes, self.file.point_count());
        if count != codes.len() {
            return Err(malformed!(Place::Data, "it has {count} points; expected {}", codes.len()));
        }
        let is_replaced = |record: &Record| {
            record.is_of(LazVlr::USER_ID)
                || record.id() == LazVlr::RECORD_ID
                || (self.octree.is_none() && record.is_of(copc::USER_ID))
                || (self.confidence.is_some() && extra_bytes::is_description(record))
        };
        let (after, before): (Vec<&Record>, Vec<_>) =
            self.records.iter().filter(|record| !is_replaced(record)).partition(|record| record.is_extended);
        let added =
            self.confidence.iter().map(|field| &field.record).chain(self.compression.iter().map(|kind| &kind.record));

        let mut out = bytes[..unsigned_at::<2>(bytes, HEADER_SIZE).unwrap_or_default()].to_vec();
        let mut hierarchy_start = 0;
        let mut copy = |out: &mut Vec<u8>, record: &Record| {
            limits::reserve(out, record.bytes.len())?;
            out.extend(record.bytes);
            if copc::is_hierarchy(record) {
                hierarchy_start = out.len() - record.payload().len();
            }
            Result::<()>::Ok(())
        };
        before.iter().try_for_each(|record| copy(&mut out, record))?;
        set::<4>(&mut out, RECORD_COUNT, before.len() + added.clone().count());
        out.extend(added.flatten().chain(self.file.header.vlr_padding()));
        out[FORMAT] = self.format | if self.compression.is_some() { COMPRESSED } else { 0 };
        if let Some(field) = &self.confidence {
            set::<2>(&mut out, POINT_SIZE, field.point_size.into());
        }
        mark_end::<4>(&mut out, POINTS_START);
        let chunks = self.write_points(&mut out, codes, confidence)?;

        // The crate reports a later version for a file that uses its features, but the header is no longer for that.
        if bytes[MINOR_VERSION] >= 4 {
            set::<4>(&mut out, EXTENDED_COUNT, after.len());
            if after.is_empty() {
                set::<8>(&mut out, EXTENDED_START, 0)
            } else {
                mark_end::<8>(&mut out, EXTENDED_START)
            }
        }
        for record in after {
            if record.is("LASF_Spec", WAVEFORMS_ID) {
                mark_end::<8>(&mut out, WAVEFORMS_START);
            }
            copy(&mut out, record)?;
        }
        if let Some(octree) = &self.octree {
            octree.update(&mut out, hierarchy_start, &chunks);
        }
        Ok(out)
    }

    /// Appends the points, and returns the place in `out` of each chunk, if they are compressed.
    fn write_points(
        &self,
        out: &mut Vec<u8>,
        codes: &[i64],
        confidence: &[f32],
    ) -> Result<Vec<std::ops::Range<usize>>> {
        let Some(compression) = &self.compression else {
            let size = unsigned_at::<2>(out, POINT_SIZE).unwrap_or_default();
            limits::reserve(out, codes.len() * size)?;
            let labelled = |block: &Block| self.labelled(block, codes, confidence);
            in_parallel(&self.file.blocks, labelled, |records| {
                out.extend(records);
                Ok(())
            })?;
            return Ok(Vec::new());
        };
        let (start, mut table, mut places) = (out.len(), ChunkTable::default(), Vec::new());
        out.extend([0; ChunkTable::OFFSET_SIZE]);
        let compressed = |block: &Block| compression.chunks(&self.labelled(block, codes, confidence)?);
        in_parallel(&self.file.blocks, compressed, |chunks| {
            for (point_count, chunk) in chunks {
                table.push(ChunkTableEntry { point_count, byte_count: chunk.len() as u64 });
                places.push(out.len()..out.len() + chunk.len());
                limits::reserve(out, chunk.len())?;
                out.extend(chunk);
            }
            Ok(())
        })?;
        mark_end::<8>(out, start);
        table.write_to(out, &compression.scheme)?;
        Ok(places)
    }

    /// The plain records of a block, with their new classes.
    fn labelled(&self, block: &Block, codes: &[i64], confidence: &[f32]) -> Result<Vec<u8>> {
        let mut records = self.file.records(block, DecompressionSelection::all())?;
        let size = self.file.header.point_format().len().into();
        for (point, &code) in records.chunks_exact_mut(size).zip(&codes[block.points.clone()]) {
            // Before format 6, three flags share the class's byte.
            if self.format < 6 { point[15] = point[15] & 0xe0 | code as u8 } else { point[16] = code as u8 }
        }
        match &self.confidence {
            Some(field) => field.inserted(&records, size, &confidence[block.points.clone()]),
            None => Ok(records),
        }
    }
}

/// Notes at an offset where the next part starts.
fn mark_end<const N: usize>(out: &mut [u8], at: usize) {
    set::<N>(out, at, out.len());
}
