//! The vertices of PLY files, or whichever element has x, y and z.
//!
//! `ply-rs-bw` parses the header. The body is read here, straight into columns, since the crate rejects `nan`.

use ply_rs_bw::parser::Parser;
use ply_rs_bw::ply::{DefaultElement, ElementDef, Encoding, Header, PropertyType, ScalarType};

use super::columns::{AXES, Column, check_room, find_axis};
use super::scalar::{Endian, MOST_PADDING, Scalar, check_surplus, records, records_end};
use super::text::{self, Rows};
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};
use crate::load::Ends;
use crate::names::canonical;
use crate::{Format, Place, limits};

const VERTEX: &str = "vertex";

/// An element's property: one value, or a list whose length comes first.
struct Property {
    length: Option<Scalar>,
    item: Scalar,
    /// Where the values go, for the scalar properties of the points.
    column: Option<Column>,
}

/// A file's header, ready for its rows.
struct Layout {
    encoding: Encoding,
    /// Those that have properties.
    elements: Vec<(ElementDef, Vec<Property>)>,
    /// The name of the element that holds the points.
    points: String,
    /// The header's length in bytes, and in lines.
    start: usize,
    lines: usize,
}

fn layout(bytes: &[u8]) -> Result<Layout> {
    let start = text::header_len(bytes, |line| line == b"end_header").ok_or_else(|| {
        malformed!(Place::Header, "no end_header line in ASCII: the file is cut short, or is not PLY")
    })?;
    let text = text::decode(&bytes[..start]);
    let (header, names) = read_header(&text)?;
    let mut elements: Vec<_> =
        header.elements.values().map(|element| (element.clone(), properties(element, &names))).collect();
    let points = element_of_points(&elements)?;
    for (_, properties) in elements.iter_mut().filter(|(element, _)| element.name != points) {
        properties.iter_mut().for_each(|property| property.column = None);
    }
    elements.retain(|(_, properties)| !properties.is_empty());
    Ok(Layout { encoding: header.encoding, elements, points, start, lines: text.lines().count() })
}

/// The name of `vertex` if that has rows, and else of the one element that has x, y and z. A camera has them too.
fn element_of_points(elements: &[(ElementDef, Vec<Property>)]) -> Result<String> {
    let has_axes = |properties: &[Property]| {
        let names = properties.iter().filter_map(|property| property.column.as_ref());
        let names: Vec<_> = names.map(|column| canonical(&column.name)).collect();
        AXES.iter().all(|axis| find_axis(&names, axis).is_some())
    };
    let vertex = elements.iter().find(|(element, _)| element.name == VERTEX);
    let mut fitting: Vec<_> =
        elements.iter().filter(|(_, properties)| has_axes(properties)).map(|found| &found.0).collect();
    fitting.retain(|element| !element.name.to_lowercase().starts_with("camera"));
    if fitting.iter().any(|element| element.count > 0) {
        fitting.retain(|element| element.count > 0);
    }
    match (vertex, &fitting[..]) {
        (Some((vertex, _)), _) if vertex.count > 0 => Ok(VERTEX.into()),
        (Some(_), []) => Err(Fault::Empty(0)),
        (None, []) => Err(malformed!(Place::Header, "no element is called {VERTEX}, or has x, y and z")),
        (_, [first, second, ..]) if first.count > 0 => {
            let (first, second) = (excerpt(&first.name), excerpt(&second.name));
            Err(ambiguous!(
                Place::Header,
                "both {first} and {second} have x, y and z; call the points' element {VERTEX}"
            ))
        }
        (_, [only, ..]) => Ok(only.name.clone()),
    }
}

pub(super) fn glance(ends: &Ends) -> Result<()> {
    let Layout { encoding, elements, points, start, .. } = layout(ends.head)?;
    let vertices = elements.iter().find(|(element, _)| element.name == points);
    let (count, width) = vertices.map_or((0, 0), |(element, properties)| (element.count as u64, properties.len()));
    if encoding == Encoding::Ascii {
        return text::check_rows(ends, start, count, width);
    }
    limits::points(count)?;
    // The least that it can take, with every list empty.
    let mut end = start;
    for (element, properties) in &elements {
        let size = properties.iter().map(|property| property.length.unwrap_or(property.item).size()).sum();
        end = records_end(ends.length, end, element.count as u64, size)?;
    }
    let has_lists = elements
        .iter()
        .any(|(element, properties)| element.count > 0 && properties.iter().any(|property| property.length.is_some()));
    check_surplus(!has_lists && ends.length - end > MOST_PADDING, end, count)?;
    check_room(count, width, ends.length)
}

pub(super) fn read(bytes: &[u8]) -> Result<(Format, Vec<Column>)> {
    let Layout { encoding, mut elements, start, lines, .. } = layout(bytes)?;
    if encoding == Encoding::Ascii {
        let body = text::decode(&bytes[start..]);
        let mut rows = Rows::new(&body, lines);
        for (element, properties) in &mut elements {
            read_text(&mut rows, element, properties)?;
        }
        rows.finish()?;
    } else {
        let endian = if encoding == Encoding::BinaryBigEndian { Endian::Big } else { Endian::Little };
        let mut at = start;
        for (element, properties) in &mut elements {
            at = read_binary(bytes, at, element, properties, endian)?;
        }
        if bytes[at..].trim_ascii().iter().any(|&byte| byte != 0) {
            return Err(malformed!(Place::Byte(at), "more data follows the last row that the header declares"));
        }
    }
    let properties = elements.into_iter().flat_map(|(_, properties)| properties);
    Ok((Format::Ply, properties.filter_map(|property| property.column).collect()))
}

/// The header, in which property `_i` stands for the `i`th of the names: the crate's grammar would refuse real ones
/// such as CloudCompare's `scalar_Dip_(degrees)`, and would merge those that repeat.
fn read_header(text: &str) -> Result<(Header, Vec<&str>)> {
    let (mut plain, mut names, mut sources) = (String::new(), Vec::new(), Vec::new());
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            [] => continue,
            [first, ..] if first.starts_with('#') => continue,
            ["property", .., name] => {
                plain += &format!("{} _{}\n", words[..words.len() - 1].join(" "), names.len());
                names.push(name);
            }
            _ => plain += &(words.join(" ") + "\n"),
        }
        sources.push((index + 1, line));
    }
    let header = Parser::<DefaultElement>::new().read_ply_header(&mut plain.as_bytes()).map_err(|error| match error
        .line()
        .and_then(|line| sources.get(line.checked_sub(1)?))
    {
        Some(&(number, line)) => malformed!(Place::Line(number), "{} is not valid here in a PLY header", excerpt(line)),
        None => malformed!(Place::Header, "{error}"),
    })?;
    Ok((header, names))
}

fn properties(element: &ElementDef, names: &[&str]) -> Vec<Property> {
    let scalar = |kind: &ScalarType| match kind {
        ScalarType::Char => Scalar::I8,
        ScalarType::UChar => Scalar::U8,
        ScalarType::Short => Scalar::I16,
        ScalarType::UShort => Scalar::U16,
        ScalarType::Int => Scalar::I32,
        ScalarType::UInt => Scalar::U32,
        ScalarType::Float => Scalar::F32,
        ScalarType::Double => Scalar::F64,
    };
    let properties = element.properties.values().map(|property| match &property.data_type {
        PropertyType::List(length, item) => Property { length: Some(scalar(length)), item: scalar(item), column: None },
        PropertyType::Scalar(item) => {
            let name = property.name[1..].parse().ok().and_then(|index: usize| names.get(index));
            let column = name.map(|name| scalar(item).column(name, 1));
            Property { length: None, item: scalar(item), column }
        }
    });
    properties.collect()
}

fn read_text(rows: &mut Rows, element: &ElementDef, properties: &mut [Property]) -> Result<()> {
    let what = format!("{} rows", element.name);
    for index in 0..element.count {
        let (values, place) = rows.row(index as u64, element.count as u64, &what)?;
        let mut expected = 0_usize;
        for property in &mut *properties {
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

/// Returns the offset after the element.
fn read_binary(
    bytes: &[u8],
    mut at: usize,
    element: &ElementDef,
    properties: &mut [Property],
    endian: Endian,
) -> Result<usize> {
    if properties.iter().all(|property| property.length.is_none()) {
        let size = properties.iter().map(|property| property.item.size()).sum();
        let records = records(bytes, at, element.count as u64, size)?;
        let mut offset = 0;
        for property in properties {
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
        for property in &mut *properties {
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
