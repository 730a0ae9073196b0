//! Between a cell's expansion and what is inside the cell: its own points, and its children.

use std::ops::Range;

use rayon::prelude::*;

use super::basis::{Basis, RUN};
use super::octree::{Cell, Lattice, Octree};
use super::translate::{Link, Rows, TO_CHILD, TO_PARENT, Translation};
use crate::parallel::{accumulate, reduce_in_order};
use crate::relflex::local::grid::channels::Slice;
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
    pub scratch: &'a Pool,
}

/// A level's stored expansions.
#[derive(Clone, Copy)]
pub(super) struct Expansions<'a> {
    pub degree: usize,
    pub values: &'a [f32],
}

impl Transfer<'_> {
    pub fn basis(&self) -> &'static Basis {
        Basis::of(self.lattice.axes)
    }

    /// The floats of one cell's expansion.
    pub fn floats(&self, degree: usize) -> usize {
        self.basis().count(degree) * self.slice.width()
    }

    /// How many of some cells, which follow each other, have enough points to be worth a task.
    pub fn cells_a_task(&self, cells: &[Cell]) -> usize {
        (cells.len() * TASK / (1 + cells[cells.len() - 1].points.end - cells[0].points.start)).clamp(1, cells.len())
    }

    /// Overwrites `to` with the moments of a cell of a level, given those of the level `below`.
    pub fn moments(&self, level: usize, cell: &Cell, degree: usize, below: Option<Expansions>, to: &mut [f32]) {
        if cell.points.is_empty() {
            to.fill(0.0);
        } else if cell.points.len() <= 2 * TASK {
            self.spread(cell.points.clone(), degree, to);
        } else {
            let one_part = |points: &mut Range<usize>| {
                let mut part = Buffer::new(to.len());
                self.spread(points.clone(), degree, &mut part);
                part
            };
            let sum = reduce_in_order(
                &mut pieces(cell.points.clone(), TASK).collect::<Vec<_>>(),
                &one_part,
                &|mut left, right| {
                    accumulate(&mut left, &right);
                    left
                },
            );
            to.copy_from_slice(&sum);
        }
        if let Some(below) = below.filter(|_| !cell.children.is_empty()) {
            self.add_children(&self.octree.levels[level - 1].cells, below, (&cell.children, 0), degree, (to, true));
        }
    }

    /// Sums into `to` the moments of some `children` among the `cells` below, which share their halves along the axes before
    /// `axis`. Those that share it along that axis too are summed first, and take the step along it together.
    fn add_children(
        &self,
        cells: &[Cell],
        below: Expansions,
        (children, axis): (&[u32], usize),
        degree: usize,
        (to, adds): (&mut [f32], bool),
    ) {
        let (half, is_last) = (|child: u32| cells[child as usize].half(axis), axis + 1 == self.lattice.axes);
        self.scratch.with(2 * self.floats(degree), |held| {
            let groups = children.chunk_by(|&a, &b| half(a) == half(b)).zip(held.chunks_exact_mut(self.floats(degree)));
            let links = groups.map(|(group, held)| {
                let factors = &TO_PARENT[half(group[0])];
                if is_last {
                    return Link { factors, rows: &below.values[group[0] as usize * self.floats(below.degree)..] };
                }
                self.add_children(cells, below, (group, axis + 1), degree, (held, false));
                Link { factors, rows: held }
            });
            let step = self.shift(axis, [if is_last { below.degree } else { degree }, degree], adds);
            step.run(&links.collect::<Vec<_>>(), to, &mut Lookahead::default());
        });
    }

    /// Adds to a cell's polynomial that of its parent, which is among those `above`.
    pub fn inherit(&self, cell: &Cell, degree: usize, above: Expansions, to: &mut [f32]) {
        let (floats, ahead) = (self.floats(above.degree), &mut Lookahead::default());
        self.scratch.with(2 * floats, |held| {
            let mut rows = &above.values[cell.parent * floats..];
            for (axis, held) in (1..self.lattice.axes).zip(held.chunks_exact_mut(floats)) {
                let link = Link { factors: &TO_CHILD[cell.half(axis)], rows };
                self.shift(axis, [above.degree; 2], false).run(&[link], held, ahead);
                rows = held;
            }
            self.shift(0, [above.degree, degree], true).run(
                &[Link { factors: &TO_CHILD[cell.half(0)], rows }],
                to,
                ahead,
            );
        });
    }

    /// The step along an axis between a cell and its parent, from one degree to another.
    fn shift(&self, axis: usize, degrees: [usize; 2], adds: bool) -> Translation<'static> {
        let (lines, width) = (self.basis().lines(axis, degrees[1]), self.slice.width());
        let [from, to] = degrees.map(|degree| Rows::Terms { degree, stride: width });
        Translation { isa: self.isa, lines, columns: &[[0; 2]], width, from, to, adds }
    }

    /// Overwrites `to` with the sum of the points' channels, times each polynomial's value there.
    fn spread(&self, points: Range<usize>, degree: usize, to: &mut [f32]) {
        let (terms, width, all) = (self.basis().count(degree), self.slice.width(), &self.octree.rows);
        self.scratch.with(RUN * (terms + width), |scratch| {
            let (values, channels) = scratch.split_at_mut(RUN * terms);
            let mut ahead = Lookahead::default();
            for run in pieces(points.clone(), RUN) {
                let (rows, shape) = (&all[run.clone()], [terms, run.len(), self.slice.len()]);
                self.basis().evaluate(self.isa, degree, (self.octree.offsets(run.start), run.len()), None, values);
                ahead.clear();
                self.slice.look_ahead(self.side, &all[run.end..all.len().min(run.end + run.len())], &mut ahead);
                let (a, c, update) =
                    ((&*values, Every::<RUN>, UNIT), (&mut *to, Step(width)), AddIf(run.start > points.start));
                if let Some((first, stride)) = self.slice.in_place(self.side) {
                    self.isa.product_fetching(shape, a, (first, Listed::new(rows, stride)), c, update, &mut ahead);
                } else {
                    self.slice.fill(self.side, rows, channels);
                    self.isa.product_fetching(shape, a, (channels, Step(width)), c, update, &mut ahead);
                }
            }
        });
    }

    /// Evaluates the polynomial of a cell of this `side` at its points, and adds what their tasks ask for.
    pub fn gather(&self, degree: usize, side: f64, polynomial: &[f32], tasks: &mut [TaskRows]) {
        let (terms, width) = (self.basis().count(degree), self.slice.width());
        let one_task = |task: &mut TaskRows| {
            self.scratch.with(RUN * (terms + 2 * width), |scratch| {
                let (values, rest) = scratch.split_at_mut(RUN * terms);
                let (field, channels) = rest.split_at_mut(RUN * width);
                let mut ahead = Lookahead::default();
                for run in pieces(task.first..task.first + task.count, RUN) {
                    let (rows, first) = (&self.octree.rows[run.clone()], run.start - task.first);
                    ahead.clear();
                    self.slice.look_ahead_of_results(self.side, rows, task, first, &mut ahead);
                    let mut evaluate = |derivative: Option<usize>, field: &mut [f32]| {
                        let points = (self.octree.offsets(run.start), run.len());
                        self.basis().evaluate(self.isa, degree, points, derivative, values);
                        let (shape, a) = ([run.len(), terms, self.slice.len()], (&*values, UNIT, Every::<RUN>));
                        self.isa.product_fetching(
                            shape,
                            a,
                            (polynomial, Step(width)),
                            (field, Step(width)),
                            Set,
                            &mut ahead,
                        );
                    };
                    if !(task.x.is_empty() && task.y.is_empty()) {
                        evaluate(None, field);
                        self.slice.contract(self.side, rows, field, task, first);
                    }
                    if !task.positions.is_empty() {
                        self.slice.fill(self.side, rows, channels);
                        for axis in 0..self.lattice.axes {
                            evaluate(Some(axis), field);
                            let positions = &mut task.positions[first..][..rows.len()];
                            self.slice.add_slopes(
                                channels,
                                field,
                                (2.0 / side) as f32,
                                positions,
                                self.lattice.follows[axis],
                            );
                        }
                    }
                }
            });
        };
        match tasks {
            [task] => one_task(task),
            tasks => tasks.par_iter_mut().with_max_len(1).for_each(one_task),
        }
    }
}
