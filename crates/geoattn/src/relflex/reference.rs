//! RelFlexformer attention and FastMult as dense float64 sums, with analytic gradients.

use ndarray::{Array, Array1, Array2, ArrayView, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::call::{Call, Views};
use super::kept_keys::{kept_rows, spread_positions};
use super::{EPSILON, Features, RelFlex};
use crate::error::Result;
use crate::head_gradients::{GeometryGradients, HeadGradients};
use crate::shapes::find_row;
use crate::sides::{HeadId, PerSide};
use crate::tensor::{self, Layout};
use crate::{Gradients, Mask, Places, Wanted};

/// The operators of a [`RelFlex`] as dense float64 sums: under its mask, key mask and features, and with its row sums.
#[derive(Clone, Copy, Debug)]
pub struct Exact<'a>(pub RelFlex<'a>);

impl Exact<'_> {
    /// RelFlexformer attention: outᵢ = Σⱼ wᵢⱼ vⱼ / (Σⱼ wᵢⱼ + ε), with wᵢⱼ = φ(qᵢ)·φ(kⱼ) · f(rᵢ − rⱼ).
    pub fn attention<'p, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<f64, D>; 3],
        places: impl Into<Places<'p>>,
    ) -> Result<Array<f64, D>> {
        Ok(forward(&Call::attention(&self.0, [q, k, v], places.into())?))
    }

    /// The gradients of [`Self::attention`], given that of its output.
    pub fn attention_backward<'p, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<f64, D>; 3],
        places: impl Into<Places<'p>>,
        grad_out: ArrayView<f64, D>,
        wanted: Wanted,
    ) -> Result<Gradients<f64, D>> {
        backward(&Call::attention(&self.0, [q, k, v], places.into())?, grad_out, wanted)
    }

    /// FastMult: outᵢ = Σⱼ f(rᵢ − rⱼ) uⱼ.
    pub fn fast_mult<'p, D: Layout>(
        &self,
        u: ArrayView<f64, D>,
        places: impl Into<Places<'p>>,
    ) -> Result<Array<f64, D>> {
        Ok(forward(&Call::fast_mult(&self.0, u, places.into())?))
    }

    /// The gradients of [`Self::fast_mult`], given that of its output.
    pub fn fast_mult_backward<'p, D: Layout>(
        &self,
        u: ArrayView<f64, D>,
        places: impl Into<Places<'p>>,
        grad_out: ArrayView<f64, D>,
        wanted: Wanted,
    ) -> Result<Gradients<f64, D>> {
        backward(&Call::fast_mult(&self.0, u, places.into())?, grad_out, wanted)
    }
}

/// [`Exact::attention`] over all keys.
pub fn relflex_attention<'p, D: Layout>(
    qkv: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    mask: &Mask,
    features: Features,
) -> Result<Array<f64, D>> {
    Exact(RelFlex::new(mask).features(features)).attention(qkv, places)
}

/// The gradients of [`relflex_attention`], given that of its output.
pub fn relflex_attention_backward<'p, D: Layout>(
    qkv: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    mask: &Mask,
    features: Features,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    Exact(RelFlex::new(mask).features(features)).attention_backward(qkv, places, grad_out, wanted)
}

/// [`Exact::fast_mult`] over all keys.
pub fn fast_mult<'p, D: Layout>(
    u: ArrayView<f64, D>,
    places: impl Into<Places<'p>>,
    mask: &Mask,
) -> Result<Array<f64, D>> {
    Exact(RelFlex::new(mask)).fast_mult(u, places)
}

/// The gradients of [`fast_mult`], given that of its output.
pub fn fast_mult_backward<'p, D: Layout>(
    u: ArrayView<f64, D>,
    places: impl Into<Places<'p>>,
    mask: &Mask,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    Exact(RelFlex::new(mask)).fast_mult_backward(u, places, grad_out, wanted)
}

/// One query head of one cloud, with only the keys that the key mask keeps.
struct Head<'a> {
    mask: &'a Mask,
    head: usize,
    queries: ArrayView2<'a, f64>,
    /// The rows of the kept keys in their cloud.
    kept: Vec<usize>,
    keys: Array2<f64>,
    /// The feature map with q and k, which FastMult does not have.
    qk: Option<(Features, [Array2<f64>; 2])>,
    /// φ(q) and φ(k). FastMult has a single feature, 1.
    phi: [Array2<f64>; 2],
    v: Array2<f64>,
}

/// One query against all keys. Its weights are `scores` · `masks` · `factor`.
struct Row {
    scores: Array1<f64>,
    masks: Array1<f64>,
    sum: f64,
    factor: f64,
    /// The derivatives of `factor` by the row's sum and by τ.
    by_sum: f64,
    by_floor: f64,
}

impl<'a> Head<'a> {
    fn new<T: Copy + Into<f64>, D: Layout>(call: &Call<'a, T, D>, all: &Views<T>, cloud: usize, head: usize) -> Self {
        let kept = kept_rows(call.places.keys, call.key_mask, cloud);
        let of_keys = |x| tensor::head(x, head / all.group).select(Axis(0), &kept).mapv(Into::into);
        let queries = call.places.queries.cloud(cloud, head);
        let keys = call.places.keys.cloud(cloud, head).select(Axis(0), &kept);
        let qk = call.features().map(|(features, _)| {
            (features, [tensor::head(all.q[cloud], head).mapv(Into::into), of_keys(all.k[cloud])])
        });
        let phi = match &qk {
            Some((features, [q, k])) => features.reference([q.view(), k.view()]),
            None => [queries.nrows(), keys.nrows()].map(|rows| Array2::ones((rows, 1))),
        };
        Self { mask: call.mask, head, queries, keys, qk, phi, v: of_keys(all.v[cloud]), kept }
    }

    fn offset(&self, query: usize, key: usize, delta: &mut [f64]) {
        for (axis, delta) in delta.iter_mut().enumerate() {
            *delta = self.queries[(query, axis)] - self.keys[(key, axis)];
        }
    }

    fn row(&self, query: usize) -> Row {
        let scores = self.phi[1].dot(&self.phi[0].row(query));
        let (mask, mut delta) = (self.mask.of_head(self.head), vec![0.0; self.keys.ncols()]);
        let masks = Array1::from_shape_fn(self.keys.nrows(), |key| {
            self.offset(query, key, &mut delta);
            mask(&delta)
        });
        let sum = scores.dot(&masks);
        let floor = self.mask.spectral().map(|spectral| spectral.floor_factor(self.head) * scores.sum() + EPSILON);
        let (factor, by_sum, by_floor) = match floor {
            _ if self.qk.is_none() => (1.0, 0.0, 0.0),
            None => (1.0 / (sum + EPSILON), -(sum + EPSILON).powi(-2), 0.0),
            Some(floor) if sum.abs() >= floor => (1.0 / sum, -sum.powi(-2), 0.0),
            Some(floor) => (sum * floor.powi(-2), floor.powi(-2), -2.0 * sum * floor.powi(-3)),
        };
        Row { scores, masks, sum, factor, by_sum, by_floor }
    }

    /// The gradients of q and of the kept k and v, and those of the geometry if they are `wanted`. A channel of
    /// `grad_out` past the values' is the gradient of the row sums.
    fn backward(&self, grad_out: ArrayView2<f64>, wanted: Wanted) -> ([Array2<f64>; 3], HeadGradients) {
        let (axes, v) = (self.keys.ncols(), &self.v);
        let [mut by_q, mut by_k, mut by_v] = [self.phi[0].dim(), self.phi[1].dim(), v.dim()].map(Array2::zeros);
        let [mut by_queries, mut by_keys] = [self.queries.len(), self.keys.len()].map(|length| vec![0.0; length]);
        let mut by_parameters = vec![0.0; self.mask.parameter_count(axes)];
        let (mut delta, mut by_delta) = (vec![0.0; axes], vec![0.0; axes]);
        for (query, grad_out) in grad_out.outer_iter().enumerate() {
            let (row, (grad_out, grad_sum)) = (self.row(query), grad_out.split_at(Axis(0), v.ncols()));
            let by_weights = v.dot(&grad_out);
            let by_factor = (&row.scores * &row.masks).dot(&by_weights);
            let by_floor = by_factor * row.by_floor;
            let floor_factor = self.mask.spectral().map_or(0.0, |spectral| {
                spectral.pull_back_floor_factor(self.head, by_floor * row.scores.sum(), &mut by_parameters);
                spectral.floor_factor(self.head)
            });
            for key in 0..v.nrows() {
                let by_weight = row.factor * by_weights[key] + by_factor * row.by_sum + grad_sum.sum();
                let by_score = by_weight * row.masks[key] + by_floor * floor_factor;
                by_q.row_mut(query).scaled_add(by_score, &self.phi[1].row(key));
                by_k.row_mut(key).scaled_add(by_score, &self.phi[0].row(query));
                by_v.row_mut(key).scaled_add(row.factor * row.scores[key] * row.masks[key], &grad_out);
                if !wanted.has(Wanted::POSITIONS | Wanted::MASK) {
                    continue;
                }
                self.offset(query, key, &mut delta);
                by_delta.fill(0.0);
                self.mask.pull_back(self.head, &delta, by_weight * row.scores[key], &mut by_delta, &mut by_parameters);
                for (axis, by_delta) in by_delta.iter().enumerate() {
                    by_queries[query * axes + axis] += by_delta;
                    by_keys[key * axes + axis] -= by_delta;
                }
            }
        }
        if let Some((features, [q, k])) = &self.qk {
            [by_q, by_k] = features.reference_backward([q.view(), k.view()], [by_q, by_k]);
        }
        (
            [by_q, by_k, by_v],
            HeadGradients { positions: PerSide { queries: by_queries, keys: by_keys }, mask: by_parameters },
        )
    }
}

impl Row {
    fn weights(self) -> Array1<f64> {
        self.scores * self.masks * self.factor
    }
}

fn forward<D: Layout>(call: &Call<f64, D>) -> Array<f64, D> {
    let (all, mut out) = (call.clouds(), crate::simd::zeros(call.out_shape));
    for (cloud, mut out) in D::clouds_mut(out.view_mut(), call.places.queries.offsets()).into_iter().enumerate() {
        for (head, mut out) in out.axis_iter_mut(Axis(1)).enumerate() {
            let this = Head::new(call, &all, cloud, head);
            let channels = this.v.t().as_standard_layout().into_owned();
            let rows: Vec<_> = out.outer_iter_mut().enumerate().collect();
            rows.into_par_iter().for_each(|(query, out)| {
                let (row, (mut out, mut sum)) = (this.row(query), out.split_at(Axis(0), channels.nrows()));
                sum.fill(row.sum);
                out.assign(&channels.dot(&row.weights()));
            });
        }
    }
    out
}

fn backward<D: Layout>(call: &Call<f64, D>, grad_out: ArrayView<f64, D>, wanted: Wanted) -> Result<Gradients<f64, D>> {
    let mut gradients = call.zero_gradients(&grad_out, wanted)?;
    let mut geometry = GeometryGradients::new(call.mask, call.places, call.heads, wanted);
    let (all, grad_out) = (call.clouds(), D::clouds(grad_out, call.places.queries.offsets()));
    for (cloud, [mut to_q, mut to_k, mut to_v]) in gradients.clouds(call.places.ends()).into_iter().enumerate() {
        let one_head = |head| Head::new(call, &all, cloud, head).backward(tensor::head(grad_out[cloud], head), wanted);
        let heads: Vec<_> = (0..call.heads).into_par_iter().map(one_head).collect();
        let (kept, keys) = (kept_rows(call.places.keys, call.key_mask, cloud), call.places.keys);
        for (head, ([q, k, v], mut share)) in heads.into_iter().enumerate() {
            to_q.iter_mut().for_each(|to| to.slice_mut(s![.., head, ..]).assign(&q));
            for (to, gradient) in [(&mut to_k, k), (&mut to_v, v)] {
                let Some(to) = to else { continue };
                for (&key, gradient) in kept.iter().zip(gradient.outer_iter()) {
                    to.slice_mut(s![key, head / all.group, ..]).scaled_add(1.0, &gradient);
                }
            }
            share.positions.keys = spread_positions(&share.positions.keys, &kept, keys.range(cloud).len(), keys.axes());
            geometry.add(call.places, HeadId { cloud, head }, &share);
        }
    }
    geometry.finish(call.mask, call.places, &mut gradients);
    Ok(gradients)
}

pub(super) fn row<T: Copy + Into<f64>, D: Layout>(call: &Call<T, D>, query: usize, head: usize) -> Result<Array1<f64>> {
    let (cloud, query) = find_row(call.places.queries.offsets(), call.heads, query, head)?;
    let (this, mut row) =
        (Head::new(call, &call.clouds(), cloud, head), Array1::zeros(call.places.keys.range(cloud).len()));
    this.kept.iter().zip(this.row(query).weights()).for_each(|(&key, weight)| row[key] = weight);
    Ok(row)
}
