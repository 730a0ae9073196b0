//! Each point's height over the ground that a network has found, with which the network then looks again.
//!
//! Planes are fitted to the likely ground around each square, from wide squares to narrow ones. Each is drawn towards the one
//! before, which so bridges the gaps under roofs and thickets.

use glam::{UVec2, Vec2, Vec3, Vec3Swizzles};
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::batch::Batch;
use super::prediction::softmax;
use crate::numbers::{quick_ln, signed_log};
use crate::plane::{Plane, PlaneSums};

/// The number of sizes of squares. The first is half a cell of the batch's first level wide, and each next size doubles that.
const SIZES: usize = 5;

/// The number of features that [`over_ground`] gives a point.
pub const GROUND_FEATURES: usize = 2 * SIZES + 3;

/// The probability under which a point has no part in the ground. A crown has so many points that even a little would lift it.
const LEAST_PROBABILITY: f32 = 0.3;

/// The weight of a wider square's plane in the fit of a narrower one, in points.
const PRIOR: f32 = 0.3;

/// Writes the features of one sample's points. `metres` are those in a unit of the `positions`.
fn fill(positions: &[Vec3], ground: &[f32], metres: f32, features: &mut [f32]) {
    let weight = |probability: f32| ((probability - LEAST_PROBABILITY) / (1.0 - LEAST_PROBABILITY)).max(0.0).powi(2);
    let weighted =
        positions.iter().zip(ground).map(|(point, &ground)| Vec2::new(point.z, 1.0) * (weight(ground) + 1e-6));
    let [sum, total] = weighted.map(|pair| pair.as_dvec2()).sum::<glam::DVec2>().to_array();
    let base = (sum / total) as f32;
    let square = |point: &Vec3, size: usize| (2.0 * point.xy()).as_uvec2() >> size as u32;
    let side = |size: usize| 0.5 * (1 << size) as f32;
    let centre = |square: UVec2, size: usize| (square.as_vec2() + 0.5) * side(size);
    let last = positions.iter().fold(UVec2::ZERO, |most, point| most.max(square(point, 0)));
    let counts: [UVec2; SIZES] = std::array::from_fn(|size| (last >> size as u32) + 1);
    let number = |square: UVec2, size: usize| (square.y * counts[size].x + square.x) as usize;
    let squares =
        |size: usize| (0..counts[size].y).flat_map(move |y| (0..counts[size].x).map(move |x| UVec2::new(x, y)));

    // Sums and planes are about the centres of their squares.
    let mut sums = counts.map(|count| vec![PlaneSums::default(); count.element_product() as usize]);
    for (point, &ground) in positions.iter().zip(ground) {
        sums[0][number(square(point, 0), 0)].add(point - centre(square(point, 0), 0).extend(base), weight(ground));
    }
    for size in 1..SIZES {
        for child in squares(size - 1) {
            let (shift, part) =
                (centre(child, size - 1) - centre(child / 2, size), sums[size - 1][number(child, size - 1)]);
            sums[size][number(child / 2, size)].join(&part, shift.extend(0.0), 1.0);
        }
    }
    let mut fits: [Vec<(Plane, f32)>; SIZES] = Default::default();
    for size in (0..SIZES).rev() {
        let fit = |square: UVec2| {
            let wider = fits.get(size + 1).map_or(Plane::default(), |fits| fits[number(square / 2, size + 1)].0);
            let wider = Plane { height: wider.at(centre(square, size) - centre(square / 2, size + 1)), ..wider };
            let (mut near, low) = (PlaneSums::default(), square.saturating_sub(UVec2::ONE));
            for y in low.y..counts[size].y.min(square.y + 2) {
                for other in (low.x..counts[size].x.min(square.x + 2)).map(|x| UVec2::new(x, y)) {
                    let (steps, part) = (other.as_vec2() - square.as_vec2(), &sums[size][number(other, size)]);
                    if part.weight > 0.0 {
                        near.join(part, (steps * side(size)).extend(0.0), 1.0 / (1.0 + steps.length_squared()));
                    }
                }
            }
            let rest = near.over(wider).fit(PRIOR, 0.02 * side(size).powi(2));
            let support = 0.4 * quick_ln(0.05 + near.weight / side(size).powi(2)) - 0.5;
            (Plane { height: wider.height + rest.height, slope: wider.slope + rest.slope }, support)
        };
        fits[size] = squares(size).map(fit).collect();
    }

    for ((point, &ground), row) in positions.iter().zip(ground).zip(features.as_chunks_mut::<GROUND_FEATURES>().0) {
        let mut heights = [0.0; SIZES];
        for (size, height) in heights.iter_mut().enumerate() {
            let (plane, support) = fits[size][number(square(point, size), size)];
            *height = metres * plane.height_of(point - centre(square(point, size), size).extend(base));
            (row[2 * size], row[2 * size + 1]) = (0.6 * signed_log(*height, 0.05), support);
        }
        // Classes are often defined by heights in these ranges.
        row[2 * SIZES..].copy_from_slice(&[
            4.0 * heights[0].clamp(-0.3, 0.7),
            heights[1].clamp(0.0, 3.0) - 1.0,
            ground,
        ]);
    }
}

/// The features of each point of a batch, `[points, GROUND_FEATURES]`, given its `logits` and the class of the `ground`.
pub fn over_ground(batch: &Batch, logits: ArrayView2<f32>, ground: usize) -> Array2<f32> {
    let (logits, mut row) = (logits.as_standard_layout(), vec![0.0; logits.ncols()]);
    let probability = |logits: &[f32]| {
        softmax(logits, 1.0, &mut row);
        row[ground]
    };
    let rows = logits.as_slice().expect("rows end to end").chunks_exact(logits.ncols());
    let samples = batch.orders.iter().map(Vec::len).zip(batch.cell_sizes.iter().copied());
    over_likely_ground(&batch.positions, &Vec::from_iter(rows.map(probability)), samples)
}

/// As [`over_ground`], given the probability that each point is `ground`, and each sample's length and `cell_size`.
pub fn over_likely_ground(
    positions: &[Vec3],
    ground: &[f32],
    samples: impl Iterator<Item = (usize, f32)>,
) -> Array2<f32> {
    let mut features = Array2::zeros((positions.len(), GROUND_FEATURES));
    let (mut rest, mut start, mut parts) = (features.as_slice_mut().expect("a new array"), 0, Vec::new());
    for (length, metres) in samples {
        let part = rest.split_off_mut(..length * GROUND_FEATURES).expect("a row for each point");
        parts.push((start..start + length, metres, part));
        start += length;
    }
    parts.into_par_iter().for_each(|(rows, metres, part)| fill(&positions[rows.clone()], &ground[rows], metres, part));
    features
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_roof_is_measured_from_the_slope_around_it() {
        let spots = (0..6400).map(|at| Vec2::new((at % 80) as f32, (at / 80) as f32) / 4.0);
        let ground = Vec::from_iter(spots.clone().map(|spot| f32::from((spot - 10.0).abs().max_element() > 3.0)));
        let lifted = |(spot, ground): (Vec2, &f32)| spot.extend(500.0 + 0.4 * spot.x + 1.25 * (1.0 - ground));
        let mut features = vec![0.0; 6400 * GROUND_FEATURES];
        fill(&Vec::from_iter(spots.zip(&ground).map(lifted)), &ground, 2.0, &mut features);
        let height = |point: usize| features[point * GROUND_FEATURES + 2 * SIZES + 1] + 1.0;
        assert!((height(40 * 80 + 40) - 2.5).abs() < 0.05 && height(10 * 80 + 70) < 0.01, "{}", height(3240));
    }
}
