//! Inputs, masks and the measures of error that the promises are stated in.

use geoattn::{Engine, Features, Forward, Mask, Places, RelFlex, Spectral, Wanted, reference};
use ndarray::prelude::*;

pub use crate::common::*;
pub use crate::points::*;

pub const ENGINES: [Engine; 3] = [Engine::Auto, Engine::Grid, Engine::Pairs];

pub fn everything() -> Wanted {
    Wanted::QKV | Wanted::POSITIONS | Wanted::MASK
}

/// Five waves a head, with phases and weights of both signs, so that rows fall on both sides of the floor.
pub fn spectral_mask(heads: usize, axes: usize) -> Mask {
    let waves = Spectral::new((normal((heads, 5, axes), 7) * 0.1).view(), normal((heads, 5), 8).view());
    waves.and_then(|waves| waves.phases(normal((heads, 5), 9).view())?.floor(0.05)).unwrap().into()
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
