//! Inputs, masks and the measures of error that the promises are stated in.

use geoattn::{Engine, Features, Forward, Mask, Places, RelFlex, Spectral, Wanted, reference};
use ndarray::prelude::*;

pub use crate::common::*;

pub const ENGINES: [Engine; 3] = [Engine::Auto, Engine::Grid, Engine::Pairs];

pub fn everything() -> Wanted {
    Wanted::QKV | Wanted::POSITIONS | Wanted::MASK
}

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

/// Five waves a head, with phases and weights of both signs, so that rows fall on both sides of the floor.
pub fn spectral_mask(heads: usize, axes: usize) -> Mask {
    let waves = Spectral::new((normal((heads, 5, axes), 7) * 0.1).view(), normal((heads, 5), 8).view());
    waves.and_then(|waves| waves.phases(normal((heads, 5), 9).view())?.floor(0.05)).unwrap().into()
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

/// Attention with ReLU features on every engine that applies, against the whole reference.
#[track_caller]
pub fn check_attention(
    qkv: &[Array3<f64>; 3],
    places: Places,
    mask: &Mask,
    tol: f64,
    case: &str,
) -> Vec<Forward<f32, Ix3>> {
    let exact = reference::relflex_attention(views(qkv), places, mask, Features::Relu).unwrap();
    let check = |engine: Engine| {
        let forward =
            RelFlex::new(mask).tol(tol).engine(engine).attention(views(&qkv.each_ref().map(single)), places).unwrap();
        let case = format!("{case}, {}, {engine}: {}", mask.name(), forward.plans[0]);
        assert_attention(&double(&forward.out), &exact, &qkv[2], tol, &case);
        forward
    };
    ENGINES.map(check).into()
}

/// One of `all`, so that a sweep meets each in some of its cases. With the variable `GEOATTN_FULL_SWEEP` set, all.
pub fn in_turn<T>(all: &[T], turn: usize) -> &[T] {
    if std::env::var_os("GEOATTN_FULL_SWEEP").is_some() { all } else { &all[turn % all.len()..][..1] }
}
