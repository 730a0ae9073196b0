//! The checks of each scene in a search for pairs.

use std::path::Path;

use crate::{CheckLevel, Error, Rig, RigReading};

/// How the next scene is checked, and the warnings of all scenes so far.
pub(super) struct Checks<'a> {
    /// What the user says about the poses. Without it, nothing is checked.
    pub reading: Option<&'a RigReading>,
    pub level: CheckLevel,
    pub warnings: Vec<String>,
}

impl Checks<'_> {
    pub fn is_full(&self) -> bool {
        self.reading.is_some() && self.level == CheckLevel::Full
    }

    pub fn apply(&mut self, rig: Rig, path: &Path) -> Result<Rig, Error> {
        let Some(reading) = self.reading else { return Ok(rig) };
        let rig = rig.checked(path, reading, self.level)?;
        self.warnings.extend(rig.warnings.iter().map(|warning| format!("{}: {warning}", path.display())));
        Ok(rig)
    }
}
