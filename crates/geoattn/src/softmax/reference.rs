//! Softmax attention as dense float64 sums, with analytic gradients. It turns all keys anew for each view.

use glam::{DVec2, DVec3};
use ndarray::{Array, Array1, Array2, ArrayView, ArrayView1, ArrayView2, Axis, aview1, s};
use rayon::prelude::*;

use super::{Backward, Call, Head, HeadGradient, wants_geometry};
use crate::error::Result;
use crate::shapes::find_row;
use crate::sides::HeadId;
use crate::tensor::{self, Layout};
use crate::{Gradients, Wanted};

/// The keys that one view attends to, as it sees them.
struct ViewedKeys {
    view: usize,
    keys: Vec<usize>,
    positions: Array2<f64>,
    k: Array2<f64>,
    v: Array2<f64>,
}

impl<T: Copy + Into<f64>> Head<'_, ArrayView2<'_, T>> {
    fn point(&self, key: usize) -> DVec3 {
        tensor::in_three_axes(self.setting.placement.positions.keys.row(key))
    }

    /// The row of a token in `positions`, which a head without an encoding does not have.
    fn position<'p>(positions: ArrayView2<'p, f64>, token: usize) -> ArrayView1<'p, f64> {
        if positions.ncols() == 0 { aview1(&[]) } else { positions.index_axis_move(Axis(0), token) }
    }

    fn seen(&self, view: usize) -> ViewedKeys {
        let (setting, rotation) = (&self.setting, self.setting.rotation(view));
        let key_views =
            setting.scene.key_views.iter().enumerate().filter(|(key_view, _)| setting.scene.attends(view, *key_view));
        let keys = key_views.flat_map(|(_, tokens)| tokens.clone());
        let keys: Vec<_> = keys.filter(|&key| setting.key_mask.is_none_or(|mask| mask[key])).collect();
        let positions = Array2::from_shape_fn((keys.len(), rotation.frequencies.ncols()), |(at, axis)| {
            match setting.projection(view) {
                Some(projection) => projection.apply(self.point(keys[at]))[axis],
                None => setting.placement.positions.keys[(keys[at], axis)],
            }
        });
        let [mut k, mut v] = [self.k, self.v].map(|x| x.select(Axis(0), &keys).mapv(Into::into));
        for (at, position) in positions.outer_iter().enumerate() {
            rotation.turn(k.row_mut(at), position, 1.0);
            rotation.turn(v.row_mut(at), position, self.value_sign());
        }
        ViewedKeys { view, keys, positions, k, v }
    }

    /// The sign by which values are turned: 1, or 0 where they are not.
    fn value_sign(&self) -> f64 {
        f64::from(self.setting.rotate_values)
    }

    fn turned(&self, mut x: Array1<f64>, view: usize, query: usize, sign: f64) -> Array1<f64> {
        let position = Self::position(self.setting.placement.positions.queries.view(), query);
        self.setting.rotation(view).turn(x.view_mut(), position, sign);
        x
    }

    /// A query, turned, and its weights.
    fn weights(&self, seen: &ViewedKeys, query: usize) -> (Array1<f64>, Array1<f64>) {
        let q = self.turned(self.q.row(query).mapv(Into::into), seen.view, query, 1.0);
        let mut logits = seen.k.dot(&q) * self.setting.scale;
        for (logit, _) in
            logits.iter_mut().zip(&seen.keys).filter(|(_, key)| !self.setting.pair_mask.attends(query, **key))
        {
            *logit = f64::NEG_INFINITY;
        }
        let weights = (&logits - logits.fold(f64::MIN, |most, &logit| most.max(logit))).exp();
        let sum = weights.sum();
        (q, if sum == 0.0 { weights } else { weights / sum })
    }
}

impl Head<'_, ArrayView2<'_, f64>> {
    fn backward(&self, grad_out: ArrayView2<f64>) -> ([Array2<f64>; 3], HeadGradient) {
        let (setting, placement) = (&self.setting, self.setting.placement);
        let [mut by_q, mut by_k, mut by_v] = [self.q, self.k, self.v].map(|x| Array2::zeros(x.dim()));
        let mut geometry = setting.zero_gradient();
        let (sign, axes) = (self.value_sign(), placement.rotation.frequencies.ncols());
        for (view, tokens) in setting.scene.views.iter().map(|view| view.tokens.clone()).enumerate() {
            let (seen, rotation) = (self.seen(view), setting.rotation(view));
            let [mut by_seen_k, mut by_seen_v] = [&seen.k, &seen.v].map(|x| Array2::zeros(x.dim()));
            for query in tokens {
                let (q, weights) = self.weights(&seen, query);
                let (out, by_out) =
                    (seen.v.t().dot(&weights), self.turned(grad_out.row(query).to_owned(), view, query, sign));
                let by_logits = &weights * (seen.v.dot(&by_out) - out.dot(&by_out)) * setting.scale;
                let by_turned = seen.k.t().dot(&by_logits);
                for at in 0..seen.keys.len() {
                    by_seen_k.row_mut(at).scaled_add(by_logits[at], &q);
                    by_seen_v.row_mut(at).scaled_add(weights[at], &by_out);
                }
                let sides = [[q.view(), by_turned.view()], [by_out.view(), out.view()]];
                for pair in sides.into_iter().take(1 + usize::from(setting.rotate_values)).filter(|_| axes > 0) {
                    let (position, by_position) =
                        (placement.positions.queries.row(query), geometry.positions.queries.row_mut(query));
                    rotation.pull_back(pair, position, by_position, &mut geometry.frequencies);
                }
                by_q.row_mut(query).assign(&self.turned(by_turned, view, query, -1.0));
            }
            for (at, (&key, position)) in seen.keys.iter().zip(seen.positions.outer_iter()).enumerate() {
                let mut by_position = Array1::zeros(axes);
                let sides = [[seen.k.row(at), by_seen_k.row(at)], [seen.v.row(at), by_seen_v.row(at)]];
                for pair in sides.into_iter().take(1 + usize::from(setting.rotate_values)) {
                    rotation.pull_back(pair, position, by_position.view_mut(), &mut geometry.frequencies);
                }
                if let Some(projection) = setting.projection(view) {
                    let by_landing = DVec2::new(by_position[0], by_position[1]);
                    let by_point = projection.pull_back(self.point(key), by_landing, &mut geometry.projections[view]);
                    by_position = by_point.to_array().into_iter().collect();
                }
                by_position.indexed_iter().for_each(|(axis, share)| geometry.positions.keys[(key, axis)] += share);
                rotation.turn(by_seen_k.row_mut(at), position, -1.0);
                rotation.turn(by_seen_v.row_mut(at), position, -sign);
                by_k.row_mut(key).scaled_add(1.0, &by_seen_k.row(at));
                by_v.row_mut(key).scaled_add(1.0, &by_seen_v.row(at));
            }
        }
        ([by_q, by_k, by_v], geometry)
    }
}

pub(crate) fn forward<D: Layout>(call: &Call<f64, D>) -> Array<f64, D> {
    let mut out = crate::simd::zeros(call.out_shape());
    for (cloud, mut out) in D::clouds_mut(out.view_mut(), call.batch.ends.queries).into_iter().enumerate() {
        let heads: Vec<_> = out.axis_iter_mut(Axis(1)).collect();
        heads.into_par_iter().enumerate().for_each(|(head, mut out)| {
            let head = call.reference_head(HeadId { cloud, head });
            for (view, queries) in head.setting.scene.views.iter().enumerate() {
                let seen = head.seen(view);
                for query in queries.tokens.clone() {
                    let gathered = seen.v.t().dot(&head.weights(&seen, query).1);
                    out.row_mut(query).assign(&head.turned(gathered, view, query, -head.value_sign()));
                }
            }
        });
    }
    out
}

pub(crate) fn backward<D: Layout>(
    call: &Call<f64, D>,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Backward<f64, D>> {
    let mut gradients = Gradients::zeros(call.shapes.map(Some), call.out_shape(), &grad_out, wanted)?;
    let (grad_out, mut shares) = (D::clouds(grad_out, call.batch.ends.queries), Vec::new());
    for (cloud, mut sinks) in gradients.clouds(call.batch.ends).into_iter().enumerate() {
        let one_head = |head| call.reference_head(HeadId { cloud, head }).backward(tensor::head(grad_out[cloud], head));
        let (features, geometry): (Vec<_>, Vec<_>) = (0..call.batch.heads).into_par_iter().map(one_head).unzip();
        for (head, features) in features.iter().enumerate() {
            for ((sink, gradient), head) in sinks.iter_mut().zip(features).zip(call.batch.heads_of(head)) {
                sink.iter_mut().for_each(|sink| sink.slice_mut(s![.., head, ..]).scaled_add(1.0, gradient));
            }
        }
        shares.extend(wants_geometry(wanted).then_some(geometry));
    }
    Ok((gradients, shares))
}

/// The weight of each key in the cloud of `query`.
pub(crate) fn row<T: Copy + Into<f64>, D: Layout>(call: &Call<T, D>, query: usize, head: usize) -> Result<Array1<f64>> {
    let (cloud, query) = find_row(call.batch.ends.queries, call.batch.heads, query, head)?;
    let head = call.reference_head(HeadId { cloud, head });
    let seen = head.seen(head.setting.scene.views.partition_point(|view| view.tokens.end <= query));
    let mut row = Array1::zeros(head.k.nrows());
    seen.keys.iter().zip(head.weights(&seen, query).1).for_each(|(&key, weight)| row[key] = weight);
    Ok(row)
}
