//! Attention between a cell's expansion and its points, one bundle of the channels at a time.

use std::ops::Range;

use super::basis::RUN;
use super::bundles::{Bundle, Part, RunVectors, Staged};
use super::points::{PADDING, Points, Sums};
use super::transfer::Transfer;
use crate::relflex::local::pass::TaskRows;
use crate::simd::*;
use crate::tile::pieces;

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

impl Transfer<'_> {
    /// Lends `work` the room for runs of points under a degree.
    fn with_room(&self, degree: usize, work: impl FnOnce(Room)) {
        let terms = self.basis().count(degree);
        self.scratch.with(RUN * (terms + PADDING + 4 * LANES), |scratch| {
            let (values, rest) = scratch.split_at_mut(RUN * (terms + PADDING));
            values[RUN * terms..].fill(0.0);
            let [lanes, factors, by_factors, by_lanes] = rest.as_chunks_mut().0.as_chunks_mut().0 else {
                unreachable!()
            };
            let staged = Staged { lanes, factors, first_factor: 0, present: [0; LANES] };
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

    /// Writes the sum of the points' channels, times each polynomial's value there, into `to`, or `adds` it there.
    pub fn spread_bundles(&self, points: Range<usize>, degree: usize, (to, adds): (&mut [f32], bool)) {
        let (terms, all) = (self.basis().count(degree), &self.octree.rows);
        self.with_room(degree, |Room { values, mut staged, mut ahead, .. }| {
            for run in pieces(points.clone(), RUN) {
                self.basis().evaluate(self.isa, degree, (self.octree.offsets(run.start), run.len()), None, values);
                ahead.clear();
                self.look_past(run.clone(), &mut ahead);
                for (bundle, floats) in self.bundles(degree) {
                    staged.load(self.isa, bundle, self.side, &all[run.clone()]);
                    let vectors = to[floats].as_chunks_mut().0.chunks_exact_mut(terms).enumerate();
                    dispatch!(self.isa, simd => for (vector, moments) in vectors {
                        let of_vector = Points { values, staged: &staged, vector, visited: staged.present[vector] };
                        of_vector.spread(simd, moments, adds || run.start > points.start, &mut ahead);
                    });
                }
            }
        });
    }

    /// Evaluates the `polynomial` of a cell of this `side` at the points of a task, and adds what that asks for.
    pub fn gather_bundles(&self, degree: usize, side: f64, polynomial: &[f32], task: &mut TaskRows) {
        self.with_room(degree, |mut room| {
            for run in pieces(task.first..task.first + task.count, RUN) {
                let (all, in_task) = (&self.octree.rows, run.start - task.first..run.end - task.first);
                room.ahead.clear();
                self.slice.look_ahead_of_results(task, in_task.clone(), &mut room.ahead);
                self.look_past(run.clone(), &mut room.ahead);
                for derivative in self.derivatives(task) {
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
