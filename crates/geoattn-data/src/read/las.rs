//! LAS and LAZ, through the `las` crate once the header's claims have been checked against the file's size.

use std::io::Cursor;

use las::{Header, PointData, PointDataBuilder, raw};

use super::columns::Column;
use super::scalar::{Endian, Scalar, records, unsigned_at};
use super::{laz, units};
use crate::error::{Fault, Result, malformed};
use crate::{Format, Place, Units};

/// Bytes before the payload of an extended variable-length record, and the offset of its length among them.
const EVLR_HEADER: usize = 60;
const EVLR_LENGTH: usize = 20;
const VLR_HEADER: usize = 54;

pub(super) fn read(bytes: &[u8]) -> Result<(Format, Vec<Column>)> {
    let (header, records) = read_records(bytes)?;
    let format = if header.point_format().is_compressed { Format::Laz } else { Format::Las };
    let points = PointDataBuilder::new().for_header(&header).build_from_bytes(records).map_err(bad_header)?;
    let mut columns = standard_columns(&points);
    if format == Format::Laz {
        check_bounds(&header, &columns)?;
    }
    columns.extend(extra_columns(&header, &points));
    Ok((format, columns))
}

/// The header, and the points' plain records.
pub(crate) fn read_records(bytes: &[u8]) -> Result<(Header, Vec<u8>)> {
    let (header, start) = read_header(bytes)?;
    let records = match header.point_format() {
        format if format.is_compressed => laz::decompress(bytes, start, &header)?,
        format => records(bytes, start, header.number_of_points(), format.len().into())?.to_vec(),
    };
    Ok((header, records))
}

/// A variable-length record, with its header.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub bytes: &'a [u8],
    pub is_extended: bool,
}

impl<'a> Record<'a> {
    pub fn is_of(&self, user: &str) -> bool {
        self.bytes[2..18].split(|&byte| byte == 0).next() == Some(user.as_bytes())
    }

    pub fn id(&self) -> u16 {
        u16::from_le_bytes([self.bytes[18], self.bytes[19]])
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[if self.is_extended { EVLR_HEADER } else { VLR_HEADER }..]
    }
}

/// Those before the points, and then those after. The `las` crate gives only the first of the latter.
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
                true => unsigned_at::<8>(rest, EVLR_LENGTH).map(|length| length.saturating_add(EVLR_HEADER)),
                false => unsigned_at::<2>(rest, EVLR_LENGTH).map(|length| length + VLR_HEADER),
            };
            let cut = || malformed!(Place::Byte(bytes.len()), "the file ends inside a variable-length record");
            found.push(Record { bytes: size.and_then(|size| rest.split_off(..size)).ok_or_else(cut)?, is_extended });
        }
    }
    Ok(found)
}

/// Those of the WKT or, without one that states them, of the GeoTIFF keys.
pub(super) fn units(bytes: &[u8]) -> Units {
    let records = variable_records(bytes).unwrap_or_default();
    let payload = |id| records.iter().find(|one| one.is_of("LASF_Projection") && one.id() == id).map(Record::payload);
    let from_keys = || units::of_geotiff(payload(34735)?, payload(34736).unwrap_or_default());
    payload(2112)
        .and_then(|wkt| units::of_wkt(&String::from_utf8_lossy(wkt)))
        .or_else(from_keys)
        .unwrap_or(Units::Unstated)
}

fn bad_header(error: las::Error) -> Fault {
    malformed!(Place::Header, "cut short or not valid LAS: {error}")
}

/// The header, and the offset of the first point.
pub(crate) fn read_header(bytes: &[u8]) -> Result<(Header, usize)> {
    if !bytes.starts_with(b"LASF") {
        return Err(malformed!(Place::Header, "not a LAS file: it does not start with LASF"));
    }
    let raw = raw::Header::read_from(bytes).map_err(bad_header)?;
    let summary = Header::from_raw(raw.clone()).map_err(bad_header)?;
    let (count, size) = (summary.number_of_points(), usize::from(raw.point_data_record_length));
    let start = raw.offset_to_point_data as usize;
    if !summary.point_format().is_compressed {
        let end = start + records(bytes, start, count, size)?.len();
        let next = [raw.evlr.map(|evlr| evlr.start_of_first_evlr), raw.start_of_waveform_data_packet_record];
        let limit = next.into_iter().flatten().filter(|&at| at > 0).fold(bytes.len() as u64, u64::min) as usize;
        let spare = bytes.get(end..limit).unwrap_or_default();
        if spare.len() >= size && spare.iter().any(|&byte| byte != 0) {
            return Err(malformed!(Place::Byte(end), "more data follows the {count} points that the header declares"));
        }
    } else if count > u64::MAX >> 17 {
        // The crate multiplies the count by a 16-bit record size.
        return Err(malformed!(Place::Header, "the declared {count} points cannot fit in {} bytes", bytes.len()));
    }
    if let Some(evlr) = raw.evlr {
        let at = usize::try_from(evlr.start_of_first_evlr).unwrap_or(usize::MAX);
        let record = bytes.get(at..).unwrap_or_default();
        if unsigned_at::<8>(record, EVLR_LENGTH).is_none_or(|length| length.saturating_add(EVLR_HEADER) > record.len())
        {
            return Err(malformed!(
                Place::Byte(bytes.len()),
                "the file ends before the records that follow its points"
            ));
        }
    }
    if [raw.x_scale_factor, raw.y_scale_factor, raw.z_scale_factor].iter().any(|scale| !scale.is_normal()) {
        return Err(malformed!(Place::Header, "a scale factor is zero or not finite"));
    }
    Ok((Header::new(Cursor::new(bytes)).map_err(bad_header)?, start))
}

fn column(name: &str, values: impl Iterator<Item = impl Into<f64>>) -> Column {
    Column::new(name, values.map(Into::into).collect())
}

/// x, y and z first. A point format has its fields whether or not they were measured, so all-zero ones are left out.
fn standard_columns(points: &PointData) -> Vec<Column> {
    let is_set = |column: &Column| column.values.iter().any(|&value| value != 0.0);
    let rgb = || points.rgb().into_iter().flatten();
    let color =
        [column("red", rgb().map(|c| c.0)), column("green", rgb().map(|c| c.1)), column("blue", rgb().map(|c| c.2))];
    let others = [
        column("intensity", points.intensity()),
        column("classification", points.classification()),
        column("return_number", points.return_number()),
        column("number_of_returns", points.number_of_returns()),
        column("scan_angle", points.scan_angle_degrees()),
        column("user_data", points.user_data()),
        column("point_source_id", points.point_source_id()),
        column("time", points.gps_time().into_iter().flatten()),
        column("nir", points.nir().into_iter().flatten()),
    ];
    let mut columns = vec![column("x", points.x()), column("y", points.y()), column("z", points.z())];
    if color.iter().any(is_set) {
        columns.extend(color);
    }
    columns.extend(others.into_iter().filter(is_set));
    columns
}

/// The fields of the "extra bytes" record, as far as it agrees with the size of a point.
fn extra_columns(header: &Header, points: &PointData) -> Vec<Column> {
    use Scalar::*;
    const TYPES: [Scalar; 10] = [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64];
    let described = header.all_vlrs().find(|vlr| vlr.user_id == "LASF_Spec" && vlr.record_id == 4);
    let mut offset = points.record_len() - usize::from(points.format().extra_bytes);
    let mut columns = Vec::new();
    for descriptor in described.into_iter().flat_map(|vlr| vlr.data.chunks_exact(192)) {
        let (code, options) = (usize::from(descriptor[2]), descriptor[3]);
        if code == 0 {
            // Opaque bytes, whose number takes the place of the options.
            offset += usize::from(options);
            continue;
        }
        let (scalar, width) = (TYPES[(code - 1) % 10], code.div_ceil(10));
        if width > 3 || offset + width * scalar.size() > points.record_len() {
            break;
        }
        let name = descriptor[4..36].split(|&byte| byte == 0).next().unwrap_or_default();
        let mut column = scalar.column(&String::from_utf8_lossy(name), width);
        scalar.extend(&mut column, points.raw_bytes(), points.record_len(), offset, Endian::Little);
        for (i, value) in column.values.iter_mut().enumerate() {
            let option = |bit: u8, at: usize| {
                (options & (1 << bit) != 0).then(|| F64.decode(&descriptor[at + 8 * (i % width)..], Endian::Little))
            };
            *value = *value * option(3, 112).unwrap_or(1.0) + option(4, 136).unwrap_or(0.0);
        }
        offset += width * scalar.size();
        columns.push(column);
    }
    columns
}

/// LAZ has no checksum, and a damaged stream decodes to points that wander off. The header's box is the only witness;
/// writers often leave it a little stale, so it is first grown by its own size on each side.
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
