//! Files that appear whole or not at all, and never in place of an input.

use std::fs;
use std::path::{Path, PathBuf};

use geoattn_data::write_whole;

use crate::input::bad_input;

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
        names.iter().try_for_each(|name| check_file(&self.out.join(name), inputs))
    }

    /// Returns their paths.
    pub fn write(&self, files: &[(&str, Vec<u8>)]) -> anyhow::Result<Vec<String>> {
        let paths: Vec<_> = files.iter().map(|(name, _)| self.out.join(name)).collect();
        write_whole(&paths.iter().zip(files).map(|(path, file)| (path.as_path(), &file.1[..])).collect::<Vec<_>>())?;
        Ok(paths.iter().map(|path| path.display().to_string()).collect())
    }
}

/// [`OutputFolder::prepare`] for one file.
pub fn prepare_file(path: &Path, inputs: &[&Path]) -> anyhow::Result<()> {
    check_file(path, inputs)?;
    prepare_folder(path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")))
}

fn prepare_folder(folder: &Path) -> anyhow::Result<()> {
    let tried = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    tried.map(drop).map_err(|cause| bad_input!("--out {}: cannot write to this folder: {cause}", folder.display()))
}

fn check_file(path: &Path, inputs: &[&Path]) -> anyhow::Result<()> {
    let Ok(existing) = path.canonicalize() else { return Ok(()) };
    if existing.is_dir() {
        return Err(bad_input!("{} is a folder; choose another --out", path.display()));
    }
    if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == existing)) {
        return Err(bad_input!("{} is an input, and would be overwritten; choose another --out", path.display()));
    }
    Ok(())
}
