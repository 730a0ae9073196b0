//! Cardinal B-splines: the weights that tie a point to the grid, and the filter that undoes their blur.
//!
//! A point at x, in cells, touches the nodes ⌊x⌋ to ⌊x⌋ + order − 1.

use std::sync::OnceLock;

use crate::simd::*;

/// The highest order of a spline. The planner goes up to 8, and gradients of the geometry take two more.
pub(super) const HIGHEST_ORDER: usize = 10;

/// What a table's taps may be off by, as a share of its peak. An FFT's own rounding is larger.
pub(super) const TABLE_PRECISION: f64 = 1e-9;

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
/// It ends where its taps fall to `precision`.
///
/// It is found by elimination, in which each tap keeps its own digits. A mask's faint tail needs those, and a Fourier
/// transform would leave every tap with the rounding of the largest.
pub(super) fn deconvolution_filter(order: usize, precision: f64) -> &'static [f64] {
    static FILTERS: [OnceLock<Vec<f64>>; HIGHEST_ORDER + 1] = [const { OnceLock::new() }; HIGHEST_ORDER + 1];
    let filter = FILTERS[order].get_or_init(|| {
        const SIDE: usize = 256;
        // The two blurs together are a spline of twice the order. Each row of its matrix is kept from the diagonal on.
        let mut rows = vec![weights(2 * order, 0.0)[order - 1..2 * order - 1].to_vec(); 2 * SIDE + order];
        let mut taps = vec![0.0; 2 * SIDE + order];
        taps[SIDE] = 1.0;
        for pivot in 0..2 * SIDE {
            for below in 1..order {
                let factor = rows[pivot][below] / rows[pivot][0];
                (below..order).for_each(|column| rows[pivot + below][column - below] -= factor * rows[pivot][column]);
                taps[pivot + below] -= factor * taps[pivot];
            }
        }
        taps[2 * SIDE..].fill(0.0);
        for pivot in (SIDE..2 * SIDE).rev() {
            let later: f64 = (1..order).map(|column| rows[pivot][column] * taps[pivot + column]).sum();
            taps[pivot] = (taps[pivot] - later) / rows[pivot][0];
        }
        taps[SIDE..2 * SIDE].to_vec()
    });
    &filter[..filter.partition_point(|tap| tap.abs() > precision)]
}

/// The grid's taps at −`radius` to `radius` for a kernel whose samples are centred in `samples` and zero beyond.
/// They may be off by `precision` times the largest sample.
pub(super) fn deconvolve(order: usize, samples: &[f64], radius: usize, precision: f64) -> Vec<f64> {
    let (filter, centre) = (deconvolution_filter(order, precision), samples.len() / 2);
    let tap = |at: usize| {
        // In coordinates that start `radius` before the samples, so that nothing is negative.
        let (at, reach) = (at + centre, filter.len() - 1);
        let near = at.saturating_sub(reach).max(radius)..(at + reach + 1).min(radius + samples.len());
        near.map(|sample| filter[sample.abs_diff(at)] * samples[sample - radius]).sum()
    };
    (0..=2 * radius).map(tap).collect()
}
