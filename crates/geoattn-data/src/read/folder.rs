//! Pointcept's prepared folders: `coord.npy`, and a file for each attribute.

use std::path::{Path, PathBuf};

use super::columns::Column;
use super::reader::Contents;
use super::{assemble, npy};
use crate::error::{Fault, malformed};
use crate::paths::{entries, extension, first_file, stem};
use crate::{Cloud, Error, Format, Place, load};

const POSITIONS: &str = "coord.npy";

pub(super) fn positions_in(folder: &Path) -> Option<PathBuf> {
    first_file([folder.join(POSITIONS)])
}

pub(super) fn read(folder: &Path) -> Result<Cloud, Error> {
    let positions = positions_in(folder).unwrap_or_else(|| folder.join(POSITIONS));
    let mut all = load::bytes(&positions, npy::precheck, npy::read)?.columns;
    let rows = all.first().map_or(0, |column| column.values.len());
    if rows == 0 && !all.is_empty() {
        return Err(Fault::Empty(0).in_file(folder));
    }
    for file in entries(folder)?.iter().filter(|file| extension(file) == "npy" && stem(file) != stem(&positions)) {
        let (name, (shape, mut column)) = (stem(file), load::bytes(file, npy::precheck_plain, npy::read_plain)?);
        if shape.first() == Some(&rows) && shape.len() <= 2 && column.width > 0 {
            // ScanNet++ lists up to three labels for a point, the main one first.
            if name.starts_with("segment") && !has_share_for_each_class(&column) {
                column.values = column.values.into_iter().step_by(std::mem::replace(&mut column.width, 1)).collect();
            }
            all.push(Column { name, ..column });
        } else if name.starts_with("segment") || ["color", "normal", "strength"].contains(&&name[..]) {
            let fault = malformed!(Place::Header, "it has shape {shape:?}; expected {rows} rows, as in {POSITIONS}");
            return Err(fault.in_file(file));
        }
    }
    assemble::cloud(Contents::new(Format::Npy, all)).map_err(|fault| fault.in_file(folder))
}

/// Whether each row is one-hot or holds probabilities, so that its first value is no class.
fn has_share_for_each_class(column: &Column) -> bool {
    column.values.iter().all(|value| (0.0..=1.0).contains(value))
}
