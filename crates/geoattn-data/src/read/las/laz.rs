//! LAZ decompression. The `laz` crate allocates whatever a file asks for, so the chunk sizes are checked first.

use std::fmt::Display;
use std::io::Cursor;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use laz::laszip::ChunkTable;
use laz::record::{LayeredPointRecordDecompressor, RecordDecompressor, SequentialPointRecordDecompressor};
use laz::{DecompressionSelection, LazItem, LazItemType, LazVlr};

use crate::error::{Fault, Result, malformed};
use crate::load::FileEnds;
use crate::read::columns::check_room;
use crate::read::scalar::unsigned_at;
use crate::{Place, limits};

/// The points that are decoded at a time, so that memory follows the data and not the header.
const BATCH_POINTS: usize = 4096;

/// About the bytes that the decoder takes for each byte of a point.
const TABLE_BYTES: usize = 1 << 14;

// The codes of two compressors, in the first byte of the LASzip record.
const UNCHUNKED: u8 = 1;
const LAYERED: u8 = 3;

/// A run of points that can be decoded without the others: a chunk of LAZ, or some plain records.
pub(crate) struct Block {
    pub points: Range<usize>,
    /// The block's place in the file.
    pub bytes: Range<usize>,
    /// Whether its points may end before its bytes do.
    pub is_open_ended: bool,
}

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

/// The scheme of the stream that begins at byte `start`, and its chunks.
pub(super) fn chunks(bytes: &[u8], start: usize, header: &las::Header) -> Result<(LazVlr, Vec<Block>)> {
    let record = header.vlrs().iter().find(|vlr| vlr.record_id == LazVlr::RECORD_ID);
    let record = &record.ok_or_else(|| malformed!(Place::Header, "the LASzip record is missing"))?.data;
    let vlr = LazVlr::from_buffer(record).map_err(|error| malformed!(Place::Header, "bad LASzip record: {error}"))?;
    let (count, size) = (header.number_of_points(), usize::from(header.point_format().len()));
    if !describes(&vlr, record[0], size) || (record[0] == LAYERED) != header.point_format().is_extended {
        return Err(malformed!(Place::Header, "the LASzip record does not describe points of {size} bytes"));
    }
    let blocks = match record[0] {
        UNCHUNKED => vec![Block { points: 0..count as usize, bytes: start..bytes.len(), is_open_ended: true }],
        compressor => guarded(|| listed_chunks(bytes, start, &vlr, count as usize, compressor == LAYERED))?,
    };
    // The positions, the records of a chunk, and the decoder's tables for each byte of a point.
    let largest = blocks.iter().map(|block| block.points.len()).max().unwrap_or_default();
    check_room(count, 3, (largest + TABLE_BYTES) * size)?;
    Ok((vlr, blocks))
}

/// The decoder indexes its tables with decoded values, and panics on some damaged streams.
fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(corrupt("the decoder gave up")))
}

/// The plain records of one chunk of a file. From point format 6 on, fields outside the `layers` are skipped, and
/// hold any value.
pub(super) fn decompress(file: &[u8], chunk: &Block, vlr: &LazVlr, layers: DecompressionSelection) -> Result<Vec<u8>> {
    let (source, size) = (Cursor::new(&file[chunk.bytes.clone()]), vlr.items_size() as usize);
    guarded(|| {
        let mut decoder: Box<dyn RecordDecompressor<_>> = match vlr.items()[0].item_type() {
            LazItemType::Point14 => Box::new(LayeredPointRecordDecompressor::new(source)),
            _ => Box::new(SequentialPointRecordDecompressor::new(source)),
        };
        decoder.set_fields_from(vlr.items()).map_err(corrupt)?;
        decoder.set_selection(layers);
        let mut records = Vec::new();
        limits::reserve(&mut records, chunk.points.len() * size)?;
        for first in chunk.points.clone().step_by(BATCH_POINTS) {
            let done = records.len();
            records.resize(done + BATCH_POINTS.min(chunk.points.end - first) * size, 0);
            decoder.decompress_many(&mut records[done..]).map_err(corrupt)?;
        }
        let reached = chunk.bytes.start + decoder.get().position() as usize;
        if reached != chunk.bytes.end && !chunk.is_open_ended {
            return Err(malformed!(
                Place::Byte(chunk.bytes.end),
                "a compressed chunk ends here, but the points that are declared for it end at byte {reached}"
            ));
        }
        Ok(records)
    })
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
    let opens_with_point = matches!(vlr.items().first().map(LazItem::item_type), Some(Point10 | Point14));
    opens_with_point
        && vlr.items().iter().all(is_sound)
        && vlr.items().iter().map(|item| usize::from(item.size())).sum::<usize>() == size
}

/// The chunks in the stream's table, which must lie inside the file and have room for `count` points.
fn listed_chunks(bytes: &[u8], start: usize, vlr: &LazVlr, count: usize, layered: bool) -> Result<Vec<Block>> {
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
    let (mut end, mut room, mut blocks) = (start + ChunkTable::OFFSET_SIZE, 0_usize, Vec::new());
    for entry in &table {
        let at = end;
        let overrun = || malformed!(Place::Byte(at), "a compressed chunk is shorter than it declares");
        let chunk = bytes.get(at..).and_then(|rest| rest.get(..entry.byte_count as usize)).ok_or_else(overrun)?;
        end += chunk.len();
        // Some writers close the stream with a chunk that has no point.
        if entry.point_count == 0 || (room >= count && chunk.len() < record_size) {
            continue;
        }
        let mut points = entry.point_count as usize;
        if layered {
            // After the plain record come the number of points and the size of each layer.
            let word = |i: usize| unsigned_at::<4>(chunk, record_size + 4 * i).ok_or_else(overrun);
            if (1..=layers).map(word).sum::<Result<usize>>()? + record_size + 4 * (layers + 1) != chunk.len() {
                return Err(overrun());
            }
            points = points.min(word(0)?);
        }
        let rows = room..room.saturating_add(points).min(count);
        if rows.is_empty() {
            return Err(malformed!(Place::Byte(at), "a chunk has none of the {count} points that the header declares"));
        }
        blocks.push(Block { points: rows, bytes: at..end, is_open_ended: false });
        room = room.saturating_add(points);
    }
    if count > room || (layered && count < room) {
        return Err(malformed!(Place::Header, "{count} points are declared, but the compressed chunks hold {room}"));
    }
    Ok(blocks)
}
