//! One training at a time in a folder.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::error::{Result, in_file, unsuitable};

/// The system's lock on a run's folder. It ends with the process, however that ends, and leaves nothing to clear away.
pub(super) struct Lock {
    handle: Option<File>,
    /// The folders that were made for it, innermost first. They go again if no run starts in them.
    made: Vec<PathBuf>,
}

impl Lock {
    /// Locks the folder, and makes it if it is missing.
    pub fn new(folder: &Path) -> Result<Self> {
        let absolute = std::path::absolute(folder.join(".")).map_err(in_file(folder))?;
        let made =
            absolute.ancestors().take_while(|path| !path.exists()).map(|path| path.components().collect()).collect();
        fs::create_dir_all(&absolute).map_err(in_file(folder))?;
        // Only Unix locks a folder itself.
        let handle = if cfg!(unix) { File::open(&absolute) } else { File::create(absolute.join(".lock")) };
        let handle = handle.map_err(in_file(folder))?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) => Err(unsuitable!(
                "{} is in use by another training; wait for it to end, or choose another folder",
                folder.display()
            )),
            // A file system without locks should not keep anyone from training.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self { handle: Some(handle), made }),
        }
    }

    pub fn keep_folder(&mut self) {
        self.made.clear();
    }

    /// Closes a forked child's copy of the handle without unlocking, so that the lock ends with the parent alone.
    pub fn leave(mut self) {
        self.keep_folder();
        self.handle = None;
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.made.iter().try_for_each(fs::remove_dir);
        // Closing is not enough while a child process that is starting holds a copy of the handle.
        let _ = self.handle.as_ref().map(File::unlock);
    }
}
