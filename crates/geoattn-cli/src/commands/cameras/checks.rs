//! Whether the anchors suit the scene.

use geoattn::Camera;
use geoattn::statistics::quantiles;
use ndarray::Array2;

use super::view::SampledView;
use crate::numbers::{short, spread};

/// Enough of the scene's points to settle a share to a percent or two.
const POINTS: usize = 2000;

fn seen_depths(cameras: &[Camera], points: &Array2<f64>) -> Vec<f64> {
    let points = spread(points.nrows(), POINTS).map(|row| [0, 1, 2].map(|axis| points[(row, axis)]));
    points
        .flat_map(|point| {
            cameras.iter().filter(move |camera| camera.sees(point)).map(move |camera| camera.depth(point))
        })
        .collect()
}

/// The depths that 5%, 50% and 95% of the scene's points are within, as the views see them.
pub fn scene_depths(views: &[SampledView], points: &Array2<f64>) -> Option<[f64; 3]> {
    let depths = seen_depths(&views.iter().map(|view| view.camera).collect::<Vec<_>>(), points);
    (!depths.is_empty()).then(|| quantiles(depths, [0.05, 0.5, 0.95]))
}

/// Warnings about anchors that cannot do their work.
pub fn anchors(depths: &[f64], coverage: &[f64], scene: Option<[f64; 3]>) -> Vec<String> {
    let [nearest, furthest] = quantiles(depths.iter().copied(), [0.0, 1.0]);
    let missed = scene.filter(|&[low, _, high]| nearest > high || furthest < low).map(|[low, _, high]| {
        let [nearest, furthest, low, high] = [nearest, furthest, low, high].map(short);
        format!("the anchors, at {nearest} to {furthest}, miss the scene, which lies at {low} to {high}")
    });
    let blind: Vec<_> =
        depths.iter().zip(coverage).filter(|(_, share)| **share < 0.02).map(|(depth, _)| short(*depth)).collect();
    let blind = (!blind.is_empty())
        .then(|| format!("hardly any key lands in another view from a depth of {}", blind.join(" or ")));
    missed.into_iter().chain(blind).collect()
}
