//! Rotary embeddings and their attention in float64.

use ndarray::{Array, Array2, ArrayView, Axis, s};

use super::{Rope, RopeAttention};
use crate::error::Result;
use crate::softmax::reference;
use crate::tensor::Layout;
use crate::{Gradients, Places, PointIndex, Wanted};

/// The float64 reference of [`Rope::turn`].
pub fn rope<D: Layout>(x: ArrayView<f64, D>, index: &PointIndex, rope: &Rope) -> Result<Array<f64, D>> {
    turn(x, index, rope, 1.0)
}

/// The gradients of [`rope`], given that of its output.
pub fn rope_backward<D: Layout>(
    x: ArrayView<f64, D>,
    index: &PointIndex,
    rope: &Rope,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    let rotations = rope.check(x.shape(), index)?;
    let gradients = Gradients::zeros([None; 3], x.raw_dim(), &grad_out, wanted)?;
    let (mut frequencies, mut by_positions) = (rope.zero_gradient(wanted)?, index.zero_gradient());
    let by_x = turn(grad_out, index, rope, -1.0)?;
    let clouds = D::clouds(x, index.offsets()).into_iter().zip(D::clouds(by_x.view(), index.offsets()));
    for (cloud, (x, by_x)) in clouds.enumerate() {
        for head in 0..x.dim().1 {
            let rotation = &rotations[head % rotations.len()];
            let mut by_frequencies = Array2::zeros(rotation.frequencies.dim());
            for (token, (row, position)) in index.range(cloud).zip(index.cloud(cloud, head).outer_iter()).enumerate() {
                let by_position = by_positions.slice_mut(s![row, head % index.heads(), ..]);
                rotation.pull_back(
                    [x, by_x].map(|x| x.slice_move(s![token, head, ..])),
                    position,
                    by_position,
                    &mut by_frequencies,
                );
            }
            frequencies
                .iter_mut()
                .for_each(|sum| sum.index_axis_mut(Axis(0), head % rotations.len()).scaled_add(1.0, &by_frequencies));
        }
    }
    let positions = wanted.has(Wanted::POSITIONS).then(|| index.shape_gradient(by_positions));
    Ok(Gradients { v: wanted.has(Wanted::V).then_some(by_x), positions, frequencies, ..gradients })
}

fn turn<D: Layout>(x: ArrayView<f64, D>, index: &PointIndex, rope: &Rope, sign: f64) -> Result<Array<f64, D>> {
    let (rotations, mut out) = (rope.check(x.shape(), index)?, x.as_standard_layout().into_owned());
    for (cloud, mut out) in D::clouds_mut(out.view_mut(), index.offsets()).into_iter().enumerate() {
        for (head, mut out) in out.axis_iter_mut(Axis(1)).enumerate() {
            for (token, position) in out.outer_iter_mut().zip(index.cloud(cloud, head).outer_iter()) {
                rotations[head % rotations.len()].turn(token, position, sign);
            }
        }
    }
    Ok(out)
}

/// The float64 reference of [`RopeAttention::attention`].
pub fn rope_attention<'p, D: Layout>(
    [q, k, v]: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    attention: &RopeAttention,
) -> Result<Array<f64, D>> {
    Ok(reference::forward(&attention.call([q.view(), k.view(), v.view()], places.into())?))
}

/// The gradients of [`rope_attention`], given that of its output.
pub fn rope_attention_backward<'p, D: Layout>(
    [q, k, v]: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    attention: &RopeAttention,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    let (qkv, places) = ([q.view(), k.view(), v.view()], places.into());
    attention.backward(places, wanted, || reference::backward(&attention.call(qkv, places)?, grad_out, wanted))
}
