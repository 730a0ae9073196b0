//! The network of `classify`, and how a run applies it.

use std::path::PathBuf;

use geoattn_data::{Shape, Split};
use geoattn_tasks::classify::{self, Classify};
use geoattn_tasks::{Guess, Reading, Result};

use crate::network::Architecture;
use crate::points::PointNetwork;
use crate::run::Run;

impl Architecture for Classify {
    type Network = PointNetwork;
}

impl Run {
    /// The shapes in a file or under a folder, with as many points as the run was trained on.
    pub fn read_shapes(&self, path: impl Into<PathBuf>) -> Result<Vec<Shape>> {
        self.read_shapes_with(path, &Reading::default())
    }

    /// The shapes as for [`read_shapes`](Self::read_shapes), given what their files leave unsaid.
    pub fn read_shapes_with(&self, path: impl Into<PathBuf>, reading: &Reading) -> Result<Vec<Shape>> {
        self.apply::<Classify, _>(|model| classify::read(&[path.into()], Split::All, model.config, reading))
    }

    /// The class of each shape.
    pub fn classify(&self, shapes: &[Shape]) -> Result<Vec<Guess>> {
        self.apply::<Classify, _>(|model| classify::classify(model, shapes))
    }
}
