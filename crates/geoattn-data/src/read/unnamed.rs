//! Names for columns that have none: x, y and z, then whatever the values look like.

use super::columns::{AXES, COLOR, Column, NORMAL};

/// Names the columns, of which there must be at least three.
pub(super) fn name(columns: &mut [Column]) {
    for (index, column) in columns.iter_mut().enumerate() {
        column.name = AXES.get(index).map_or_else(|| format!("column_{}", index + 1), |axis| axis.to_string());
    }
    let rest = &mut columns[3..];
    let mut unnamed = vec![true; rest.len()];
    for (names, suits) in [(NORMAL, is_normal as fn(&[Column]) -> bool), (COLOR, is_color)] {
        let free = |at: usize| unnamed[at..at + 3] == [true; 3];
        if let Some(at) = (0..rest.len().saturating_sub(2)).find(|&at| free(at) && suits(&rest[at..at + 3])) {
            rest[at..].iter_mut().zip(names).for_each(|(column, name)| column.name = name.to_owned());
            unnamed[at..at + 3].fill(false);
        }
    }
    // A lone value straight after z.
    if matches!(unnamed[..], [true] | [true, false, ..]) {
        rest[0].name = "intensity".to_owned();
    }
}

/// Whether the rows are unit vectors, apart from those left zero or NaN. Pure red, green and blue aside, colours are
/// not.
fn is_normal(parts: &[Column]) -> bool {
    let lengths = (0..parts[0].values.len()).map(|row| parts.iter().map(|part| part.values[row].powi(2)).sum::<f64>());
    let mut lengths = lengths.filter(|&squared| squared > 0.0).peekable();
    // The margin admits components rounded to two decimals.
    lengths.peek().is_some() && lengths.all(|squared| (squared - 1.0).abs() < 0.03)
}

/// Whether the values are all bytes, or all fractions of one.
fn is_color(parts: &[Column]) -> bool {
    let values = || parts.iter().flat_map(|part| &part.values).filter(|value| !value.is_nan());
    values().all(|value| (0.0..=255.0).contains(value) && value.fract() == 0.0)
        || values().all(|value| (0.0..=1.0).contains(value))
}
