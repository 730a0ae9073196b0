//! Files that appear whole or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::paths::folder_of;

/// Writes all files under temporary names, and only then renames them, so that each appears whole or not at all.
///
/// A file that is replaced keeps its mode. One that is read-only is never replaced, though its folder would allow it.
pub fn write_whole(files: &[(&Path, &[u8])]) -> io::Result<()> {
    write_staged(files, None)
}

/// As [`write_whole`], with the temporary files in the folder `staging`, which must be on the files' file system.
pub fn write_whole_via(staging: &Path, files: &[(&Path, &[u8])]) -> io::Result<()> {
    write_staged(files, Some(staging))
}

fn write_staged(files: &[(&Path, &[u8])], staging: Option<&Path>) -> io::Result<()> {
    let mut staged = StagedFiles::default();
    for &(path, bytes) in files {
        staged
            .add(staging.unwrap_or(folder_of(path)), path, bytes)
            .and_then(|file| file.sync_all())
            .map_err(failure(path))?;
    }
    staged.finish()
}

pub(super) fn failure(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot write {}: {cause}", path.display()))
}

/// Files under hidden names, with the names that they will take. Dropping the list removes them.
#[derive(Default)]
pub(crate) struct StagedFiles(Vec<(TempPath, PathBuf)>);

impl StagedFiles {
    fn add(&mut self, staging: &Path, path: &Path, bytes: &[u8]) -> io::Result<std::fs::File> {
        let old = path.metadata().ok();
        match &old {
            // Renaming would fail, after other files had been replaced.
            Some(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Some(old) if old.permissions().readonly() => {
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
            }
            _ => {}
        }
        // Unlike `tempfile_in`, this leaves the permissions to the umask, as for any other file.
        let made = tempfile::Builder::new().make_in(staging, |path| std::fs::File::create_new(path))?;
        let (mut file, hidden) = made.into_parts();
        self.0.push((hidden, path.to_owned()));
        if let Some(old) = old {
            // Only root may give a file away, and others only to a group of theirs.
            #[cfg(unix)]
            let _ = {
                use std::os::unix::fs::{MetadataExt, fchown};
                fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())))
            };
            // Some file systems have one mode for all files, and refuse to be told it.
            if file.metadata()?.permissions() != old.permissions() {
                file.set_permissions(old.permissions())?;
            }
        }
        file.write_all(bytes).map(|()| file)
    }

    /// Adds one file of a new data set, with the folders above it.
    pub fn put(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        std::fs::create_dir_all(folder_of(path))
            .and_then(|()| self.add(folder_of(path), path, bytes))
            .map(drop)
            .map_err(failure(path))
    }

    /// Gives the files their names, in the order in which they were added.
    pub fn finish(self) -> io::Result<()> {
        self.0
            .into_iter()
            .try_for_each(|(hidden, path)| hidden.persist(&path).map_err(|cause| failure(&path)(cause.error)))
    }
}
