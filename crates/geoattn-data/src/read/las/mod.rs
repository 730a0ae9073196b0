//! LAS and LAZ, through the `las` crate once the header's claims have been checked against the file's size.

mod extra_bytes;
mod laz;
mod record;
mod units;

use std::io::Cursor;

use las::{Header, PointData, PointDataBuilder, raw};

use super::columns::{Column, check_room};
use super::reader::{Contents, Reader};
use super::scalar::{MOST_PADDING, check_surplus, records, records_end, unsigned_at};
use crate::error::{Fault, Result, malformed};
use crate::load::FileEnds;
use crate::{Format, Place, limits};
pub(crate) use record::Record;
use record::{EVLR_HEADER, LENGTH_OFFSET, VLR_HEADER};

pub(super) const READER: Reader =
    Reader { extensions: &["las", "laz"], precheck: |ends, _| precheck(ends), read: |bytes, _| read(bytes) };

fn read(bytes: &[u8]) -> Result<Contents> {
    let (header, records) = read_records(bytes)?;
    let format = if header.point_format().is_compressed { Format::Laz } else { Format::Las };
    let points = PointDataBuilder::new().for_header(&header).build_from_bytes(records).map_err(bad_header)?;
    let mut columns = standard_columns(&points)?;
    if format == Format::Laz {
        check_bounds(&header, &columns)?;
    }
    let records = variable_records(bytes).unwrap_or_default();
    columns.extend(extra_bytes::columns(&records, &points)?);
    columns.extend(withheld(&points)?);
    Ok(Contents { format, columns, units: units::of(&records) })
}

/// The header, and the points' plain records. The file must have passed [`precheck`].
pub(crate) fn read_records(bytes: &[u8]) -> Result<(Header, Vec<u8>)> {
    let (header, start) = read_header(bytes)?;
    let records = match header.point_format() {
        // Writers differ on what an empty stream holds.
        format if header.number_of_points() == 0 && laz::is_empty(bytes, start, format) => Vec::new(),
        format if format.is_compressed => laz::decompress(bytes, start, &header)?,
        format => {
            let (count, size) = (header.number_of_points(), format.len().into());
            limits::memory(count, size)?;
            records(bytes, start, count, size)?.to_vec()
        }
    };
    Ok((header, records))
}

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

fn bad_header(error: las::Error) -> Fault {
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
fn read_header(bytes: &[u8]) -> Result<(Header, usize)> {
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

/// The standard fields, with x, y and z first. A point format has its fields whether or not they were measured, so
/// those that are zero throughout are left out.
fn standard_columns(points: &PointData) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    macro_rules! add {
        ($name:literal, $values:expr, $is_set:expr) => {
            if $is_set {
                limits::memory(points.len() as u64, size_of::<f64>())?;
                let mut values = Vec::with_capacity(points.len());
                values.extend($values.map(f64::from));
                columns.push(Column::new($name, values));
            }
        };
        ($name:literal, $values:expr) => {
            add!($name, $values, $values.any(|value| f64::from(value) != 0.0))
        };
    }
    let rgb = || points.rgb().into_iter().flatten();
    let has_color = rgb().any(|color| color != (0, 0, 0));
    add!("x", points.x(), true);
    add!("y", points.y(), true);
    add!("z", points.z(), true);
    add!("red", rgb().map(|color| color.0), has_color);
    add!("green", rgb().map(|color| color.1), has_color);
    add!("blue", rgb().map(|color| color.2), has_color);
    add!("intensity", points.intensity());
    add!("classification", points.classification());
    add!("return_number", points.return_number());
    add!("number_of_returns", points.number_of_returns());
    add!("scan_angle", points.scan_angle_degrees());
    add!("user_data", points.user_data());
    add!("point_source_id", points.point_source_id());
    add!("time", points.gps_time().into_iter().flatten());
    add!("nir", points.nir().into_iter().flatten());
    Ok(columns)
}

/// The flag for a point that counts as deleted, if any point has it.
fn withheld(points: &PointData) -> Result<Option<Column>> {
    let bit = if points.format().is_extended { 0x04 } else { 0x80 };
    let flags = || points.raw_bytes().chunks_exact(points.record_len()).map(|record| record[15] & bit != 0);
    limits::memory(points.len() as u64, size_of::<f64>())?;
    Ok(flags().any(|flag| flag).then(|| Column::new("withheld", flags().map(f64::from).collect())))
}

/// Refuses points far outside the header's box. LAZ has no checksum, and a damaged stream decodes to points that wander
/// off. Writers often leave the box a little stale, so it is first grown by its size on each side.
fn check_bounds(header: &Header, axes: &[Column]) -> Result<()> {
    let las::Bounds { min, max } = header.bounds();
    let ranges = [(min.x, max.x), (min.y, max.y), (min.z, max.z)];
    let margin = ranges.iter().map(|(low, high)| high - low).fold(0.0, f64::max);
    for (axis, (low, high)) in axes.iter().zip(ranges).filter(|(_, (low, high))| low < high) {
        if let Some(row) = axis.values.iter().position(|&value| value < low - margin || value > high + margin) {
            let (point, name, value) = (row + 1, &axis.name, axis.values[row]);
            return Err(malformed!(
                Place::Data,
                "point {point} has {name} = {value}, far outside the header's {low} to {high}: one of them is corrupt"
            ));
        }
    }
    Ok(())
}
