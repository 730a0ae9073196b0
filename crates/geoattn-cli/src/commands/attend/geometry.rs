//! What can be told from positions alone: their spacing, a scale to start from, and a query worth drawing.

use geoattn::statistics::{median, quantiles, significant};
use glam::{DMat3, DVec3};
use rayon::prelude::*;

use crate::figure::View;
use crate::numbers::spread;

/// Points whose neighbourhoods are measured. Each costs a pass over the cloud.
const PROBES: usize = 64;

fn distinct(mut points: Vec<DVec3>) -> Vec<DVec3> {
    points.par_sort_unstable_by(|a, b| a.to_array().partial_cmp(&b.to_array()).unwrap_or(std::cmp::Ordering::Equal));
    points.dedup();
    points
}

/// The median distance from a point to its neighbour of this `rank`, which strays do not move. None for a lone point.
fn neighbour_distance(points: &[DVec3], rank: usize) -> Option<f64> {
    let probes: Vec<_> = spread(points.len(), PROBES).collect();
    let distances = probes.par_iter().map(|&probe| {
        let mut squares: Vec<f64> = points.iter().map(|&point| point.distance_squared(points[probe])).collect();
        squares.select_nth_unstable_by(rank.min(points.len() - 1), f64::total_cmp).1.sqrt()
    });
    median(distances.collect::<Vec<_>>()).filter(|distance| distance.is_normal())
}

/// A scale within which a typical point has 256 distinct neighbours, or a sixteenth of a small cloud: enough to average
/// over, and still local. It is 1 where all points coincide.
pub fn propose_scale(points: &[DVec3]) -> f64 {
    let points = distinct(points.to_vec());
    neighbour_distance(&points, (points.len() / 16).clamp(1, 256)).map_or(1.0, |distance| significant(distance, 2))
}

/// The median of each coordinate.
pub fn middle(points: &[DVec3]) -> DVec3 {
    DVec3::from([0, 1, 2].map(|axis| median(points.iter().map(|point| point[axis])).unwrap_or(0.0)))
}

/// The side of the square that each point has to itself, if they sample a surface.
pub fn spacing(points: Vec<DVec3>) -> Option<f64> {
    const RANK: usize = 8;
    // More could not be told apart in a picture. A surface's spacing goes with the root of the count.
    let sample = distinct(spread(points.len(), 100_000).map(|point| points[point]).collect());
    let thinning = (100_000.0 / points.len() as f64).min(1.0);
    neighbour_distance(&sample, RANK).map(|distance| distance * (thinning * std::f64::consts::PI / RANK as f64).sqrt())
}

/// A point that is in plain view, near the middle, and where the cloud has some shape within the mask's `scale`.
pub fn choose_query(points: &[DVec3], view: View, scale: f64) -> usize {
    let rows: Vec<usize> = spread(points.len(), 40_000).collect();
    let sample: Vec<_> = rows.iter().map(|&row| view.project(points[row] - points[0])).collect();
    let middle = middle(&sample);
    let [extent] = quantiles(sample.iter().map(|&point| point.distance(middle)), [0.9]);
    let spacing = spacing(sample.clone()).unwrap_or(scale);
    let reach = (2.0 * scale).min(extent / 3.0).max(4.0 * spacing);
    let merit = |candidate: usize| {
        let offsets = sample.iter().map(|&point| (point - sample[candidate]) / reach);
        let (mut near, mut in_front) = (vec![], 0.0);
        for offset in offsets.filter(|offset| offset.truncate().length_squared() < 1.0) {
            if offset.length_squared() < 1.0 {
                near.push(offset);
            }
            // Within a cone that opens towards the viewer, so that the candidate's own surface does not count.
            if offset.z > 0.1 && 9.0 * offset.truncate().length_squared() < offset.z * offset.z {
                in_front += 1.0;
            }
        }
        let count = near.len() as f64;
        let off_centre = sample[candidate].distance(middle) / extent.max(reach);
        (0.05 + bulk(&near)) * count.sqrt() / (1.0 + 50.0 * in_front / count) / (1.0 + 2.0 * off_centre.powi(2))
    };
    let candidates: Vec<usize> = spread(sample.len(), 400).collect();
    let merits: Vec<f64> = candidates.par_iter().map(|&candidate| merit(candidate)).collect();
    let best = candidates.iter().zip(merits).filter(|(_, merit)| merit.is_finite()).max_by(|a, b| a.1.total_cmp(&b.1));
    best.map_or(0, |(&candidate, _)| rows[candidate])
}

/// The geometric mean of the points' three principal deviations: zero for a plane or a line.
fn bulk(points: &[DVec3]) -> f64 {
    let count = points.len() as f64;
    let centre = points.iter().sum::<DVec3>() / count;
    let outer = |offset: DVec3| DMat3::from_cols(offset * offset.x, offset * offset.y, offset * offset.z);
    let covariance = points.iter().map(|point| outer(point - centre)).sum::<DMat3>() / count;
    covariance.determinant().max(0.0).powf(1.0 / 6.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proposed_scale_ignores_duplicates_strays_and_the_origin() {
        let plane: Vec<_> =
            (0..10_000).map(|i| DVec3::new(f64::from(i / 100) * 0.1, f64::from(i % 100) * 0.1, 0.0)).collect();
        let scale = propose_scale(&plane);
        // A disc of radius 0.9 holds 256 points of this grid.
        assert!((0.89..=0.92).contains(&scale), "{scale}");
        let mut hard = [plane.repeat(3), vec![DVec3::ZERO; 50_000], vec![DVec3::splat(1e4)]].concat();
        hard.iter_mut().for_each(|point| point[1] += 6e6);
        assert!((propose_scale(&hard) / scale - 1.0).abs() < 0.03);
        assert_eq!(propose_scale(&[DVec3::splat(2.0); 5]), 1.0);
    }
}
