//! Softmax attention under a non-negative mask f, whose logarithm is a bias on the logits.
//!
//! ```text
//! wᵢⱼ  = exp(scale · qᵢ·kⱼ) · f(rᵢ − rⱼ)
//! outᵢ = Σⱼ wᵢⱼ vⱼ / Σⱼ wᵢⱼ        or 0, where that sum is 0
//! ```
//!
//! [`reference`] reads like the formula. On the fast path, [`head`] sorts one head's points and features, and sixteen
//! targets at a time fill the lanes. [`search`] lists the sources that may weigh enough to count, [`bias`] gives log f
//! for each, and [`forward`] and [`backward`] take the sums.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod backward;
mod bias;
mod call;
mod forward;
mod head;
pub(crate) mod reference;
mod search;

use ndarray::{Array, Array1, ArrayView, Ix2, Ix3};

use crate::error::{Error, Result};
use crate::gradients::{Sinks, sinks_by_head};
use crate::head_gradients::GeometryGradients;
use crate::matrix::{Matrix, copy_out};
use crate::parallel::side_by_side;
use crate::sides::HeadId;
use crate::stored::{Input, Output};
use crate::tensor::{Element, Layout, inputs, outputs};
use crate::{Gradients, InstructionSet, Mask, Places, Wanted};
use call::Call;
use forward::RowState;
use head::Head;

/// Softmax attention under a mask: any but a [`Spectral`](crate::Spectral) one, which is signed.
///
/// Tensors are packed, `[L, H, D]`, or stacked, `[B, H, L, D]`, with any strides. The time is in proportion to the pairs
/// of points whose weight can count, and the result does not depend on the number of threads.
///
/// ```
/// use geoattn::{Mask, MaskedSoftmax, PointIndex, ndarray::array};
///
/// let index = PointIndex::new(array![[0.0], [1.0], [5.0]].view())?;
/// let (qk, v) = (array![[[0.0f32]], [[0.0]], [[0.0]]], array![[[1.0f32]], [[3.0]], [[8.0]]]);
/// let ball = Mask::ball(1.0)?;
/// let forward = MaskedSoftmax::new(&ball).attention([qk.view(), qk.view(), v.view()], &index)?;
/// assert_eq!(forward.out, array![[[2.0]], [[2.0]], [[8.0]]]);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MaskedSoftmax<'a> {
    mask: &'a Mask,
    scale: Option<f64>,
    tol: f64,
    key_mask: Option<&'a [bool]>,
    log_sums: bool,
    isa: InstructionSet,
}

/// The result of [`MaskedSoftmax::attention`], with what its backward pass needs.
#[derive(Clone, Debug)]
pub struct MaskedForward<T, D: Layout> {
    /// The output, with a row for each query, as wide as the values.
    pub out: Array<T, D>,
    /// For each head, the number of pairs of a query and a key that were summed. The time is in proportion to it.
    pub pairs: Vec<u64>,
    states: States,
    /// Identifies the call's shapes, so that a backward pass cannot read past what another call saved.
    signature: u64,
}

impl<'a> MaskedSoftmax<'a> {
    /// The operator under `mask`, with a tolerance of 1e-3.
    pub fn new(mask: &'a Mask) -> Self {
        Self { mask, scale: None, tol: 1e-3, key_mask: None, log_sums: false, isa: InstructionSet::best() }
    }

    /// Sets the factor on the logits; 1/√D by default.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Sets the largest relative L2 error of the output, from 1e-5 to 1e-2. No row is off by more than
    /// 10 · `tol` · max |v|, and gradients are within 10 · `tol`.
    pub fn tol(self, tol: f64) -> Self {
        Self { tol, ..self }
    }

    /// Leaves out the keys whose entry is false, whatever they hold. There is an entry for each key of the whole batch.
    pub fn key_mask(self, mask: &'a [bool]) -> Self {
        Self { key_mask: Some(mask), ..self }
    }

    /// Adds a last channel to the output: ln Σⱼ wᵢⱼ, or −∞ for a row with no weight. It joins attentions over several
    /// sets of keys, and has a gradient.
    #[doc(hidden)]
    pub fn log_sums(self, log_sums: bool) -> Self {
        Self { log_sums, ..self }
    }

    /// Uses narrower vector instructions than the machine's best.
    pub fn instruction_set(self, isa: InstructionSet) -> Self {
        Self { isa, ..self }
    }

    /// Computes attention. `q` and `k` have up to 256 channels a head, and `v` any number. `k` and `v` may have fewer
    /// heads than `q`, each of which then serves a run of the queries' heads.
    pub fn attention<'p, T: Element, D: Layout>(
        &self,
        qkv: [ArrayView<T, D>; 3],
        places: impl Into<Places<'p>>,
    ) -> Result<MaskedForward<T, D>> {
        let call = Call::new(*self, &qkv, places.into())?;
        let (mut out, ends) = (crate::simd::zeros(call.out_shape(&qkv)), call.places.ends());
        let (states, pairs) = call.forward(&call.inputs(qkv), outputs(out.view_mut(), ends.queries))?;
        Ok(MaskedForward { out, pairs, states, signature: call.signature() })
    }

    /// The gradients of [`Self::attention`], given the same arguments, its result, and the gradient of its output.
    pub fn attention_backward<'p, T: Element, D: Layout>(
        &self,
        qkv: [ArrayView<T, D>; 3],
        places: impl Into<Places<'p>>,
        forward: &MaskedForward<T, D>,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        let call = Call::new(*self, &qkv, places.into())?;
        if forward.signature != call.signature() || forward.out.raw_dim() != call.out_shape(&qkv) {
            return Err(Error::value("forward", "the result of another call", "that of the same operator and inputs"));
        }
        let (mut gradients, ends) = (call.zero_gradients(&qkv, &grad_out, wanted)?, call.places.ends());
        let outputs = [inputs(forward.out.view(), ends.queries), inputs(grad_out.view(), ends.queries)];
        let geometry = call.backward(&call.inputs(qkv), &forward.states, &outputs, gradients.sinks(ends), wanted)?;
        geometry.finish(self.mask, call.places, &mut gradients);
        Ok(gradients)
    }

    /// One row of a head's attention matrix, exactly: the weight of each key in the cloud of `query`, which counts
    /// through all clouds. The output's row is the values' sum under these weights.
    pub fn attention_row<'p, T: Element, D: Layout>(
        &self,
        [q, k]: [ArrayView<T, D>; 2],
        places: impl Into<Places<'p>>,
        query: usize,
        head: usize,
    ) -> Result<Array1<f64>> {
        let qkv = [q.view(), k.view(), k.view()];
        reference::row(&Call::new(*self, &qkv, places.into())?, qkv, query, head)
    }

    /// Makes the checks of [`Self::attention`], which only read the shapes.
    #[doc(hidden)]
    pub fn check_shapes<T, D: Layout>(&self, qkv: [ArrayView<T, D>; 3], places: Places) -> Result<()> {
        Call::new(*self, &qkv, places).map(drop)
    }
}

/// A tensor's clouds, each `[L, H, D]`.
type Clouds<'a> = Vec<Input<'a, Ix3>>;

/// The queries' states in sorted order, for each head of each cloud. They are empty where a cloud has no work.
type States = Vec<Vec<Vec<RowState>>>;

impl Call<'_> {
    /// Fills `out`, which is zero. Returns the rows' states, and each head's number of pairs.
    fn forward(&self, qkv: &[Clouds; 3], out: Vec<Output<Ix3>>) -> Result<(States, Vec<u64>)> {
        let mut jobs = Vec::new();
        let empty_row: Vec<_> = std::iter::repeat_n(0.0, self.widths[1]).chain([f32::NEG_INFINITY]).collect();
        for (cloud, out) in out.into_iter().enumerate() {
            let heads = out.into_heads().into_iter();
            if self.has_work(cloud) {
                let heads = heads.enumerate();
                jobs.extend(heads.map(|(head, out)| (self.job_bytes(cloud), (HeadId { cloud, head }, out))));
            } else if self.op.log_sums {
                heads.for_each(|mut out| out.write(std::iter::repeat(&empty_row[..])));
            }
        }
        self.places.sort();
        let one_head = |(id, out): (HeadId, Output<Ix2>)| Ok((id, forward::run(&Head::new(self, qkv, id)?, out)));
        let (mut states, mut pairs) = (vec![Vec::new(); qkv[0].len()], vec![0; self.heads]);
        for done in side_by_side(jobs, 1, one_head) {
            let (id, (of_head, count)) = done?;
            states[id.cloud].push(of_head);
            pairs[id.head] += count;
        }
        Ok((states, pairs))
    }

    /// Fills the `sinks`, and returns the geometry's gradients. One job takes all the heads that share a head of keys.
    fn backward(
        &self,
        qkv: &[Clouds; 3],
        states: &States,
        outputs: &[Clouds; 2],
        sinks: Vec<Sinks>,
        wanted: Wanted,
    ) -> Result<GeometryGradients> {
        let mut jobs = Vec::new();
        for (cloud, [to_q, to_k, to_v]) in sinks.into_iter().enumerate().filter(|(cloud, _)| self.has_work(*cloud)) {
            let mut to_q = sinks_by_head([to_q, None, None], self.heads).into_iter().map(|[to_q, ..]| to_q).enumerate();
            for [_, to_k, to_v] in sinks_by_head([None, to_k, to_v], self.heads / self.group) {
                let heads: Vec<_> = to_q.by_ref().take(self.group).collect();
                jobs.push((2 * self.job_bytes(cloud), (cloud, heads, [to_k, to_v])));
            }
        }
        self.places.sort();
        let shares = side_by_side(jobs, 2, |(cloud, heads, to_keys)| {
            let keys = self.places.keys.range(cloud).len();
            let mut by_keys =
                [0, 1].map(|at| to_keys[at].as_ref().map(|_| Matrix::zeros(keys, self.widths[at], self.widths[at])));
            let mut shares = Vec::new();
            for (head, to_q) in heads {
                let (id, outputs) = (HeadId { cloud, head }, outputs.each_ref().map(|x| x[cloud].head(head)));
                let this = Head::new(self, qkv, id)?;
                shares.push((id, backward::run(&this, &states[cloud][head], outputs, to_q, &mut by_keys, wanted)));
            }
            for (to, gradient) in to_keys.into_iter().zip(by_keys).filter_map(|(to, gradient)| to.zip(gradient)) {
                copy_out(&gradient, |row| row as u32, to);
            }
            Ok(shares)
        });
        let mut geometry = GeometryGradients::new(self.op.mask, self.places, self.heads, wanted);
        for shares in shares {
            shares?.iter().for_each(|(id, share)| geometry.add(self.places, *id, share));
        }
        Ok(geometry)
    }
}
