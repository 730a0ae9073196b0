//! Cardinal B-splines: the weights that tie a point to the grid, and the filter that undoes their blur.
//!
//! A point at x, in cells, touches the nodes ⌊x⌋ to ⌊x⌋ + order − 1.

use std::f64::consts::{PI, TAU};
use std::sync::OnceLock;

use crate::simd::*;

/// The planner goes up to order 8, and gradients of the geometry take two more.
pub(super) const HIGHEST_ORDER: usize = 10;

/// The weights of a point that is `t` into its cell.
pub(super) fn weights(order: usize, t: f64) -> Vec<f64> {
    let mut weights = vec![0.0; order];
    weights[0] = 1.0;
    for degree in 1..order {
        for i in (0..=degree).rev() {
            let below = if i > 0 { weights[i - 1] } else { 0.0 };
            weights[i] = ((t + (degree - i) as f64) * below + ((i + 1) as f64 - t) * weights[i]) / degree as f64;
        }
    }
    weights
}

/// [`weights`] for sixteen points, or their derivatives by `t`.
#[inline(always)]
pub(super) fn vector_weights<S: Simd>(order: usize, t: Vector<S>, derivative: bool, weights: &mut [Vector<S>]) {
    let zero = splat(t.simd, 0.0);
    weights[0] = splat(t.simd, 1.0);
    for degree in 1..order {
        let (inverse, mut carried) = (1.0 / degree as f32, zero);
        for (i, weight) in weights[..degree].iter_mut().enumerate() {
            // Each weight hands a part on to the next node; in a derivative's last step, all of it against its own.
            let handed = match derivative && degree == order - 1 {
                true => *weight,
                false => *weight * inverse * (t + (degree - 1 - i) as f32),
            };
            *weight = if derivative && degree == order - 1 { carried - handed } else { carried + (*weight - handed) };
            carried = handed;
        }
        weights[degree] = carried;
    }
}

/// One side of the even filter that inverts spreading followed by gathering, on average over the points' phases.
pub(super) fn sharpener(order: usize) -> &'static [f64] {
    static FILTERS: [OnceLock<Vec<f64>>; HIGHEST_ORDER + 1] = [const { OnceLock::new() }; HIGHEST_ORDER + 1];
    FILTERS[order].get_or_init(|| {
        const SAMPLES: usize = 256;
        let cosines: Vec<_> = (0..SAMPLES).map(|k| (TAU * k as f64 / SAMPLES as f64).cos()).collect();
        // The two blurs together are a spline of twice the order.
        let blur = weights(2 * order, 0.0);
        let response =
            |k: usize| blur.iter().enumerate().map(|(i, w)| w * cosines[i.abs_diff(order - 1) * k % SAMPLES]).sum();
        let responses: Vec<f64> = (0..SAMPLES).map(response).collect();
        let tap =
            |n: usize| (0..SAMPLES).map(|k| cosines[n * k % SAMPLES] / responses[k]).sum::<f64>() / SAMPLES as f64;
        (0..SAMPLES / 2).map(tap).take_while(|tap| tap.abs() > 1e-9).collect()
    })
}

/// The grid's taps at −`radius` to `radius` for a kernel whose samples are centred in `samples` and zero beyond.
pub(super) fn sharpen(order: usize, samples: &[f64], radius: usize) -> Vec<f64> {
    let (filter, centre) = (sharpener(order), samples.len() / 2);
    let tap = |at: usize| {
        // In coordinates that start `radius` before the samples, so that nothing is negative.
        let (at, reach) = (at + centre, filter.len() - 1);
        let near = at.saturating_sub(reach).max(radius)..(at + reach + 1).min(radius + samples.len());
        near.map(|sample| filter[sample.abs_diff(at)] * samples[sample - radius]).sum()
    };
    (0..=2 * radius).map(tap).collect()
}

/// The weights that make one spline out of those of half its spacing.
pub(super) fn refinement(order: usize) -> Vec<f64> {
    let binomial = |k: usize| (0..k).fold(1.0, |product, i| product * (order - i) as f64 / (i + 1) as f64);
    (0..=order).map(|k| binomial(k) / f64::from(1 << (order - 1))).collect()
}

/// The narrowest Gaussian, in cells, that a grid of `axes` axes applies with a relative L2 error of `error`.
pub(super) fn narrowest_gaussian(order: usize, axes: usize, error: f64) -> f64 {
    static ERRORS: [OnceLock<Vec<f64>>; HIGHEST_ORDER + 1] = [const { OnceLock::new() }; HIGHEST_ORDER + 1];
    let width = |step: usize| 1.03f64.powi(step as i32);
    let errors = ERRORS[order].get_or_init(|| (0..160).map(|step| alias_power(order, width(step))).collect());
    // Spreading and gathering each alias once along each axis.
    width(errors.partition_point(|power| 2.0 * axes as f64 * power > error * error))
}

/// The share of a Gaussian's power that one spline moves to other frequencies.
fn alias_power(order: usize, width: f64) -> f64 {
    let (mut moved, mut total) = (0.0, 0.0);
    for step in 0..32 {
        let frequency = (f64::from(step) + 0.5) / 32.0 * 0.9 / width;
        let power = (-(2.0 * PI * width * frequency).powi(2)).exp();
        let ratio: f64 =
            [1.0 - frequency, 1.0 + frequency].iter().map(|alias| (frequency / alias).powi(2 * order as i32)).sum();
        moved += power * ratio.min(1.0);
        total += power;
    }
    moved / total
}
