//! A finished run, read from its folder.

use std::path::{Path, PathBuf};

use super::built_in::{WEIGHTS_BYTES, is_built_in};
use super::config_file::read_config;
use super::store::WEIGHTS;
use super::weights::{Arrays, decode, read_arrays};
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
