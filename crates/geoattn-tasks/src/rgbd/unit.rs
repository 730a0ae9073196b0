//! Depth images whose unit no file states.

use geoattn::statistics::median;
use geoattn_data::{DepthFrame, FrameFiles};
use rayon::prelude::*;

use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::numbers::rounded;

/// The factor between two median depths that another scene does not explain. TUM's unit is a fifth of a millimetre.
pub(super) const SUSPECT_DEPTH_RATIO: f64 = 4.0;

/// The number of frames whose depths stand for a set's.
const SAMPLED_FRAMES: usize = 16;

/// A frame's median depth, in metres. `None` for a frame without any depth.
pub(super) fn median_depth(frame: &DepthFrame) -> Option<f64> {
    median(frame.depth.iter().step_by(7).filter(|&&depth| depth > 0.0).map(|&depth| depth.into()))
}

/// Refuses frames that are only assumed to be in millimetres, where the run's training casts doubt on that.
pub fn check_depth_unit(config: &Config, frames: &[&FrameFiles]) -> Result<()> {
    const REMEDY: &str = "state the unit with --depth-units-per-metre, which is 1000 for millimetres";
    let assumed: Vec<_> = frames.iter().filter(|files| !files.states_depth_unit()).collect();
    let Some(first) = assumed.first().map(|files| files.depth.display()) else { return Ok(()) };
    if let Some(units) = config.reading.depth_units_per_metre.filter(|&units| units != 1000.0) {
        return Err(unsuitable!("{first}: nothing states its unit, and training had {units} in a metre; {REMEDY}"));
    }
    let sample = assumed.par_iter().step_by(assumed.len().div_ceil(SAMPLED_FRAMES));
    let depths = sample.map(|files| Ok(median_depth(&files.read()?))).collect::<Result<Vec<_>>>()?;
    match median(depths.into_iter().flatten()).zip(config.found.depth) {
        Some((found, trained)) if (found / trained).ln().abs() > SUSPECT_DEPTH_RATIO.ln() => Err(unsuitable!(
            "{first}: taken for millimetres, the median depth is {} m, against {trained} m in training; {REMEDY}",
            rounded(found)
        )),
        _ => Ok(()),
    }
}
