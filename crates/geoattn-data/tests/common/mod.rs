//! What the test programs share.

use std::path::{Path, PathBuf};

/// A path in the data that lies beside the repository.
pub fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(path)
}
