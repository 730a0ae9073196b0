//! From a file's named columns to a cloud: common names, grouped vectors, finite rows.

use std::collections::BTreeMap;

use ndarray::Array2;

use super::columns::{AXES, COLOR, Column, NORMAL, find_axis};
use super::naming::by_name;
use super::reader::Contents;
use crate::error::{Fault, Result, excerpt, malformed};
use crate::{Cloud, Place, limits};

pub(super) fn cloud(Contents { format, columns, units }: Contents) -> Result<Cloud> {
    let listing = excerpt(&columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "));
    let (mut named, names) = by_name(columns)?;
    let mut axes = Vec::new();
    for axis in AXES {
        let keys: Vec<_> = named.keys().cloned().collect();
        let column = find_axis(&keys, axis).and_then(|i| named.remove(&keys[i])).filter(|column| column.width == 1);
        axes.push(column.ok_or_else(|| malformed!(Place::Header, "no numeric column {axis} among {listing}"))?);
    }
    let rows = axes[0].values.len();
    let (mut kept, mut dropped_rows) = (Vec::new(), Vec::new());
    limits::reserve(&mut kept, rows)?;
    for row in 0..rows {
        let is_finite = axes.iter().all(|axis| axis.values[row].is_finite());
        limits::push(if is_finite { &mut kept } else { &mut dropped_rows }, row)?;
    }
    if kept.is_empty() {
        return Err(Fault::Empty(rows));
    }

    let positions = gather(&axes, &kept)?;
    drop(axes);
    let mut attributes = BTreeMap::new();
    if let Some(parts) = take_vector(&mut named, "color", COLOR) {
        let mut color = gather(&parts, &kept)?;
        let brightest = color.iter().copied().filter(|value| value.is_finite()).fold(0.0, f64::max);
        // Many writers put 8-bit colour in wider fields, so the values say more than the type.
        color /= match brightest {
            ..=1.0 if !parts[0].is_byte => 1.0,
            ..=255.0 => 255.0,
            _ => 65535.0,
        };
        attributes.insert("color".to_owned(), color);
    }
    if let Some(parts) = take_vector(&mut named, "normal", NORMAL) {
        attributes.insert("normal".to_owned(), gather(&parts, &kept)?);
    }
    for (name, column) in named {
        // A file may hold a vector both whole and in parts.
        let key = if attributes.contains_key(&name) { name + "_raw" } else { name };
        attributes.insert(key, gather(&[column], &kept)?);
    }
    Ok(Cloud { positions, attributes, dropped_rows, format, units, names })
}

/// Removes a three-part quantity, whether the file holds it whole or as three columns.
fn take_vector(named: &mut BTreeMap<String, Column>, whole: &str, parts: [&str; 3]) -> Option<Vec<Column>> {
    let has = |name: &str, width| named.get(name).is_some_and(|column| column.width == width);
    if parts.iter().all(|part| has(part, 1)) {
        parts.iter().map(|&part| named.remove(part)).collect()
    } else if has(whole, 3) {
        named.remove(whole).map(|column| vec![column])
    } else {
        None
    }
}

/// The given rows of these columns, side by side.
fn gather(columns: &[Column], rows: &[usize]) -> Result<Array2<f64>> {
    limits::memory(rows.len() as u64, columns.iter().map(|column| 8 * column.width).sum())?;
    let lanes: Vec<_> = columns.iter().flat_map(|column| (0..column.width).map(move |lane| (column, lane))).collect();
    Ok(Array2::from_shape_fn((rows.len(), lanes.len()), |(i, j)| {
        let (column, lane) = lanes[j];
        column.values[rows[i] * column.width + lane]
    }))
}
