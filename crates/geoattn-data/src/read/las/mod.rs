//! LAS and LAZ, through the `las` and `laz` crates once the header's claims have been checked against the file's size.

pub(crate) mod extra_bytes;
pub(crate) mod file;
pub(crate) mod header;
mod laz;
mod points;
pub(crate) mod record;
mod standard;
pub(crate) mod units;

use super::reader::{Contents, Reader};
use super::selection::Selection;
use crate::Format;
use crate::error::Result;
use file::LasFile;
pub(crate) use laz::Block;

pub(super) const READER: Reader = Reader {
    extensions: &["las", "laz"],
    precheck: |ends, _| header::precheck(ends),
    read: |bytes, _| read(bytes, Selection::default()),
};

pub(super) fn read(bytes: &[u8], selection: Selection) -> Result<Contents> {
    let (file, records) = (LasFile::new(bytes)?, header::variable_records(bytes).unwrap_or_default());
    let format = if file.header.point_format().is_compressed { Format::Laz } else { Format::Las };
    Ok(Contents { format, columns: points::columns(&file, &records, selection)?, units: units::of(&records) })
}
