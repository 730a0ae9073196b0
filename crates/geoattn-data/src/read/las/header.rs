//! The header of a LAS file and its variable-length records. Their claims are checked against the file's size.

use std::io::Cursor;

use las::{Header, raw};

use super::laz;
use super::record::{EVLR_HEADER, LENGTH_OFFSET, Record, VLR_HEADER};
use crate::error::{Fault, Result, malformed};
use crate::load::FileEnds;
use crate::read::columns::check_room;
use crate::read::scalar::{MOST_PADDING, check_surplus, records_end, unsigned_at};
use crate::{Place, limits};

/// The records before the points, and then those after them, of which the `las` crate gives only the first.
pub(crate) fn variable_records(bytes: &[u8]) -> Result<Vec<Record<'_>>> {
    let raw = raw::Header::read_from(bytes).map_err(bad_header)?;
    let waveforms = raw.start_of_waveform_data_packet_record.filter(|&at| at > 0 && raw.global_encoding & 2 != 0);
    let extended =
        raw.evlr.map(|evlr| (evlr.start_of_first_evlr, evlr.number_of_evlrs)).or(waveforms.map(|at| (at, 1)));
    let runs = [(raw.header_size.into(), raw.number_of_variable_length_records), extended.unwrap_or_default()];
    let mut found = Vec::new();
    for ((start, count), is_extended) in runs.into_iter().zip([false, true]) {
        let mut rest = bytes.get(start as usize..).unwrap_or_default();
        for _ in 0..count {
            let size = match is_extended {
                true => unsigned_at::<8>(rest, LENGTH_OFFSET).map(|length| length.saturating_add(EVLR_HEADER)),
                false => unsigned_at::<2>(rest, LENGTH_OFFSET).map(|length| length + VLR_HEADER),
            };
            let cut = || malformed!(Place::Byte(bytes.len()), "the file ends inside a variable-length record");
            found.push(Record { bytes: size.and_then(|size| rest.split_off(..size)).ok_or_else(cut)?, is_extended });
        }
    }
    Ok(found)
}

pub(super) fn bad_header(error: las::Error) -> Fault {
    malformed!(Place::Header, "cut short or not valid LAS: {error}")
}

/// What the start of a file says, without its variable-length records.
pub(crate) fn read_summary(head: &[u8]) -> Result<(raw::Header, Header)> {
    if !head.starts_with(b"LASF") {
        return Err(malformed!(Place::Header, "not a LAS file: it does not start with LASF"));
    }
    let raw = raw::Header::read_from(head).map_err(bad_header)?;
    let least = raw.version.header_size();
    if raw.header_size < least {
        return Err(malformed!(Place::Header, "it has {} bytes; LAS {} has {least}", raw.header_size, raw.version));
    }
    // The two highest bits mark compression. The crate overlooks the next two.
    if let format @ 11.. = raw.point_data_record_format & 0x3f {
        return Err(malformed!(Place::Header, "the point format is {format}; expected 0 to 10"));
    }
    if [raw.x_scale_factor, raw.y_scale_factor, raw.z_scale_factor].iter().any(|scale| !scale.is_normal()) {
        return Err(malformed!(Place::Header, "a scale factor is zero or not finite"));
    }
    // The crate multiplies the 64-bit count by the size of a point, even where the 32-bit one overrules it.
    limits::points(raw.large_file.map_or(0, |large| large.number_of_point_records))?;
    limits::points(raw.number_of_point_records.into())?;
    Ok((raw.clone(), Header::from_raw(raw).map_err(bad_header)?))
}

/// Where the points must end in a file of this `length`.
fn points_limit(raw: &raw::Header, length: usize) -> usize {
    let next = [raw.evlr.map(|evlr| evlr.start_of_first_evlr), raw.start_of_waveform_data_packet_record];
    next.into_iter().flatten().filter(|&at| at > 0).fold(length as u64, u64::min) as usize
}

pub(crate) fn precheck(ends: &FileEnds) -> Result<()> {
    let (raw, summary) = read_summary(ends.head)?;
    let (count, size) = (summary.number_of_points(), usize::from(raw.point_data_record_length));
    let start = raw.offset_to_point_data as usize;
    if !summary.point_format().is_compressed {
        let end = records_end(ends.length, start, count, size)?;
        check_surplus(points_limit(&raw, ends.length).saturating_sub(end) > MOST_PADDING, end, count)?;
    } else if ends.length > ends.head.len() {
        laz::precheck(ends, start)?;
    } else {
        // The chunks of a short file show sooner whether it has its points.
        return Ok(());
    }
    check_room(count, 3, ends.length + count as usize * size)
}

/// The header, and the offset of the first point.
pub(super) fn read_header(bytes: &[u8]) -> Result<(Header, usize)> {
    let (raw, summary) = read_summary(bytes)?;
    let (count, size) = (summary.number_of_points(), usize::from(raw.point_data_record_length));
    let start = raw.offset_to_point_data as usize;
    if !summary.point_format().is_compressed {
        let end = records_end(bytes.len(), start, count, size)?;
        let spare = bytes.get(end..points_limit(&raw, bytes.len())).unwrap_or_default();
        check_surplus(spare.len() >= size && spare.iter().any(|&byte| byte != 0), end, count)?;
    }
    if let Some(evlr) = raw.evlr {
        let at = usize::try_from(evlr.start_of_first_evlr).unwrap_or(usize::MAX);
        let record = bytes.get(at..).unwrap_or_default();
        if unsigned_at::<8>(record, LENGTH_OFFSET)
            .is_none_or(|length| length.saturating_add(EVLR_HEADER) > record.len())
        {
            return Err(malformed!(
                Place::Byte(bytes.len()),
                "the file ends before the records that follow its points"
            ));
        }
    }
    Ok((Header::new(Cursor::new(bytes)).map_err(bad_header)?, start))
}
