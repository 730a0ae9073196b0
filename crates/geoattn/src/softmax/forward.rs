//! The forward pass: an online softmax with queries in the lanes, so that no maximum or sum crosses a vector.

use std::ops::Range;

use ndarray::{Array2, ArrayViewMut1, Axis, Ix2, Ix3};
use rayon::prelude::*;

use super::keys::{KeyRotator, Keys};
use super::pair_mask::Pairs;
use super::queries::{QueryFrame, Side};
use super::scene::{Block, KeyTile};
use super::{Batch, Call, Head, Inputs, Normaliser, SoftmaxForward};
use crate::sides::HeadId;
use crate::simd::*;
use crate::stored::Output;
use crate::tensor::{Element, Layout, outputs};
use crate::tile::{TILE, Tile, pieces};

/// The most queries in a task. More share the cost of loading and turning each tile of keys, but leave the L2 cache.
const SPAN: usize = 512;

/// A tile of queries, and what they have gathered so far.
struct OnlineSoftmax {
    view: usize,
    tokens: Range<usize>,
    q: Tile,
    out: Tile,
    most: [f32; TILE],
    sums: [f32; TILE],
}

impl<T: Element, D: Layout> Call<'_, T, D> {
    pub fn forward(&self) -> SoftmaxForward<T, D> {
        let mut out = zeros(self.out_shape());
        let normalisers = self.batch.forward(&self.inputs(), outputs(out.view_mut(), self.batch.ends.queries));
        SoftmaxForward { out, normalisers }
    }
}

impl Batch<'_> {
    /// Fills each cloud's `out`, and returns its normalisers.
    fn forward(&self, inputs: &Inputs, out: Vec<Output<Ix3>>) -> Vec<Array2<Normaliser>> {
        let mut normalisers: Vec<_> = out.iter().map(|out| Array2::default((self.heads, out.tokens()))).collect();
        // The bits do not depend on how queries are grouped, so short inputs are cut finer to keep all threads busy.
        let rows = self.heads * self.ends.queries.last().copied().unwrap_or(0);
        let most = (rows / (4 * rayon::current_num_threads())).next_multiple_of(TILE).clamp(TILE, SPAN);
        let clouds = out.into_par_iter().zip(&mut normalisers).enumerate();
        clouds.filter(|(_, (_, normalisers))| !normalisers.is_empty()).for_each(|(cloud, (out, normalisers))| {
            let (tiles, blocks) =
                (self.setting(HeadId { cloud, head: 0 }).key_tiles(), self.scenes[cloud].blocks(most));
            let mut tasks = Vec::new();
            for (head, mut rest) in out.into_heads().into_iter().zip(normalisers.outer_iter_mut()).enumerate() {
                for span in spans(&blocks, most) {
                    let length = span.iter().map(|block| block.tokens.len()).sum();
                    let (out, normalisers) = (rest.0.split_at(length), rest.1.split_at(Axis(0), length));
                    tasks.push((head, span, out.0, normalisers.0));
                    rest = (out.1, normalisers.1);
                }
            }
            let tasks = tasks.into_par_iter().with_max_len(1);
            tasks.for_each(|(head, span, out, normalisers)| {
                attend(&self.head(inputs, HeadId { cloud, head }), span, &tiles, out, normalisers)
            });
        });
        normalisers
    }
}

/// Runs of blocks that fill at most `most` lanes.
fn spans(blocks: &[Block], most: usize) -> impl Iterator<Item = &[Block]> {
    let mut filled = 0;
    blocks.chunk_by(move |before, block| {
        filled += before.tokens.len().next_multiple_of(TILE);
        let fits = filled + block.tokens.len() <= most;
        filled *= usize::from(fits);
        fits
    })
}

fn attend(
    head: &Head,
    span: &[Block],
    tiles: &[KeyTile],
    mut out: Output<Ix2>,
    mut normalisers: ArrayViewMut1<Normaliser>,
) {
    let (setting, mut frame) = (head.setting, QueryFrame::new(head.setting));
    let mut start = |view: usize, tokens: Range<usize>| {
        let [mut q, out] = setting.widths.map(Tile::new);
        frame.move_to(view, tokens.clone());
        frame.load(Side::Query, head.q, &mut q);
        OnlineSoftmax { view, tokens, q, out, most: [f32::MIN; TILE], sums: [0.0; TILE] }
    };
    let mut blocks: Vec<Vec<_>> = span
        .iter()
        .map(|block| pieces(block.tokens.clone(), TILE).map(|tokens| start(block.view, tokens)).collect())
        .collect();

    let (mut keys, mut rotator, mut weights) =
        (Keys::new(&setting), KeyRotator::new(setting), Buffer::new(TILE * TILE));
    for tile in tiles.iter().filter(|tile| span.iter().any(|block| setting.visits(block, tile))) {
        keys.load(head, tile, &mut frame.loader);
        for (block, queries) in span.iter().zip(&mut blocks).filter(|(block, _)| setting.visits(block, tile)) {
            let turned = rotator.turn(&keys, block.view);
            for queries in queries {
                let Some(pairs) = setting.pair_mask.pairs(queries.tokens.clone(), tile) else { continue };
                queries.gather(setting.isa, turned, keys.count, &pairs, &mut weights);
            }
        }
    }

    let first = span[0].tokens.start;
    for mut queries in blocks.into_iter().flatten() {
        let reciprocals = queries.sums.map(|sum| if sum == 0.0 { 0.0 } else { sum.recip() });
        for (lane, token) in queries.tokens.clone().enumerate() {
            normalisers[token - first] = Normaliser { most: queries.most[lane], reciprocal: reciprocals[lane] };
        }
        queries.out.scale(setting.isa, &reciprocals);
        frame.move_to(queries.view, queries.tokens);
        frame.turn_back(Side::Output, &queries.out);
        frame.store(Side::Output, &mut out, first);
    }
}

impl OnlineSoftmax {
    /// Takes in one tile of keys. `weights` is scratch space for `[keys, TILE]`.
    fn gather(&mut self, isa: InstructionSet, [k, v]: [&Tile; 2], keys: usize, pairs: &Pairs, weights: &mut [f32]) {
        let (vectors, row) = (self.tokens.len().div_ceil(LANES), Step(TILE));
        let (by_key, by_channel) = ((&k.values[..], UNIT, Every::<TILE>), (&v.values[..], Every::<TILE>, UNIT));
        isa.product([keys, k.channels, vectors], by_key, (&self.q.values, row), (weights, row), Set);
        let (logits, mut decays) = (&mut weights.as_chunks_mut().0[..keys], [0.0; TILE]);
        pairs.hide::<true>(isa, logits);
        dispatch!(isa, simd => {
            // AVX-512 has the registers to keep a whole row's chains of maxima and sums going at once.
            if vectors == TILE / LANES && is_wide(simd) {
                self.exponentiate::<_, { TILE / LANES }>(simd, 0, logits, &mut decays);
            } else {
                for vector in 0..vectors {
                    self.exponentiate::<_, 1>(simd, vector * LANES, logits, &mut decays);
                }
            }
        });
        isa.product(
            [v.channels, keys, vectors],
            by_channel,
            (weights, row),
            (&mut self.out.values, row),
            Rescale(&decays),
        );
    }

    /// Makes weights of `N` vectors of logits in each row, and says how far the earlier weights must shrink.
    #[inline(always)]
    fn exponentiate<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        first: usize,
        logits: &mut [[f32; TILE]],
        decays: &mut [f32; TILE],
    ) {
        let (mut most, mut sums) = ([splat(simd, 0.0); N], [splat(simd, 0.0); N]);
        for (n, most) in most.iter_mut().enumerate() {
            *most = load(simd, &self.most[first + n * LANES..]);
        }
        for row in logits.iter() {
            for n in 0..N {
                most[n] = load(simd, &row[first + n * LANES..]).max(most[n]);
            }
        }
        for row in logits {
            for n in 0..N {
                let weight = exp2(load(simd, &row[first + n * LANES..]) - most[n]);
                store(weight, &mut row[first + n * LANES..]);
                sums[n] += weight;
            }
        }
        for n in 0..N {
            let at = first + n * LANES;
            let decay = exp2(load(simd, &self.most[at..]) - most[n]);
            store(load(simd, &self.sums[at..]).mul_add(decay, sums[n]), &mut self.sums[at..]);
            store(most[n], &mut self.most[at..]);
            store(decay, &mut decays[at..]);
        }
    }
}
