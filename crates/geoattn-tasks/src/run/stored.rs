//! A finished run, read from its folder or written to one.

use std::path::{Path, PathBuf};

use super::built_in::{WEIGHTS_BYTES, is_built_in};
use super::config_file::{config_text, read_config};
use super::lock::Lock;
use super::request::Request;
use super::store::{Store, WEIGHTS};
use super::weights::{Arrays, decode, encode, read_arrays};
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::list::Task;

/// A finished run, ready for a framework to build its network.
pub struct StoredRun {
    pub task: Task,
    pub config: Config,
    pub weights: Arrays,
    /// The file that an error should name if the weights do not fit the network.
    pub weights_path: PathBuf,
}

impl StoredRun {
    /// A checksum of the run's weights and of what its config says about applying them.
    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        let Config { format, settings, found, .. } = &self.config;
        hasher.update(&serde_json::to_vec(&(format, settings, found)).expect("plain values"));
        for array in self.weights.values() {
            hasher.update(&Vec::from_iter(array.iter().flat_map(|weight| weight.to_le_bytes())));
        }
        hasher.finalize()
    }

    /// Writes a network that was trained elsewhere as a finished run. The `folder` must not hold one.
    pub fn write(folder: &Path, task: Task, config: &Config, weights: &Arrays) -> Result<()> {
        let (text, bytes) = (config_text(task, config)?, encode(weights));
        decode(&bytes, task.profile(), config).map_err(|cause| unsuitable!("the network is not saved, as {cause}"))?;
        let _lock = Lock::new(folder)?;
        Request::new(task, folder.into()).check_folder()?;
        Store::fresh(folder, text)?.save(vec![(WEIGHTS, bytes)])
    }

    /// Reads and checks the run in `folder`, or the built-in run of that name.
    pub fn open(folder: &Path) -> Result<Self> {
        let ((task, config), weights_path) = (read_config(folder)?, folder.join(WEIGHTS));
        if is_built_in(folder) {
            return Ok(Self { task, weights: decode(WEIGHTS_BYTES, task.profile(), &config)?, config, weights_path });
        }
        if !weights_path.exists() {
            return Err(unsuitable!("{}: its training has not finished; resume it", folder.display()));
        }
        Ok(Self { task, weights: read_arrays(&weights_path, task.profile(), &config)?, config, weights_path })
    }
}
