//! FastMult between a cell's expansion and its points. Without features there are no zeros to skip, so all vectors of a
//! slice go through one matrix product.

use std::ops::Range;

use super::basis::RUN;
use super::bundles::Part;
use super::transfer::Transfer;
use crate::relflex::local::pass::TaskRows;
use crate::simd::*;
use crate::tile::pieces;

/// Scratch space whose rows are as wide as the slice.
struct Room<'a> {
    /// The terms' values at a run of points.
    values: &'a mut [[f32; RUN]],
    /// An expansion, with a row for each term.
    terms: &'a mut [f32],
    /// A row for each point of the run.
    points: &'a mut [f32],
    ahead: Lookahead,
}

impl Transfer<'_> {
    fn with_plain_room(&self, degree: usize, work: impl FnOnce(Room)) {
        let sizes = [RUN * self.basis().count(degree), self.floats(degree), RUN * self.slice.len() * LANES];
        self.scratch.with(sizes.iter().sum(), |mut all| {
            let [values, terms, points] = sizes.map(|size| all.split_off_mut(..size).expect("room for each part"));
            work(Room { values: values.as_chunks_mut().0, terms, points, ahead: Lookahead::default() });
        });
    }

    /// Writes the sum of the points' y, times each polynomial's value there, into `to`, or `adds` it there.
    pub fn spread_plain(&self, places: Range<usize>, degree: usize, (to, adds): (&mut [f32], bool)) {
        let (count, vectors, span) = (self.basis().count(degree), self.slice.len(), self.slice.span(Part::Y));
        let (y, width) = (self.side.y.expect("moments are those of y"), vectors * LANES);
        self.with_plain_room(degree, |Room { values, terms, points, mut ahead }| {
            for run in pieces(places.clone(), RUN) {
                self.basis().evaluate(self.isa, degree, (self.octree.offsets(run.start), run.len()), None, values);
                for (&row, point) in self.octree.rows[run.clone()].iter().zip(points.chunks_exact_mut(width)) {
                    point[..span.len()].copy_from_slice(&y.row(row)[span.clone()]);
                    point[span.len()..].fill(0.0);
                }
                ahead.clear();
                self.look_past(run.clone(), &mut ahead);
                let (shape, values) = ([count, run.len(), vectors], (values.as_flattened(), Step(RUN), UNIT));
                let (from, sums) = ((&*points, Step(width)), (&mut *terms, Step(width)));
                self.isa.product_fetching(shape, values, from, sums, AddIf(run.start > places.start), &mut ahead);
            }
            dispatch!(self.isa, simd => for (vector, to) in to.chunks_exact_mut(count * LANES).enumerate() {
                for (to, sums) in to.chunks_exact_mut(LANES).zip(terms.chunks_exact(width)) {
                    let sum = load(simd, &sums[vector * LANES..]);
                    store(if adds { sum + load(simd, to) } else { sum }, to);
                }
            });
        });
    }

    /// Evaluates the `polynomial` of a cell of this `side` at the points of a task, and adds what that asks for.
    pub fn gather_plain(&self, degree: usize, side: f64, polynomial: &[f32], task: &mut TaskRows) {
        let (count, vectors, span) = (self.basis().count(degree), self.slice.len(), self.slice.span(Part::Y));
        self.with_plain_room(degree, |Room { values, terms, points, mut ahead }| {
            dispatch!(self.isa, simd => for (vector, from) in polynomial.chunks_exact(count * LANES).enumerate() {
                for (from, to) in from.chunks_exact(LANES).zip(terms.chunks_exact_mut(vectors * LANES)) {
                    store(load(simd, from), &mut to[vector * LANES..]);
                }
            });
            for run in pieces(task.first..task.first + task.count, RUN) {
                let (in_task, width) = (run.start - task.first..run.end - task.first, vectors * LANES);
                ahead.clear();
                self.slice.look_ahead_of_results(task, in_task.clone(), &mut ahead);
                self.look_past(run.clone(), &mut ahead);
                for derivative in self.derivatives(task) {
                    self.basis().evaluate(self.isa, degree, (self.octree.offsets(run.start), run.len()), derivative, values);
                    let (shape, values) = ([run.len(), count, vectors], (values.as_flattened(), UNIT, Step(RUN)));
                    self.isa.product_fetching(shape, values, (terms, Step(width)), (points, Step(width)), Set, &mut ahead);
                    let fields = in_task.clone().zip(points.chunks_exact(width)).zip(&self.octree.rows[run.clone()]);
                    dispatch!(self.isa, simd => for ((point, field), &row) in fields {
                        match derivative.zip(self.side.y) {
                            Some((axis, y)) => {
                                let slope = dot(simd, &field[..span.len()], &y.row(row)[span.clone()]);
                                task.positions[point][self.lattice.follows[axis]] += slope * (2.0 / side) as f32;
                            }
                            None => {
                                for (to, field) in task.y[point][span.clone()].chunks_mut(LANES).zip(field.chunks_exact(LANES)) {
                                    add_to(load(simd, field), to);
                                }
                            }
                        }
                    });
                }
            }
        });
    }
}
