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
        check_files(names.iter().map(|name| self.out.join(name)), inputs)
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

fn check_files(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> anyhow::Result<()> {
    let inputs: BTreeSet<_> = inputs.into_iter().filter_map(|input| input.as_ref().canonicalize().ok()).collect();
    let mut outside_runs = BTreeSet::new();
    for path in paths {
        let (path, folder) = (path.as_ref(), folder_of(path.as_ref()));
        let Some(existing) = resolved(path) else { continue };
        let cause = if existing.is_dir() {
            "is a folder"
        } else if inputs.contains(&existing) {
            "is an input, and would be overwritten"
        } else if existing.metadata()?.permissions().readonly() {
            "is read-only"
        } else if outside_runs.insert(folder.to_owned())
            && geoattn_tasks::run::is_run(&resolved(folder).unwrap_or_default())
        {
            "is in a run's folder, where no file is replaced"
        } else {
            continue;
        };
        return Err(bad_input!("{} {cause}; choose another --out", path.display()));
    }
    Ok(())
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
