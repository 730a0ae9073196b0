//! What each format of cloud provides. `READERS` in `mod.rs` lists them.

use super::columns::Column;
use crate::error::Result;
use crate::load::FileEnds;
use crate::{Format, Units};

/// How the files of one format are read.
pub(super) struct Reader {
    /// The format's extensions, in lower case.
    pub extensions: &'static [&'static str],
    /// Refuses a file that its size and ends already show to be cut short or too large.
    pub precheck: fn(&FileEnds, &Hints) -> Result<()>,
    /// Reads a whole file that has passed `precheck`.
    pub read: fn(&[u8], &Hints) -> Result<Contents>,
}

/// What is known of a file beside its bytes.
pub(super) struct Hints {
    /// The file's name without its extension, in lower case.
    pub stem: String,
    pub floats_per_point: Option<usize>,
}

/// What a reader finds in the file of a cloud.
pub(super) struct Contents {
    pub format: Format,
    /// The file's fields, all with the same number of rows.
    pub columns: Vec<Column>,
    pub units: Units,
}

impl Contents {
    /// The contents of a file that states no units.
    pub fn new(format: Format, columns: Vec<Column>) -> Self {
        Self { format, columns, units: Units::Unstated }
    }
}
