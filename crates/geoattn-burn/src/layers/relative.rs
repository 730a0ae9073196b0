//! The relative rotary of linear attention, which turns the features, and in the numerator alone:
//!
//! ```text
//! outᵢ = Σⱼ Rᵢφ(qᵢ)·Rⱼφ(kⱼ) fᵢⱼ vⱼ / (Σⱼ φ(qᵢ)·φ(kⱼ) fᵢⱼ + ε)
//! ```
//!
//! Turned features are signed, and the engines' bounds need non-negative ones. But a·b = [a, −a]⁺·[b, −b]⁺ −
//! [−a, a]⁺·[b, −b]⁺, where ⁺ is ReLU. So the numerator is the difference of two attentions, each times its row sums.

use burn::tensor::Tensor;
use geoattn::{Features, Places, Result};

use super::heads::without_sums;
use crate::RelFlex;
use crate::bridge::value_error;

/// The ε that linear attention adds to each row's sum.
pub(super) const EPSILON: f32 = 1e-6;

/// Half of the channels that the operator takes in a head.
const LARGEST_HEAD: usize = 128;

/// The output, with the denominator's row sums as its last channel. `operator` is set to give row sums.
pub(super) fn attention(
    operator: RelFlex,
    [q, k, v]: [Tensor<3>; 3],
    places: Places,
    turn: impl Fn([Tensor<3>; 2]) -> Result<[Tensor<3>; 2]>,
) -> Result<Tensor<3>> {
    if q.dims()[2] > LARGEST_HEAD {
        let found = format!("set for heads of {} channels", q.dims()[2]);
        return Err(value_error("relative_rotary", found, format!("at most {LARGEST_HEAD}")));
    }
    let elu =
        |x: &Tensor<3>| (x.clone() + 1.0).mask_where(x.clone().lower_equal_elem(0.0), x.clone().clamp_max(0.0).exp());
    let ([a, b], is_signed) = (turn([elu(&q), elu(&k)])?, operator.is_signed());
    // Without its floor, a signed mask's output is the plain ratio, from which the numerator follows.
    let (plain, keys) =
        (operator.clone().without_floor()?.features(Features::Relu), Tensor::cat(vec![b.clone(), -b], 2));
    let numerator = |a: Tensor<3>| {
        let queries = Tensor::cat(vec![a.clone(), -a], 2);
        let [out, sums] = without_sums(plain.attention([queries, keys.clone(), v.clone()], places)?);
        Ok(out * if is_signed { sums } else { sums + EPSILON })
    };
    let numerator = numerator(a.clone())? - numerator(-a)?;
    // Under a signed mask, values of 1 give the numerator's factor times the row sum. Elsewhere any channel will do.
    let channel = if is_signed { v.narrow(2, 0, 1).ones_like() } else { v.narrow(2, 0, 1) };
    let [faded, sums] = without_sums(operator.attention([q, k, channel], places)?);
    let factors = match is_signed {
        true => faded / sums.clone().mask_fill(sums.clone().equal_elem(0.0), 1.0),
        false => (sums.clone() + EPSILON).recip(),
    };
    Ok(Tensor::cat(vec![numerator * factors, sums], 2))
}
