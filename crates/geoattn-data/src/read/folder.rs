//! Pointcept's prepared folders: `coord.npy`, and a file for each attribute.

use std::path::Path;

use super::{columns, numpy};
use crate::error::malformed;
use crate::rig::parse::parse_bytes;
use crate::sets::{entries, extension, stem};
use crate::{Cloud, Error, Format, Place};

pub(super) const POSITIONS: &str = "coord.npy";

pub(super) fn read(folder: &Path) -> Result<Cloud, Error> {
    let mut all = parse_bytes(&folder.join(POSITIONS), numpy::read_array)?.1;
    let rows = all[0].values.len();
    for file in entries(folder)?.iter().filter(|file| extension(file) == "npy" && !file.ends_with(POSITIONS)) {
        let (name, (shape, mut column)) = (stem(file), parse_bytes(file, numpy::read_plain)?);
        if shape.first() == Some(&rows) && shape.len() <= 2 && column.width > 0 {
            // ScanNet++ lists up to three labels for a point, the main one first.
            if name.starts_with("segment") {
                column.values = column.values.into_iter().step_by(std::mem::replace(&mut column.width, 1)).collect();
            }
            all.push(columns::Column { name, ..column });
        } else if name.starts_with("segment") || ["color", "normal", "strength"].contains(&&name[..]) {
            let fault = malformed!(Place::Header, "it has shape {shape:?}; expected {rows} rows, as in {POSITIONS}");
            return Err(fault.in_file(file));
        }
    }
    columns::into_cloud(Format::Npy, all).map_err(|fault| fault.in_file(folder))
}
