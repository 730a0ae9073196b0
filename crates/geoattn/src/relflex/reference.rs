//! RelFlexformer attention and FastMult as dense float64 sums, with analytic gradients.

use ndarray::{Array, Array1, Array2, ArrayView, ArrayView2, Axis, Ix3, s};
use rayon::prelude::*;

use super::call::{Call, Clouds};
use super::{EPSILON, Features};
use crate::error::Result;
use crate::head_gradients::{GeometryGradients, HeadGradients};
use crate::shapes::find_row;
use crate::sides::{HeadId, PerSide};
use crate::tensor::{self, Layout, View};
use crate::{Gradients, Mask, Places, Wanted};

/// RelFlexformer attention: outᵢ = Σⱼ wᵢⱼ vⱼ / (Σⱼ wᵢⱼ + ε), with wᵢⱼ = φ(qᵢ)·φ(kⱼ) · f(rᵢ − rⱼ).
pub fn relflex_attention<'p, D: Layout>(
    [q, k, v]: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    mask: &Mask,
    features: Features,
) -> Result<Array<f64, D>> {
    Ok(forward(&Call::attention(mask, features, [q, k, v], places.into())?))
}

/// The gradients of [`relflex_attention`], given that of its output.
pub fn relflex_attention_backward<'p, D: Layout>(
    [q, k, v]: [ArrayView<f64, D>; 3],
    places: impl Into<Places<'p>>,
    mask: &Mask,
    features: Features,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    backward(&Call::attention(mask, features, [q, k, v], places.into())?, grad_out, wanted)
}

/// FastMult: outᵢ = Σⱼ f(rᵢ − rⱼ) uⱼ.
pub fn fast_mult<'p, D: Layout>(
    u: ArrayView<f64, D>,
    places: impl Into<Places<'p>>,
    mask: &Mask,
) -> Result<Array<f64, D>> {
    Ok(forward(&Call::fast_mult(mask, u, places.into())?))
}

/// The gradients of [`fast_mult`], given that of its output.
pub fn fast_mult_backward<'p, D: Layout>(
    u: ArrayView<f64, D>,
    places: impl Into<Places<'p>>,
    mask: &Mask,
    grad_out: ArrayView<f64, D>,
    wanted: Wanted,
) -> Result<Gradients<f64, D>> {
    backward(&Call::fast_mult(mask, u, places.into())?, grad_out, wanted)
}

/// One head of one cloud.
struct Head<'a> {
    mask: &'a Mask,
    head: usize,
    queries: ArrayView2<'a, f64>,
    keys: ArrayView2<'a, f64>,
    /// φ(q) and φ(k). FastMult has a single feature, 1.
    phi: [Array2<f64>; 2],
    normalised: bool,
}

/// One query against all keys. Its weights are `scores` · `masks` · `factor`.
struct Row {
    scores: Array1<f64>,
    masks: Array1<f64>,
    factor: f64,
    /// The derivatives of `factor` by the row's sum and by τ.
    by_sum: f64,
    by_floor: f64,
}

impl<'a> Head<'a> {
    fn new<T: Copy + Into<f64>, D: Layout>(
        call: &Call<'a, T, D>,
        all: &Clouds<View<T, Ix3>>,
        cloud: usize,
        head: usize,
    ) -> Self {
        let [queries, keys] = [call.places.queries, call.places.keys].map(|index| index.cloud(cloud, head));
        let phi = match call.features() {
            Some((features, _)) => {
                let [q, k] = [all.q[cloud], all.k[cloud]].map(|x| tensor::head(x, head).mapv(Into::into));
                features.reference([q.view(), k.view()])
            }
            None => [queries, keys].map(|points| Array2::ones((points.nrows(), 1))),
        };
        Self { mask: call.mask, head, queries, keys, phi, normalised: call.features().is_some() }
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
            _ if !self.normalised => (1.0, 0.0, 0.0),
            None => (1.0 / (sum + EPSILON), -(sum + EPSILON).powi(-2), 0.0),
            Some(floor) if sum.abs() >= floor => (1.0 / sum, -sum.powi(-2), 0.0),
            Some(floor) => (sum * floor.powi(-2), floor.powi(-2), -2.0 * sum * floor.powi(-3)),
        };
        Row { scores, masks, factor, by_sum, by_floor }
    }

    /// The gradients of φ(q), φ(k) and v, and those of the geometry if they are `wanted`.
    fn backward(
        &self,
        v: ArrayView2<f64>,
        grad_out: ArrayView2<f64>,
        wanted: Wanted,
    ) -> ([Array2<f64>; 3], HeadGradients) {
        let axes = self.keys.ncols();
        let [mut by_q, mut by_k, mut by_v] = [self.phi[0].dim(), self.phi[1].dim(), v.dim()].map(Array2::zeros);
        let [mut by_queries, mut by_keys] = [self.queries.len(), self.keys.len()].map(|length| vec![0.0; length]);
        let mut by_parameters = vec![0.0; self.mask.parameter_count(axes)];
        let (mut delta, mut by_delta) = (vec![0.0; axes], vec![0.0; axes]);
        for (query, grad_out) in grad_out.outer_iter().enumerate() {
            let row = self.row(query);
            let by_weights = v.dot(&grad_out);
            let by_factor = (&row.scores * &row.masks).dot(&by_weights);
            let by_floor = by_factor * row.by_floor;
            let floor_factor = self.mask.spectral().map_or(0.0, |spectral| {
                spectral.pull_back_floor_factor(self.head, by_floor * row.scores.sum(), &mut by_parameters);
                spectral.floor_factor(self.head)
            });
            for key in 0..v.nrows() {
                let by_weight = row.factor * by_weights[key] + by_factor * row.by_sum;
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
            let (this, v) = (Head::new(call, &all, cloud, head), tensor::head(all.v[cloud], head).reversed_axes());
            let channels = v.as_standard_layout();
            let rows: Vec<_> = out.outer_iter_mut().enumerate().collect();
            rows.into_par_iter().for_each(|(query, mut out)| out.assign(&channels.dot(&this.row(query).weights())));
        }
    }
    out
}

fn backward<D: Layout>(call: &Call<f64, D>, grad_out: ArrayView<f64, D>, wanted: Wanted) -> Result<Gradients<f64, D>> {
    let mut gradients = call.zero_gradients(&grad_out, wanted)?;
    let mut geometry = GeometryGradients::new(call.mask, call.places, call.heads, wanted);
    let (all, grad_out) = (call.clouds(), D::clouds(grad_out, call.places.queries.offsets()));
    for (cloud, mut sinks) in gradients.clouds(call.places.ends()).into_iter().enumerate() {
        let one_head = |head| {
            let of = |x| tensor::head(x, head);
            let ([mut q, mut k, v], share) = Head::new(call, &all, cloud, head).backward(
                of(all.v[cloud]),
                tensor::head(grad_out[cloud], head),
                wanted,
            );
            if let Some((features, _)) = call.features() {
                [q, k] = features.reference_backward([all.q[cloud], all.k[cloud]].map(of), [q, k]);
            }
            ([q, k, v], share)
        };
        let heads: Vec<_> = (0..call.heads).into_par_iter().map(one_head).collect();
        for (head, (features, share)) in heads.iter().enumerate() {
            for (sink, gradient) in sinks.iter_mut().zip(features) {
                sink.iter_mut().for_each(|sink| sink.slice_mut(s![.., head, ..]).assign(gradient));
            }
            geometry.add(call.places, HeadId { cloud, head }, share);
        }
    }
    geometry.finish(call.mask, call.places, &mut gradients);
    Ok(gradients)
}

pub(super) fn row<T: Copy + Into<f64>, D: Layout>(call: &Call<T, D>, query: usize, head: usize) -> Result<Array1<f64>> {
    let (cloud, query) = find_row(call.places.queries.offsets(), call.heads, query, head)?;
    Ok(Head::new(call, &call.clouds(), cloud, head).row(query).weights())
}
