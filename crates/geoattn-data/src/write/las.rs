//! Copies a LAS file byte for byte, but for its classes, its compression and the offsets that follow from those.

use std::io::{Cursor, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use laz::{LasZipCompressor, LazVlr, LazVlrBuilder};

use crate::error::{Result, malformed};
use crate::read::las::{Record, read_records, read_summary, variable_records};
use crate::read::scalar::unsigned_at;
use crate::{Error, Place, load};

// Offsets in the header. The last three exist from versions 1.3 and 1.4 on.
const MINOR_VERSION: usize = 25;
const HEADER_SIZE: usize = 94;
const POINTS_START: usize = 96;
const RECORD_COUNT: usize = 100;
const FORMAT: usize = 104;
const WAVEFORMS_START: usize = 227;
const EXTENDED_START: usize = 235;
const EXTENDED_COUNT: usize = 243;

const COMPRESSED: u8 = 0x80;
const WAVEFORMS_ID: u16 = 65535;

pub(super) fn point_format(path: &Path) -> Result<u8, Error> {
    load::head(path, u16::MAX.into(), |head| read_summary(head).map(|_| head[FORMAT] & 0x3f))
}

pub(super) fn with_classes(bytes: &[u8], codes: &[i64], compresses: bool) -> Result<Vec<u8>> {
    let ((header, mut points), format) = (read_records(bytes)?, bytes[FORMAT] & 0x3f);
    if header.number_of_points() != codes.len() as u64 {
        return Err(malformed!(Place::Data, "it has {} points; expected {}", header.number_of_points(), codes.len()));
    }
    for (point, &code) in points.chunks_exact_mut(header.point_format().len().into()).zip(codes) {
        // Before format 6, three flags share the class's byte.
        if format < 6 { point[15] = point[15] & 0xe0 | code as u8 } else { point[16] = code as u8 }
    }
    let mut records = variable_records(bytes)?;
    records.retain(|record| !record.is_of(LazVlr::USER_ID) && !record.is_of("copc"));
    let (after, before): (Vec<Record>, Vec<Record>) = records.into_iter().partition(|record| record.is_extended);

    let mut out = bytes[..unsigned_at::<2>(bytes, HEADER_SIZE).unwrap_or_default()].to_vec();
    before.iter().for_each(|record| out.extend(record.bytes));
    let unsupported =
        |cause: &dyn std::fmt::Display| malformed!(Place::Header, "it cannot be compressed ({cause}); write .las");
    let builder = || LazVlrBuilder::default().with_point_format(format, header.point_format().extra_bytes);
    let scheme = compresses.then(builder).transpose().map_err(|cause| unsupported(&cause))?.map(LazVlrBuilder::build);
    out.extend(scheme.iter().flat_map(laszip_record));
    out.extend(header.vlr_padding());
    out[FORMAT] = format | if compresses { COMPRESSED } else { 0 };
    set::<4>(&mut out, RECORD_COUNT, before.len() + usize::from(compresses));
    mark_end::<4>(&mut out, POINTS_START);
    if let Some(scheme) = scheme {
        let mut cursor = Cursor::new(&mut out);
        cursor.seek(SeekFrom::End(0)).expect("seeking in memory");
        let mut compressor = LasZipCompressor::new(cursor, scheme).map_err(|cause| unsupported(&cause))?;
        // Where overflow is checked, the encoder panics on times that are far apart.
        let done =
            catch_unwind(AssertUnwindSafe(|| compressor.compress_many(&points).and_then(|()| compressor.done())));
        done.map_err(|_| unsupported(&"the encoder gave up"))?.map_err(|cause| unsupported(&cause))?;
    } else {
        out.extend(points);
    }
    // The crate reports a later version for a file that uses its features, but the header is no longer for that.
    if bytes[MINOR_VERSION] >= 4 {
        set::<4>(&mut out, EXTENDED_COUNT, after.len());
        if after.is_empty() { set::<8>(&mut out, EXTENDED_START, 0) } else { mark_end::<8>(&mut out, EXTENDED_START) }
    }
    for record in after {
        if record.is("LASF_Spec", WAVEFORMS_ID) {
            mark_end::<8>(&mut out, WAVEFORMS_START);
        }
        out.extend(record.bytes);
    }
    Ok(out)
}

fn set<const N: usize>(out: &mut [u8], at: usize, value: usize) {
    out[at..at + N].copy_from_slice(&(value as u64).to_le_bytes()[..N]);
}

/// Notes in the header where the next part starts.
fn mark_end<const N: usize>(out: &mut [u8], at: usize) {
    set::<N>(out, at, out.len());
}

fn laszip_record(scheme: &LazVlr) -> Vec<u8> {
    let mut record = las::Vlr { user_id: LazVlr::USER_ID.into(), record_id: LazVlr::RECORD_ID, ..Default::default() };
    let mut bytes = Vec::new();
    scheme.write_to(&mut record.data).expect("writing to memory");
    record.into_raw(false).and_then(|raw| raw.write_to(&mut bytes)).expect("a short record");
    bytes
}
