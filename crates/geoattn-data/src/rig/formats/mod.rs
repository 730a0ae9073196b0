//! A reader for each format of rig. `READERS` in `read.rs` lists them.

pub(super) mod colmap;
pub(super) mod kitti;
pub(super) mod middlebury;
pub(super) mod realestate;
mod reduced;
pub(super) mod transforms;
pub(super) mod zero123;

use std::path::{Path, PathBuf};

use ndarray::Array2;

use crate::{Error, Frame, RigFormat};

/// How the files of one format are found, recognised and read.
pub(super) struct Reader {
    pub format: RigFormat,
    /// The format in words, for the message that lists all formats.
    pub description: &'static str,
    /// The format's main file in a folder, by its usual name.
    pub file_in: fn(&Path) -> Option<PathBuf>,
    pub signature: Signature,
    /// Reads a main `file`. `given` is the path that the user named: that file, or a folder.
    pub read: fn(file: &Path, given: &Path) -> Result<Contents, Error>,
}

/// What shows a file to be of a format.
pub(super) enum Signature {
    /// The file's stem and extension, in lower case.
    Name(fn(stem: &str, extension: &str) -> bool),
    /// One of the first lines of a `.txt` file, which several formats and many clouds are.
    Line(fn(index: usize, line: &str) -> bool),
}

/// What a reader finds in the files of a rig.
pub(super) struct Contents {
    pub frames: Vec<Frame>,
    /// The scene's points, `[N, 3]`.
    pub points: Array2<f64>,
    pub warnings: Vec<String>,
}

impl Contents {
    fn new(frames: Vec<Frame>, points: Option<Array2<f64>>) -> Self {
        Self { frames, points: points.unwrap_or_else(|| Array2::zeros((0, 3))), warnings: Vec::new() }
    }
}
