//! The errors of found depths against true ones.

use geoattn::Camera;
use glam::{DVec2, DVec3};
use ndarray::Array2;
use rayon::prelude::*;

use super::undistorted::centre;
use crate::metrics::StereoMetrics;
use crate::numbers::means;

impl StereoMetrics {
    /// The scores of one pair, whose cameras are for the size of the depths. `None` if no true depth is known.
    pub(super) fn of_pair(cameras: &[Camera; 2], found: &Array2<f32>, truth: &Array2<f32>) -> Option<Self> {
        // A found point that the second camera cannot show is off by the whole image, and none is off by more.
        let diagonal = DVec2::from(cameras[1].size().map(|side| side as f64)).length();
        let errors = |at: usize| {
            let pixel = (at / truth.ncols(), at % truth.ncols());
            let (found, depth) = (f64::from(found[pixel]), Some(f64::from(truth[pixel])).filter(|&depth| depth > 0.0)?);
            let seen = epipolar(cameras, centre(pixel))?;
            let exact = seen(depth)?;
            let miss = seen(found).map_or(diagonal, |seen| seen.distance(exact).min(diagonal));
            Some([(found - depth).abs() / depth, (found - depth).powi(2), miss, if miss > 2.0 { 100.0 } else { 0.0 }])
        };
        let errors: Vec<_> = (0..truth.len()).into_par_iter().filter_map(errors).collect();
        let [abs_rel, square, epe, bad2] = means(&errors);
        (!errors.is_empty()).then_some(Self { abs_rel, rmse: square.sqrt(), epe, bad2, scored: 1 })
    }

    /// The mean of some pairs' scores.
    pub(super) fn mean(pairs: &[Self]) -> Option<Self> {
        let rows: Vec<_> = pairs.iter().map(|pair| [pair.abs_rel, pair.rmse, pair.epe, pair.bad2]).collect();
        let [abs_rel, rmse, epe, bad2] = means(&rows);
        (!pairs.is_empty()).then_some(Self { abs_rel, rmse, epe, bad2, scored: pairs.len() })
    }
}

/// Where the second camera sees a pixel of the first at each depth, through both lenses. `None` for a pixel without a ray.
pub(super) fn epipolar([first, second]: &[Camera; 2], pixel: DVec2) -> Option<impl Fn(f64) -> Option<DVec2>> {
    let origin = DVec3::from(first.centre());
    let step = DVec3::from(first.lift(pixel.into(), 1.0).ok()?) - origin;
    Some(move |depth: f64| second.project((origin + depth * step).into()).map(DVec2::from))
}
