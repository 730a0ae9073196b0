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
    let mut dropped_rows = Vec::new();
    for row in (0..rows).filter(|&row| axes.iter().any(|axis| !axis.values[row].is_finite())) {
        limits::push(&mut dropped_rows, row)?;
    }
    if dropped_rows.len() == rows {
        return Err(Fault::Empty(rows));
    }

    let positions = gather(axes, &dropped_rows)?;
    let mut attributes = BTreeMap::new();
    if let Some(parts) = take_vector(&mut named, "color", COLOR) {
        let is_byte = parts[0].is_byte;
        let mut color = gather(parts, &dropped_rows)?;
        let brightest = color.iter().copied().filter(|value| value.is_finite()).fold(0.0, f64::max);
        // Many writers put 8-bit colour in wider fields, so the values say more than the type.
        color /= match brightest {
            ..=1.0 if !is_byte => 1.0,
            ..=255.0 => 255.0,
            _ => 65535.0,
        };
        attributes.insert("color".to_owned(), color);
    }
    if let Some(parts) = take_vector(&mut named, "normal", NORMAL) {
        attributes.insert("normal".to_owned(), gather(parts, &dropped_rows)?);
    }
    for (name, column) in named {
        // A file may hold a vector both whole and in parts.
        let key = if attributes.contains_key(&name) { name + "_raw" } else { name };
        attributes.insert(key, gather(vec![column], &dropped_rows)?);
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

/// These columns side by side, without the `dropped` rows. A lone column keeps its memory.
fn gather(mut columns: Vec<Column>, dropped: &[usize]) -> Result<Array2<f64>> {
    let (rows, width) = (columns[0].values.len() / columns[0].width, columns.iter().map(|column| column.width).sum());
    let shape = (rows - dropped.len(), width);
    let mut values = Vec::new();
    if let ([only], []) = (&mut columns[..], dropped) {
        values = std::mem::take(&mut only.values);
    } else {
        limits::reserve(&mut values, shape.0 * width)?;
        let mut dropped = dropped.iter().peekable();
        for row in (0..rows).filter(|row| dropped.next_if_eq(&row).is_none()) {
            for column in &columns {
                column.values[row * column.width..][..column.width].iter().for_each(|&value| values.push(value));
            }
        }
    }
    Ok(Array2::from_shape_vec(shape, values).expect("a value for each row and column"))
}
