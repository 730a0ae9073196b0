//! URoPE in float64.

use ndarray::{Array, ArrayView};

use super::URope;
use crate::error::Result;
use crate::softmax::reference;
use crate::tensor::Layout;
use crate::{Gradients, Rigs, Wanted};

/// The float64 reference of [`URope::attention`].
pub fn urope_attention<'r, D: Layout>(
    [q, k, v]: [ArrayView<f64, D>; 3],
    rigs: impl Into<Rigs<'r>>,
    urope: &URope,
) -> Result<Array<f64, D>> {
    Ok(reference::forward(&urope.call([q.view(), k.view(), v.view()], rigs.into())?))
}

/// The gradients of [`urope_attention`], given that of its output.
pub fn urope_attention_backward<'r, D: Layout>(
    [q, k, v]: [ArrayView<f64, D>; 3],
    rigs: impl Into<Rigs<'r>>,
    urope: &URope,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    let (qkv, rigs) = ([q.view(), k.view(), v.view()], rigs.into());
    urope.backward(rigs, wanted, || reference::backward(&urope.call(qkv, rigs)?, grad_out, wanted))
}
