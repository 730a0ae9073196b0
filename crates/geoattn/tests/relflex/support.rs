//! Inputs, masks and the measures of error that the promises are stated in.

use std::path::Path;

use geoattn::{Engine, Features, Forward, Gradients, Mask, MaskGradient, Places, RelFlex, Spectral, Wanted, reference};
use ndarray::prelude::*;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

pub const ENGINES: [Engine; 3] = [Engine::Auto, Engine::Grid, Engine::Pairs];

pub fn everything() -> Wanted {
    Wanted::QKV | Wanted::POSITIONS | Wanted::MASK
}

/// Normal numbers that float32 holds exactly.
pub fn normal<Sh: ShapeBuilder>(shape: Sh, seed: u64) -> Array<f64, Sh::Dim> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    Array::from_shape_simple_fn(shape, || f64::from(random.sample::<f32, _>(StandardNormal)))
}

pub fn uniform<Sh: ShapeBuilder>(shape: Sh, side: f64, seed: u64) -> Array<f64, Sh::Dim> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    Array::from_shape_simple_fn(shape, || random.random::<f64>() * side)
}

pub fn single<D: Dimension>(x: &Array<f64, D>) -> Array<f32, D> {
    x.mapv(|x| x as f32)
}

pub fn double<T: Copy + Into<f64>, D: Dimension>(x: &Array<T, D>) -> Array<f64, D> {
    x.mapv(Into::into)
}

pub fn views<T, D: Dimension>(qkv: &[Array<T, D>; 3]) -> [ArrayView<'_, T, D>; 3] {
    qkv.each_ref().map(|x| x.view())
}

pub fn norm<D: Dimension>(x: &Array<f64, D>) -> f64 {
    x.pow2().sum().sqrt()
}

pub fn relative<D: Dimension>(got: &Array<f64, D>, exact: &Array<f64, D>) -> f64 {
    assert_eq!(got.shape(), exact.shape());
    norm(&(got - exact)) / norm(exact).max(f64::MIN_POSITIVE)
}

/// Normal q, k and v.
pub fn qkv([queries, keys]: [usize; 2], heads: usize, [size, values]: [usize; 2]) -> [Array3<f64>; 3] {
    [normal((queries, heads, size), 1), normal((keys, heads, size), 2), normal((keys, heads, values), 3)]
}

/// A cloud of the shared data, or a note that the test is skipped.
pub fn shared_cloud(path: &str) -> Option<Array2<f64>> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    if !data.is_dir() {
        eprintln!("skipped: ../shared is absent");
        return None;
    }
    Some(geoattn_data::read_cloud(data.join(path)).unwrap().positions)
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

/// The gradients that are there, by name, each as one list.
pub fn listed<T: Copy + Into<f64>, D: geoattn::Layout>(
    gradients: &Gradients<T, D>,
) -> Vec<(&'static str, Array1<f64>)> {
    let mut all = Vec::new();
    for (name, gradient) in [("q", &gradients.q), ("k", &gradients.k), ("v", &gradients.v)] {
        all.extend(gradient.iter().map(|gradient| (name, gradient.iter().map(|&x| x.into()).collect())));
    }
    let mut add = |name, gradient: ArrayViewD<f64>| all.push((name, gradient.iter().copied().collect()));
    gradients.positions.iter().for_each(|gradient| add("positions", gradient.view()));
    gradients.key_positions.iter().for_each(|gradient| add("key_positions", gradient.view()));
    match &gradients.mask {
        Some(MaskGradient::Scale(gradient)) => add("scale", gradient.view()),
        Some(MaskGradient::Table(gradient)) => add("table", gradient.view()),
        Some(MaskGradient::Spectral { frequencies, weights, phases, .. }) => {
            add("frequencies", frequencies.view().into_dyn());
            add("weights", weights.view().into_dyn());
            add("phases", phases.view().into_dyn());
        }
        _ => {}
    }
    all
}

/// Checks each gradient of `got` against the one of the same name in `exact`.
#[track_caller]
pub fn assert_gradients<D: geoattn::Layout>(
    got: &Gradients<f32, D>,
    exact: &Gradients<f64, D>,
    within: f64,
    case: &str,
) {
    let (got, exact) = (listed(got), listed(exact));
    assert!(!got.is_empty());
    for (name, got) in got {
        let error = relative(&got, &exact.iter().find(|exact| exact.0 == name).unwrap().1);
        println!("{case}: {name} {:.3}", error / within);
        assert!(error <= within, "{case}: the gradient of {name} is off by {error:.2e}, not {within:e}");
    }
}
