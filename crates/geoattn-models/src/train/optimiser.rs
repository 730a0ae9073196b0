//! AdamW and Muon, with a clipped gradient.

use geoattn_tasks::run::{Arrays, Checkpoint};
use geoattn_tasks::settings::{Optimiser, Settings};
use ndarray::{Array2, ArrayD, ArrayView2, Zip};
use rayon::prelude::*;

/// How slowly the gradient's mean and its mean square forget. Runs are short, so the second is quicker than usual.
const DECAYS: [f32; 2] = [0.9, 0.98];
const EPSILON: f32 = 1e-8;

/// The longest gradient, over all weights.
const CLIP: f32 = 1.0;

/// The matrix with its singular values moved to about 1, by Newton–Schulz steps with the coefficients of Jordan et al.
fn orthogonalised(matrix: ArrayView2<f32>) -> Array2<f32> {
    const COEFFICIENTS: [f32; 3] = [3.4445, -4.7750, 2.0315];
    if matrix.nrows() > matrix.ncols() {
        return orthogonalised(matrix.t()).reversed_axes();
    }
    let start = &matrix / (matrix.fold(0.0, |sum: f32, x| sum + x * x).sqrt() + 1e-20);
    (0..5).fold(start, |x, _| {
        let square = x.dot(&x.t());
        let mut factor = square.dot(&square) * COEFFICIENTS[2];
        factor.scaled_add(COEFFICIENTS[1], &square);
        factor.diag_mut().mapv_inplace(|entry| entry + COEFFICIENTS[0]);
        factor.dot(&x)
    })
}

/// Moves the weights by one step's gradients. Only matrices decay: a norm's gain or a mask's scale has no reason to shrink.
pub(super) fn update(
    settings: &Settings,
    step: usize,
    gradients: &Arrays,
    Checkpoint { weights, means, squares, .. }: &mut Checkpoint,
) {
    let square = |gradient: &ArrayD<f32>| gradient.flatten().fold(0.0, |sum, &x| sum + f64::from(x).powi(2));
    let length = gradients.values().map(square).sum::<f64>().sqrt() as f32;
    let (rate, clip) = (settings.learning_rate_at(step) as f32, (CLIP / length).min(1.0));
    let [first, second] = DECAYS.map(|decay| 1.0 / (1.0 - f64::from(decay).powf(step as f64 + 1.0)) as f32);
    let all = Vec::from_iter(weights.iter_mut().zip(means.values_mut()).zip(squares.values_mut()));
    all.into_par_iter().for_each(|(((name, weight), mean), square)| {
        let Some(gradient) = gradients.get(name) else { return };
        let kept = 1.0 - rate * if weight.ndim() == 2 { settings.weight_decay as f32 } else { 0.0 };
        if settings.optimiser == Optimiser::Muon && weight.ndim() == 2 {
            let ahead = Zip::from(mean).and(gradient).map_collect(|mean, &gradient| {
                *mean += (1.0 - DECAYS[0]) * (clip * gradient - *mean);
                *mean + (1.0 - DECAYS[0]) * (clip * gradient - *mean)
            });
            let step = orthogonalised(ahead.view().into_dimensionality().expect("a matrix"));
            // This gives its entries the size that AdamW's have, so that one rate serves both.
            let rate = rate * 0.2 * (step.nrows().max(step.ncols()) as f32).sqrt();
            return weight.zip_mut_with(&step, |weight, step| *weight = kept * *weight - rate * step);
        }
        Zip::from(weight).and(mean).and(square).and(gradient).for_each(|weight, mean, square, &gradient| {
            *mean += (1.0 - DECAYS[0]) * (clip * gradient - *mean);
            *square += (1.0 - DECAYS[1]) * ((clip * gradient).powi(2) - *square);
            *weight = kept * *weight - rate * first * *mean / ((second * *square).sqrt() + EPSILON);
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn muon_evens_out_singular_values_that_differ_a_hundredfold() {
        let found = orthogonalised(ndarray::array![[60.0, -0.8], [80.0, 0.6], [0.0, 0.0]].view());
        let square = found.t().dot(&found);
        assert!(
            square.diag().iter().all(|entry| (0.4..1.5).contains(entry)) && square[(0, 1)].abs() < 1e-3,
            "{square}"
        );
        assert!(found[(0, 0)] > 0.0 && found[(0, 1)] < 0.0);
    }

    #[test]
    fn a_steady_gradient_moves_a_weight_by_the_rate_and_only_matrices_decay() {
        let filled = |value: f32| {
            Arrays::from(
                [("matrix", 2), ("vector", 1)]
                    .map(|(name, rank)| (name.into(), ArrayD::from_elem(vec![1; rank], value))),
            )
        };
        let (settings, mut state, mut exact) = (
            Settings { steps: 20, learning_rate: 0.1, ..Settings::common() },
            Checkpoint::new(filled(1.0), 20),
            [1.0; 2],
        );
        for step in 0..settings.steps {
            update(&settings, step, &filled(30.0), &mut state);
            let rate = settings.learning_rate_at(step);
            exact = [exact[0] * (1.0 - rate * settings.weight_decay) - rate, exact[1] - rate];
        }
        assert!(state.weights.values().zip(exact).all(|(got, exact)| (f64::from(got.sum()) - exact).abs() < 1e-5));
    }
}
