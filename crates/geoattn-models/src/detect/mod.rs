//! The network of `detect`, and how a run applies it.

mod boxes;
mod detector;

use geoattn_data::{Drive, Object};
use geoattn_tasks::Result;
use geoattn_tasks::detect::{self, Detect};

use crate::network::Architecture;
use crate::run::Run;

impl Architecture for Detect {
    type Network = detector::Detector;
}

impl Run {
    /// The boxes in each keyframe of each drive, in the map's frame and with their tracks, from the most confident on.
    pub fn detect(&self, drives: &[Drive]) -> Result<Vec<Vec<Vec<Object>>>> {
        self.apply::<Detect, _>(|model| detect::detect(model, drives))
    }
}
