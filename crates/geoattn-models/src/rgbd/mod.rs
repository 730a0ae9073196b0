//! The network of `rgbd`, and how a run applies it.

use geoattn_data::{Calibration, DepthFrame, FrameFiles};
use geoattn_tasks::rgbd::{self, Rgbd};
use geoattn_tasks::{LabelledFrame, Reading, Result};

use crate::network::Architecture;
use crate::points::PointNetwork;
use crate::run::Run;

impl Architecture for Rgbd {
    type Network = PointNetwork;
}

impl Run {
    /// What to give [`find_frames`](geoattn_data::find_frames) for this run, whose benchmark may take depth as relative.
    pub fn calibration(&self, reading: &Reading) -> Calibration {
        rgbd::calibration(&self.config, reading)
    }

    /// Refuses frames whose depth is only assumed to be in millimetres, if the run was given another unit, or if they are
    /// then four times as near or as far as its training frames.
    pub fn check_depth_unit(&self, frames: &[FrameFiles]) -> Result<()> {
        self.apply::<Rgbd, _>(|model| rgbd::check_depth_unit(model.config, &Vec::from_iter(frames)))
    }

    /// The class of each pixel of a frame.
    pub fn label_frame(&self, frame: &DepthFrame) -> Result<LabelledFrame> {
        self.apply::<Rgbd, _>(|model| rgbd::label(model, frame))
    }
}
