//! The network of `stereo`, and how a run applies it.

mod correlation;
mod matcher;
mod readout;

use geoattn_data::Pair;
use geoattn_tasks::stereo::{self, Stereo};
use geoattn_tasks::{Depth, Reading, Result};

use crate::network::Architecture;
use crate::run::Run;

impl Architecture for Stereo {
    type Network = matcher::Matcher;
}

impl Run {
    /// The depth of a pair's first view.
    pub fn depth(&self, pair: &Pair, reading: &Reading) -> Result<Depth> {
        self.apply::<Stereo, _>(|model| stereo::depth(model, pair, reading))
    }
}
