//! The rays of a fisheye or a panorama, which no matrix gives. They are those of [`geoattn::Camera`], in float32.

use std::f32::consts::{PI, TAU};

use glam::{Vec2, Vec3};

/// The steps of Newton's method that find a fisheye's θ. They suffice while k₁ θ² is a few tenths at most.
const NEWTON_STEPS: usize = 3;

/// The centre of each pixel along a side, as a share of that side.
fn shares(side: usize) -> impl Iterator<Item = f32> + Clone {
    (0..side).map(move |at| (at as f32 + 0.5) / side as f32)
}

/// The unit rays of a panorama's pixels, row by row.
pub(super) fn panorama([width, height]: [usize; 2]) -> Vec<Vec3> {
    let around = Vec::from_iter(shares(width).map(|share| (TAU * (share - 0.5)).sin_cos()));
    let rows = shares(height).map(|share| (PI * (share - 0.5)).sin_cos());
    rows.flat_map(|(y, off_axis)| around.iter().map(move |(x, z)| Vec3::new(x * off_axis, y, z * off_axis))).collect()
}

/// The unit rays of a fisheye's pixels, row by row. Its image covers `span` of the image plane, from `corner` on.
pub(super) fn fisheye([width, height]: [usize; 2], corner: Vec2, span: Vec2, k1: f32) -> Vec<Vec3> {
    let ray = |share: Vec2| {
        let seen = corner + share * span;
        let radius = seen.length().min(PI * (1.0 + k1 * PI * PI));
        let step = |at: f32, _| at - (at * (1.0 + k1 * at * at) - radius) / (1.0 + 3.0 * k1 * at * at);
        let (sin, cos) = (0..NEWTON_STEPS).fold(radius, step).sin_cos();
        (seen.normalize_or_zero() * sin).extend(cos)
    };
    shares(height).flat_map(|y| shares(width).map(move |x| Vec2::new(x, y))).map(ray).collect()
}
