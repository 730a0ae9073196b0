//! Softmax under a mask as dense float64 sums, with analytic gradients.

use ndarray::{Array, Array1, Array2, ArrayView, ArrayView1, ArrayView2, ArrayView3, Axis, s};
use rayon::prelude::*;

use super::MaskedSoftmax;
use super::call::Call;
use crate::error::Result;
use crate::head_gradients::{GeometryGradients, HeadGradients};
use crate::shapes::find_row;
use crate::sides::{HeadId, PerSide};
use crate::tensor::{self, Layout};
use crate::{Gradients, Places, Wanted};

/// Softmax under a mask: outᵢ = Σⱼ wᵢⱼ vⱼ / Σⱼ wᵢⱼ, with wᵢⱼ = exp(scale · qᵢ·kⱼ) · f(rᵢ − rⱼ).
pub fn softmax_attention<'p, D: Layout>(
    qkv: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    operator: &MaskedSoftmax,
) -> Result<Array<f64, D>> {
    let call = Call::new(*operator, &qkv, places.into())?;
    let (mut out, all) = (crate::simd::zeros(call.out_shape(&qkv)), clouds(&call, qkv));
    for (cloud, mut out) in D::clouds_mut(out.view_mut(), call.places.queries.offsets()).into_iter().enumerate() {
        for (head, mut out) in out.axis_iter_mut(Axis(1)).enumerate() {
            let this = Head::new(&call, &all, HeadId { cloud, head });
            let rows: Vec<_> = out.outer_iter_mut().enumerate().collect();
            rows.into_par_iter().for_each(|(query, mut out)| {
                let Row { weights, log_sum, .. } = this.row(query);
                out.iter_mut()
                    .zip(weights.dot(&this.v).into_iter().chain([log_sum]))
                    .for_each(|(to, value)| *to = value);
            });
        }
    }
    Ok(out)
}

/// The gradients of [`softmax_attention`], given that of its output.
pub fn softmax_attention_backward<'p, D: Layout>(
    qkv: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    operator: &MaskedSoftmax,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    let call = Call::new(*operator, &qkv, places.into())?;
    let mut gradients = call.zero_gradients(&qkv, &grad_out, wanted)?;
    let mut geometry = GeometryGradients::new(operator.mask, call.places, call.heads, wanted);
    let (all, grad_out) = (clouds(&call, qkv), D::clouds(grad_out, call.places.queries.offsets()));
    for (cloud, mut sinks) in gradients.clouds(call.places.ends()).into_iter().enumerate() {
        let one_head =
            |head| Head::new(&call, &all, HeadId { cloud, head }).backward(tensor::head(grad_out[cloud], head), wanted);
        let heads: Vec<_> = (0..call.heads).into_par_iter().map(one_head).collect();
        for (head, (features, share)) in heads.iter().enumerate() {
            for ((sink, gradient), head) in sinks.iter_mut().zip(features).zip(call.heads_of(head)) {
                sink.iter_mut().for_each(|sink| sink.slice_mut(s![.., head, ..]).scaled_add(1.0, gradient));
            }
            geometry.add(call.places, HeadId { cloud, head }, share);
        }
    }
    geometry.finish(operator.mask, call.places, &mut gradients);
    Ok(gradients)
}

pub(super) fn row<T: Copy + Into<f64>, D: Layout>(
    call: &Call,
    qkv: [ArrayView<T, D>; 3],
    query: usize,
    head: usize,
) -> Result<Array1<f64>> {
    let (cloud, query) = find_row(call.places.queries.offsets(), call.heads, query, head)?;
    Ok(Head::new(call, &clouds(call, qkv), HeadId { cloud, head }).row(query).weights)
}

fn clouds<'x, T, D: Layout>(call: &Call, [q, k, v]: [ArrayView<'x, T, D>; 3]) -> [Vec<ArrayView3<'x, T>>; 3] {
    let ends = call.places.ends();
    [D::clouds(q, ends.queries), D::clouds(k, ends.keys), D::clouds(v, ends.keys)]
}

/// One head of one cloud. The rows of the keys that take no part are zero.
struct Head<'a> {
    call: &'a Call<'a>,
    id: HeadId,
    positions: PerSide<ArrayView2<'a, f64>>,
    q: Array2<f64>,
    k: Array2<f64>,
    v: Array2<f64>,
}

/// One query against all keys.
struct Row {
    /// The logarithm of each key's weight, but for the mask.
    unmasked: Array1<f64>,
    /// They add up to 1, or are all zero.
    weights: Array1<f64>,
    /// The logarithm of the sum that they were divided by.
    log_sum: f64,
}

impl<'a> Head<'a> {
    fn new<T: Copy + Into<f64>>(call: &'a Call, all: &[Vec<ArrayView3<T>>; 3], id: HeadId) -> Self {
        let heads = call.heads_of(id.head);
        let [q, mut k, mut v] = [0, 1, 2].map(|at| tensor::head(all[at][id.cloud], heads[at]).mapv(Into::into));
        for key in (0..k.nrows()).filter(|&key| !call.is_kept(id.cloud)(key)) {
            k.row_mut(key).fill(0.0);
            v.row_mut(key).fill(0.0);
        }
        Self { call, id, positions: call.places.map(|index| index.cloud(id.cloud, id.head)), q, k, v }
    }

    fn offset(&self, query: usize, key: usize) -> Array1<f64> {
        &self.positions.queries.row(query) - &self.positions.keys.row(key)
    }

    fn row(&self, query: usize) -> Row {
        let (log_mask, is_kept) = (self.call.op.mask.log_of_head(self.id.head), self.call.is_kept(self.id.cloud));
        let bias = |key: usize| match is_kept(key) {
            true => log_mask(self.offset(query, key).as_slice().expect("a new array")),
            false => f64::NEG_INFINITY,
        };
        let logits = self.k.dot(&self.q.row(query)) * self.call.scale;
        let biased = &logits + Array1::from_shape_fn(logits.len(), bias);
        let peak = biased.fold(f64::MIN, |peak, &logit| peak.max(logit));
        let sum = biased.mapv(|logit| (logit - peak).exp()).sum();
        let log_divisor = if sum == 0.0 { f64::INFINITY } else { sum.ln() };
        let weights = biased.mapv(|logit| (logit - peak - log_divisor).exp());
        Row { unmasked: logits - peak - log_divisor, weights, log_sum: peak + sum.ln() }
    }

    /// The gradients of q, k and v, and those of the geometry if they are `wanted`.
    fn backward(&self, grad_out: ArrayView2<f64>, wanted: Wanted) -> ([Array2<f64>; 3], HeadGradients) {
        let (mask, axes) = (self.call.op.mask, self.positions.keys.ncols());
        let [mut by_q, mut by_k, mut by_v] = [&self.q, &self.k, &self.v].map(|x| Array2::zeros(x.dim()));
        let mut positions = self.positions.map(|side| vec![0.0; side.len()]);
        let mut by_parameters = vec![0.0; mask.parameter_count(axes)];
        for (query, grad_out) in grad_out.outer_iter().enumerate() {
            let Row { unmasked, weights, .. } = self.row(query);
            let (grad_out, by_log_sum) = grad_out.split_at(Axis(0), self.v.ncols());
            let pulls = centred(self.v.dot(&grad_out), weights.view()) + by_log_sum.sum();
            for key in (0..self.k.nrows()).filter(|&key| self.call.is_kept(self.id.cloud)(key)) {
                let by_logit = weights[key] * pulls[key];
                by_q.row_mut(query).scaled_add(by_logit * self.call.scale, &self.k.row(key));
                by_k.row_mut(key).scaled_add(by_logit * self.call.scale, &self.q.row(query));
                by_v.row_mut(key).scaled_add(weights[key], &grad_out);
                if !wanted.has(Wanted::POSITIONS | Wanted::MASK) {
                    continue;
                }
                let (delta, mut by_delta) = (self.offset(query, key).to_vec(), vec![0.0; axes]);
                // A table may be zero where it has a slope, so its gradient does not go through its logarithm.
                match mask.is_table() {
                    true => {
                        let by_value = unmasked[key].exp() * pulls[key];
                        mask.pull_back(self.id.head, &delta, by_value, &mut by_delta, &mut by_parameters);
                    }
                    false => mask.pull_back_log(self.id.head, &delta, by_logit, &mut by_delta, &mut by_parameters),
                }
                for (axis, by_delta) in by_delta.iter().enumerate() {
                    positions.queries[query * axes + axis] += by_delta;
                    positions.keys[key * axes + axis] -= by_delta;
                }
            }
        }
        ([by_q, by_k, by_v], HeadGradients { positions, mask: by_parameters })
    }
}

/// `values`, less their mean under `weights`.
fn centred(values: Array1<f64>, weights: ArrayView1<f64>) -> Array1<f64> {
    let mean = values.dot(&weights);
    values - mean
}
