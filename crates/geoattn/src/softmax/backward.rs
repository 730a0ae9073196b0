//! The order of the backward pass.
//!
//! A head's keys are taken a few chunks at a time, and its queries are split into as many groups. The groups pass round
//! the chunks like dishes round a table, so every sum has one owner at a time and a fixed order.

use std::ops::Range;

use ndarray::{Array2, ArrayView, ArrayView1, ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::keys::{Keys, Turner};
use super::products::Products;
use super::queries::{QueryFrame, Side};
use super::scene::{Block, KeyTile};
use super::{Backward, Call, Head, HeadGradient, Normaliser, SoftmaxForward, wants_geometry};
use crate::camera::ProjectionGradient;
use crate::error::{Error, Result};
use crate::parallel::accumulate;
use crate::rotation::Coordinates;
use crate::simd::{Buffer, padded};
use crate::tensor::{self, Element, Layout};
use crate::tile::{Shuttle, TILE, Tile, pieces};
use crate::{Gradients, Wanted};

/// Queries that share one turning of a tile of keys, and tiles of keys that share one loading of the queries. Both
/// sets, with their gradients, should stay in the L2 cache.
const BLOCK: usize = 256;
const CHUNK: usize = 8;

/// The number of threads that one cloud can keep busy. It is fixed, as it decides the order of the sums.
const WORKERS: usize = 64;

/// One head's backward pass.
struct Pass<'a, T> {
    head: Head<'a, T>,
    out: ArrayView2<'a, T>,
    grad_out: ArrayView2<'a, T>,
    normalisers: ArrayView1<'a, Normaliser>,
    wanted: Wanted,
    /// Which of dq, dk and dv are wanted, or lead to the geometry's gradient.
    needs: [bool; 3],
}

/// Consecutive blocks of queries, with their gradient in the turned frame, `[queries, padded D]`.
struct Group<'a> {
    blocks: &'a [Block],
    tokens: Range<usize>,
    /// dO·O.
    pulls: Vec<f32>,
    by_q: Buffer,
}

/// Tiles of keys, each with its gradient.
struct Chunk<'a> {
    tiles: Vec<(&'a KeyTile, Keys, Keys)>,
    by_frequencies: Array2<f64>,
    by_projections: Vec<ProjectionGradient>,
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
        let (out, grad_out) = (D::clouds(forward.out.view(), self.ends[0]), D::clouds(grad_out, self.ends[0]));
        let geometry = wants_geometry(wanted);
        let needs = [(Wanted::Q, geometry), (Wanted::K, geometry), (Wanted::V, geometry && self.options.rotate_values)]
            .map(|(which, for_geometry)| wanted.has(which) || for_geometry);
        let clouds = gradients.sinks(self.ends).into_par_iter().enumerate();
        let shares = clouds.filter(|_| self.heads() > 0).map(|(cloud, mut sinks)| {
            let (tiles, blocks) = (self.head(cloud, 0).setting.key_tiles(), self.scenes[cloud].blocks(BLOCK));
            // A quarter of the tiles at once, with their gradients, take half the room of the keys and values. Where
            // heads are few, shorter chunks let more threads share that quarter.
            let chunk = if self.heads() < 4 { CHUNK / 2 } else { CHUNK };
            let workers = WORKERS.div_ceil(self.heads()).min(tiles.len() / (4 * chunk)).max(1);
            let mut heads = sinks.each_mut().map(|sink| sink.as_mut().map(|sink| sink.axis_iter_mut(Axis(1))));
            let sinks: Vec<_> = (0..self.heads()).map(|_| heads.each_mut().map(|all| all.as_mut()?.next())).collect();
            let run = |(head, sinks)| {
                let (out, grad_out) = (tensor::head(out[cloud], head), tensor::head(grad_out[cloud], head));
                let normalisers = forward.normalisers[cloud].row(head);
                let pass = Pass { head: self.head(cloud, head), out, grad_out, normalisers, wanted, needs };
                pass.run(&tiles, &blocks, [workers, chunk], sinks)
            };
            sinks.into_par_iter().enumerate().with_max_len(1).filter_map(run).collect()
        });
        let shares: Vec<_> = shares.collect();
        Ok((gradients, if geometry { shares } else { Vec::new() }))
    }
}

impl<T: Element> Pass<'_, T> {
    fn run(
        &self,
        tiles: &[KeyTile],
        blocks: &[Block],
        [workers, chunk]: [usize; 2],
        [mut by_q, mut by_k, mut by_v]: [Option<ArrayViewMut2<T>>; 3],
    ) -> Option<HeadGradient> {
        let mut frame = QueryFrame::new(self.head.setting);
        let mut geometry = wants_geometry(self.wanted).then(|| self.head.setting.zero_gradient());
        let mut groups: Vec<_> =
            blocks.par_chunks(blocks.len().div_ceil(workers).max(1)).map(|b| self.group(b)).collect();
        for round in tiles.chunks(chunk * groups.len().max(1)) {
            let mut chunks: Vec<_> = round.par_chunks(chunk).map(|tiles| self.chunk(tiles)).collect();
            for _ in 0..groups.len() {
                chunks.par_iter_mut().zip(&mut groups).for_each(|(chunk, group)| self.visit(chunk, group));
                groups.rotate_left(1);
            }
            for chunk in chunks {
                chunk.store(&mut frame.shuttle, [by_k.as_mut(), by_v.as_mut()], geometry.as_mut());
            }
        }
        for group in groups.iter().filter(|_| self.needs[0]) {
            self.finish(group, &mut frame, by_q.as_mut(), geometry.as_mut());
        }
        geometry
    }

    fn group<'a>(&self, blocks: &'a [Block]) -> Group<'a> {
        let (setting, tokens) = (self.head.setting, blocks[0].tokens.start..blocks[blocks.len() - 1].tokens.end);
        let [mut out, mut grad_out] = [(); 2].map(|()| Tile::new(setting.widths[1]));
        let (mut shuttle, mut pulls) = (Shuttle::new(setting.isa, setting.widths[1]), Vec::with_capacity(tokens.len()));
        for tile in pieces(tokens.clone(), TILE) {
            shuttle.load(self.out, tile.clone(), &mut out);
            shuttle.load(self.grad_out, tile.clone(), &mut grad_out);
            pulls.extend(&out.dot(setting.isa, &grad_out)[..tile.len()]);
        }
        let by_q = Buffer::new(if self.needs[0] { padded(tokens.len()) * padded(setting.widths[0]) } else { 0 });
        Group { blocks, tokens, pulls, by_q }
    }

    fn chunk<'a>(&self, tiles: &'a [KeyTile]) -> Chunk<'a> {
        let setting = &self.head.setting;
        let mut shuttle = Shuttle::new(setting.isa, setting.widths[0].max(setting.widths[1]));
        let load = |tile| {
            let mut keys = Keys::new(setting);
            keys.load(&self.head, tile, &mut shuttle);
            (tile, keys, Keys::new(setting))
        };
        Chunk {
            tiles: tiles.iter().map(load).collect(),
            by_frequencies: Array2::zeros(setting.placement.rotation.frequencies.dim()),
            by_projections: vec![ProjectionGradient::ZERO; setting.scene.views.len()],
        }
    }

    /// Adds what one group of queries and one chunk of keys give each other.
    fn visit(&self, chunk: &mut Chunk, group: &mut Group) {
        let (setting, stride) = (self.head.setting, padded(self.head.setting.widths[0]));
        let (mut frame, mut turner, mut products) =
            (QueryFrame::new(setting), Turner::new(setting), Products::new(&setting));
        let longest = group.blocks.iter().map(|block| block.tokens.len()).max().unwrap_or(0);
        let mut queries = vec![setting.widths.map(Tile::new); longest.div_ceil(TILE)];
        for block in group.blocks {
            let mut tiles = chunk.tiles.iter_mut().filter(|(tile, ..)| setting.scene.visits(block, tile)).peekable();
            if tiles.peek().is_none() {
                continue;
            }
            for (tokens, [q, grad_out]) in pieces(block.tokens.clone(), TILE).zip(&mut queries) {
                frame.aim(tokens);
                frame.load(Side::Query, self.head.q, q);
                frame.load(Side::Output, self.grad_out, grad_out);
            }
            for (_, keys, sum) in tiles {
                let turned = turner.turn(keys, block.view);
                products.start(turned[0], keys.count, self.needs);
                for (tokens, queries) in pieces(block.tokens.clone(), TILE).zip(&queries) {
                    let at = tokens.start - group.tokens.start;
                    let normalisers = &self.normalisers.as_slice().expect("a row of a new array")[tokens];
                    let by_q = group.by_q.get_mut(at * stride..).unwrap_or_default();
                    products.add(queries, turned, (normalisers, &group.pulls[at..]), by_q);
                }
                if wants_geometry(self.wanted) {
                    let by_frequencies = self.wanted.has(Wanted::FREQUENCIES).then_some(&mut chunk.by_frequencies);
                    let (by_kv, by_projection) = (&products.by_kv, &mut chunk.by_projections[block.view]);
                    turner.pull_back_positions(
                        (keys, block.view),
                        by_kv,
                        &mut sum.positions,
                        by_frequencies,
                        by_projection,
                    );
                }
                if self.wanted.has(Wanted::K | Wanted::V) {
                    turner.pull_back_features(&products.by_kv, sum);
                }
            }
        }
    }

    /// Turns a group's gradient back, and takes it on to the queries' positions.
    fn finish(
        &self,
        group: &Group,
        frame: &mut QueryFrame,
        mut by_q: Option<&mut ArrayViewMut2<T>>,
        mut geometry: Option<&mut HeadGradient>,
    ) {
        let setting = self.head.setting;
        let [mut q, mut out] = setting.widths.map(Tile::new);
        for tokens in pieces(group.tokens.clone(), TILE) {
            frame.aim(tokens.clone());
            q.set(setting.isa, &group.by_q[(tokens.start - group.tokens.start) * padded(q.channels)..], tokens.len());
            frame.turn_back(Side::Query, &q);
            by_q.iter_mut().for_each(|by_q| frame.store(Side::Query, by_q.view_mut(), 0));
            let Some(geometry) = &mut geometry else { continue };
            frame.shuttle.load(self.head.q, tokens.clone(), &mut q);
            frame.turns.note(&q, &frame.unturned[0]);
            if setting.rotate_values {
                frame.shuttle.load(self.out, tokens.clone(), &mut out);
                frame.shuttle.load(self.grad_out, tokens.clone(), &mut frame.unturned[1]);
                frame.turns.note(&frame.unturned[1], &out);
            }
            let mut by_positions = Coordinates::new(geometry.positions[0].ncols());
            let by_frequencies = self.wanted.has(Wanted::FREQUENCIES).then_some(&mut geometry.frequencies);
            frame.turns.pull_back(&mut by_positions, by_frequencies);
            by_positions.store(geometry.positions[0].view_mut(), tokens);
        }
    }
}

impl Chunk<'_> {
    fn store<T: Element>(
        self,
        shuttle: &mut Shuttle,
        [mut by_k, mut by_v]: [Option<&mut ArrayViewMut2<T>>; 2],
        mut geometry: Option<&mut HeadGradient>,
    ) {
        for (tile, _, sum) in &self.tiles {
            by_k.iter_mut().for_each(|by_k| shuttle.store(&sum.k, tile.tokens(), by_k.view_mut()));
            by_v.iter_mut().for_each(|by_v| shuttle.store(&sum.v, tile.tokens(), by_v.view_mut()));
            geometry
                .iter_mut()
                .for_each(|geometry| sum.positions.store(geometry.positions[1].view_mut(), tile.tokens()));
        }
        if let Some(geometry) = geometry {
            geometry.frequencies += &self.by_frequencies;
            accumulate(&mut geometry.projections, &self.by_projections);
        }
    }
}
