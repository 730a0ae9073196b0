//! A run folder's files, written so that a failure or a kill costs no earlier work.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use geoattn_data::write_whole;

use super::config_file::{CONFIG, is_run};
use crate::error::{Result, in_file, unsuitable};

pub(super) const WEIGHTS: &str = "weights.safetensors";
pub(super) const CHECKPOINT: &str = "checkpoint.safetensors";
pub(super) const LOG: &str = "metrics.csv";
pub(super) const LOG_START: &str = "step,loss,learning_rate,";

/// A run's files, in the order of their removal: without the weights, what is left cannot pass for a finished run.
pub(super) const FILES: [&str; 4] = [WEIGHTS, CHECKPOINT, LOG, CONFIG];

/// Refuses a folder in which training would replace a file that is read-only, or that no run has written.
pub(super) fn check_replaceable(folder: &Path) -> Result<()> {
    let is_run = is_run(folder);
    for name in FILES {
        let path = &folder.join(name);
        let Ok(metadata) = path.metadata() else { continue };
        if !is_run {
            return Err(unsuitable!(
                "{} is not a run, but has a {name} that one would replace; choose another folder",
                folder.display()
            ));
        }
        if metadata.permissions().readonly() {
            return Err(unsuitable!("{} is read-only; choose another folder", path.display()));
        }
        if !metadata.is_file() || (name == LOG && !is_log(path)?) {
            return Err(unsuitable!("{} is not the run's, and would be replaced; move it", path.display()));
        }
    }
    Ok(())
}

fn is_log(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(LOG_START.len() as u64).read_to_end(&mut start))
        .map_err(in_file(path))?;
    Ok(LOG_START.as_bytes().starts_with(&start))
}

/// Writes the files of one run into its folder.
pub(super) struct Store {
    folder: PathBuf,
    /// The config of a run that has yet to take another's place.
    waiting: Option<String>,
    /// Whether the folder holds only this run's config, which goes if the run fails so that it can be tried again.
    is_bare: bool,
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.is_bare {
            // The run's own error is the one to report.
            let _ = self.remove(&[CONFIG]);
        }
    }
}

fn write(folder: &Path, files: &[(&str, Vec<u8>)]) -> Result<()> {
    let paths: Vec<_> = files.iter().map(|(name, _)| folder.join(name)).collect();
    Ok(write_whole(&Vec::from_iter(paths.iter().zip(files).map(|(path, (_, bytes))| (path.as_path(), &bytes[..]))))?)
}

impl Store {
    /// Starts a new run's folder. An earlier run stays until this one has something to save.
    pub fn fresh(folder: &Path, config: String) -> Result<Self> {
        if folder.join(CONFIG).exists() {
            return Ok(Self { folder: folder.into(), waiting: Some(config), is_bare: false });
        }
        write(folder, &[(CONFIG, config.into_bytes())])?;
        Ok(Self { folder: folder.into(), waiting: None, is_bare: true })
    }

    pub fn resumed(folder: &Path, new_config: Option<String>) -> Result<Self> {
        write(folder, &Vec::from_iter(new_config.map(|text| (CONFIG, text.into_bytes()))))?;
        Ok(Self { folder: folder.into(), waiting: None, is_bare: false })
    }

    /// Lets go of the folder as it is, even if nothing has been saved.
    pub fn leave(mut self) {
        self.is_bare = false;
    }

    /// Writes the `files`, which appear in their order. Weights make the checkpoint needless, so it is removed.
    pub fn save(&mut self, mut files: Vec<(&str, Vec<u8>)>) -> Result<()> {
        let Some(config) = self.waiting.take() else {
            write(&self.folder, &files)?;
            self.is_bare = false;
            if files.iter().any(|&(name, _)| name == WEIGHTS) {
                self.pass_on_mode(WEIGHTS, &[CHECKPOINT], &self.folder);
                self.remove(&[CHECKPOINT])?;
            }
            return Ok(());
        };
        let staging = tempfile::tempdir_in(&self.folder)?;
        files.insert(0, (CONFIG, config.into_bytes()));
        write(staging.path(), &files)?;
        for &(name, _) in &files {
            let displaced = if [WEIGHTS, CHECKPOINT].contains(&name) { &[WEIGHTS, CHECKPOINT][..] } else { &[name] };
            self.pass_on_mode(name, displaced, staging.path());
        }
        self.remove(&FILES)?;
        Ok(files.iter().try_for_each(|(name, _)| fs::rename(staging.path().join(name), self.folder.join(name)))?)
    }

    /// Gives the file `name` in `folder` the mode of the first of the run's `displaced` files that exists.
    fn pass_on_mode(&self, name: &str, displaced: &[&str], folder: &Path) {
        if let Some(old) = displaced.iter().find_map(|old| self.folder.join(old).metadata().ok()) {
            // Some file systems have one mode for all files, and refuse to be told it.
            let _ = fs::set_permissions(folder.join(name), old.permissions());
        }
    }

    fn remove(&self, names: &[&str]) -> Result<()> {
        Ok(names
            .iter()
            .map(|name| self.folder.join(name))
            .filter(|path| path.exists())
            .try_for_each(fs::remove_file)?)
    }
}
