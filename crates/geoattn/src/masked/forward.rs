//! One head's outputs. A tile of queries takes the nearest keys first, and their sums show how far it has to look.

use std::f64::consts::LN_2;

use ndarray::Ix2;
use rayon::prelude::*;

use super::bias::{Site, Sources, Targets};
use super::head::{BATCH, Channels, Head};
use super::search::{Met, Strength, StrengthTree, nearest};
use crate::matrix::{Matrix, copy_out};
use crate::simd::*;
use crate::stored::Output;
use crate::tree::GROUP;

/// The keys that come first are those where f is within this many halvings of its value at the query's base.
const FIRST_HALVINGS: f32 = 4.0;

/// A query needs no base if it has a key where f is at least this. That key is among the first.
const NEAR_VALUE: f64 = 0.1;

/// The share of the tolerance that the weights which are left out may add up to. A value is up to twice the values' size
/// from the output.
const LOST_SHARE: f32 = 0.4;

/// An output under this share of the values' size counts as that size.
const LEAST_OUTPUT: f32 = 1e-3;

/// A search goes this many halvings further than it must, so that a small change in the outputs asks for no other.
const MARGIN: f32 = 0.25;

/// What the backward pass needs of one query.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RowState {
    /// The base-2 logarithm of the sum of its weights, beside f at its base. It is infinite if that sum is zero.
    pub log_sum: f32,
    /// The [`Strength::offset`] with which it meets every key that counts.
    pub offset: f32,
    /// Its [`Site::base`].
    pub base: f64,
}

/// Fills `out`. Returns the queries' states in sorted order, and the number of pairs.
pub(super) fn run(head: &Head, out: Output<Ix2>) -> (Vec<RowState>, u64) {
    let (rows, stride) = (head.queries.tokens.len(), padded(head.call.out_width()));
    let keys = StrengthTree::new(head.call.op.isa, &head.bias, &head.keys().tree, &head.key_strengths);
    let mut sorted = Matrix { values: Buffer::dirty(rows * stride), width: head.call.out_width(), stride };
    let mut states = vec![RowState::default(); rows];
    let groups = sorted.values.par_chunks_mut(GROUP * stride).zip(states.par_chunks_mut(GROUP)).enumerate();
    let one_group = |(group, (out, states)): (usize, (&mut [f32], &mut [RowState]))| {
        let mut tile = Tile::new(head, &keys);
        let tiles = out.chunks_mut(LANES * stride).zip(states.chunks_mut(LANES));
        (group * LANES..).zip(tiles).map(|(index, (out, states))| tile.run(index, out, states)).sum::<u64>()
    };
    let pairs = groups.with_max_len(8).map(one_group).sum();
    copy_out(&sorted, |row| head.order.places[row], out);
    (states, pairs)
}

/// The running sums of sixteen queries.
struct Tile<'a> {
    head: &'a Head<'a>,
    keys: &'a StrengthTree<'a>,
    q: Channels,
    /// The sums of the values, under weights that are relative to `peaks`.
    sums: Channels,
    /// Each query's largest base-2 logit so far.
    peaks: [f32; LANES],
    /// The sums of the weights alone.
    totals: [f32; LANES],
    /// A vector for each key of a batch.
    weights: Buffer,
    met: Met,
    /// The place of a key that was near the last query.
    near_key: usize,
}

impl<'a> Tile<'a> {
    fn new(head: &'a Head, keys: &'a StrengthTree) -> Self {
        let [q, sums] = [&head.q, &head.v].map(|matrix| Channels::new(head.call.op.isa, matrix.width));
        let (weights, met) = (Buffer::new(BATCH * LANES), Met::default());
        Self { head, keys, q, sums, peaks: [0.0; LANES], totals: [0.0; LANES], weights, met, near_key: 0 }
    }

    /// Computes one tile's rows of `out` and its `states`. Returns the number of its pairs.
    fn run(&mut self, tile: usize, out: &mut [f32], states: &mut [RowState]) -> u64 {
        let head = self.head;
        let (sites, norms) = (self.sites(tile), &head.query_norms[tile * LANES..][..LANES]);
        let (targets, at_bases) = (Targets::new(&sites, false), sites.map(|site| head.bias.at_base(&site)));
        let mut strengths = at_bases.map(|at_base| Strength { norm: 0.0, offset: FIRST_HALVINGS - at_base as f32 });
        self.q.load(&head.q, tile);
        self.met.forget();
        (self.peaks, self.totals) = ([f32::MIN; LANES], [0.0; LANES]);
        let mut keys = 0;
        let needed = loop {
            self.keys.find(&head.queries.tree, tile, &strengths, &mut self.met);
            let places = std::mem::take(&mut self.met.new);
            places.chunks(BATCH).for_each(|batch| self.add(&targets, batch));
            (keys, self.met.new) = (keys + places.len(), places);
            let needed = self.needed_offsets(at_bases);
            let mut is_done = true;
            // A query that is not finite has no output to improve.
            for lane in (0..LANES).filter(|&lane| head.bias.fading().is_some() && needed[lane].is_finite()) {
                if strengths[lane].offset < needed[lane] || strengths[lane].norm < norms[lane] {
                    let offset = strengths[lane].offset.max(needed[lane] + MARGIN);
                    (strengths[lane], is_done) = (Strength { norm: norms[lane], offset }, false);
                }
            }
            if is_done {
                break needed;
            }
        };
        self.sums.unload(out);
        for (lane, (row, state)) in out.chunks_mut(out.len() / LANES).zip(states).enumerate() {
            let total = if norms[lane].is_finite() { self.totals[lane] } else { f32::NAN };
            let (factor, share) = if total == 0.0 { (0.0, 0.0) } else { (total.recip(), 1.0) };
            row.iter_mut().zip(&head.centre).for_each(|(sum, centre)| *sum = *sum * factor + centre * share);
            let log_sum = if total == 0.0 { f32::INFINITY } else { self.peaks[lane] + total.log2() };
            if head.call.op.log_sums {
                let q = head.q.rows().row((tile * LANES + lane) as u32).iter().zip(&head.key_centre);
                let left_out = at_bases[lane] + q.map(|(&q, &k)| f64::from(q) * f64::from(k)).sum::<f64>();
                row[head.v.width] = ((left_out + f64::from(self.peaks[lane] + total.log2())) * LN_2) as f32;
            }
            let offset = if needed[lane].is_finite() { needed[lane] } else { strengths[lane].offset };
            *state = RowState { log_sum, offset, base: sites[lane].base };
        }
        (keys * head.queries.tree.span(1, tile).len()) as u64
    }

    /// A tile's queries, with a base for each that is far from every key.
    fn sites(&mut self, tile: usize) -> [Site; LANES] {
        let (head, keys) = (self.head, self.head.keys());
        let mut sites: [Site; LANES] = std::array::from_fn(|lane| head.queries.sites[tile * LANES + lane]);
        let Some(formula) = head.bias.fading().filter(|_| !head.are_keys_queries()) else { return sites };
        let (enough, last) = (formula.radius_below(NEAR_VALUE).powi(2), head.queries.tree.len() - 1);
        for (place, site) in (tile * LANES..).zip(&mut sites) {
            let query = (&*site, &head.queries.tree.bounds_of(0, place.min(last)));
            let (key, square) =
                nearest(head.call.op.isa, &head.bias, query, (&keys.sites, &keys.tree), self.near_key, enough);
            (self.near_key, site.base) = (key, if head.bias.in_scales(square) > enough { square } else { 0.0 });
        }
        sites
    }

    fn add(&mut self, targets: &Targets, places: &[u32]) {
        let (head, weights) = (self.head, &mut self.weights[..places.len() * LANES]);
        head.bias.fill(targets, Sources { sites: &head.keys().sites, places }, weights);
        self.q.dots(&head.k, places, weights, Add);
        let factors = dispatch!(head.call.op.isa, simd => {
            // Two chains hide the latency of each step.
            let before = load(simd, &self.peaks);
            let mut peaks = [before; 2];
            for logits in weights.chunks_exact(LANES) {
                peaks = [peaks[1], peaks[0].max(load(simd, logits))];
            }
            let (peaks, mut totals) = (peaks[0].max(peaks[1]), splat(simd, 0.0));
            for logits in weights.chunks_exact_mut(LANES) {
                let weights = exp2(load(simd, logits) - peaks);
                totals += weights;
                store(weights, logits);
            }
            let factors = exp2(before - peaks);
            (self.peaks, self.totals) = (peaks.to_array(), load(simd, &self.totals).mul_add(factors, totals).to_array());
            factors.to_array()
        });
        self.sums.sum(&head.v, places, weights, Rescale(&factors));
    }

    /// For each query, the offset at which all the keys that it does not meet are too light to move the outputs so far.
    /// It is not finite where the query is not, or has no weight.
    fn needed_offsets(&self, at_bases: [f64; LANES]) -> [f32; LANES] {
        let head = self.head;
        if head.bias.fading().is_none() {
            return [f32::NAN; LANES];
        }
        let (log_sums, size) = dispatch!(head.call.op.isa, simd => {
            let (totals, zero) = (load(simd, &self.totals), splat(simd, 0.0));
            let (factors, mut outputs, mut centred) = (splat(simd, 1.0) / (totals * head.value_size), zero, zero);
            for (sums, centre) in self.sums.vectors().zip(&head.centre).filter(|(_, centre)| centre.is_finite()) {
                let from_centre = load(simd, sums) * factors;
                let output = from_centre + centre / head.value_size;
                (outputs, centred) = (output.mul_add(output, outputs), from_centre.mul_add(from_centre, centred));
            }
            // The outputs' size, beside the most that a key of a usual value can move them.
            let counts = totals.simd_gt(0.0);
            let size = counts.select(outputs, zero).reduce_sum() / counts.select(centred.max(1.0), zero).reduce_sum();
            let log_sums = counts.select(load(simd, &self.peaks) + log2(totals), splat(simd, f32::NAN));
            (log_sums.to_array(), size.sqrt())
        });
        let size = if size > LEAST_OUTPUT { size.min(1.0) } else { LEAST_OUTPUT };
        let share = LOST_SHARE * head.call.op.tol as f32 * size / head.keys().tree.len() as f32;
        let halvings = -share.log2();
        std::array::from_fn(|lane| (f64::from(halvings - log_sums[lane]) - at_bases[lane]) as f32)
    }
}
