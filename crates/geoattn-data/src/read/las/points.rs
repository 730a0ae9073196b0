//! The columns of a LAS file's points, or of some of them.

use las::{Header, PointData, PointDataBuilder};
use laz::DecompressionSelection as Layers;

use super::extra_bytes::{self, ExtraField};
use super::file::{LasFile, in_parallel};
use super::header::bad_header;
use super::record::Record;
use super::standard::{FIELDS, StandardField, WITHHELD};
use crate::error::{Result, malformed};
use crate::names::claim;
use crate::read::columns::{AXES, COLOR, Column};
use crate::read::selection::{Rectangle, Selection};
use crate::{Place, limits};

/// The fields that are read beside the position.
struct Fields<'a> {
    standard: Vec<&'static StandardField>,
    extra: Vec<ExtraField<'a>>,
}

impl<'a> Fields<'a> {
    /// The fields that could become one of the `attributes`. Where one of those is no standard field, that is all of them,
    /// as an extra field's name depends on the others.
    fn new(records: &[Record<'a>], header: &Header, attributes: Option<&[String]>) -> Self {
        let mut standard = Vec::from_iter(const { &FIELDS }.iter().chain([&WITHHELD]));
        let mut extra = extra_bytes::fields(records, header.point_format());
        extra.retain(|field| !field.descriptor.is_opaque());
        let is_standard = |name: &String| standard.iter().any(|field| field.attribute == name);
        if let Some(names) = attributes.filter(|names| names.iter().all(is_standard)) {
            let is_wanted = |attribute: &str| names.iter().any(|name| name == attribute);
            standard.retain(|field| is_wanted(field.attribute));
            extra.retain(|field| {
                let name = field.descriptor.name();
                let common = claim(&name).map_or(name.to_lowercase(), |claim| claim.common.into());
                is_wanted(if COLOR.contains(&&common[..]) { "color" } else { &common })
            });
        }
        Self { standard, extra }
    }

    fn layers(&self) -> Layers {
        let extra = if self.extra.is_empty() { 0 } else { Layers::ALL & !(Layers::ALL_EXTRA_BYTES - 1) };
        Layers(self.standard.iter().fold(Layers::Z | extra, |layers, field| layers | field.layer))
    }

    /// The axes, the standard fields and the extra ones. A standard field that is zero throughout has no values.
    fn columns(&self, points: &PointData) -> Result<Vec<Column>> {
        limits::memory(points.len() as u64, size_of::<f64>() * (AXES.len() + self.standard.len()))?;
        let axes = [points.x().collect(), points.y().collect(), points.z().collect()];
        let axes = AXES.into_iter().zip(axes).map(|(name, values)| Column::new(name, values));
        let standard = self.standard.iter().map(|field| Column::new(field.name, (field.values)(points)));
        axes.chain(standard).map(Ok).chain(self.extra.iter().map(|field| field.column(points))).collect()
    }
}

/// The columns that the `selection` asks for, with x, y and z first. A point format has its fields whether or not they
/// were measured, so those that are zero throughout are left out.
pub(super) fn columns(file: &LasFile, records: &[Record], selection: Selection) -> Result<Vec<Column>> {
    let Selection { attributes, area, block_bounds } = selection;
    let (header, fields) = (&file.header, Fields::new(records, &file.header, attributes));
    let parse = |records| PointDataBuilder::new().for_header(header).build_from_bytes(records).map_err(bad_header);
    let known = block_bounds.as_deref().filter(|bounds| bounds.len() == file.blocks.len()).zip(area);
    let is_needed = |at: &usize| known.is_none_or(|(bounds, area)| area.touches(bounds[*at]));
    let needed = Vec::from_iter((0..file.blocks.len()).filter(is_needed));

    let decode = |&at: &usize| {
        let mut points = parse(file.records(&file.blocks[at], fields.layers())?)?;
        if file.scheme.is_some() {
            check_bounds(header, &points, file.blocks[at].points.start)?;
        }
        let places = || points.x().zip(points.y()).map(<[f64; 2]>::from);
        let bounds = Rectangle::around(places());
        if let Some(area) = area {
            let records = points.raw_bytes().chunks_exact(points.record_len()).zip(places());
            points = parse(
                records.filter(|(_, place)| area.contains(*place)).flat_map(|(record, _)| record).copied().collect(),
            )?;
        }
        Ok((bounds, fields.columns(&points)?))
    };
    let (mut all, mut found_bounds) = (fields.columns(&parse(Vec::new())?)?, Vec::new());
    let expected = if area.is_some() { 0 } else { file.point_count() };
    in_parallel(&needed, decode, |(bounds, columns)| {
        found_bounds.push(bounds);
        let before = all[0].values.len();
        for (column, part) in all.iter_mut().zip(columns).filter(|(_, part)| !part.values.is_empty()) {
            let end = (before * column.width + part.values.len()).max(expected * column.width);
            let more = end - column.values.len();
            limits::reserve(&mut column.values, more)?;
            column.values.resize(before * column.width, 0.0);
            column.values.extend(part.values);
        }
        Ok(())
    })?;
    if let Some(bounds) = block_bounds.filter(|_| needed.len() == file.blocks.len()) {
        *bounds = found_bounds;
    }
    completed(all, fields.standard.len())
}

/// Drops the `standard` columns that never had a value, fills the others up with zeros, and puts `withheld` last.
fn completed(mut axes: Vec<Column>, standard: usize) -> Result<Vec<Column>> {
    let extra = axes.split_off(AXES.len() + standard);
    let (mut standard, count) = (axes.split_off(AXES.len()), axes[0].values.len());
    let is_color = |column: &Column| COLOR.contains(&&column.name[..]);
    let has_color = standard.iter().any(|column| is_color(column) && !column.values.is_empty());
    standard.retain(|column| !column.values.is_empty() || (has_color && is_color(column)));
    for column in &mut standard {
        let more = count - column.values.len();
        limits::reserve(&mut column.values, more)?;
        column.values.resize(count, 0.0);
    }
    let withheld = standard.pop_if(|column| column.name == WITHHELD.name);
    Ok(axes.into_iter().chain(standard).chain(extra).chain(withheld).collect())
}

/// Refuses `points` far outside the header's box. LAZ has no checksum, and a damaged stream decodes to points that wander
/// off. Writers often leave the box a little stale, so it is first grown by its size on each side.
fn check_bounds(header: &Header, points: &PointData, first_row: usize) -> Result<()> {
    let las::Bounds { min, max } = header.bounds();
    let ranges = [(min.x, max.x), (min.y, max.y), (min.z, max.z)];
    let margin = ranges.iter().map(|(low, high)| high - low).fold(0.0, f64::max);
    for (row, ((x, y), z)) in points.x().zip(points.y()).zip(points.z()).enumerate() {
        for ((name, value), (low, high)) in AXES.into_iter().zip([x, y, z]).zip(ranges) {
            if low < high && (value < low - margin || value > high + margin) {
                let point = first_row + row + 1;
                return Err(malformed!(
                    Place::Data,
                    "point {point} has {name} = {value}, far outside the header's {low} to {high}: one of them is corrupt"
                ));
            }
        }
    }
    Ok(())
}
