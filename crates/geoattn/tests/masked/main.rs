//! Softmax under a mask against its float64 reference, through the public interface.

mod accuracy;
mod bad_input;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/points.rs"]
mod points;
mod reference;

use geoattn::{Mask, MaskedForward, MaskedSoftmax, Places, Wanted};
use ndarray::prelude::*;

use common::*;
use points::*;

/// Every gradient that a mask has.
fn everything(mask: &Mask) -> Wanted {
    Wanted::QKV | Wanted::POSITIONS | Wanted::MASK.when(!["ball", "uniform"].contains(&mask.name()))
}

/// Every kind of mask that softmax takes, each about `scale` wide.
fn masks(scale: f64, axes: usize) -> Vec<Mask> {
    [local_masks(scale, axes), vec![Mask::ball(3.0 * scale).unwrap(), Mask::uniform()]].concat()
}

/// Holds the output and the `wanted` gradients to the promises for `tol`.
#[track_caller]
fn check(
    operator: MaskedSoftmax,
    tol: f64,
    qkv: &[Array3<f64>; 3],
    places: Places,
    wanted: Wanted,
    case: &str,
) -> MaskedForward<f32, Ix3> {
    let (operator, narrow) = (operator.tol(tol), qkv.each_ref().map(single));
    let qkv = narrow.each_ref().map(double);
    let exact = geoattn::reference::softmax_attention(views(&qkv), places, &operator).unwrap();
    let forward = operator.attention(views(&narrow), places).unwrap();
    assert_attention(&double(&forward.out), &exact, &qkv[2], tol, case);
    if wanted != Wanted::NONE {
        let pull = normal(exact.dim(), 4);
        let exact = geoattn::reference::softmax_attention_backward(views(&qkv), places, &operator, pull.view(), wanted);
        let got = operator.attention_backward(views(&narrow), places, &forward, single(&pull).view(), wanted);
        assert_gradients(&got.unwrap(), &exact.unwrap(), 10.0 * tol, case);
    }
    forward
}
