//! FAVOR's positive random features, and the scaling that keeps them above ε.
//!
//! ```text
//! eⱼₘ = wₘ·kⱼ − ‖kⱼ‖² / 2√D      bₘ = maxⱼ eⱼₘ               φ(kⱼ)ₘ = exp(eⱼₘ − bₘ)
//! eᵢₘ = wₘ·qᵢ + bₘ               aᵢ = maxₘ eᵢₘ               φ(qᵢ)ₘ = exp(eᵢₘ − aᵢ)
//! ```
//!
//! So φ(qᵢ)·φ(kⱼ) estimates exp(qᵢ·kⱼ / √D) times a factor for each query, and is at least 1 for some key. That factor
//! cancels in attention but for ε, which is why the peaks b have a gradient.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use crate::random::Normal;

/// FAVOR's directions, `[count, size]`: normal vectors, orthogonal within each run of `size`, times the size⁻¹ᐟ⁴ that
/// scales q and k.
pub(super) fn directions(count: usize, size: usize, seed: u64) -> Array2<f64> {
    let mut normal = Normal(seed);
    let mut directions = Array2::zeros((count, size));
    let mut units: Vec<Array1<f64>> = Vec::new();
    for mut row in directions.outer_iter_mut() {
        if units.len() == size {
            units.clear();
        }
        let mut direction = Array1::from_shape_simple_fn(size, || normal.draw());
        // A normal vector's length is independent of its direction, so it can be kept through the orthogonalisation.
        let length = direction.dot(&direction).sqrt();
        for unit in &units {
            let along = direction.dot(unit);
            direction.scaled_add(-along, unit);
        }
        direction /= direction.dot(&direction).sqrt();
        row.scaled_add(length / (size as f64).powf(0.25), &direction);
        units.push(direction);
    }
    directions
}

/// The features of one head of one cloud, in float64.
pub(super) struct Reference {
    directions: Array2<f64>,
    /// φ(q) and φ(k).
    pub phi: [Array2<f64>; 2],
    /// For each query, its largest feature; and for each feature, its largest key.
    peaks: [Vec<Option<usize>>; 2],
}

/// Lowers each lane along `axis` by its largest entry. Returns where those entries are, and what they were.
fn lower_to_zero(exponents: &mut Array2<f64>, axis: Axis) -> (Vec<Option<usize>>, Array1<f64>) {
    let lower = |mut lane: ndarray::ArrayViewMut1<f64>| {
        let entries = lane.iter().copied().enumerate().filter(|(_, entry)| !entry.is_nan());
        let (place, peak) = entries.reduce(|best, next| if next.1 > best.1 { next } else { best }).unzip();
        lane -= peak.unwrap_or(0.0);
        (place, peak.unwrap_or(0.0))
    };
    let (places, peaks): (Vec<_>, Vec<_>) = exponents.lanes_mut(axis).into_iter().map(lower).unzip();
    (places, peaks.into())
}

impl Reference {
    pub fn new([q, k]: [ArrayView2<f64>; 2], count: usize, seed: u64) -> Self {
        let directions = directions(count, k.ncols(), seed);
        let halved_squares = k.pow2().sum_axis(Axis(1)).insert_axis(Axis(1)) / (2.0 * (k.ncols() as f64).sqrt());
        let mut of_keys = k.dot(&directions.t()) - halved_squares;
        let (peak_keys, peaks) = lower_to_zero(&mut of_keys, Axis(0));
        let mut of_queries = q.dot(&directions.t()) + peaks;
        let (peak_features, _) = lower_to_zero(&mut of_queries, Axis(1));
        Self { directions, phi: [of_queries.exp(), of_keys.exp()], peaks: [peak_features, peak_keys] }
    }

    /// The gradients of q and k, from those of their features.
    pub fn pull_back(&self, k: ArrayView2<f64>, [by_phi_q, by_phi_k]: [Array2<f64>; 2]) -> [Array2<f64>; 2] {
        let (mut of_queries, mut of_keys) = (by_phi_q * &self.phi[0], by_phi_k * &self.phi[1]);
        for (mut row, feature) in of_queries.outer_iter_mut().zip(&self.peaks[0]) {
            let by_peak = -row.sum();
            feature.iter().for_each(|&feature| row[feature] += by_peak);
        }
        for (feature, key) in self.peaks[1].iter().enumerate() {
            let by_peak = of_queries.slice(s![.., feature]).sum() - of_keys.slice(s![.., feature]).sum();
            key.iter().for_each(|&key| of_keys[(key, feature)] += by_peak);
        }
        let totals = of_keys.sum_axis(Axis(1)).insert_axis(Axis(1));
        [of_queries.dot(&self.directions), of_keys.dot(&self.directions) - &k * totals / (k.ncols() as f64).sqrt()]
    }
}
