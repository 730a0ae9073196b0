//! Between a cell's expansion and the points inside the cell.

use std::ops::Range;

use rayon::prelude::*;

use super::basis::{Basis, RUN};
use super::bundles::{Bundle, Part, RunVectors, Slice, Staged};
use super::octree::{Cell, Lattice, Octree};
use super::points::{PADDING, Points, Sums};
use super::shifts::Expansions;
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

    /// Lends `work` the room for runs of points under a degree.
    fn with_room(&self, degree: usize, work: impl FnOnce(Room)) {
        let terms = self.basis().count(degree);
        self.scratch.with(RUN * (terms + PADDING + 4 * LANES), |scratch| {
            let (values, rest) = scratch.split_at_mut(RUN * (terms + PADDING));
            values[RUN * terms..].fill(0.0);
            let [lanes, factors, by_factors, by_lanes] = rest.as_chunks_mut().0.as_chunks_mut().0 else {
                unreachable!()
            };
            let staged = Staged { lanes, factors, present: [0; LANES] };
            work(Room { values: values.as_chunks_mut().0, staged, by_factors, by_lanes, ahead: Lookahead::default() });
        });
    }

    /// Each bundle of the slice, with the floats of its vectors in an expansion.
    fn bundles(&self, degree: usize) -> impl Iterator<Item = (&Bundle, Range<usize>)> {
        let floats = self.vector_floats(degree);
        self.slice.bundles.iter().scan(0, move |end, bundle| {
            Some((bundle, std::mem::replace(end, *end + bundle.factors.len() * floats)..*end))
        })
    }

    /// Overwrites `to` with the sum of the points' channels, times each polynomial's value there.
    fn spread(&self, points: Range<usize>, degree: usize, to: &mut [f32]) {
        let (terms, all) = (self.basis().count(degree), &self.octree.rows);
        self.with_room(degree, |Room { values, mut staged, mut ahead, .. }| {
            for run in pieces(points.clone(), RUN) {
                self.basis().evaluate(self.isa, degree, (self.octree.offsets(run.start), run.len()), None, values);
                ahead.clear();
                self.slice.look_ahead(self.side, &all[run.end..all.len().min(run.end + run.len())], &mut ahead);
                for (bundle, floats) in self.bundles(degree) {
                    staged.load(self.isa, bundle, self.side, &all[run.clone()]);
                    let vectors = to[floats].as_chunks_mut().0.chunks_exact_mut(terms).enumerate();
                    dispatch!(self.isa, simd => for (vector, moments) in vectors {
                        let of_vector = Points { values, staged: &staged, vector, visited: staged.present[vector] };
                        of_vector.spread(simd, moments, run.start > points.start, &mut ahead);
                    });
                }
            }
        });
    }

    /// Evaluates the polynomial of a cell of this `side` at its points, and adds what their tasks ask for.
    pub fn gather(&self, degree: usize, side: f64, polynomial: &[f32], tasks: &mut [TaskRows]) {
        let one_task = |task: &mut TaskRows| {
            let (has_features, has_positions) = (!(task.x.is_empty() && task.y.is_empty()), !task.positions.is_empty());
            let slopes = (0..if has_positions { self.lattice.axes } else { 0 }).map(Some);
            self.with_room(degree, |mut room| {
                for run in pieces(task.first..task.first + task.count, RUN) {
                    let (all, in_task) = (&self.octree.rows, run.start - task.first..run.end - task.first);
                    room.ahead.clear();
                    self.slice.look_ahead_of_results(task, in_task.clone(), &mut room.ahead);
                    self.slice.look_ahead(
                        self.side,
                        &all[run.end..all.len().min(run.end + run.len())],
                        &mut room.ahead,
                    );
                    for derivative in has_features.then_some(None).into_iter().chain(slopes.clone()) {
                        let points = (self.octree.offsets(run.start), run.len());
                        self.basis().evaluate(self.isa, degree, points, derivative, room.values);
                        for (bundle, floats) in self.bundles(degree) {
                            room.staged.load(self.isa, bundle, self.side, &all[run.clone()]);
                            let slope = derivative.map(|axis| (self.lattice.follows[axis], (2.0 / side) as f32));
                            self.gather_bundle(bundle, &polynomial[floats], slope, (task, in_task.clone()), &mut room);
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

    /// Adds one bundle's share to some `rows` of a task: to their x and y or, if the room holds a `slope` of the terms,
    /// to that axis of their positions, times that gain.
    fn gather_bundle(
        &self,
        bundle: &Bundle,
        polynomials: &[f32],
        slope: Option<(usize, f32)>,
        (task, rows): (&mut TaskRows, Range<usize>),
        Room { values, staged, by_factors, by_lanes, ahead }: &mut Room,
    ) {
        let (in_lanes, in_factors) = (bundle.in_lanes, bundle.in_lanes.other());
        let wants_lanes = slope.is_some() || !in_lanes.results(task).is_empty();
        let wants_factors = slope.is_none() && !in_factors.results(task).is_empty();
        let visits_zeros = wants_factors && !(self.skips_zeros && in_factors == Part::X);
        let vectors = polynomials.as_chunks().0.chunks_exact(values.len() - PADDING).enumerate();
        dispatch!(self.isa, simd => {
            by_factors[..if wants_lanes { rows.len() } else { 0 }].fill([0.0; LANES]);
            by_lanes[..if wants_factors { rows.len() } else { 0 }].fill([0.0; LANES]);
            for (vector, polynomial) in vectors {
                let visited = if visits_zeros { u64::MAX >> (RUN - rows.len()) } else { staged.present[vector] };
                let mut sums =
                    Sums { by_factors: wants_lanes.then_some(by_factors), by_lanes: wants_factors.then_some(by_lanes) };
                Points { values, staged, vector, visited }.gather(simd, polynomial, &mut sums, ahead);
                if wants_factors {
                    let results = &mut in_factors.results(task)[rows.clone()];
                    for point in bits(visited) {
                        let sum = Vector::load_array(simd, std::mem::take(&mut by_lanes[point])).reduce_sum();
                        results[point][bundle.factors.start + vector] += sum;
                    }
                }
            }
            if let Some((axis, gain)) = slope {
                for ((position, sums), lanes) in task.positions[rows].iter_mut().zip(&**by_factors).zip(&*staged.lanes) {
                    position[axis] += dot(simd, sums, lanes) * gain;
                }
            } else if wants_lanes {
                for (result, sums) in in_lanes.results(task)[rows].iter_mut().zip(&**by_factors) {
                    add_to(load(simd, sums), &mut result[bundle.lanes.clone()]);
                }
            }
        });
    }
}

/// What a task works in, for one run of points at a time.
struct Room<'a> {
    /// The terms' values at the points, and then the padding.
    values: &'a mut [[f32; RUN]],
    staged: Staged<'a>,
    /// Those of [`Sums`].
    by_factors: &'a mut RunVectors,
    by_lanes: &'a mut RunVectors,
    ahead: Lookahead,
}
