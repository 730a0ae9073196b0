//! Masks, and the measures that the promises of attention over points are stated in.

use geoattn::Mask;
use ndarray::prelude::*;

use crate::common::norm;

/// Every kind of local mask, each about `scale` wide: the three formulas, a smooth table, one with a cusp, and one
/// that is not even.
pub fn local_masks(scale: f64, axes: usize) -> Vec<Mask> {
    let lopsided = |delta: &[f64]| {
        let bump: f64 = delta.iter().map(|x| (1.0 - (x / scale / 3.0).powi(2)).powi(4)).product();
        bump * (1.0 + 0.3 * delta[0] / scale)
    };
    let taper = |r: f64| (1.0 - (r / scale / 4.0).powi(2)).powi(4);
    vec![
        Mask::gaussian(scale).unwrap(),
        Mask::laplace(scale).unwrap(),
        Mask::poisson(scale).unwrap(),
        Mask::radial_from_function(taper, 4.0 * scale).unwrap(),
        Mask::radial_from_function(|r| taper(r) * (-r / scale).exp(), 4.0 * scale).unwrap(),
        Mask::custom_from_function(lopsided, &vec![3.0 * scale; axes]).unwrap(),
    ]
}

/// Checks attention's two promises, and returns the relative L2 error.
#[track_caller]
pub fn assert_attention(got: &Array3<f64>, exact: &Array3<f64>, v: &Array3<f64>, tol: f64, case: &str) -> f64 {
    let least = 1e-3 * norm(v) * (exact.len() as f64 / v.len().max(1) as f64).sqrt();
    let error = norm(&(got - exact)) / norm(exact).max(least).max(f64::MIN_POSITIVE);
    assert!(error <= tol, "{case}: relative error {error:.2e} at tol {tol:e}");
    let largest = |x: &Array3<f64>| x.fold(0.0f64, |most, x| most.max(x.abs()));
    let worst = largest(&(got - exact));
    assert!(worst <= 10.0 * tol * largest(v), "{case}: a row is off by {worst:.2e} at tol {tol:e}");
    error
}

/// The derivatives of a `loss` by each entry of one of its inputs.
pub fn finite_differences(inputs: &[ArrayD<f64>], input: usize, loss: impl Fn(&[ArrayD<f64>]) -> f64) -> Array1<f64> {
    Array1::from_shape_fn(inputs[input].len(), |entry| {
        let [above, below] = [1e-6, -1e-6].map(|step| {
            let mut moved = inputs.to_vec();
            moved[input].as_slice_mut().unwrap()[entry] += step;
            loss(&moved)
        });
        (above - below) / 2e-6
    })
}
