//! Point Cloud Library files.

mod header;
mod lzf;

use super::columns::{COLOR, Column, check_room};
use super::reader::{Contents, Reader};
use super::scalar::{Endian, MOST_PADDING, Scalar, check_surplus, records, records_end, unsigned_at};
use super::text::{self, Rows};
use crate::error::{Result, malformed};
use crate::load::{FileEnds, decode};
use crate::{Format, Place, limits};
use header::{Encoding, Field};
pub(crate) use header::{Header, View};

pub(super) const READER: Reader = Reader {
    extensions: &["pcd"],
    precheck: |ends, _| under_either_meaning(ends.head, |header| check_sizes(ends, header)),
    read: |bytes, _| {
        // The file may have passed its first check under the other meaning.
        let ends = FileEnds { head: bytes, tail: bytes, length: bytes.len() };
        under_either_meaning(bytes, |header| check_sizes(&ends, header).and_then(|()| read(bytes, header)))
    },
};

/// The first result that `attempt` gives under a meaning of a `COUNT` of 0, or else its first error.
///
/// Such a field holds nothing in the padding that converters from ROS write, and one value in files from early versions
/// of PCL. Only the data can tell.
fn under_either_meaning<T>(bytes: &[u8], attempt: impl Fn(&Header) -> Result<T>) -> Result<T> {
    let header = Header::read(bytes)?;
    match header.without_zero_counts() {
        Some(reduced) => attempt(&reduced).or_else(|fault| attempt(&header).map_err(|_| fault)),
        None => attempt(&header),
    }
}

fn check_sizes(ends: &FileEnds, header: &Header) -> Result<()> {
    let (count, size, start) = (header.points, header.record_size(), header.length);
    let width = header.fields.iter().map(|field| field.width).sum();
    limits::points(count)?;
    let (end, inflated) = match header.encoding {
        Encoding::Ascii => return text::check_rows(ends, start, count, width),
        Encoding::Binary => (records_end(ends.length, start, count, size)?, 0),
        Encoding::Compressed => (compressed_end(ends.head, ends.length, header)?, count as usize * size),
    };
    check_surplus(ends.length - end > MOST_PADDING, end, count)?;
    check_room(count, width, ends.length + inflated)
}

/// Checks the two sizes that open the compressed block of a file of this `length`, and returns the block's end.
fn compressed_end(head: &[u8], length: usize, header: &Header) -> Result<usize> {
    let (count, size, start) = (header.points, header.record_size(), header.length);
    let sizes = unsigned_at::<4>(head, start).zip(unsigned_at::<4>(head, start + 4));
    let Some((packed, plain)) = sizes.filter(|&(packed, _)| start + 8 + packed <= length) else {
        return Err(malformed!(Place::Byte(length), "the file ends inside its compressed points"));
    };
    if count.checked_mul(size as u64) != Some(plain as u64) || plain > packed * lzf::MOST_INFLATION {
        return Err(malformed!(
            Place::Byte(start),
            "a block of {packed} bytes, {plain} when inflated, cannot hold the declared {count} points of {size} bytes"
        ));
    }
    Ok(start + 8 + packed)
}

fn read(bytes: &[u8], header: &Header) -> Result<Contents> {
    let (count, size, start, fields) = (header.points, header.record_size(), header.length, &header.fields);
    let mut columns: Vec<_> = fields.iter().map(|field| field.read_as().column(&field.name, field.width)).collect();
    let mut offset = 0;
    match header.encoding {
        Encoding::Ascii => read_text(&decode(&bytes[start..]), header, &mut columns)?,
        Encoding::Binary => {
            let records = records(bytes, start, count, size)?;
            let end = start + records.len();
            // PCL pads its files with zeros.
            let has_room = bytes.len() - end >= size || header.has_dropped_fields;
            let is_data = has_room && bytes[end..].trim_ascii().iter().any(|&byte| byte != 0);
            check_surplus(is_data, end, count)?;
            for (field, column) in fields.iter().zip(&mut columns) {
                field.read_as().extend(column, records, size, offset, Endian::Little)?;
                offset += field.size();
            }
        }
        Encoding::Compressed => {
            let packed = &bytes[start + 8..compressed_end(bytes, bytes.len(), header)?];
            let plain = lzf::inflate(packed, count as usize * size)
                .ok_or_else(|| malformed!(Place::Data, "the compressed points are corrupt"))?;
            // The block holds all values of one field, and then those of the next.
            for (field, column) in fields.iter().zip(&mut columns) {
                let values = &plain[offset..][..count as usize * field.size()];
                field.read_as().extend(column, values, field.size(), 0, Endian::Little)?;
                offset += values.len();
            }
        }
    }
    limits::memory(count, COLOR.len() * size_of::<f64>() * usize::from(fields.iter().any(Field::is_packed_color)))?;
    let unpacked = fields
        .iter()
        .zip(columns)
        .flat_map(|(field, column)| if field.is_packed_color() { unpack_color(&column).into() } else { vec![column] });
    Ok(Contents::new(Format::Pcd, unpacked.collect()))
}

fn unpack_color(packed: &Column) -> [Column; 3] {
    std::array::from_fn(|channel| {
        let values = packed.values.iter().map(|&bits| ((bits as i64 >> (16 - 8 * channel)) & 0xff) as f64);
        Column { values: values.collect(), ..Scalar::U8.column(COLOR[channel], 1) }
    })
}

fn read_text(body: &str, header: &Header, columns: &mut [Column]) -> Result<()> {
    let mut rows = Rows::new(body, header.lines);
    let (count, expected) = (header.points, columns.iter().map(|column| column.width).sum::<usize>());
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
    for (field, column) in header.fields.iter().zip(columns) {
        // Writers print a float colour either as that float or as the integer with the same bits.
        let is_integer =
            |value: &f64| value.is_nan() || (value.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(value));
        let has_exponent =
            |line: &str| line.split_whitespace().nth(place).is_some_and(|word| word.contains(['e', 'E']));
        if field.is_packed_color()
            && field.declared == Scalar::F32
            && (body.lines().take(1).any(has_exponent) || !column.values.iter().all(is_integer))
        {
            column.values.iter_mut().for_each(|value| *value = (*value as f32).to_bits().into());
        }
        place += column.width;
    }
    rows.finish()
}
