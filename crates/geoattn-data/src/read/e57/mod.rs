//! ASTM E57, through the `e57` crate. All of a file's scans become one cloud, in the file's frame.

mod scan;

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use e57::E57Reader;

use super::columns::{AXES, Column, check_room};
use super::reader::{Contents, Reader};
use super::scalar::unsigned_at;
use crate::error::{Fault, Result, malformed};
use crate::load::FileEnds;
use crate::{Format, Place, Units, limits};
use scan::Scan;

pub(super) const READER: Reader = Reader {
    extensions: &["e57"],
    precheck: |ends, _| precheck(ends),
    read: |bytes, _| {
        catch_unwind(AssertUnwindSafe(|| read(bytes))).unwrap_or_else(|_| Err(corrupt("the decoder gave up")))
    },
};

/// The offset of the file's length in its header.
const LENGTH: usize = 16;

/// The most levels of XML. Real files nest under ten deep, and the parser recurses.
const DEEPEST: usize = 64;

/// The most fields of a point, in one scan or in all together.
const MOST_FIELDS: u64 = 256;

fn corrupt(cause: impl std::fmt::Display) -> Fault {
    malformed!(Place::Data, "not valid E57: {cause}")
}

fn precheck(ends: &FileEnds) -> Result<()> {
    if !ends.head.starts_with(b"ASTM-E57") {
        return Err(malformed!(Place::Header, "not an E57 file: it does not start with ASTM-E57"));
    }
    match unsigned_at::<8>(ends.head, LENGTH) {
        Some(declared) if declared <= ends.length => Ok(()),
        _ => Err(malformed!(Place::Byte(ends.length), "the file is shorter than its header declares")),
    }
}

/// Refuses XML that is nested too deeply to parse. Comments, CDATA and quoted values hold no tags.
fn check_depth(xml: &str) -> Result<()> {
    let (mut depth, mut rest) = (0_usize, xml);
    while let Some((_, tag)) = rest.split_once('<') {
        let closer =
            [("![CDATA[", "]]>"), ("!--", "-->"), ("?", "?>")].into_iter().find(|(opener, _)| tag.starts_with(opener));
        if let Some((opener, closer)) = closer {
            rest = tag[opener.len()..].split_once(closer).map_or("", |(_, after)| after);
            continue;
        }
        let mut quote = None;
        let end = tag.find(|c| {
            if quote == Some(c) || (quote.is_none() && ['"', '\''].contains(&c)) {
                quote = quote.xor(Some(c));
            }
            quote.is_none() && c == '>'
        });
        let (tag, after) = tag.split_at(end.unwrap_or(tag.len()));
        depth = if tag.starts_with('/') { depth.saturating_sub(1) } else { depth + usize::from(!tag.ends_with('/')) };
        limits::at_most(depth as u64, DEEPEST as u64, "levels of XML")?;
        rest = after;
    }
    Ok(())
}

fn read(bytes: &[u8]) -> Result<Contents> {
    check_depth(&String::from_utf8_lossy(&E57Reader::raw_xml(Cursor::new(bytes)).map_err(corrupt)?))?;
    let mut file = E57Reader::new(Cursor::new(bytes)).map_err(corrupt)?;
    let described = file.pointclouds();
    let (mut scans, mut names) = (Vec::new(), AXES.map(String::from).to_vec());
    for (number, description) in described.iter().enumerate().filter(|(_, description)| description.records > 0) {
        limits::at_most(description.prototype.len() as u64, MOST_FIELDS, "fields")?;
        limits::points(description.records)?;
        let scan = Scan::new(description, (described.len() > 1).then_some(number))?;
        for name in scan.names() {
            names.extend((!names.contains(&name)).then_some(name));
        }
        limits::at_most(names.len() as u64, MOST_FIELDS, "fields")?;
        scans.push((description, scan));
    }
    let count: u64 = described.iter().map(|description| description.records).sum();
    let least_bits: f64 = scans.iter().map(|(description, scan)| description.records as f64 * scan.bits() as f64).sum();
    if least_bits > 8.0 * bytes.len() as f64 {
        return Err(malformed!(
            Place::Byte(bytes.len()),
            "the file is too short for the {count} points that it declares"
        ));
    }
    check_room(count, names.len() + AXES.len(), 0)?;

    let mut columns = Vec::from_iter(names.iter().map(|name| Column::new(name, Vec::new())));
    columns.iter_mut().try_for_each(|column| limits::reserve(&mut column.values, count as usize))?;
    for (description, scan) in scans {
        let places = Vec::from_iter(scan.names().flat_map(|name| names.iter().position(|known| *known == name)));
        let (mut stored, mut row) = (Vec::new(), Vec::new());
        for record in file.pointcloud_raw(description).map_err(corrupt)? {
            stored.clear();
            for (value, field) in record.map_err(corrupt)?.iter().zip(&description.prototype) {
                stored.push(value.to_f64(&field.data_type).map_err(corrupt)?);
            }
            scan.convert(&stored, &mut row);
            places.iter().zip(&row).for_each(|(&place, &value)| columns[place].values.push(value));
        }
        // What this scan lacks and another has is missing.
        let done = columns[0].values.len();
        columns.iter_mut().for_each(|column| column.values.resize(done, f64::NAN));
    }
    Ok(Contents { format: Format::E57, columns, units: Units::Metres([1.0; 2]) })
}
