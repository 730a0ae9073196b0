//! The names of files and folders.

use std::path::{Path, PathBuf};

use crate::Error;

/// A path's extension, in lower case.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether a path has the extension of LAS or of LAZ.
pub fn is_las(path: &Path) -> bool {
    ["las", "laz"].contains(&&extension(path)[..])
}

/// A path's name without its extension, in lower case.
pub(crate) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The folder that a file is in.
pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// The entries of a folder, sorted, without the hidden ones.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listed = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(Error::io(folder))?;
    paths.retain(|path| !stem(path).starts_with('.') && stem(path) != "__macosx");
    paths.sort();
    Ok(paths)
}

/// Turns the separators of a path that may have been written on Windows into `/`.
pub(crate) fn portable(path: &str) -> String {
    path.replace('\\', "/")
}

/// The first of `paths` that is a file, also with its extension or its whole name in the other case, as files are that
/// come from a system which ignores case.
pub(crate) fn first_file(paths: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let spellings = |path: PathBuf| {
        let Some((name, extension)) = path.file_name().zip(path.extension()) else { return vec![path] };
        let mut all = vec![path.clone()];
        for other in [
            path.with_extension(extension.to_ascii_uppercase()),
            path.with_extension(extension.to_ascii_lowercase()),
            path.with_file_name(name.to_ascii_uppercase()),
            path.with_file_name(name.to_ascii_lowercase()),
        ] {
            all.extend(Some(other).filter(|other| !all.contains(other)));
        }
        all
    };
    paths.into_iter().flat_map(spellings).find(|path| path.is_file())
}
