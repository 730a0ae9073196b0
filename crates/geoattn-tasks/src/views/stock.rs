//! The training rigs, of which those that fit stay in memory. The others are read again when they are drawn.

use std::sync::Arc;

use geoattn_data::Split;

use super::reading::Rigs;
use super::scene::Scene;
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::vision::Cache;

/// About the memory of a frame, with its camera and its names.
const FRAME_BYTES: usize = 1200;

pub(super) struct Stock {
    pub rigs: Rigs,
    config: Config,
    scenes: Cache<Scene>,
}

impl Stock {
    /// Finds the training rigs, and reads none.
    pub fn new(config: &Config) -> Result<Self> {
        let rigs = Rigs::find(&config.data, Split::Train, config)?;
        Ok(Self { rigs, config: config.clone(), scenes: Cache::default() })
    }

    fn held(&self, at: usize, read: impl FnOnce() -> Result<Scene>) -> Result<Arc<Scene>> {
        self.scenes.get(Some([at, 0]), |scene| FRAME_BYTES * scene.frames.len(), read)
    }

    /// Keeps the `scene` that has been read for rig `at`, if there is room.
    pub fn offer(&self, at: usize, scene: Scene) -> Result<()> {
        self.held(at, || Ok(scene)).map(drop)
    }

    /// The scene of rig `at`, which the survey has not passed over.
    pub fn scene(&self, at: usize) -> Result<Arc<Scene>> {
        let changed = || unsuitable!("{}: it has changed during training", self.rigs.paths[at].display());
        self.held(at, || self.rigs.scene(at, &self.config, &self.config.reading, &mut Vec::new())?.ok_or_else(changed))
    }
}
