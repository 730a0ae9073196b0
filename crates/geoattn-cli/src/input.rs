//! The cloud that a command works on, and the error for input that it cannot use.

use std::path::{Path, PathBuf};

use geoattn_console::flags::SweepWidth;
use geoattn_data::{Cloud, CloudReader};

/// Dense enough to show chair legs in a picture, and small enough for a first run to be quick.
const ROOM_POINTS: usize = 100_000;
const ROOM_SEED: u64 = 0;

#[derive(clap::Args)]
pub struct CloudSource {
    /// A PLY, PCD, LAS, LAZ, E57, OFF, XYZ, PTS, CSV, TXT, NPY, NPZ, KITTI or nuScenes file [default: a procedural room]
    path: Option<PathBuf>,

    #[command(flatten)]
    width: SweepWidth,
}

impl CloudSource {
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn load(&self) -> Result<Cloud, geoattn_data::Error> {
        load(self.path(), &self.width)
    }
}

/// The cloud at `path`, or without one a procedural room.
pub fn load(path: Option<&Path>, width: &SweepWidth) -> Result<Cloud, geoattn_data::Error> {
    let Some(path) = path else { return Ok(geoattn_data::room(ROOM_POINTS, ROOM_SEED)) };
    CloudReader::default().floats_per_point(width.count()).cloud(path)
}

/// An option or a file that the user must change. The message names it, what it was and what was expected.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

macro_rules! bad_input {
    ($($message:tt)+) => { anyhow::Error::new($crate::input::BadInput(format!($($message)+))) };
}

pub(crate) use bad_input;
