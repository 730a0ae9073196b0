//! The backward pass's arithmetic. A tile of weights is made again, with keys in the lanes, and feeds three products.
//!
//! ```text
//! dvⱼ = Σᵢ aᵢⱼ dOᵢ        dsᵢⱼ = aᵢⱼ (dOᵢ·vⱼ − dOᵢ·Oᵢ)        dkⱼ = Σᵢ dsᵢⱼ qᵢ        dqᵢ = Σⱼ dsᵢⱼ kⱼ
//! ```

use std::f32::consts::LN_2;

use super::pair_mask::Pairs;
use super::{HeadSetting, Normaliser};
use crate::simd::*;
use crate::tile::{TILE, Tile};

/// One tile of turned keys against any number of tiles of queries.
pub(super) struct Products {
    isa: InstructionSet,
    keys: usize,
    needs: [bool; 3],
    /// The turned keys, `[keys, padded D]`.
    k_by_token: Buffer,
    /// a and ds, each `[queries, TILE]`.
    weights: Buffer,
    by_logits: Buffer,
    /// dk and dv so far.
    pub by_kv: [Tile; 2],
}

impl Products {
    pub fn new(setting: &HeadSetting) -> Self {
        let [k_by_token, weights, by_logits] = [padded(setting.widths[0]), TILE, TILE].map(|n| Buffer::new(n * TILE));
        let by_kv = setting.widths.map(Tile::new);
        Self { isa: setting.isa, keys: 0, needs: [false; 3], k_by_token, weights, by_logits, by_kv }
    }

    /// Moves on to other keys. `needs` says which of dq, dk and dv to compute.
    pub fn start(&mut self, k: &Tile, keys: usize, needs: [bool; 3]) {
        (self.keys, self.needs) = (keys, needs);
        self.by_kv.iter_mut().for_each(|tile| tile.values.fill(0.0));
        if needs[0] {
            k.get(self.isa, &mut self.k_by_token, keys);
        }
    }

    /// Takes in a tile of queries, which have a normaliser and a dO·O each, and adds to their rows of `by_q`.
    pub fn add(
        &mut self,
        [q, grad_out]: &[Tile; 2],
        [k, v]: [&Tile; 2],
        (normalisers, deltas): (&[Normaliser], &[f32]),
        pairs: &Pairs,
        by_q: &mut [f32],
    ) {
        let (isa, queries, vectors, row) = (self.isa, normalisers.len(), self.keys.div_ceil(LANES), Step(TILE));
        let across = |a: &Tile, b: &Tile, c: &mut [f32]| {
            isa.product(
                [queries, a.channels, vectors],
                (&a.values, UNIT, Every::<TILE>),
                (&b.values, row),
                (c, row),
                Set,
            );
        };
        let down = |shape: [usize; 3], a: &[f32], b: (&[f32], Step), c: (&mut [f32], Step)| {
            isa.product(shape, (a, Every::<TILE>, UNIT), b, c, Add);
        };
        across(q, k, &mut self.weights);
        pairs.hide::<false>(isa, &mut self.weights.as_chunks_mut().0[..queries]);
        if self.needs[0] || self.needs[1] {
            across(grad_out, v, &mut self.by_logits);
        }
        let rows = self.weights.as_chunks_mut::<TILE>().0.iter_mut().zip(self.by_logits.as_chunks_mut::<TILE>().0);
        dispatch!(isa, simd => {
            for ((weights, by_logits), (normaliser, &delta)) in rows.zip(normalisers.iter().zip(deltas)) {
                for at in (0..TILE).step_by(LANES).take(vectors) {
                    let weight = exp2(load(simd, &weights[at..]) - normaliser.most) * normaliser.reciprocal;
                    store(weight, &mut weights[at..]);
                    // The logits are powers of two.
                    store(weight * (load(simd, &by_logits[at..]) - delta) * LN_2, &mut by_logits[at..]);
                }
            }
        });
        let ([by_k, by_v], stride) = (&mut self.by_kv, padded(q.channels));
        if self.needs[2] {
            down([v.channels, queries, vectors], &grad_out.values, (&self.weights, row), (&mut by_v.values, row));
        }
        if self.needs[1] {
            down([k.channels, queries, vectors], &q.values, (&self.by_logits, row), (&mut by_k.values, row));
        }
        if self.needs[0] {
            let (k, by_q) = ((&self.k_by_token[..], Step(stride)), (by_q, Step(stride)));
            down([queries, self.keys, stride / LANES], &self.by_logits, k, by_q);
        }
    }
}
