//! OFF meshes.

use glam::DVec3;

use super::columns::{AXES, COLOR, Column, NORMAL};
use super::reader::{Contents, Reader};
use super::text::{self, Rows};
use crate::error::{Fault, Result, excerpt, malformed};
use crate::load::{FileEnds, decode};
use crate::{Format, Place, limits};

pub(super) const READER: Reader = Reader {
    extensions: &["off"],
    precheck: |ends, _| precheck(ends),
    read: |bytes, _| Ok(Contents::new(Format::Off, parse(bytes, |_, _, _| Ok(()))?)),
};

pub(crate) fn precheck(ends: &FileEnds) -> Result<()> {
    ends.check_text()?;
    let (columns, vertices, _) = read_header(&mut Rows::new(&decode(ends.head), 0))?;
    text::check_rows(ends, 0, vertices, columns.len())
}

/// The corners of each triangle. A larger face is a fan from its first corner.
pub(crate) fn triangles(bytes: &[u8]) -> Result<Vec<[DVec3; 3]>> {
    let mut triangles = Vec::new();
    let face = |columns: &[Column], indices: &[f64], place: Place| {
        let vertices = columns[0].values.len();
        let corner = |&index: &f64| {
            let exists = index.fract() == 0.0 && (0.0..vertices as f64).contains(&index);
            let found = exists.then(|| DVec3::from([0, 1, 2].map(|axis| columns[axis].values[index as usize])));
            found.ok_or_else(|| malformed!(place, "a face has the corner {index}; expected one below {vertices}"))
        };
        let corners = indices.iter().map(corner).collect::<Result<Vec<_>, _>>()?;
        limits::reserve(&mut triangles, corners.len())?;
        triangles.extend(corners[1..].windows(2).map(|pair| [corners[0], pair[0], pair[1]]));
        Ok(())
    };
    parse(bytes, face)?;
    Ok(triangles)
}

/// The empty columns of the vertices, and the numbers of vertices and faces.
fn read_header(rows: &mut Rows) -> Result<(Vec<Column>, u64, u64)> {
    let first = rows.next_line().ok_or(Fault::Empty(0))?.to_ascii_uppercase();
    // The keyword is optional, and ModelNet glues the counts to it: `OFF700 664 0`.
    let (prefix, counts) = first.split_once("OFF").unwrap_or(("", &first));
    if !matches!(prefix.trim_start_matches("ST"), "" | "C" | "N" | "CN" | "NC") || counts.contains("BINARY") {
        return Err(malformed!(rows.place(), "expected OFF, COFF, NOFF or CNOFF as text, found {}", excerpt(&first)));
    }
    let counts = if counts.is_empty() { rows.next_line().unwrap_or_default() } else { counts };
    let parsed: Result<Vec<u64>, _> = counts.split_whitespace().map(str::parse).collect();
    let Ok(&[vertices, faces] | &[vertices, faces, _]) = parsed.as_deref() else {
        let found = excerpt(counts);
        return Err(malformed!(rows.place(), "expected the numbers of vertices, faces and edges, found {found}"));
    };
    let groups = [(AXES, true), (NORMAL, prefix.contains('N')), (COLOR, prefix.contains('C'))];
    let names = groups.into_iter().filter(|&(_, present)| present).flat_map(|(names, _)| names);
    Ok((names.map(|name| Column::new(name, Vec::new())).collect(), vertices, faces))
}

/// Reads the vertices' columns, and calls `face` with those and each face's indices.
fn parse(bytes: &[u8], mut face: impl FnMut(&[Column], &[f64], Place) -> Result<()>) -> Result<Vec<Column>> {
    let text = decode(bytes);
    let mut rows = Rows::new(&text, 0);
    let (mut columns, vertices, faces) = read_header(&mut rows)?;
    let mut width = None;
    for index in 0..vertices {
        let (values, place) = rows.row(index, vertices, "vertices")?;
        // Alpha and texture coordinates may follow. A change of width is a face read as a vertex.
        let expected = *width.get_or_insert(values.len().max(columns.len()));
        if values.len() != expected {
            let (found, vertex) = (values.len(), index + 1);
            return Err(malformed!(place, "vertex {vertex} of {vertices} has {found} values, expected {expected}"));
        }
        columns.iter_mut().zip(values).try_for_each(|(column, &value)| limits::push(&mut column.values, value))?;
    }
    for index in 0..faces {
        let (values, place) = rows.row(index, faces, "faces")?;
        if values[0].fract() != 0.0 || !(1.0..values.len() as f64).contains(&values[0]) {
            return Err(malformed!(place, "expected a face: a number of corners, then as many indices"));
        }
        face(&columns, &values[1..=values[0] as usize], place)?;
    }
    rows.finish()?;
    Ok(columns)
}
