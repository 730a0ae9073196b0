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
        self.path.as_ref().map_or_else(|| Ok(geoattn_data::room(ROOM_POINTS, ROOM_SEED)), geoattn_data::read_cloud)
    }
}
