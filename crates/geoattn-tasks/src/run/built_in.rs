//! The run that comes with the crate.

use std::path::Path;

/// The name that opens the built-in run for airborne scans.
const NAME: &str = "airborne";

/// The built-in run's two files, which `scripts/train-airborne` makes.
pub(super) const CONFIG_TEXT: &str = include_str!("../../runs/airborne/config.toml");
pub(super) const WEIGHTS_BYTES: &[u8] = include_bytes!("../../runs/airborne/weights.safetensors");

/// Whether `folder` names the built-in run. A run of the user's own in a folder of that name comes first.
pub fn is_built_in(folder: &Path) -> bool {
    folder.as_os_str() == NAME && !folder.join("config.toml").exists()
}
