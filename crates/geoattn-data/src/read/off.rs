//! OFF meshes.

use glam::DVec3;

use super::columns::{AXES, COLOR, Column, NORMAL};
use super::text::{self, Rows};
use crate::Format;
use crate::error::{Fault, Result, excerpt, malformed};

pub(super) fn read(bytes: &[u8]) -> Result<(Format, Vec<Column>)> {
    Ok((Format::Off, parse(bytes, |_, _| Ok(()))?))
}

/// The corners of each triangle. A larger face is a fan from its first corner.
pub(crate) fn triangles(bytes: &[u8]) -> Result<Vec<[DVec3; 3]>> {
    let mut triangles = Vec::new();
    let face = |columns: &[Column], indices: &[f64]| {
        let corner = |&index: &f64| {
            let exists = index.fract() == 0.0 && (0.0..columns[0].values.len() as f64).contains(&index);
            exists.then(|| DVec3::from([0, 1, 2].map(|axis| columns[axis].values[index as usize]))).ok_or(index)
        };
        let corners = indices.iter().map(corner).collect::<Result<Vec<_>, _>>()?;
        triangles.extend(corners[1..].windows(2).map(|pair| [corners[0], pair[0], pair[1]]));
        Ok(())
    };
    parse(bytes, face)?;
    Ok(triangles)
}

/// `face` gets the vertices and each face's indices, and may refuse one of those.
fn parse(bytes: &[u8], mut face: impl FnMut(&[Column], &[f64]) -> Result<(), f64>) -> Result<Vec<Column>> {
    let text = text::decode(bytes);
    let mut rows = Rows::new(&text, 0);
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
    let mut columns: Vec<_> = names.map(|name| Column::new(name, Vec::new())).collect();
    let mut width = None;
    for index in 0..vertices {
        let (values, place) = rows.row(index, vertices, "vertices")?;
        // Alpha and texture coordinates may follow. A change of width is a face read as a vertex.
        let expected = *width.get_or_insert(values.len().max(columns.len()));
        if values.len() != expected {
            let (found, vertex) = (values.len(), index + 1);
            return Err(malformed!(place, "vertex {vertex} of {vertices} has {found} values, expected {expected}"));
        }
        columns.iter_mut().zip(values).for_each(|(column, &value)| column.values.push(value));
    }
    for index in 0..faces {
        let (values, place) = rows.row(index, faces, "faces")?;
        if values[0].fract() != 0.0 || !(1.0..values.len() as f64).contains(&values[0]) {
            return Err(malformed!(place, "expected a face: a number of corners, then as many indices"));
        }
        let unknown = |index| malformed!(place, "a face has the corner {index}; expected one below {vertices}");
        face(&columns, &values[1..=values[0] as usize]).map_err(unknown)?;
    }
    rows.finish()?;
    Ok(columns)
}
