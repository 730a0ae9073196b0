//! The errors of found depths against true ones.

use std::path::Path;

use geoattn::Camera;
use glam::{DVec2, DVec3};
use ndarray::Array2;
use rayon::prelude::*;

use super::undistorted::centre;
use crate::benchmarks::StereoRules;
use crate::metrics::StereoMetrics;
use crate::numbers::means;

impl StereoMetrics {
    /// The scores of one pair, whose cameras are for the size of the depths. `None` if no true depth is known, or under a
    /// benchmark's `rules` all 0, since UniMatch divides its sums by the number of all pairs.
    pub(super) fn of_pair(
        cameras: &[Camera; 2],
        found: &Array2<f32>,
        truth: &Array2<f32>,
        rules: Option<&StereoRules>,
    ) -> Option<Self> {
        let [near, far] = rules.map_or([0.0, f64::INFINITY], |rules| rules.depths);
        // A found point that the second camera cannot show is off by the whole image, and none is off by more.
        let diagonal = DVec2::from(cameras[1].size().map(|side| side as f64)).length();
        let errors = |at: usize| {
            let pixel = (at / truth.ncols(), at % truth.ncols());
            let depth = Some(f64::from(truth[pixel])).filter(|&depth| near < depth && depth < far)?;
            let (found, seen) = (f64::from(found[pixel]), epipolar(cameras, centre(pixel))?);
            let miss = seen(depth).map(|exact| seen(found).map_or(diagonal, |seen| seen.distance(exact).min(diagonal)));
            let error = found - depth;
            Some((
                [error.abs() / depth, error * error / depth, error * error, (found / depth).ln().powi(2)],
                miss.map(|miss| [miss, if miss > 2.0 { 100.0 } else { 0.0 }]),
            ))
        };
        let (of_depths, of_matches): (Vec<_>, Vec<_>) = (0..truth.len()).into_par_iter().filter_map(errors).unzip();
        let of_matches = Vec::from_iter(of_matches.into_iter().flatten());
        let [abs_rel, sq_rel, square, log_square] = if of_depths.is_empty() { [0.0; 4] } else { means(&of_depths) };
        let [epe, bad2] = if of_matches.is_empty() { [0.0; 2] } else { means(&of_matches) };
        let scores = [abs_rel, sq_rel, square.sqrt(), log_square.sqrt(), epe, bad2];
        (rules.is_some() || !of_matches.is_empty()).then(|| Self::new(scores, 1))
    }

    fn new([abs_rel, sq_rel, rmse, rmse_log, epe, bad2]: [f64; 6], scored: usize) -> Self {
        Self { abs_rel, sq_rel, rmse, rmse_log, epe, bad2, scored, subsets: Default::default() }
    }

    /// The mean of some pairs' scores, which come with the pairs' paths. Under a benchmark's `rules` it has the subsets' too.
    pub(super) fn mean(pairs: &[(&Path, Self)], rules: Option<&StereoRules>) -> Option<Self> {
        let of_scenes = |start: &str| {
            let is_among = |path: &Path| {
                let scene = path.parent().and_then(Path::file_name).unwrap_or_default();
                scene.to_string_lossy().starts_with(start)
            };
            let row =
                |(_, pair): &(_, Self)| [pair.abs_rel, pair.sq_rel, pair.rmse, pair.rmse_log, pair.epe, pair.bad2];
            let rows = Vec::from_iter(pairs.iter().filter(|(path, _)| is_among(path)).map(row));
            (!rows.is_empty()).then(|| Self::new(means(&rows), rows.len()))
        };
        let names = rules.iter().flat_map(|rules| &rules.subsets);
        Some(Self {
            subsets: names.filter_map(|name| Some((name.clone(), of_scenes(name)?))).collect(),
            ..of_scenes("")?
        })
    }
}

/// Where the second camera sees a pixel of the first at each depth, through both lenses. `None` for a pixel without a ray.
pub(super) fn epipolar([first, second]: &[Camera; 2], pixel: DVec2) -> Option<impl Fn(f64) -> Option<DVec2>> {
    let origin = DVec3::from(first.centre());
    let step = DVec3::from(first.lift(pixel.into(), 1.0).ok()?) - origin;
    Some(move |depth: f64| second.project((origin + depth * step).into()).map(DVec2::from))
}
