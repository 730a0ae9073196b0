//! The cloud that a command works on, and the error for input that it cannot use.

use std::path::{Path, PathBuf};

use geoattn_data::Cloud;

/// Dense enough to show chair legs in a picture, and small enough for a first run to be quick.
const ROOM_POINTS: usize = 100_000;
const ROOM_SEED: u64 = 0;

#[derive(clap::Args)]
pub struct CloudSource {
    /// A PLY, PCD, LAS, LAZ, OFF, XYZ, PTS, CSV, TXT, NPY, NPZ, KITTI or nuScenes file [default: a procedural room]
    path: Option<PathBuf>,
}

impl CloudSource {
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn load(&self) -> Result<Cloud, geoattn_data::Error> {
        load_cloud(self.path())
    }
}

pub fn load_cloud(path: Option<&Path>) -> Result<Cloud, geoattn_data::Error> {
    let Some(path) = path else { return Ok(geoattn_data::room(ROOM_POINTS, ROOM_SEED)) };
    silence_laz_panics();
    geoattn_data::read_cloud(path)
}

/// The LAZ decoder panics on some damaged files. The reader turns that into an error, which is all that a user needs.
fn silence_laz_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|location| location.file().contains("laz-")) {
            report(panic);
        }
    }));
}

/// An option or a file that the user must change. The message names it, what it was and what was expected.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

macro_rules! bad_input {
    ($($message:tt)+) => { anyhow::Error::new($crate::input::BadInput(format!($($message)+))) };
}

pub(crate) use bad_input;
