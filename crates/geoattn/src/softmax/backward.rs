//! The order of the backward pass.
//!
//! A head's keys are taken a few chunks at a time, and its queries are split into as many groups. The groups rotate
//! through the chunks, so every sum has one owner at a time and a fixed order. Query heads that share their keys take
//! the same chunks in step, and add up their gradients of those before they are stored.

use std::ops::Range;

use ndarray::{Array2, ArrayView, ArrayView1, Ix2, Ix3};
use rayon::prelude::*;

use super::keys::{KeyRotator, Keys};
use super::products::Products;
use super::queries::{QueryFrame, Side};
use super::scene::{Block, KeyTile};
use super::{Backward, Batch, Call, Head, HeadGradient, Inputs, Normaliser, SoftmaxForward, wants_geometry};
use crate::camera::ViewMatrices;
use crate::error::{Error, Result};
use crate::gradients::{Sinks, sinks_by_head};
use crate::rotation::Coordinates;
use crate::sides::HeadId;
use crate::simd::{Buffer, LANES, padded};
use crate::stored::{Input, Output};
use crate::tensor::{Element, Layout, inputs};
use crate::tile::{TILE, Tile, TileLoader, pieces};
use crate::{Gradients, Wanted};

/// The queries that share one turning of a tile of keys. With a chunk, and the gradients of both, they should stay in the
/// L2 cache.
const BLOCK: usize = 256;

/// The tiles of keys that share one loading of the queries.
const CHUNK: usize = 8;

/// The number of threads that one cloud can keep busy. It is fixed, as it decides the order of the sums.
const WORKERS: usize = 64;

/// One head's backward pass.
struct Pass<'a> {
    head: Head<'a>,
    out: Input<'a, Ix2>,
    grad_out: Input<'a, Ix2>,
    normalisers: ArrayView1<'a, Normaliser>,
    wanted: Wanted,
    /// Which of dq, dk and dv are wanted, or lead to the geometry's gradient.
    needs: [bool; 3],
}

/// What a [`Pass`] has summed so far.
struct Progress<'a, 'q> {
    pass: Pass<'a>,
    groups: Vec<Group<'a>>,
    by_q: Option<Output<'q, Ix2>>,
    geometry: Option<HeadGradient>,
}

/// Consecutive blocks of queries, with their gradient in the turned frame, `[queries, padded D]`.
struct Group<'a> {
    blocks: &'a [Block],
    tokens: Range<usize>,
    /// Each query's dO·O, which FlashAttention calls delta.
    deltas: Vec<f32>,
    by_q: Buffer,
    /// The gradient of each block's view, if the cameras' is wanted.
    by_views: Vec<ViewMatrices>,
}

/// Tiles of keys, each with its gradient.
struct Chunk<'a> {
    tiles: Vec<(&'a KeyTile, Keys, Keys)>,
    by_frequencies: Array2<f64>,
}

impl<T: Element, D: Layout> Call<'_, T, D> {
    pub fn backward(
        &self,
        forward: &SoftmaxForward<T, D>,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Backward<T, D>> {
        let lengths = forward.normalisers.iter().map(Array2::ncols);
        if forward.out.raw_dim() != self.out_shape() || lengths.ne(self.clouds[0].iter().map(|q| q.dim().0)) {
            return Err(Error::value("forward", "the result of another call", "that of the same operator and inputs"));
        }
        let mut gradients = Gradients::zeros(self.shapes.map(Some), self.out_shape(), &grad_out, wanted)?;
        let ends = self.batch.ends;
        let (out, grad_out) = (inputs(forward.out.view(), ends.queries), inputs(grad_out, ends.queries));
        let shares =
            self.batch.backward(&self.inputs(), &out, &grad_out, &forward.normalisers, gradients.sinks(ends), wanted);
        Ok((gradients, shares))
    }
}

impl Batch<'_> {
    /// Fills each cloud's `sinks`, and returns each head's gradient of the geometry if any is wanted.
    fn backward(
        &self,
        inputs: &Inputs,
        out: &[Input<Ix3>],
        grad_out: &[Input<Ix3>],
        normalisers: &[Array2<Normaliser>],
        sinks: Vec<Sinks>,
        wanted: Wanted,
    ) -> Vec<Vec<HeadGradient>> {
        let geometry = wants_geometry(wanted);
        let needs = [(Wanted::Q, geometry), (Wanted::K, geometry), (Wanted::V, geometry && self.options.rotate_values)]
            .map(|(which, for_geometry)| wanted.has(which) || for_geometry);
        let clouds = sinks.into_par_iter().enumerate();
        let shares = clouds.filter(|_| self.heads > 0).map(|(cloud, sinks)| {
            let (tiles, blocks) =
                (self.setting(HeadId { cloud, head: 0 }).key_tiles(), self.scenes[cloud].blocks(BLOCK));
            // A quarter of the tiles at once, with their gradients, take half the room of the keys and values. Where
            // heads are few, shorter chunks let more threads share that quarter.
            let chunk = if self.heads < 4 { CHUNK / 2 } else { CHUNK };
            let workers = WORKERS.div_ceil(self.heads).min(tiles.len() / (4 * chunk * self.sharing)).max(1);
            let start = |head: usize, by_q| {
                let (out, grad_out) = (out[cloud].head(head), grad_out[cloud].head(head));
                let (normalisers, head) = (normalisers[cloud].row(head), self.head(inputs, HeadId { cloud, head }));
                Pass { head, out, grad_out, normalisers, wanted, needs }.start(&blocks, workers, by_q)
            };
            let [by_q, by_k, by_v] = sinks;
            let by_q = sinks_by_head([by_q, None, None], self.heads).into_par_iter().enumerate().chunks(self.sharing);
            let key_heads = by_q.zip(sinks_by_head([None, by_k, by_v], self.heads / self.sharing)).with_max_len(1);
            let shares = key_heads.flat_map_iter(|(by_q, [_, by_k, by_v])| {
                let heads = by_q.into_par_iter().map(|(head, [by_q, ..])| start(head, by_q));
                run(heads.collect(), &tiles, chunk, [by_k, by_v])
            });
            shares.collect()
        });
        let shares: Vec<_> = shares.collect();
        if geometry { shares } else { Vec::new() }
    }
}

/// Runs the passes of the query `heads` that share one head of keys, and returns their gradients of the geometry.
fn run(
    mut heads: Vec<Progress>,
    tiles: &[KeyTile],
    chunk: usize,
    [mut by_k, mut by_v]: [Option<Output<Ix2>>; 2],
) -> Vec<HeadGradient> {
    let (setting, groups) = (heads[0].pass.head.setting, heads[0].groups.len());
    let mut loader = TileLoader::new(setting.isa, setting.widths[0].max(setting.widths[1]));
    for round in tiles.chunks(chunk * groups.max(1)) {
        let mut shares: Vec<_> = heads.par_iter_mut().map(|head| head.take_in(round, chunk)).collect();
        let (sums, others) = shares.split_first_mut().expect("at least one query head");
        for (at, (tile, sum)) in round.iter().zip(sums).enumerate() {
            for other in others.iter() {
                sum.k.add(setting.isa, &other[at].k);
                sum.v.add(setting.isa, &other[at].v);
            }
            by_k.iter_mut().for_each(|by_k| loader.store(&sum.k, tile.tokens(), by_k));
            by_v.iter_mut().for_each(|by_v| loader.store(&sum.v, tile.tokens(), by_v));
        }
    }
    heads.into_par_iter().filter_map(Progress::finish).collect()
}

impl Progress<'_, '_> {
    /// Passes all queries over a round of tiles, and returns each tile's gradient.
    fn take_in(&mut self, round: &[KeyTile], chunk: usize) -> Vec<Keys> {
        let (pass, groups) = (&self.pass, &mut self.groups);
        let mut chunks: Vec<_> = round.par_chunks(chunk).map(|tiles| pass.chunk(tiles)).collect();
        for _ in 0..groups.len() {
            chunks.par_iter_mut().zip(&mut *groups).for_each(|(chunk, group)| pass.visit(chunk, group));
            groups.rotate_left(1);
        }
        for chunk in &chunks {
            let Some(geometry) = &mut self.geometry else { break };
            for (tile, _, sum) in &chunk.tiles {
                sum.positions.store(geometry.positions.keys.view_mut(), tile.tokens());
            }
            geometry.frequencies += &chunk.by_frequencies;
        }
        chunks.into_iter().flat_map(|chunk| chunk.tiles).map(|(.., sum)| sum).collect()
    }

    fn finish(mut self) -> Option<HeadGradient> {
        let mut frame = QueryFrame::new(self.pass.head.setting);
        for group in self.groups.iter().filter(|_| self.pass.needs[0]) {
            self.pass.finish(group, &mut frame, self.by_q.as_mut(), self.geometry.as_mut());
        }
        self.geometry
    }
}

impl<'p> Pass<'p> {
    fn start<'q>(self, blocks: &'p [Block], workers: usize, by_q: Option<Output<'q, Ix2>>) -> Progress<'p, 'q> {
        let groups =
            blocks.par_chunks(blocks.len().div_ceil(workers).max(1)).map(|blocks| self.group(blocks)).collect();
        let geometry = wants_geometry(self.wanted).then(|| self.head.setting.zero_gradient());
        Progress { pass: self, groups, by_q, geometry }
    }

    fn group<'a>(&self, blocks: &'a [Block]) -> Group<'a> {
        let (setting, tokens) = (self.head.setting, blocks[0].tokens.start..blocks[blocks.len() - 1].tokens.end);
        let [mut out, mut grad_out] = [(); 2].map(|()| Tile::new(setting.widths[1]));
        let (mut loader, mut deltas) =
            (TileLoader::new(setting.isa, setting.widths[1]), Vec::with_capacity(tokens.len()));
        for tile in pieces(tokens.clone(), TILE) {
            loader.load(self.out, tile.clone(), &mut out);
            loader.load(self.grad_out, tile.clone(), &mut grad_out);
            deltas.extend(&out.dot(setting.isa, &grad_out)[..tile.len()]);
        }
        // Rows are read in whole vectors, from wherever a block starts.
        let by_q = Buffer::new(if self.needs[0] { (tokens.len() + LANES) * padded(setting.widths[0]) } else { 0 });
        let by_views = vec![ViewMatrices::ZERO; if self.wanted.has(Wanted::CAMERAS) { blocks.len() } else { 0 }];
        Group { blocks, tokens, deltas, by_q, by_views }
    }

    fn chunk<'a>(&self, tiles: &'a [KeyTile]) -> Chunk<'a> {
        let setting = &self.head.setting;
        let mut loader = TileLoader::new(setting.isa, setting.widths[0].max(setting.widths[1]));
        let load = |tile| {
            let mut keys = Keys::new(setting);
            keys.load(&self.head, tile, &mut loader);
            (tile, keys, Keys::new(setting))
        };
        Chunk {
            tiles: tiles.iter().map(load).collect(),
            by_frequencies: Array2::zeros(setting.placement.rotation.frequencies.dim()),
        }
    }

    /// Adds what one group of queries and one chunk of keys give each other.
    fn visit(&self, chunk: &mut Chunk, group: &mut Group) {
        let (setting, stride) = (self.head.setting, padded(self.head.setting.widths[0]));
        let (mut frame, mut rotator, mut products) =
            (QueryFrame::new(setting), KeyRotator::new(setting), Products::new(&setting));
        let longest = group.blocks.iter().map(|block| block.tokens.len()).max().unwrap_or(0);
        let mut queries = vec![setting.widths.map(Tile::new); longest.div_ceil(TILE)];
        for (index, block) in group.blocks.iter().enumerate() {
            let mut tiles = chunk.tiles.iter_mut().filter(|(tile, ..)| setting.visits(block, tile)).peekable();
            if tiles.peek().is_none() {
                continue;
            }
            for (tokens, [q, grad_out]) in pieces(block.tokens.clone(), TILE).zip(&mut queries) {
                frame.move_to(block.view, tokens);
                frame.load(Side::Query, self.head.q, q);
                frame.load(Side::Output, self.grad_out, grad_out);
            }
            for (tile, keys, sum) in tiles {
                let turned = rotator.turn(keys, block.view);
                products.start(turned[0], keys.count, self.needs);
                for (tokens, queries) in pieces(block.tokens.clone(), TILE).zip(&queries) {
                    let Some(pairs) = setting.pair_mask.pairs(tokens.clone(), tile) else { continue };
                    let at = tokens.start - group.tokens.start;
                    let normalisers = &self.normalisers.as_slice().expect("a row of a new array")[tokens];
                    let by_q = group.by_q.get_mut(at * stride..).unwrap_or_default();
                    products.add(queries, turned, (normalisers, &group.deltas[at..]), &pairs, by_q);
                }
                if wants_geometry(self.wanted) {
                    let by_frequencies = self.wanted.has(Wanted::FREQUENCIES).then_some(&mut chunk.by_frequencies);
                    let (by_kv, by_projection) = (&products.by_kv, group.by_views.get_mut(index));
                    rotator.pull_back_positions(
                        keys,
                        block.view,
                        by_kv,
                        &mut sum.positions,
                        by_frequencies,
                        by_projection,
                    );
                }
                if self.wanted.has(Wanted::K | Wanted::V) {
                    rotator.pull_back_features(&products.by_kv, sum);
                }
            }
        }
    }

    /// Turns a group's gradient back, and takes it on to the queries' positions.
    fn finish(
        &self,
        group: &Group,
        frame: &mut QueryFrame,
        mut by_q: Option<&mut Output<Ix2>>,
        mut geometry: Option<&mut HeadGradient>,
    ) {
        let setting = self.head.setting;
        if let Some(geometry) = &mut geometry {
            for (block, &by_view) in group.blocks.iter().zip(&group.by_views) {
                geometry.projections[block.view] += by_view;
            }
        }
        let moves_queries = self.wanted.has(Wanted::POSITIONS | Wanted::FREQUENCIES | Wanted::CAMERAS);
        let [mut q, mut out] = setting.widths.map(Tile::new);
        let tiles = |block: &Block| std::iter::repeat(block.view).zip(pieces(block.tokens.clone(), TILE));
        for (view, tokens) in group.blocks.iter().flat_map(tiles) {
            frame.move_to(view, tokens.clone());
            q.set(setting.isa, &group.by_q[(tokens.start - group.tokens.start) * padded(q.channels)..], tokens.len());
            frame.turn_back(Side::Query, &q);
            by_q.iter_mut().for_each(|by_q| frame.store(Side::Query, by_q, 0));
            let Some(geometry) = geometry.as_mut().filter(|_| moves_queries) else { continue };
            frame.loader.load(self.head.q, tokens.clone(), &mut q);
            frame.turns.add_angle_gradients(&q, &frame.unturned[0]);
            if setting.rotate_values {
                frame.loader.load(self.out, tokens.clone(), &mut out);
                frame.loader.load(self.grad_out, tokens.clone(), &mut frame.unturned[1]);
                frame.turns.add_angle_gradients(&frame.unturned[1], &out);
            }
            let mut by_positions = Coordinates::new(geometry.positions.queries.ncols());
            let by_frequencies = self.wanted.has(Wanted::FREQUENCIES).then_some(&mut geometry.frequencies);
            frame.turns.pull_back(&mut by_positions, by_frequencies);
            by_positions.store(geometry.positions.queries.view_mut(), tokens);
        }
    }
}
