//! What can be told from positions alone: their spacing, a scale to start from, and a query worth drawing.

use geoattn::statistics::{quantiles, significant};
use rayon::prelude::*;

use crate::figure::View;
use crate::numbers::spread;

/// Points whose neighbourhoods are measured. Each costs a pass over the cloud.
const PROBES: usize = 64;

pub fn minus(a: [f64; 3], b: [f64; 3]) -> [f64; 3] {
    [0, 1, 2].map(|axis| a[axis] - b[axis])
}

fn square(a: [f64; 3]) -> f64 {
    a.iter().map(|x| x * x).sum()
}

pub fn length(a: [f64; 3]) -> f64 {
    square(a).sqrt()
}

fn distinct(mut points: Vec<[f64; 3]>) -> Vec<[f64; 3]> {
    points.par_sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    points.dedup();
    points
}

/// The median distance from a point to its neighbour of this `rank`, which strays do not move. None for a lone point.
fn neighbour_distance(points: &[[f64; 3]], rank: usize) -> Option<f64> {
    let probes: Vec<_> = spread(points.len(), PROBES).collect();
    let distances = probes.par_iter().map(|&probe| {
        let mut squares: Vec<f64> = points.iter().map(|&point| square(minus(point, points[probe]))).collect();
        squares.select_nth_unstable_by(rank.min(points.len() - 1), f64::total_cmp).1.sqrt()
    });
    let [median] = quantiles(distances.collect::<Vec<_>>(), [0.5]);
    median.is_normal().then_some(median)
}

/// A scale within which a typical point has 256 distinct neighbours, or a sixteenth of a small cloud: enough to average
/// over, and still local. It is 1 where all points coincide.
pub fn propose_scale(points: &[[f64; 3]]) -> f64 {
    let points = distinct(points.to_vec());
    neighbour_distance(&points, (points.len() / 16).clamp(1, 256)).map_or(1.0, |distance| significant(distance, 2))
}

/// The side of the square that each point has to itself, if they sample a surface.
pub fn spacing(points: Vec<[f64; 3]>) -> Option<f64> {
    const RANK: usize = 8;
    // More could not be told apart in a picture. A surface's spacing goes with the root of the count.
    let sample = distinct(spread(points.len(), 100_000).map(|point| points[point]).collect());
    let thinning = (100_000.0 / points.len() as f64).min(1.0);
    neighbour_distance(&sample, RANK).map(|distance| distance * (thinning * std::f64::consts::PI / RANK as f64).sqrt())
}

/// A point that is in plain view, near the middle, and where the cloud has some shape within the mask's `scale`.
pub fn choose_query(points: &[[f64; 3]], view: View, scale: f64) -> usize {
    let rows: Vec<usize> = spread(points.len(), 40_000).collect();
    let sample: Vec<_> = rows.iter().map(|&row| view.project(minus(points[row], points[0]))).collect();
    let middle = [0, 1, 2].map(|axis| quantiles(sample.iter().map(|point| point[axis]), [0.5])[0]);
    let [extent] = quantiles(sample.iter().map(|&point| length(minus(point, middle))), [0.9]);
    let spacing = spacing(sample.clone()).unwrap_or(scale);
    let reach = (2.0 * scale).min(extent / 3.0).max(4.0 * spacing);
    let merit = |candidate: usize| {
        let offsets = sample.iter().map(|&point| minus(point, sample[candidate]).map(|x| x / reach));
        let (mut near, mut in_front) = (vec![], 0.0);
        for offset @ [x, y, depth] in offsets.filter(|[x, y, _]| x * x + y * y < 1.0) {
            if square(offset) < 1.0 {
                near.push(offset);
            }
            // Within a cone that opens towards the viewer, so that the candidate's own surface does not count.
            if depth > 0.1 && 9.0 * (x * x + y * y) < depth * depth {
                in_front += 1.0;
            }
        }
        let count = near.len() as f64;
        let off_centre = length(minus(sample[candidate], middle)) / extent.max(reach);
        (0.05 + bulk(&near)) * count.sqrt() / (1.0 + 50.0 * in_front / count) / (1.0 + 2.0 * off_centre.powi(2))
    };
    let candidates: Vec<usize> = spread(sample.len(), 400).collect();
    let merits: Vec<f64> = candidates.par_iter().map(|&candidate| merit(candidate)).collect();
    let best = candidates.iter().zip(merits).filter(|(_, merit)| merit.is_finite()).max_by(|a, b| a.1.total_cmp(&b.1));
    best.map_or(0, |(&candidate, _)| rows[candidate])
}

/// The geometric mean of the points' three principal deviations: zero for a plane or a line.
fn bulk(points: &[[f64; 3]]) -> f64 {
    let mean = |of: &dyn Fn(&[f64; 3]) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
    let centre = [0, 1, 2].map(|axis| mean(&|point| point[axis]));
    let [xx, yy, zz, xy, xz, yz] = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]
        .map(|(a, b)| mean(&|point| (point[a] - centre[a]) * (point[b] - centre[b])));
    (xx * yy * zz + 2.0 * xy * xz * yz - xx * yz * yz - yy * xz * xz - zz * xy * xy).max(0.0).powf(1.0 / 6.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proposed_scale_ignores_duplicates_strays_and_the_origin() {
        let plane: Vec<_> = (0..10_000).map(|i| [f64::from(i / 100) * 0.1, f64::from(i % 100) * 0.1, 0.0]).collect();
        let scale = propose_scale(&plane);
        // A disc of radius 0.9 holds 256 points of this grid.
        assert!((0.89..=0.92).contains(&scale), "{scale}");
        let mut hard = [plane.repeat(3), vec![[0.0; 3]; 50_000], vec![[1e4; 3]]].concat();
        hard.iter_mut().for_each(|point| point[1] += 6e6);
        assert!((propose_scale(&hard) / scale - 1.0).abs() < 0.03);
        assert_eq!(propose_scale(&[[2.0; 3]; 5]), 1.0);
    }
}
