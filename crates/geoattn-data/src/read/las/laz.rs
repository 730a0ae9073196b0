//! LAZ decompression. The `laz` crate allocates whatever a file asks for, so the chunk sizes are checked first.

use std::fmt::Display;
use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use laz::laszip::ChunkTable;
use laz::{LasZipDecompressor, LazItem, LazItemType, LazVlr};

use crate::error::{Fault, Result, malformed};
use crate::load::FileEnds;
use crate::read::columns::check_room;
use crate::read::scalar::unsigned_at;
use crate::{Place, limits};

/// The points that are decoded at a time, so that memory follows the data and not the header.
const BATCH_POINTS: u64 = 4096;

/// About the bytes that the decoder takes for each byte of a point.
const TABLE_BYTES: usize = 1 << 14;

// The codes of two compressors, in the first byte of the LASzip record.
const UNCHUNKED: u8 = 1;
const LAYERED: u8 = 3;

fn corrupt(cause: impl Display) -> Fault {
    malformed!(Place::Data, "the compressed points are corrupt, or fewer than the header declares: {cause}")
}

fn cut(length: usize) -> Fault {
    malformed!(Place::Byte(length), "the file ends before the table of its compressed chunks")
}

/// Refuses a file that ends before the table to which its stream, at byte `start`, points.
pub(super) fn precheck(ends: &FileEnds, start: usize) -> Result<()> {
    // The oldest compressor has no table, and a point where its offset would be.
    let record = ends.head.windows(LazVlr::USER_ID.len()).position(|user| user == LazVlr::USER_ID.as_bytes());
    let has_table = record.and_then(|at| ends.head.get(at + 52)).is_some_and(|&compressor| compressor != UNCHUNKED);
    match unsigned_at::<8>(ends.head, start) {
        Some(at) if has_table && at != usize::MAX && at >= ends.length => Err(cut(ends.length)),
        _ => Ok(()),
    }
}

/// Whether a compressed stream that begins at byte `start` has no point before the table of its chunks.
pub(super) fn is_empty(bytes: &[u8], start: usize, format: &las::point::Format) -> bool {
    let first = start.saturating_add(ChunkTable::OFFSET_SIZE);
    let table_at = unsigned_at::<8>(bytes, start).filter(|at| (first..=bytes.len()).contains(at));
    let chunks = bytes.get(first..table_at.unwrap_or(bytes.len())).unwrap_or_default();
    format.is_compressed && (chunks.len() < format.len().into() || chunks.iter().all(|&byte| byte == 0))
}

/// The plain point records of the stream that begins at byte `start`.
pub(super) fn decompress(bytes: &[u8], start: usize, header: &las::Header) -> Result<Vec<u8>> {
    let record = header.vlrs().iter().find(|vlr| vlr.record_id == LazVlr::RECORD_ID);
    let record = &record.ok_or_else(|| malformed!(Place::Header, "the LASzip record is missing"))?.data;
    let vlr = LazVlr::from_buffer(record).map_err(|error| malformed!(Place::Header, "bad LASzip record: {error}"))?;
    let (count, size) = (header.number_of_points(), usize::from(header.point_format().len()));
    if !describes(&vlr, record[0], size) {
        return Err(malformed!(Place::Header, "the LASzip record does not describe points of {size} bytes"));
    }
    // The decoder indexes its tables with decoded values, and panics on some damaged streams.
    let decode = AssertUnwindSafe(|| {
        let end = match record[0] {
            UNCHUNKED => bytes.len(),
            compressor => check_chunks(bytes, start, &vlr, count, compressor == LAYERED)?,
        };
        // Beside the records: the positions that they become, and the decoder's tables for each byte of a point.
        check_room(count, 3, (count as usize + TABLE_BYTES) * size)?;
        let mut source = Cursor::new(bytes);
        source.set_position(start as u64);
        let mut decompressor = LasZipDecompressor::new(source, vlr).map_err(corrupt)?;
        let mut records = Vec::new();
        limits::reserve(&mut records, count as usize * size)?;
        for first in (0..count).step_by(BATCH_POINTS as usize) {
            let done = records.len();
            records.resize(done + BATCH_POINTS.min(count - first) as usize * size, 0);
            decompressor.decompress_many(&mut records[done..]).map_err(corrupt)?;
        }
        let reached = decompressor.get().position();
        if record[0] != UNCHUNKED && reached != end as u64 {
            return Err(malformed!(
                Place::Byte(end),
                "the compressed points end here, but the {count} that the header declares end at byte {reached}"
            ));
        }
        Ok(records)
    });
    catch_unwind(decode).unwrap_or_else(|_| Err(corrupt("the decoder gave up")))
}

/// Whether the record's items have the sizes of their types, add up to `size`, and suit the `compressor`. The decoder
/// goes by the types alone.
fn describes(vlr: &LazVlr, compressor: u8, size: usize) -> bool {
    use LazItemType::*;
    let is_sound = |item: &LazItem| {
        let (size, is_layered) = match item.item_type() {
            Byte(size) => (size, false),
            Point10 => (20, false),
            GpsTime => (8, false),
            RGB12 => (6, false),
            WavePacket13 => (29, false),
            Byte14(size) => (size, true),
            Point14 => (30, true),
            RGB14 => (6, true),
            RGBNIR14 => (8, true),
            WavePacket14 => (29, true),
        };
        item.size() == size && is_layered == (compressor == LAYERED)
    };
    vlr.items().iter().all(is_sound) && vlr.items().iter().map(|item| usize::from(item.size())).sum::<usize>() == size
}

/// Checks that the chunks lie inside the file and have room for `count` points, and returns the offset of their end.
fn check_chunks(bytes: &[u8], start: usize, vlr: &LazVlr, count: u64, layered: bool) -> Result<usize> {
    let cut = || cut(bytes.len());
    // A writer that could not seek leaves -1 here, and puts the offset in the last eight bytes.
    let table_at = match unsigned_at::<8>(bytes, start) {
        Some(at) if at > start && at != usize::MAX => at,
        _ => unsigned_at::<8>(bytes, bytes.len().saturating_sub(8)).ok_or_else(cut)?,
    };
    let chunks = unsigned_at::<4>(bytes, table_at.saturating_add(4)).ok_or_else(cut)?;
    let record_size = vlr.items_size() as usize;
    // Each chunk opens with one plain record.
    if chunks > bytes.len() / record_size {
        return Err(corrupt(format_args!("{chunks} chunks cannot fit in {} bytes", bytes.len())));
    }
    let mut source = Cursor::new(bytes);
    source.set_position(start as u64);
    let table = ChunkTable::read_from(source, vlr).map_err(corrupt)?;

    let layers = vlr.items().iter().map(|item| match item.item_type() {
        LazItemType::Point14 => 9,
        LazItemType::RGBNIR14 => 2,
        LazItemType::Byte14(_) => usize::from(item.size()),
        _ => 1,
    });
    let layers: usize = layers.sum();
    let (mut at, mut room) = (start + ChunkTable::OFFSET_SIZE, 0_u64);
    for entry in table.as_ref().iter().filter(|entry| entry.point_count > 0) {
        let overrun = || malformed!(Place::Byte(at), "a compressed chunk is shorter than it declares");
        let chunk = bytes.get(at..).and_then(|rest| rest.get(..entry.byte_count as usize)).ok_or_else(overrun)?;
        let mut points = entry.point_count;
        if layered {
            // After the plain record come the number of points and the size of each layer.
            let word = |i: usize| unsigned_at::<4>(chunk, record_size + 4 * i).ok_or_else(overrun);
            if (1..=layers).map(word).sum::<Result<usize>>()? + record_size + 4 * (layers + 1) != chunk.len() {
                return Err(overrun());
            }
            // After as many as the table says, the decoder takes what follows for the sizes of layers.
            points = points.min(word(0)? as u64);
        }
        room = room.saturating_add(points);
        at += chunk.len();
    }
    if count > room || (layered && count < room) {
        return Err(malformed!(Place::Header, "{count} points are declared, but the compressed chunks hold {room}"));
    }
    Ok(at)
}
