//! Files that appear whole or not at all, and never in place of an input, a read-only file or a file in a run's folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use geoattn_data::write_whole;

use crate::input::bad_input;
use crate::interrupt::Hold;

#[derive(clap::Args)]
pub struct OutputFolder {
    /// The folder to write to, created if missing
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

impl OutputFolder {
    /// Creates the folder and checks that `names` can be written there, so that no long run ends in that failure.
    pub fn prepare(&self, names: &[&str], inputs: &[&Path]) -> anyhow::Result<()> {
        prepare_folder(&self.out)?;
        check_files(&Vec::from_iter(names.iter().map(|name| self.out.join(name))), inputs)
    }

    /// Writes the files into the folder, and returns their paths.
    pub fn write(&self, files: Vec<(&str, Vec<u8>)>) -> anyhow::Result<Vec<String>> {
        write(&Vec::from_iter(files.into_iter().map(|(name, bytes)| (self.out.join(name), bytes))))
    }
}

/// [`OutputFolder::write`] for files in any folders.
pub fn write(files: &[(PathBuf, Vec<u8>)]) -> anyhow::Result<Vec<String>> {
    let _hold = Hold::new();
    write_whole(&files.iter().map(|(path, bytes)| (path.as_path(), &bytes[..])).collect::<Vec<_>>())?;
    Ok(files.iter().map(|file| file.0.display().to_string()).collect())
}

/// [`OutputFolder::prepare`] for files in any folders.
pub fn prepare_files(paths: &[&Path], inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> anyhow::Result<()> {
    check_files(paths, inputs).and_then(|()| prepare_folders(paths))
}

/// [`prepare_files`] for the results of the run in the folder `run`, whose training data they must spare too.
pub fn prepare_results(
    paths: &[&Path],
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    run: &Path,
) -> anyhow::Result<()> {
    check_files(paths, inputs)?;
    check_training_files(paths, run)?;
    prepare_folders(paths)
}

/// [`prepare_results`] for the outputs of tiles, in the folder `out`. One that is a folder or read-only is left to fail alone.
pub fn prepare_tiles(out: &Path, paths: &[PathBuf], inputs: &[PathBuf], run: &Path) -> anyhow::Result<()> {
    check_spared(paths, inputs)?;
    check_training_files(&Vec::from_iter(paths.iter().map(PathBuf::as_path)), run)?;
    prepare_folder(out)
}

fn prepare_folders(paths: &[&Path]) -> anyhow::Result<()> {
    let folders: BTreeSet<_> = paths.iter().map(|path| folder_of(path)).collect();
    folders.into_iter().try_for_each(prepare_folder)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref())
}

fn prepare_folder(folder: &Path) -> anyhow::Result<()> {
    let tried = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    tried.map(drop).map_err(|cause| bad_input!("--out {}: cannot write to this folder: {cause}", folder.display()))
}

fn check_files(paths: &[impl AsRef<Path>], inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> anyhow::Result<()> {
    check_spared(paths, inputs)?;
    for path in paths.iter().map(AsRef::as_ref) {
        match resolved(path).map(|existing| existing.metadata()).transpose()? {
            Some(existing) if existing.is_dir() => return Err(refusal(path, "is a folder")),
            Some(existing) if existing.permissions().readonly() => return Err(refusal(path, "is read-only")),
            _ => {}
        }
    }
    Ok(())
}

/// Refuses `paths` that would replace one of the `inputs`, or a file in a run's folder.
fn check_spared(paths: &[impl AsRef<Path>], inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> anyhow::Result<()> {
    let inputs: BTreeSet<_> = inputs.into_iter().filter_map(|input| input.as_ref().canonicalize().ok()).collect();
    let mut outside_runs = BTreeSet::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let (Some(existing), folder) = (resolved(path), folder_of(path)) else { continue };
        if inputs.contains(&existing) {
            return Err(refusal(path, "is an input, and would be overwritten"));
        }
        if outside_runs.insert(folder) && geoattn_tasks::run::is_run(&resolved(folder).unwrap_or_default()) {
            return Err(refusal(path, "is in a run's folder, where no file is replaced"));
        }
    }
    Ok(())
}

fn refusal(path: &Path, cause: &str) -> anyhow::Error {
    bad_input!("{} {cause}; choose another --out", path.display())
}

/// Refuses `paths` that would replace a file which the run in the folder `run` was trained on.
fn check_training_files(paths: &[&Path], run: &Path) -> anyhow::Result<()> {
    let existing: Vec<_> = paths.iter().filter_map(|path| Some((path, resolved(path)?))).collect();
    // Searching a large data set takes a while.
    if existing.is_empty() {
        return Ok(());
    }
    let files: BTreeSet<_> =
        geoattn_tasks::run::training_files(run)?.iter().filter_map(|file| resolved(file)).collect();
    match existing.iter().find(|(_, file)| file.ancestors().any(|part| files.contains(part))) {
        Some((path, _)) => Err(bad_input!(
            "{} is among the data that the run was trained on, and would be overwritten; choose another name",
            path.display()
        )),
        None => Ok(()),
    }
}

/// What `path` will lead to once its folders are made, if that exists: `new/../old.laz` is `old.laz`.
fn resolved(path: &Path) -> Option<PathBuf> {
    if let Ok(found) = path.canonicalize() {
        return Some(found);
    }
    let mut reached = PathBuf::new();
    for part in std::path::absolute(path).ok()?.components() {
        match part {
            Component::ParentDir => _ = reached.pop(),
            _ => reached = reached.join(part).canonicalize().unwrap_or_else(|_| reached.join(part)),
        }
    }
    reached.exists().then_some(reached)
}
