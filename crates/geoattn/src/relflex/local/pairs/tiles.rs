//! The sums of two tiles of targets over batches of sources.

use std::ops::Range;

use super::Pairs;
use crate::mask::{Formula, OnGrid, with_formula};
use crate::matrix::Rows;
use crate::relflex::local::pass::{Pass, TaskRows};
use crate::relflex::local::profile::{Form, Offsets, VectorMask};
use crate::simd::*;
use crate::tile::pieces;
use crate::tree::{Point, Tree};

/// The most sources in one round of products. Their rows and weights together stay in the first-level cache.
pub(super) const BATCH: usize = 96;

/// The floats of a vector for each of the two tiles.
const BOTH: usize = 2 * LANES;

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

/// Two tiles of targets, with a vector of each for each channel.
pub(super) struct Tiles<'a> {
    pairs: Pairs<'a>,
    pass: &'a Pass<'a>,
    sources: &'a Tree,
    /// For each tile, the high and the low parts of its positions.
    positions: [[[[f32; LANES]; 3]; 2]; 2],
    x: Buffer,
    y: Buffer,
    /// The sums for x, y and the positions. What is not wanted is empty.
    sums: [Buffer; 3],
    /// The gradient of the mask's parameters.
    pub mask: Vec<f64>,
    /// For each source of a batch: the weights of its y, and of its x.
    weights: [Buffer; 2],
}

/// Some listed sources, and the tiles that they serve.
struct Batch<'a> {
    isa: InstructionSet,
    rows: &'a [u32],
    served: Range<usize>,
}

impl Batch<'_> {
    /// For each source, the dot products of its row with the `targets`.
    fn dots(&self, matrix: Rows, targets: &[f32], dots: &mut [f32], update: impl Update) {
        let (rows, start) = ((matrix.values, Listed::new(self.rows, matrix.stride), UNIT), self.served.start * LANES);
        let shape = [self.rows.len(), matrix.width, self.served.len()];
        self.isa.product(shape, rows, (&targets[start..], Every::<BOTH>), (&mut dots[start..], Every::<BOTH>), update);
    }

    /// Adds the sources' rows under their `weights` to the `sums`.
    fn add_rows(&self, matrix: Rows, weights: &[f32], sums: &mut [f32]) {
        let (rows, start) = ((matrix.values, UNIT, Listed::new(self.rows, matrix.stride)), self.served.start * LANES);
        let shape = [matrix.width, self.rows.len(), self.served.len()];
        self.isa.product(shape, rows, (&weights[start..], Every::<BOTH>), (&mut sums[start..], Every::<BOTH>), Add);
    }
}

/// The vectors of one `tile` among those of both.
#[inline(always)]
fn of_tile(both: &mut [f32], tile: usize) -> impl Iterator<Item = &mut [f32; LANES]> {
    both.as_chunks_mut().0.as_chunks_mut::<2>().0.iter_mut().map(move |both| &mut both[tile % 2])
}

impl<'a> Tiles<'a> {
    pub fn new(pairs: Pairs<'a>, pass: &'a Pass<'a>, sources: &'a Tree, task: &TaskRows, parameters: usize) -> Self {
        let (x_width, y_width) = (pass.sources.x.map_or(0, |x| x.width), pass.source_y().width);
        let vectors = |count: usize| Buffer::new(count * BOTH);
        let wanted = [(&task.x, x_width), (&task.y, y_width), (&task.positions, 3)];
        let batch = BATCH.min(sources.len());
        Self {
            pairs,
            pass,
            sources,
            positions: Default::default(),
            x: vectors(x_width),
            y: vectors(y_width),
            sums: wanted.map(|(rows, width)| vectors(if rows.is_empty() { 0 } else { width })),
            mask: vec![0.0; parameters],
            weights: [vectors(batch), vectors(batch)],
        }
    }

    /// Takes on the targets at some `places`.
    pub fn load(&mut self, targets: &Tree, places: Range<usize>) {
        for (tile, span) in pieces(places, LANES).enumerate() {
            let ([high, low], listed) = (&mut self.positions[tile], &targets.rows[span.clone()]);
            for lane in 0..LANES {
                // Spare lanes repeat the last point with y = 0, so they add nothing to the mask's gradient.
                let point = &targets.points[(span.start + lane).min(span.end - 1)];
                for axis in 0..3 {
                    (high[axis][lane], low[axis][lane]) = (point.high[axis], point.low[axis]);
                }
            }
            for (lanes, rows) in [(&mut self.x, self.pass.targets.x), (&mut self.y, self.pass.targets.y)] {
                let Some(rows) = rows else { continue };
                let (mut block, whole) = ([[0.0; LANES]; LANES], rows.width / LANES * LANES);
                dispatch!(self.pairs.isa, simd => for first in (0..whole).step_by(LANES) {
                    for (to, &row) in block.iter_mut().zip(listed) {
                        to.copy_from_slice(&rows.row(row)[first..][..LANES]);
                    }
                    let to = (&mut lanes[first * BOTH + tile * LANES..], BOTH);
                    transpose(simd, [LANES; 2], (block.as_flattened(), LANES), to);
                });
                for (channel, lanes) in (whole..rows.width).zip(of_tile(&mut lanes[whole * BOTH..], tile)) {
                    lanes.fill(0.0);
                    lanes.iter_mut().zip(listed).for_each(|(lane, &row)| *lane = rows.row(row)[channel]);
                }
            }
        }
    }

    /// Moves the sums to the targets' rows, which are at these `places` in the task.
    pub fn unload(&mut self, task: &mut TaskRows, places: Range<usize>) {
        for (sums, rows) in self.sums.iter_mut().zip([&mut task.x, &mut task.y, &mut task.positions]) {
            let (rows, whole) = (rows.get_mut(places.clone()).unwrap_or_default(), sums.len() / (LANES * BOTH) * LANES);
            for (tile, rows) in rows.chunks_mut(LANES).enumerate() {
                dispatch!(self.pairs.isa, simd => for channel in (0..whole).step_by(LANES) {
                    let (mut block, from) = ([[0.0; LANES]; LANES], (&sums[channel * BOTH + tile * LANES..], BOTH));
                    transpose(simd, [LANES; 2], from, (block.as_flattened_mut(), LANES));
                    for (row, sums) in rows.iter_mut().zip(&block) {
                        add_to(load(simd, sums), &mut row[channel..]);
                    }
                });
                for (channel, sums) in (whole..).zip(of_tile(&mut sums[whole * BOTH..], tile)) {
                    rows.iter_mut().zip(sums).for_each(|(row, sum)| row[channel] += *sum);
                }
            }
            sums.fill(0.0);
        }
    }

    /// Adds the sources at some `places` to the sums of the tiles that are `served`.
    pub fn add(&mut self, places: &[u32], served: Range<usize>) {
        let mut listed = [0; BATCH];
        let rows = if self.sources.are_rows_in_order {
            places
        } else {
            listed.iter_mut().zip(places).for_each(|(row, &place)| *row = self.sources.rows[place as usize]);
            &listed[..places.len()]
        };
        let batch = Batch { isa: self.pairs.isa, rows, served: served.clone() };
        let (source_x, source_y) = (self.pass.sources.x, self.pass.source_y());
        let [wants_x, wants_y, wants_positions] = self.sums.each_ref().map(|sums| !sums.is_empty());
        if wants_positions || !self.mask.is_empty() {
            let [by_x, by_y] = &mut self.weights;
            match source_x {
                Some(source_x) => batch.dots(source_x, &self.x, by_x, Set),
                None => by_x.fill(1.0),
            }
            batch.dots(source_y, &self.y, by_y, Set);
            served.for_each(|tile| self.add_slopes(places, tile));
        } else {
            served.for_each(|tile| self.fill_mask(places, tile, usize::from(!wants_y)));
            let [by_x, by_y] = &mut self.weights;
            if wants_x && wants_y {
                by_y[..places.len() * BOTH].copy_from_slice(&by_x[..places.len() * BOTH]);
            }
            if wants_x {
                batch.dots(source_y, &self.y, by_y, Times);
            }
            source_x.filter(|_| wants_y).inspect(|&source_x| batch.dots(source_x, &self.x, by_x, Times));
        }
        source_x.filter(|_| wants_x).inspect(|&source_x| batch.add_rows(source_x, &self.weights[1], &mut self.sums[0]));
        if wants_y {
            batch.add_rows(source_y, &self.weights[0], &mut self.sums[1]);
        }
    }

    /// Overwrites one of a tile's weights with the mask.
    fn fill_mask(&mut self, places: &[u32], tile: usize, weights: usize) {
        let weights = &mut self.weights[weights];
        dispatch!(self.pairs.isa, simd => with_form!(self.pairs, (form, near) => {
            let flips = self.pass.mirrored && form.table().is_some();
            let geometry = Geometry::new(simd, &self.positions[tile], self.sources, flips);
            for (&place, values) in places.iter().zip(of_tile(weights, tile)) {
                *values = form.part(near, &geometry.offsets(place)).0.to_array();
            }
        }));
    }

    /// Adds the mask's derivatives, each times both weights, to the gradients of the positions and the parameters. Then
    /// multiplies both weights by the mask.
    fn add_slopes(&mut self, places: &[u32], tile: usize) {
        let (table, [by_x, by_y]) = (self.pairs.profile.lookup(), &mut self.weights);
        let is_only_for_table = table.is_some() && self.sums.iter().all(|sums| sums.is_empty());
        dispatch!(self.pairs.isa, simd => with_form!(self.pairs, (form, near) => {
            let flips = self.pass.mirrored && form.table().is_some();
            let geometry = Geometry::new(simd, &self.positions[tile], self.sources, flips);
            let (mut by_offset, mut by_log_scale) = ([splat(simd, 0.0); 3], [splat(simd, 0.0); 3]);
            let weights = of_tile(by_x, tile).zip(of_tile(by_y, tile));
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
            for (sums, by_offset) in of_tile(&mut self.sums[2], tile).zip(by_offset) {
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
    fn new(simd: S, [high, low]: &[[[f32; LANES]; 3]; 2], sources: &'a Tree, flips: bool) -> Self {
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
