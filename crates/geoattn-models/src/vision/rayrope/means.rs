//! The mean rotation of each pair of channels over a token's span of depths, and its slopes by m and σ.
//!
//! Over the angles from a to b, the mean of e^(iθ) is e^(i(a + b)/2) · sinc((b − a)/2).

use std::f32::consts::TAU;
use std::sync::Arc;

use burn::tensor::Tensor;
use geoattn_burn::bridge::{Values, apply, input};
use geoattn_tasks::Result;
use glam::{Vec2, Vec3};
use rayon::prelude::*;

/// The least and the greatest logarithm of a depth. The first is that of 0.01.
const LOG_DEPTHS: [f32; 2] = [-2.0 * std::f32::consts::LN_10, 3.0];

/// The greatest depth in the query's view that a coordinate tells apart.
const DEEPEST: f32 = 10.0;

/// The longest period of a camera's centre, and those of a ray's three coordinates.
const CENTRE_PERIOD: f32 = 4.0;
const RAY_PERIODS: [f32; 3] = [8.0, 8.0, 80.0];

/// The ratio of each period to the next.
const BASE: f32 = 3.0;

/// A token in the frame of one view of the queries. The point of a ray at depth z has g = `origin` + z · its step.
pub(super) struct Sighting {
    /// The token's row among the queries or the keys.
    pub token: usize,
    /// The centre of the token's camera.
    pub centre: Vec3,
    pub origin: Vec3,
    pub steps: [Vec3; 3],
}

/// The sightings of one side of an attention, for so many `rays` in a patch and heads of `size` channels.
pub(super) struct Sightings {
    pub all: Arc<[Sighting]>,
    pub rays: usize,
    pub size: usize,
}

/// A ray's three coordinates at a depth, and their slopes by the depth's logarithm.
fn coordinates(origin: Vec3, step: Vec3, log_depth: f32) -> [Vec3; 2] {
    let clamped = log_depth.clamp(LOG_DEPTHS[0], LOG_DEPTHS[1]);
    let along = clamped.exp() * step;
    let (g, slope) = (origin + along, if clamped == log_depth { along } else { Vec3::ZERO });
    let length = g.length().max(1e-6);
    let unit = g / length;
    let by_depth = if g.z.abs() < DEEPEST { g.z.signum() * slope.z } else { 0.0 };
    [unit.with_z(g.z.abs().min(DEEPEST)), ((slope - unit * unit.dot(slope)) / length).with_z(by_depth)]
}

/// sin(x) / x and its derivative. Near 0, where the formulas cancel, they come from their series.
fn sinc(x: f32) -> [f32; 2] {
    let square = x * x;
    if square < 0.09 {
        return [1.0 - square / 6.0 * (1.0 - square / 20.0), -x / 3.0 * (1.0 - square / 10.0 * (1.0 - square / 28.0))];
    }
    let (sin, cos) = x.sin_cos();
    [sin / x, (cos - sin / x) / x]
}

impl Sightings {
    /// Writes a sighting's means to `row`, the real parts first, and to `slopes` their slopes by m − σ and by m + σ.
    fn fill(&self, sighting: &Sighting, [m, sigma]: [f32; 2], row: &mut [f32], slopes: &mut [Vec2]) {
        let (half, count) = (self.size / 2, 3 + 3 * self.rays);
        // Pairs that no coordinate has pass unchanged.
        row[..half].fill(1.0);
        let mut write = |coordinate: usize, period: f32, ends: Vec2, by_log: Vec2| {
            let mut rate = TAU / period;
            for pair in (coordinate..half / count * count).step_by(count) {
                let (turn, [sinc, slope]) =
                    (Vec2::from_angle(0.5 * rate * (ends.x + ends.y)), sinc(0.5 * rate * (ends.y - ends.x)));
                let [low, high] = [-slope, slope].map(|slope| 0.5 * rate * turn.rotate(Vec2::new(slope, sinc)));
                (row[pair], row[half + pair]) = (sinc * turn.x, sinc * turn.y);
                (slopes[pair], slopes[half + pair]) =
                    (by_log * Vec2::new(low.x, high.x), by_log * Vec2::new(low.y, high.y));
                rate *= BASE;
            }
        };
        (0..3).for_each(|axis| write(axis, CENTRE_PERIOD, Vec2::splat(sighting.centre[axis]), Vec2::ZERO));
        for (ray, &step) in sighting.steps[..self.rays].iter().enumerate() {
            let [near, far] = [m - sigma, m + sigma].map(|log_depth| coordinates(sighting.origin, step, log_depth));
            for (axis, period) in RAY_PERIODS.into_iter().enumerate() {
                let [ends, by_log] = [0, 1].map(|part| Vec2::new(near[part][axis], far[part][axis]));
                write(3 + 3 * ray + axis, period, ends, by_log);
            }
        }
    }

    /// The means of each sighting, `[sightings, D]`, from each token's m and σ.
    pub fn means(&self, spans: Tensor<2>) -> Result<Tensor<2>> {
        let (count, size) = (self.all.len(), self.size);
        Ok(apply(vec![input("spans", spans)], |inputs, _| {
            let (spans, mut out, mut slopes) =
                (inputs[0].all().as_chunks().0, vec![0.0; count * size], vec![Vec2::ZERO; count * size]);
            let rows = out.par_chunks_mut(size).zip(slopes.par_chunks_mut(size)).zip(&self.all[..]);
            rows.with_min_len(64)
                .for_each(|((row, slopes), sighting)| self.fill(sighting, spans[sighting.token], row, slopes));
            let all = self.all.clone();
            let pullback = move |inputs: &[Values], grad_out: &Values, _: &[bool]| {
                let mut sums = vec![0.0; inputs[0].all().len()];
                for ((slopes, by_means), sighting) in
                    slopes.chunks_exact(size).zip(grad_out.all().chunks_exact(size)).zip(&all[..])
                {
                    let by_ends: Vec2 = slopes.iter().zip(by_means).map(|(&slope, &by_mean)| slope * by_mean).sum();
                    sums[2 * sighting.token] += by_ends.y + by_ends.x;
                    sums[2 * sighting.token + 1] += by_ends.y - by_ends.x;
                }
                vec![Some(Values::new(sums, inputs[0].shape()))]
            };
            Ok((Values::new(out, &[count, size]), Box::new(pullback)))
        })?)
    }
}
