//! Point Cloud Library files. `pcd-rs` parses the header and inflates compressed data.

use std::borrow::Cow;

use pcd_rs::{DataKind, DynReader, Field, FieldDef, PcdMeta, ValueKind};

use super::columns::{COLOR, Column, check_room};
use super::scalar::{Endian, MOST_PADDING, Scalar, check_surplus, records, records_end, unsigned_at};
use super::text::{self, Rows};
use crate::error::{Fault, Result, malformed};
use crate::load::Ends;
use crate::{Format, Place, limits};

/// LZF's longest match copies 264 bytes for three.
const MAX_INFLATION: usize = 88;

/// What a field with a `COUNT` of 0 holds. Only the data can tell.
#[derive(Clone, Copy, PartialEq)]
enum ZeroCount {
    /// Nothing, as in the padding that converters from ROS write.
    Nothing,
    /// One value, as in files from early versions of PCL.
    OneValue,
}

/// The header's length.
fn header_len(bytes: &[u8]) -> Result<usize> {
    let is_last =
        |line: &[u8]| line.split(u8::is_ascii_whitespace).next().is_some_and(|key| key.eq_ignore_ascii_case(b"DATA"));
    text::header_len(bytes, is_last)
        .ok_or_else(|| malformed!(Place::Header, "no DATA line in ASCII: the file is cut short, or is not PCD"))
}

/// The words after `key` in a header.
fn entry<'a>(header: &'a str, key: &str) -> Option<Vec<&'a str>> {
    header.lines().find_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        words.next()?.eq_ignore_ascii_case(key).then(|| words.collect())
    })
}

/// The header without the fields whose `COUNT` is 0, if it has some of those and some others.
fn without_empty_fields(header: &str) -> Option<String> {
    let is_kept: Vec<_> = entry(header, "COUNT")?.iter().map(|count| count.parse() != Ok(0)).collect();
    let line = |line: &str| match ["FIELDS", "COLUMNS", "SIZE", "TYPE", "COUNT"]
        .iter()
        .find_map(|key| Some((key, entry(line, key)?)))
    {
        Some((key, words)) if words.len() == is_kept.len() => {
            let kept: Vec<_> =
                words.into_iter().zip(&is_kept).filter_map(|(word, &keeps)| keeps.then_some(word)).collect();
            format!("{key} {}\n", kept.join(" "))
        }
        _ => format!("{line}\n"),
    };
    (is_kept.contains(&true) && is_kept.contains(&false)).then(|| header.lines().map(line).collect())
}

/// The first result that `attempt` gives under a meaning of a `COUNT` of 0, or else its first error.
fn under_either_meaning<T>(bytes: &[u8], attempt: impl Fn(ZeroCount) -> Result<T>) -> Result<T> {
    if without_empty_fields(&text::decode(&bytes[..header_len(bytes)?])).is_none() {
        return attempt(ZeroCount::OneValue);
    }
    attempt(ZeroCount::Nothing).or_else(|fault| attempt(ZeroCount::OneValue).map_err(|_| fault))
}

/// How a file's rows form an image, and where the sensor was.
pub(crate) struct View {
    pub width: u64,
    pub height: u64,
    /// The seven numbers of `VIEWPOINT`, as they are written.
    pub viewpoint: Option<String>,
}

/// The view in the start of a file.
pub(crate) fn read_view(head: &[u8]) -> Result<View> {
    let (header, meta, _) = read_header(head, ZeroCount::OneValue)?;
    let viewpoint = entry(&header, "VIEWPOINT").map(|words| words.join(" "));
    Ok(View { width: meta.width, height: meta.height, viewpoint })
}

/// The header's text, what it says, and its length.
fn read_header(bytes: &[u8], zero: ZeroCount) -> Result<(Cow<'_, str>, PcdMeta, usize)> {
    let start = header_len(bytes)?;
    let mut header = text::decode(&bytes[..start]);
    // Old files have no version, which only the crate needs.
    if !header.lines().any(|line| line.trim_start().to_uppercase().starts_with("VERSION")) {
        header = format!("VERSION 0.7\n{header}").into();
    }
    // The crate gives such a field one value.
    if zero == ZeroCount::Nothing {
        header = without_empty_fields(&header).map_or(header, Cow::Owned);
    }
    let meta =
        PcdMeta::from_reader(header.as_bytes()).map_err(|error| malformed!(Place::Header, "{}", cause(error)))?;
    let (count, fields) = (meta.num_points, &meta.field_defs.fields);
    if count == 0 {
        return Err(Fault::Empty(0));
    }
    if meta.width.checked_mul(meta.height) != Some(count) {
        return Err(malformed!(
            Place::Header,
            "POINTS is {count}, but WIDTH x HEIGHT is {} x {}",
            meta.width,
            meta.height
        ));
    }
    if let Some(field) = fields.iter().find(|field| field.count > u32::MAX.into()) {
        return Err(malformed!(Place::Header, "a COUNT of {} is too large", field.count));
    }
    Ok((header, meta, start))
}

pub(super) fn glance(ends: &Ends) -> Result<()> {
    under_either_meaning(ends.head, |zero| check_sizes(ends, zero))
}

fn check_sizes(ends: &Ends, zero: ZeroCount) -> Result<()> {
    let (_, meta, start) = read_header(ends.head, zero)?;
    let (count, fields) = (meta.num_points, &meta.field_defs.fields);
    let (width, size) = (fields.iter().map(|field| field.count as usize).sum(), fields.iter().map(field_size).sum());
    limits::points(count)?;
    let (end, copies) = match meta.data {
        DataKind::Ascii => return text::check_rows(ends, start, count, width),
        DataKind::Binary => (records_end(ends.length, start, count, size)?, 0),
        // The crate holds the block as it is, inflated and transposed.
        DataKind::BinaryCompressed => {
            (compressed_end(ends, start, count, size)?, ends.length + 2 * count as usize * size)
        }
    };
    check_surplus(ends.length - end > MOST_PADDING, end, count)?;
    check_room(count, width, ends.length + copies)
}

/// The file must have passed [`glance`].
pub(super) fn read(bytes: &[u8]) -> Result<(Format, Vec<Column>)> {
    // The file may have passed under the other meaning.
    let ends = Ends { head: bytes, tail: bytes, length: bytes.len() };
    under_either_meaning(bytes, |zero| check_sizes(&ends, zero).and_then(|()| read_fields(bytes, zero)))
}

fn read_fields(bytes: &[u8], zero: ZeroCount) -> Result<(Format, Vec<Column>)> {
    let (header, meta, start) = read_header(bytes, zero)?;
    let (count, fields) = (meta.num_points, &meta.field_defs.fields);
    let mut columns: Vec<_> =
        fields.iter().map(|field| scalar(field).column(&field.name, field.count as usize)).collect();
    let size = fields.iter().map(field_size).sum();
    match meta.data {
        DataKind::Ascii => read_text(
            &text::decode(&bytes[start..]),
            text::decode(&bytes[..start]).lines().count(),
            &meta,
            &mut columns,
        )?,
        DataKind::Binary => {
            let records = records(bytes, start, count, size)?;
            let end = start + records.len();
            // PCL pads its files with zeros.
            let has_room = bytes.len() - end >= size || zero == ZeroCount::Nothing;
            let is_data = has_room && bytes[end..].trim_ascii().iter().any(|&byte| byte != 0);
            check_surplus(is_data, end, count)?;
            let mut offset = 0;
            for (field, column) in fields.iter().zip(&mut columns) {
                scalar(field).extend(column, records, size, offset, Endian::Little)?;
                offset += field_size(field);
            }
        }
        DataKind::BinaryCompressed => {
            for column in &mut columns {
                limits::reserve(&mut column.values, count as usize * column.width)?;
            }
            read_compressed(&header, &bytes[start..], fields, &mut columns)
                .map_err(|error| malformed!(Place::Data, "the compressed points are corrupt: {}", cause(error)))?;
        }
    }
    limits::memory(count, COLOR.len() * size_of::<f64>() * usize::from(fields.iter().any(is_packed_color)))?;
    let unpacked = fields
        .iter()
        .zip(columns)
        .flat_map(|(field, column)| if is_packed_color(field) { unpack_color(&column).into() } else { vec![column] });
    Ok((Format::Pcd, unpacked.collect()))
}

/// The crate's line numbers all point at the end of the header, so they are left out.
fn cause(error: pcd_rs::Error) -> String {
    match error {
        pcd_rs::Error::ParseError { desc, .. } => desc,
        other => format!("a value cannot be read: {other}"),
    }
}

/// Colour is four bytes in one field, which is often declared as a float.
fn is_packed_color(field: &FieldDef) -> bool {
    ["rgb", "rgba"].iter().any(|name| field.name.eq_ignore_ascii_case(name))
        && field.kind.byte_size() == 4
        && field.count == 1
}

fn unpack_color(packed: &Column) -> [Column; 3] {
    std::array::from_fn(|channel| {
        let values = packed.values.iter().map(|&bits| ((bits as i64 >> (16 - 8 * channel)) & 0xff) as f64);
        Column { values: values.collect(), ..Scalar::U8.column(COLOR[channel], 1) }
    })
}

fn scalar(field: &FieldDef) -> Scalar {
    match field.kind {
        _ if is_packed_color(field) => Scalar::U32,
        ValueKind::I8 => Scalar::I8,
        ValueKind::U8 => Scalar::U8,
        ValueKind::I16 => Scalar::I16,
        ValueKind::U16 => Scalar::U16,
        ValueKind::I32 => Scalar::I32,
        ValueKind::U32 => Scalar::U32,
        ValueKind::I64 => Scalar::I64,
        ValueKind::U64 => Scalar::U64,
        ValueKind::F32 => Scalar::F32,
        ValueKind::F64 => Scalar::F64,
    }
}

fn field_size(field: &FieldDef) -> usize {
    field.kind.byte_size() * field.count as usize
}

fn read_text(body: &str, header_lines: usize, meta: &PcdMeta, columns: &mut [Column]) -> Result<()> {
    let mut rows = Rows::new(body, header_lines);
    let (count, expected) = (meta.num_points, columns.iter().map(|column| column.width).sum::<usize>());
    for index in 0..count {
        let (mut values, place) = rows.row(index, count, "points")?;
        if values.len() != expected {
            let (point, found) = (index + 1, values.len());
            return Err(malformed!(place, "point {point} of {count} has {found} values, expected {expected}"));
        }
        for column in &mut *columns {
            limits::reserve(&mut column.values, column.width)?;
            column.values.extend(&values[..column.width]);
            values = &values[column.width..];
        }
    }
    let mut place = 0;
    for (field, column) in meta.field_defs.iter().zip(columns) {
        // Writers print a float colour either as that float or as the integer with the same bits.
        let is_integer =
            |value: &f64| value.is_nan() || (value.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(value));
        let has_exponent =
            |line: &str| line.split_whitespace().nth(place).is_some_and(|word| word.contains(['e', 'E']));
        if is_packed_color(field)
            && field.kind == ValueKind::F32
            && (body.lines().take(1).any(has_exponent) || !column.values.iter().all(is_integer))
        {
            column.values.iter_mut().for_each(|value| *value = (*value as f32).to_bits().into());
        }
        place += column.width;
    }
    rows.finish()
}

/// Checks the two sizes that open a compressed block, which the crate trusts.
fn compressed_end(ends: &Ends, start: usize, count: u64, size: usize) -> Result<usize> {
    let sizes = unsigned_at::<4>(ends.head, start).zip(unsigned_at::<4>(ends.head, start + 4));
    let Some((packed, plain)) = sizes.filter(|&(packed, _)| start + 8 + packed <= ends.length) else {
        return Err(malformed!(Place::Byte(ends.length), "the file ends inside its compressed points"));
    };
    if count.checked_mul(size as u64) != Some(plain as u64) || plain > packed * MAX_INFLATION {
        return Err(malformed!(
            Place::Byte(start),
            "a block of {packed} bytes, {plain} when inflated, cannot hold the declared {count} points of {size} bytes"
        ));
    }
    Ok(start + 8 + packed)
}

fn read_compressed(header: &str, body: &[u8], fields: &[FieldDef], columns: &mut [Column]) -> pcd_rs::Result<()> {
    for record in DynReader::from_reader(std::io::Read::chain(header.as_bytes(), body))? {
        for ((values, field), column) in record?.0.into_iter().zip(fields).zip(&mut *columns) {
            let out = &mut column.values;
            match values {
                Field::F32(values) if is_packed_color(field) => out.push(values[0].to_bits().into()),
                Field::I8(values) => out.extend(values.into_iter().map(f64::from)),
                Field::U8(values) => out.extend(values.into_iter().map(f64::from)),
                Field::I16(values) => out.extend(values.into_iter().map(f64::from)),
                Field::U16(values) => out.extend(values.into_iter().map(f64::from)),
                Field::I32(values) => out.extend(values.into_iter().map(f64::from)),
                Field::U32(values) => out.extend(values.into_iter().map(f64::from)),
                Field::I64(values) => out.extend(values.into_iter().map(|value| value as f64)),
                Field::U64(values) => out.extend(values.into_iter().map(|value| value as f64)),
                Field::F32(values) => out.extend(values.into_iter().map(f64::from)),
                Field::F64(values) => out.extend(values),
            }
        }
    }
    Ok(())
}
