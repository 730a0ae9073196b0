//! Spreading points onto a grid, and gathering a grid's values at points.

use std::ops::Range;

use rayon::prelude::*;

use super::cells::{Cells, RUN};
use super::channels::Slice;
use crate::parallel::{accumulate, reduce_in_order};
use crate::relflex::local::pass::{Side, TaskRows};
use crate::simd::*;
use crate::tile::pieces;

/// The points of one gathering task, and the fewest for which spreading starts a task of its own.
pub(super) const TASK: usize = 1024;

/// Overwrites `grid` with the sum of the points' channels under their weights.
///
/// A task owns the blocks of one x, so none waits for another and every node sums in a fixed order. A point near a
/// border is visited by each task for that task's own nodes.
pub(super) fn spread(isa: InstructionSet, cells: &Cells, side: Side, slice: &Slice, grid: &mut [f32]) {
    let lattice = &cells.lattice;
    let (mut slabs, mut rest, mut first) = (Vec::new(), grid, 0);
    for blocks in cells.blocks.0.chunk_by(|a, b| a.at()[0] == b.at()[0]) {
        let (nodes, values);
        nodes = blocks.len() * lattice.block_nodes();
        (values, rest) = rest.split_at_mut(nodes * slice.width());
        let layer = blocks[0].at()[0] * lattice.edges()[0] as i32;
        slabs.push((Slab { isa, cells, side, slice, layer, first: first as u32 }, values));
        first += nodes;
    }
    slabs.into_par_iter().with_max_len(1).for_each(|(slab, values)| {
        let points = cells.layers(slab.cell_layers());
        // A crowded slab is cut into parts with copies of their own, where a copy costs little beside its points.
        // That keeps every core busy under a wide mask, and float32's chains of sums short.
        let part = (4 * TASK).max(256 * values.len() / slice.width() / lattice.footprint());
        if points.len() < 2 * part {
            values.fill(0.0);
            return slab.add(points, values);
        }
        let mut parts: Vec<_> = pieces(points.clone(), part).collect();
        let one_part = |points: &mut Range<usize>| {
            let mut copy = Buffer::new(values.len());
            slab.add(points.clone(), &mut copy);
            copy
        };
        let sum = reduce_in_order(&mut parts, &one_part, &|mut left: Buffer, right: Buffer| {
            accumulate(&mut left, &right);
            left
        });
        values.copy_from_slice(&sum);
    });
}

/// The blocks of one x.
struct Slab<'a> {
    isa: InstructionSet,
    cells: &'a Cells,
    side: Side<'a>,
    slice: &'a Slice,
    /// The x of the slab's first layer of nodes.
    layer: i32,
    /// The place of the slab's first node in the grid.
    first: u32,
}

impl Slab<'_> {
    /// The x of the cells that touch the slab.
    fn cell_layers(&self) -> std::ops::RangeInclusive<i32> {
        let lattice = &self.cells.lattice;
        self.layer + 1 - lattice.orders[0] as i32..=self.layer + lattice.edges()[0] as i32 - 1
    }

    fn add(&self, points: Range<usize>, values: &mut [f32]) {
        let (cells, lattice, width) = (self.cells, &self.cells.lattice, self.slice.width());
        let layer_nodes = lattice.orders[1] * lattice.orders[2];
        let (mut weights, mut channels) = (Buffer::new(lattice.footprint() * RUN), Buffer::new(RUN * width));
        let mut ahead = Lookahead::default();
        for x in self.cell_layers() {
            let clip = |layer: i32| (layer - x).clamp(0, lattice.orders[0] as i32) as usize;
            let layers = clip(self.layer)..clip(self.layer + lattice.edges()[0] as i32);
            let layer_points = cells.layers(x..=x);
            for run in pieces(layer_points.start.max(points.start)..layer_points.end.min(points.end), RUN) {
                cells.weights(self.isa, run.clone(), layers.clone(), None, &mut weights);
                let in_place = self.slice.in_place(self.side);
                if in_place.is_none() {
                    self.slice.fill(self.side, &cells.rows[run.clone()], &mut channels);
                }
                // Cells with few layers here have too little arithmetic to hide all of their successors' rows.
                ahead.fetch(usize::MAX);
                ahead.clear();
                self.slice.look_ahead(self.side, next_run(cells, &run), &mut ahead);
                for (cell, part) in cells.segments(run.clone()) {
                    let ids = &cells.nodes(cell)[layers.start * layer_nodes..layers.end * layer_nodes];
                    let (shape, a) =
                        ([ids.len(), part.len(), self.slice.len()], (&weights[part.start..], Step(RUN), UNIT));
                    let c = (&mut *values, Listed { ids, first: self.first, step: width });
                    if let Some((all, stride)) = in_place {
                        let b = (all, Listed::new(&cells.rows[run.start + part.start..], stride));
                        self.isa.product_fetching(shape, a, b, c, Add, &mut ahead);
                    } else {
                        self.isa.product_fetching(
                            shape,
                            a,
                            (&channels[part.start * width..], Step(width)),
                            c,
                            Add,
                            &mut ahead,
                        );
                    }
                }
            }
        }
    }
}

/// The rows of the points that follow a run.
fn next_run<'a>(cells: &'a Cells, run: &Range<usize>) -> &'a [u32] {
    &cells.rows[run.end..cells.rows.len().min(run.end + RUN)]
}

/// Interpolates `grid` at one task's points, and adds what it asks for to its results.
pub(super) fn gather(isa: InstructionSet, cells: &Cells, side: Side, slice: &Slice, grid: &[f32], task: &mut TaskRows) {
    let (lattice, width) = (&cells.lattice, slice.width());
    let (mut weights, mut field) = (Buffer::new(lattice.footprint() * RUN), Buffer::new(RUN * width));
    let mut channels = Buffer::new(if task.positions.is_empty() { 0 } else { RUN * width });
    let mut ahead = Lookahead::default();
    for run in pieces(task.first..task.first + task.count, RUN) {
        let (rows, first) = (&cells.rows[run.clone()], run.start - task.first);
        ahead.clear();
        slice.look_ahead_of_results(side, rows, task, first, &mut ahead);
        let mut interpolate = |derivative: Option<usize>, field: &mut [f32]| {
            cells.weights(isa, run.clone(), 0..lattice.orders[0], derivative, &mut weights);
            for (cell, part) in cells.segments(run.clone()) {
                isa.product_fetching(
                    [part.len(), lattice.footprint(), slice.len()],
                    (&weights[part.start..], UNIT, Step(RUN)),
                    (grid, Listed::new(cells.nodes(cell), width)),
                    (&mut field[part.start * width..], Step(width)),
                    Set,
                    &mut ahead,
                );
            }
        };
        if !(task.x.is_empty() && task.y.is_empty()) {
            interpolate(None, &mut field);
            slice.contract(side, rows, &field, task, first);
        }
        if !task.positions.is_empty() {
            slice.fill(side, rows, &mut channels);
            for axis in lattice.active_axes() {
                interpolate(Some(axis), &mut field);
                let positions = &mut task.positions[first..][..rows.len()];
                slice.add_slopes(&channels, &field, lattice.spacing.recip() as f32, positions, axis);
            }
        }
    }
}
