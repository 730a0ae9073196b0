//! The vertices of PLY files, or whichever element has x, y and z.

mod header;

use super::columns::check_room;
use super::reader::{Contents, Reader};
use super::scalar::{Endian, MOST_PADDING, check_surplus, records, records_end};
use super::text::{self, Rows};
use crate::error::{Result, malformed};
use crate::load::{FileEnds, decode};
use crate::{Format, Place, limits};
use header::{Element, Encoding, Header};

pub(super) const READER: Reader =
    Reader { extensions: &["ply"], precheck: |ends, _| precheck(ends), read: |bytes, _| read(bytes) };

fn precheck(ends: &FileEnds) -> Result<()> {
    let Header { encoding, elements, points, length: start, .. } = Header::read(ends.head)?;
    let (count, width) = (elements[points].count, elements[points].properties.len());
    if encoding == Encoding::Ascii {
        return text::check_rows(ends, start, count, width);
    }
    limits::points(count)?;
    // The least that the elements can take, with every list empty.
    let mut end = start;
    for element in elements.iter().filter(|element| !element.properties.is_empty()) {
        let size = element.properties.iter().map(|property| property.length.unwrap_or(property.item).size()).sum();
        end = records_end(ends.length, end, element.count, size)?;
    }
    let has_lists = elements.iter().any(|element| element.count > 0 && element.has_lists());
    check_surplus(!has_lists && ends.length - end > MOST_PADDING, end, count)?;
    check_room(count, width, ends.length)
}

fn read(bytes: &[u8]) -> Result<Contents> {
    let Header { encoding, mut elements, length: start, lines, .. } = Header::read(bytes)?;
    elements.retain(|element| !element.properties.is_empty());
    match encoding {
        Encoding::Ascii => {
            let body = decode(&bytes[start..]);
            let mut rows = Rows::new(&body, lines);
            elements.iter_mut().try_for_each(|element| read_text(&mut rows, element))?;
            rows.finish()?;
        }
        Encoding::Binary(endian) => {
            let end = elements.iter_mut().try_fold(start, |at, element| read_binary(bytes, at, element, endian))?;
            if bytes[end..].trim_ascii().iter().any(|&byte| byte != 0) {
                return Err(malformed!(Place::Byte(end), "more data follows the last row that the header declares"));
            }
        }
    }
    let properties = elements.into_iter().flat_map(|element| element.properties);
    Ok(Contents::new(Format::Ply, properties.filter_map(|property| property.column).collect()))
}

fn read_text(rows: &mut Rows, element: &mut Element) -> Result<()> {
    let what = format!("{} rows", element.name);
    for index in 0..element.count {
        let (values, place) = rows.row(index, element.count, &what)?;
        let mut expected = 0_usize;
        for property in &mut element.properties {
            let value = values.get(expected).copied().unwrap_or_default();
            if let Some(column) = &mut property.column {
                limits::push(&mut column.values, value)?;
            }
            expected = expected.saturating_add(1).saturating_add(property.length.map_or(0, |_| value as usize));
        }
        if values.len() != expected {
            let (name, row, count, found) = (&element.name, index + 1, element.count, values.len());
            return Err(malformed!(place, "{name} {row} of {count} has {found} values, expected {expected}"));
        }
    }
    Ok(())
}

/// Reads the rows of an element from byte `at` on, and returns the offset after them.
fn read_binary(bytes: &[u8], mut at: usize, element: &mut Element, endian: Endian) -> Result<usize> {
    if !element.has_lists() {
        let size = element.properties.iter().map(|property| property.item.size()).sum();
        let records = records(bytes, at, element.count, size)?;
        let mut offset = 0;
        for property in &mut element.properties {
            if let Some(column) = &mut property.column {
                property.item.extend(column, records, size, offset, endian)?;
            }
            offset += property.item.size();
        }
        return Ok(at + records.len());
    }
    for index in 0..element.count {
        let mut take = |size: usize| {
            let field = bytes[at..].get(..size).ok_or_else(|| {
                let (name, count) = (&element.name, element.count);
                malformed!(Place::Byte(at), "the data ends after {index} of the {count} {name} rows that are declared")
            });
            field.inspect(|_| at += size)
        };
        for property in &mut element.properties {
            let items = match property.length {
                Some(length) => length.decode(take(length.size())?, endian) as usize,
                None => 1,
            };
            let field = take(items.saturating_mul(property.item.size()))?;
            if let Some(column) = &mut property.column {
                limits::push(&mut column.values, property.item.decode(field, endian))?;
            }
        }
    }
    Ok(at)
}
