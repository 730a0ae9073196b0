//! The pairs engine: exact sums over the sources in reach.
//!
//! A tile of sixteen targets fills the lanes, and sources are taken one number at a time. So the tree can pick single
//! sources rather than whole tiles of them, and no sum ever runs across lanes.

use fearless_simd::u32x16;

use super::pass::{Pass, Results, TaskRows};
use super::polynomial::Near;
use super::profile::{Form, Offsets, Profile, VectorMask};
use crate::mask::{Formula, OnGrid, with_formula};
use crate::parallel::{accumulate, reduce_in_order};
use crate::simd::*;
use crate::tile::pieces;
use crate::tree::{GROUP, Point, Tree, Trees};

/// The sources in one round of products. Their rows and weights together stay in the first-level cache.
const BATCH: usize = 96;

/// The batches after which sums move to the results, so that float32 never adds up a long chain.
const CHAIN: usize = 64;

/// Evaluates `$body` on the mask's form and the near part of some [`Pairs`]. It is compiled once for each form, which takes the choice out of
/// its loops.
macro_rules! with_form {
    ($pairs:expr, ($vector_mask:ident, $near_part:ident) => $body:expr) => {
        match &$pairs.profile.form {
            Form::Curve(curve) => with_formula!(curve, $vector_mask => {
                // A grid takes a Gaussian whole, so its loop is compiled without a near part.
                let $near_part = $pairs.near.filter(|_| !matches!($vector_mask.on_grid(), OnGrid::Gaussian));
                $body
            }),
            Form::Table($vector_mask) => {
                let $near_part = $pairs.near;
                $body
            }
        }
    };
}

#[derive(Clone, Copy)]
pub(super) struct Pairs<'a> {
    pub isa: InstructionSet,
    pub profile: &'a Profile<'a>,
    /// The near part of a split mask. If it is given, only that part is applied.
    pub near: Option<&'a Near>,
    /// Every source this close to a target counts, and some that are further.
    pub reach: f64,
}

/// One tile of targets, with one vector for each channel.
struct Tile<'a> {
    pairs: Pairs<'a>,
    pass: &'a Pass<'a>,
    sources: &'a Tree,
    high: [[f32; LANES]; 3],
    low: [[f32; LANES]; 3],
    x: Buffer,
    y: Buffer,
    /// The sums for x, y and the positions. What is not wanted is empty.
    sums: [Buffer; 3],
    mask: Vec<f64>,
    /// One vector for each source of a batch: the weights of the sources' y, and of their x.
    weights: [Buffer; 2],
}

impl Pairs<'_> {
    pub fn run(self, trees: Trees, pass: &Pass, results: &mut Results) {
        self.run_over(trees, &|tile, places| self.find(trees, tile, places), pass, results);
    }

    /// Gives each tile of targets the sources whose places `find` adds to a list, whatever the reach.
    pub fn run_over(
        self,
        Trees { targets, sources }: Trees,
        find: &(dyn Fn(usize, &mut Vec<u32>) + Sync),
        pass: &Pass,
        results: &mut Results,
    ) {
        let parameters = results.mask.as_ref().map_or(0, |mask| mask.len());
        // Each task carries its own gradient of the mask, so a large table makes for fewer of them.
        let length = GROUP * (1 + parameters / 16384);
        let one_task = |task: &mut TaskRows| {
            let mut tile = Tile::new(self, pass, sources, task, parameters);
            let mut places = Vec::new();
            for first in (0..task.count).step_by(LANES) {
                let index = (task.first + first) / LANES;
                places.clear();
                find(index, &mut places);
                if !places.is_empty() {
                    tile.load(targets, index);
                }
                for chain in places.chunks(BATCH * CHAIN) {
                    chain.chunks(BATCH).for_each(|batch| tile.add(batch));
                    tile.unload(task, first);
                }
            }
            tile.mask
        };
        let combine = |mut left: Vec<f64>, right: Vec<f64>| {
            accumulate(&mut left, &right);
            left
        };
        let mask = reduce_in_order(
            &mut results.split_into_tasks(&targets.rows, pieces(0..targets.len(), length)),
            &one_task,
            &combine,
        );
        accumulate(results.mask.as_deref_mut().unwrap_or_default(), &mask);
    }

    /// Lists the sources within reach of a tile's box.
    fn find(&self, Trees { targets, sources }: Trees, tile: usize, places: &mut Vec<u32>) {
        dispatch!(self.isa, simd => {
            let lanes = u32x16::from_fn(simd, |lane| lane as u32);
            sources.walk(simd, &targets.bounds_of(1, tile), #[inline(always)] |visit| {
                let near = visit.gaps.simd_lt((self.reach * self.reach) as f32);
                if visit.level == 0 {
                    let length = places.len() + near.to_bitmask().count_ones() as usize;
                    places.extend_from_slice(&(lanes + visit.first as u32).compress(near).to_array());
                    places.truncate(length);
                }
                near.to_bitmask() as u32
            });
        });
    }
}

impl<'a> Tile<'a> {
    fn new(pairs: Pairs<'a>, pass: &'a Pass<'a>, sources: &'a Tree, task: &TaskRows, parameters: usize) -> Self {
        let (x_width, y_width) = (pass.sources.x.map_or(0, |x| x.width), pass.source_y().width);
        let vectors = |count: usize| Buffer::new(count * LANES);
        let wanted = [(&task.x, x_width), (&task.y, y_width), (&task.positions, 3)];
        Self {
            pairs,
            pass,
            sources,
            high: [[0.0; LANES]; 3],
            low: [[0.0; LANES]; 3],
            x: vectors(x_width),
            y: vectors(y_width),
            sums: wanted.map(|(rows, width)| vectors(if rows.is_empty() { 0 } else { width })),
            mask: vec![0.0; parameters],
            weights: [vectors(BATCH), vectors(BATCH)],
        }
    }

    fn load(&mut self, targets: &Tree, tile: usize) {
        let span = targets.span(1, tile);
        for lane in 0..LANES {
            // Spare lanes repeat the last point with y = 0, so they add nothing to the mask's gradient.
            let point = &targets.points[(span.start + lane).min(span.end - 1)];
            for axis in 0..3 {
                (self.high[axis][lane], self.low[axis][lane]) = (point.high[axis], point.low[axis]);
            }
        }
        for (lanes, rows) in [(&mut self.x, self.pass.targets.x), (&mut self.y, self.pass.targets.y)] {
            let Some(rows) = rows else { continue };
            let (mut block, whole) = ([[0.0; LANES]; LANES], rows.width / LANES * LANES);
            dispatch!(self.pairs.isa, simd => for first in (0..whole).step_by(LANES) {
                for (to, &row) in block.iter_mut().zip(&targets.rows[span.clone()]) {
                    to.copy_from_slice(&rows.row(row)[first..][..LANES]);
                }
                transpose(simd, [LANES; 2], (block.as_flattened(), LANES), (&mut lanes[first * LANES..], LANES));
            });
            for (channel, lanes) in (whole..rows.width).zip(lanes[whole * LANES..].chunks_exact_mut(LANES)) {
                lanes.fill(0.0);
                lanes
                    .iter_mut()
                    .zip(&targets.rows[span.clone()])
                    .for_each(|(lane, &row)| *lane = rows.row(row)[channel]);
            }
        }
    }

    /// Moves the sums to the tile's rows, which start at `first` in the task.
    fn unload(&mut self, task: &mut TaskRows, first: usize) {
        for (sums, rows) in self.sums.iter_mut().zip([&mut task.x, &mut task.y, &mut task.positions]) {
            let (rows, whole) = (rows.get_mut(first..).unwrap_or_default(), sums.len() / (LANES * LANES) * LANES);
            dispatch!(self.pairs.isa, simd => for channel in (0..whole).step_by(LANES) {
                let mut block = [[0.0; LANES]; LANES];
                transpose(simd, [LANES; 2], (&sums[channel * LANES..], LANES), (block.as_flattened_mut(), LANES));
                for (row, sums) in rows.iter_mut().zip(&block) {
                    add_to(load(simd, sums), &mut row[channel..]);
                }
            });
            for (channel, sums) in (whole..).zip(sums[whole * LANES..].chunks_exact(LANES)) {
                rows.iter_mut().zip(sums).for_each(|(row, sum)| row[channel] += sum);
            }
            sums.fill(0.0);
        }
    }

    fn add(&mut self, places: &[u32]) {
        let mut listed = [0; BATCH];
        let rows = if self.sources.are_rows_in_order {
            places
        } else {
            listed.iter_mut().zip(places).for_each(|(row, &place)| *row = self.sources.rows[place as usize]);
            &listed[..places.len()]
        };
        let isa = self.pairs.isa;
        let (source_x, source_y) = (self.pass.sources.x, self.pass.source_y());
        let [wants_x, wants_y, wants_positions] = self.sums.each_ref().map(|sums| !sums.is_empty());
        if wants_positions || !self.mask.is_empty() {
            let [by_x, by_y] = &mut self.weights;
            match source_x {
                Some(source_x) => source_x.dots(isa, rows, &self.x, by_x, Set),
                None => by_x.fill(1.0),
            }
            source_y.dots(isa, rows, &self.y, by_y, Set);
            self.add_slopes(places);
        } else {
            self.fill_mask(places, usize::from(!wants_y));
            let [by_x, by_y] = &mut self.weights;
            if wants_x && wants_y {
                by_y[..places.len() * LANES].copy_from_slice(&by_x[..places.len() * LANES]);
            }
            if wants_x {
                source_y.dots(isa, rows, &self.y, by_y, Times);
            }
            source_x.filter(|_| wants_y).inspect(|&source_x| source_x.dots(isa, rows, &self.x, by_x, Times));
        }
        source_x
            .filter(|_| wants_x)
            .inspect(|&source_x| source_x.sum(isa, rows, &self.weights[1], &mut self.sums[0], Add));
        if wants_y {
            source_y.sum(isa, rows, &self.weights[0], &mut self.sums[1], Add);
        }
    }

    /// Overwrites one of the weights with the mask.
    fn fill_mask(&mut self, places: &[u32], weights: usize) {
        let tile = [&self.high, &self.low];
        let weights = &mut self.weights[weights];
        dispatch!(self.pairs.isa, simd => with_form!(self.pairs, (form, near) => {
            let geometry = Geometry::new(simd, tile, self.sources, self.pass.mirrored && form.table().is_some());
            for (&place, values) in places.iter().zip(weights.as_chunks_mut::<LANES>().0) {
                *values = form.part(near, &geometry.offsets(place)).0.to_array();
            }
        }));
    }

    /// Adds the mask's derivatives, each times both weights, to the gradients of the positions and the parameters. Then
    /// multiplies both weights by the mask.
    fn add_slopes(&mut self, places: &[u32]) {
        let tile = [&self.high, &self.low];
        let (table, [by_x, by_y]) = (self.pairs.profile.lookup(), &mut self.weights);
        let is_only_for_table = table.is_some() && self.sums.iter().all(|sums| sums.is_empty());
        dispatch!(self.pairs.isa, simd => with_form!(self.pairs, (form, near) => {
            let geometry = Geometry::new(simd, tile, self.sources, self.pass.mirrored && form.table().is_some());
            let (mut by_offset, mut by_log_scale) = ([splat(simd, 0.0); 3], [splat(simd, 0.0); 3]);
            let weights = by_x.chunks_exact_mut(LANES).zip(by_y.chunks_exact_mut(LANES));
            for (&place, (by_x, by_y)) in places.iter().zip(weights) {
                let (offsets, weight) = (geometry.offsets(place), load(simd, by_x) * load(simd, by_y));
                if let Some(lookup) = form.table().filter(|_| !self.mask.is_empty()) {
                    lookup.scatter(&offsets.x, offsets.square.sqrt(), weight, &mut self.mask);
                }
                if form.table().is_none() || !is_only_for_table {
                    let (value, gradient) = form.part(near, &offsets);
                    for axis in 0..3 {
                        by_offset[axis] += gradient[axis] * weight;
                        by_log_scale[axis] = (gradient[axis] * weight).mul_add(-offsets.x[axis], by_log_scale[axis]);
                    }
                    store(value * load(simd, by_x), by_x);
                    store(value * load(simd, by_y), by_y);
                }
            }
            for (sums, by_offset) in self.sums[2].chunks_exact_mut(LANES).zip(by_offset) {
                add_to(if geometry.flips { -by_offset } else { by_offset }, sums);
            }
            if table.is_none() {
                for (sum, by_log_scale) in self.mask.iter_mut().zip(by_log_scale) {
                    *sum += f64::from(by_log_scale.reduce_sum());
                }
            }
        }));
    }
}

/// A tile's positions against the sources'. It holds them by value, so that a loop keeps them in registers.
#[derive(Clone, Copy)]
struct Geometry<'a, S: Simd> {
    high: [Vector<S>; 3],
    low: [Vector<S>; 3],
    sources: &'a [Point],
    /// Whether offsets run source − target. A formula is even, and cannot tell the difference.
    flips: bool,
}

impl<'a, S: Simd> Geometry<'a, S> {
    #[inline(always)]
    fn new(simd: S, [high, low]: [&[[f32; LANES]; 3]; 2], sources: &'a Tree, flips: bool) -> Self {
        let (high, low) = (
            [load(simd, &high[0]), load(simd, &high[1]), load(simd, &high[2])],
            [load(simd, &low[0]), load(simd, &low[1]), load(simd, &low[2])],
        );
        Self { high, low, sources: &sources.points, flips }
    }

    #[inline(always)]
    fn offsets(self, place: u32) -> Offsets<S> {
        let (source, mut x) = (&self.sources[place as usize], self.high);
        for (axis, x) in x.iter_mut().enumerate() {
            *x = (*x - source.high[axis]) + (self.low[axis] - source.low[axis]);
            *x = if self.flips { -*x } else { *x };
        }
        Offsets { x, square: x[0].mul_add(x[0], x[1].mul_add(x[1], x[2] * x[2])) }
    }
}
