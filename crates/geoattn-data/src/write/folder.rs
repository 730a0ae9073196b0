//! A folder of many files that appears whole or not at all.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::whole::failure;
use crate::Error;
use crate::paths::folder_of;

/// A new folder, which has a hidden name until it is finished. Dropping it before then removes it.
pub struct WholeFolder {
    staging: TempDir,
    path: PathBuf,
}

impl WholeFolder {
    /// Starts the folder at `path`, where there must be nothing or an empty one.
    pub fn new(path: &Path) -> Result<Self, Error> {
        if path.exists() && !path.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(Error::unsuitable(path, "it exists; expected the name of a new or an empty folder"));
        }
        let whole = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(Error::io(path))?;
        let staging = std::fs::create_dir_all(folder_of(&whole)).and_then(|()| TempDir::new_in(folder_of(&whole)));
        Ok(Self { staging: staging.map_err(Error::io(path))?, path: whole })
    }

    /// Where the files gather. The folder above it is private, and this one gets the usual permissions.
    fn contents(&self) -> PathBuf {
        self.staging.path().join("contents")
    }

    /// Adds a file, whose `name` starts at the folder.
    pub fn put(&self, name: &Path, bytes: &[u8]) -> io::Result<()> {
        let file = self.contents().join(name);
        let written = std::fs::create_dir_all(folder_of(&file)).and_then(|()| std::fs::write(&file, bytes));
        written.map_err(failure(&self.path.join(name)))
    }

    /// Gives the folder its name.
    pub fn finish(self) -> io::Result<()> {
        let cleared = if self.path.exists() { std::fs::remove_dir(&self.path) } else { Ok(()) };
        cleared.and_then(|()| std::fs::rename(self.contents(), &self.path)).map_err(failure(&self.path))
    }
}
