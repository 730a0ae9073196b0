//! Random inputs and measures of error, for the tests of all operators.

mod draw;

use std::path::{Path, PathBuf};

pub use draw::{Draw, for_each_seed};
use geoattn::{Gradients, MaskGradient};
use ndarray::prelude::*;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

/// A path in `../shared`. A test that calls this is marked `#[ignore = "needs ../shared"]`.
pub fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path)
}

/// Checks that a call fails with `message`. One that starts with an argument's name must start the error; any other may
/// be a part of it.
#[track_caller]
pub fn refused<T>(result: geoattn::Result<T>, message: &str) {
    let error = result.err().unwrap_or_else(|| panic!("accepted, rather than: {message}")).to_string();
    let says = if message.starts_with('`') { error.starts_with(message) } else { error.contains(message) };
    assert!(says, "{error:?} does not say {message:?}");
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
    gradients.frequencies.iter().for_each(|gradient| add("frequencies", gradient.view().into_dyn()));
    gradients.depths.iter().for_each(|gradient| add("depths", gradient.view().into_dyn()));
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
    for (names, cameras) in
        [(["poses", "intrinsics"], &gradients.cameras), (["key_poses", "key_intrinsics"], &gradients.key_cameras)]
    {
        let Some(cameras) = cameras else { continue };
        all.push((names[0], cameras.iter().flat_map(|camera| &camera.pose).copied().collect()));
        all.push((names[1], cameras.iter().flat_map(|camera| &camera.intrinsics).flatten().copied().collect()));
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
        println!("{case}: {name} {error:.1e} of {within:.0e}");
        assert!(error <= within, "{case}: the gradient of {name} is off by {error:.2e}, not {within:e}");
    }
}
