//! STRING's orthogonal matrices: P = (I + S)⁻¹ (I − S) = 2 (I + S)⁻¹ − I, where S = skew − skewᵀ.

use burn::tensor::Tensor;
use geoattn::Result;
use ndarray::{Array2, Array3, ArrayView2, Ix3};

use crate::bridge::{Values, apply, input};

/// `[H, D, D]`, in float64 on the way.
pub(crate) fn cayley(skew: Tensor<3>) -> Result<Tensor<3>> {
    apply(vec![input("skew", skew)], |inputs, _| {
        let skew = inputs[0].view::<Ix3>();
        let inverses: Vec<_> = skew.outer_iter().map(inverse).collect();
        let out = Array3::from_shape_fn(skew.dim(), |(head, i, j)| 2.0 * inverses[head][(i, j)] - f64::from(i == j));
        let pullback = move |_: &[Values], grad_out: &Values, _: &[bool]| {
            let mut gradient = grad_out.view::<Ix3>().mapv(f64::from);
            for (mut own, inverse) in gradient.outer_iter_mut().zip(&inverses) {
                let by_s = inverse.t().dot(&own).dot(&inverse.t()) * -2.0;
                own.assign(&(&by_s - &by_s.t()));
            }
            vec![Some(Values::narrowed(&gradient))]
        };
        Ok((Values::narrowed(&out), Box::new(pullback)))
    })
}

/// (I + S)⁻¹, in place. The symmetric part is I, so no pivot is below 1.
fn inverse(skew: ArrayView2<f32>) -> Array2<f64> {
    let skew = skew.mapv(f64::from);
    let mut matrix = Array2::eye(skew.nrows()) + &skew - skew.t();
    for at in 0..matrix.nrows() {
        let pivot = std::mem::replace(&mut matrix[(at, at)], 1.0);
        let row = &matrix.row(at) / pivot;
        for mut other in matrix.rows_mut() {
            let factor = std::mem::take(&mut other[at]);
            other.scaled_add(-factor, &row);
        }
        matrix.row_mut(at).assign(&row);
    }
    matrix
}
