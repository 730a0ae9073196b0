//! Between a cell's expansion and the points inside the cell.

use std::ops::Range;

use rayon::prelude::*;

use super::basis::{Basis, RUN};
use super::bundles::Slice;
use super::octree::{Cell, Lattice, Octree};
use crate::parallel::{accumulate, reduce_in_order};
use crate::relflex::local::pass::{Side, TaskRows};
use crate::simd::*;
use crate::tile::pieces;

/// The most points of one task. A crowded cell is cut up, which keeps every core busy under a wide mask, and float32's
/// chains of sums short.
pub(super) const TASK: usize = 2048;

/// One slice of the channels of one side of a pass.
#[derive(Clone, Copy)]
pub(super) struct Transfer<'a> {
    pub isa: InstructionSet,
    pub lattice: &'a Lattice,
    pub octree: &'a Octree,
    pub side: Side<'a>,
    pub slice: &'a Slice,
    /// That of the [`Pass`](crate::relflex::local::pass::Pass).
    pub skips_zeros: bool,
    pub scratch: &'a Pool,
}

impl Transfer<'_> {
    pub fn basis(&self) -> &'static Basis {
        Basis::of(self.lattice.axes)
    }

    /// The floats of one cell's expansion, which is `[vector, term, lane]`.
    pub fn floats(&self, degree: usize) -> usize {
        self.slice.len() * self.vector_floats(degree)
    }

    /// The floats of one vector of an expansion.
    pub fn vector_floats(&self, degree: usize) -> usize {
        self.basis().count(degree) * LANES
    }

    /// How many of some cells, which follow each other, have enough points to be worth a task.
    pub fn cells_a_task(&self, cells: &[Cell]) -> usize {
        (cells.len() * TASK / (1 + cells[cells.len() - 1].points.end - cells[0].points.start)).clamp(1, cells.len())
    }

    /// Overwrites `to` with the moments of a cell: those of its own points, and the `sums` of each family of the level below.
    pub fn moments(&self, cell: &Cell, degree: usize, sums: &[f32], to: &mut [f32]) {
        cell.family.inspect(|family| to.copy_from_slice(&sums[family * to.len()..][..to.len()]));
        if cell.points.len() <= 2 * TASK {
            return self.spread(cell.points.clone(), degree, (to, cell.family.is_some()));
        }
        let one_part = |points: &mut Range<usize>| {
            let mut part = Buffer::dirty(to.len());
            self.spread(points.clone(), degree, (&mut part, false));
            part
        };
        let combine = |mut left: Buffer, right: Buffer| {
            accumulate(&mut left, &right);
            left
        };
        let sum = reduce_in_order(&mut Vec::from_iter(pieces(cell.points.clone(), TASK)), &one_part, &combine);
        if cell.family.is_some() { accumulate(to, &sum) } else { to.copy_from_slice(&sum) }
    }

    /// Asks for as many points as a `run` has, after it.
    pub fn look_past(&self, run: Range<usize>, ahead: &mut Lookahead) {
        let rows = &self.octree.rows[run.end..];
        let count = rows.len().min(run.len());
        self.octree.offsets(run.end).iter().for_each(|offsets| ahead.push(&offsets[..count + LANES]));
        ahead.push(&rows[count..rows.len().min(count + RUN)]);
        self.slice.look_ahead(self.side, &rows[..count], ahead);
    }

    /// What a task needs of the terms: their values as `None`, and their slopes as the lattice's axes.
    pub fn derivatives(&self, task: &TaskRows) -> impl Iterator<Item = Option<usize>> + use<> {
        let slopes = (0..if task.positions.is_empty() { 0 } else { self.lattice.axes }).map(Some);
        (!(task.x.is_empty() && task.y.is_empty())).then_some(None).into_iter().chain(slopes)
    }

    /// Writes the sum of the points' channels, times each polynomial's value there, into `to`, or `adds` it there.
    fn spread(&self, points: Range<usize>, degree: usize, (to, adds): (&mut [f32], bool)) {
        match self.side.x {
            _ if points.is_empty() => {}
            Some(_) => self.spread_bundles(points, degree, (to, adds)),
            None => self.spread_plain(points, degree, (to, adds)),
        }
    }

    /// Evaluates the polynomial of a cell of this `side` at its points, and adds what their tasks ask for.
    pub fn gather(&self, degree: usize, side: f64, polynomial: &[f32], tasks: &mut [TaskRows]) {
        let one_task = |task: &mut TaskRows| match self.side.x {
            Some(_) => self.gather_bundles(degree, side, polynomial, task),
            None => self.gather_plain(degree, side, polynomial, task),
        };
        match tasks {
            [task] => one_task(task),
            tasks => tasks.par_iter_mut().with_max_len(1).for_each(one_task),
        }
    }
}
