//! STRING's orthogonal matrices: P = (I + S)⁻¹ (I − S) = 2 (I + S)⁻¹ − I, where S = skew − skewᵀ.

use burn::tensor::Tensor;
use geoattn::Result;
use ndarray::{Array2, Array3, ArrayView2, ArrayView3, Axis, Ix3, linalg::general_mat_mul};

use crate::bridge::{Values, apply, input};

/// Each head's P from its `skew`, `[H, D, D]`. It is worked out in float64.
pub(crate) fn cayley(skew: Tensor<3>) -> Result<Tensor<3>> {
    apply(vec![input("skew", skew)], |inputs, _| {
        let skew = inputs[0].view::<Ix3>();
        let inverses: Vec<_> = skew.outer_iter().map(inverse).collect();
        let out = Array3::from_shape_fn(skew.dim(), |(head, i, j)| 2.0 * inverses[head][(i, j)] - f64::from(i == j));
        let pullback = move |_: &[Values], grad_out: &Values, _: &[bool]| {
            let mut gradient = grad_out.view::<Ix3>().mapv(f64::from);
            for (mut of_head, inverse) in gradient.outer_iter_mut().zip(&inverses) {
                let by_s = inverse.t().dot(&of_head).dot(&inverse.t()) * -2.0;
                of_head.assign(&(&by_s - &by_s.t()));
            }
            vec![Some(Values::narrowed(&gradient))]
        };
        Ok((Values::narrowed(&out), Box::new(pullback)))
    })
}

/// Multiplies each head's rows of q and of k by its matrix in `mixing`, `[H, D, D]`. `qkv` is the weight or the bias of a
/// projection to q, k and v, with 3 H D rows.
pub(crate) fn mix_projection<const N: usize>(qkv: Tensor<N>, mixing: Tensor<3>) -> Result<Tensor<N>> {
    apply(vec![input("qkv", qkv), input("skew", mixing)], |inputs, _| {
        let out = mixed(&inputs[0], inputs[1].view());
        let pullback = |inputs: &[Values], grad_out: &Values, _: &[bool]| {
            let mixing = inputs[1].view::<Ix3>();
            let (mut by_mixing, heads) = (Array3::zeros(mixing.dim()), mixing.dim().0);
            let [rows, by_rows] = [&inputs[0], grad_out].map(|all| by_head(all, mixing));
            for (at, (rows, by_rows)) in rows.outer_iter().zip(by_rows.outer_iter()).take(2 * heads).enumerate() {
                general_mat_mul(1.0, &by_rows, &rows.t(), 1.0, &mut by_mixing.index_axis_mut(Axis(0), at % heads));
            }
            vec![Some(mixed(grad_out, mixing.permuted_axes([0, 2, 1]))), Some(by_mixing.into())]
        };
        Ok((out, Box::new(pullback)))
    })
}

/// A projection's rows as `[3 H, D, columns]`.
fn by_head<'a>(qkv: &'a Values, mixing: ArrayView3<f32>) -> ArrayView3<'a, f32> {
    let ((heads, size, _), columns) = (mixing.dim(), qkv.shape()[1..].iter().product());
    ArrayView3::from_shape((3 * heads, size, columns), qkv.all()).expect("3 H D rows")
}

fn mixed(qkv: &Values, mixing: ArrayView3<f32>) -> Values {
    let rows = by_head(qkv, mixing);
    let mut out = rows.to_owned();
    let matrices = mixing.outer_iter().chain(mixing.outer_iter());
    for ((mut out, rows), matrix) in out.outer_iter_mut().zip(rows.outer_iter()).zip(matrices) {
        general_mat_mul(1.0, &matrix, &rows, 0.0, &mut out);
    }
    Values::new(out.into_raw_vec_and_offset().0, qkv.shape())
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
