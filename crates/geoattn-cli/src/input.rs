//! The cloud that a command works on.

use std::path::PathBuf;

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
    pub fn load(&self) -> Result<Cloud, geoattn_data::Error> {
        let Some(path) = &self.path else { return Ok(geoattn_data::room(ROOM_POINTS, ROOM_SEED)) };
        silence_laz_panics();
        geoattn_data::read_cloud(path)
    }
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
