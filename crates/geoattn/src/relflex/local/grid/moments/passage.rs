//! Takes one vector of the channels along a patch's [`Route`]. So few channels let all that the patch needs stay in a core's
//! second-level cache.

use super::nodes::Nodes;
use super::route::{Cold, Move, Route, Step};
use super::translate::Steps;
use super::windows::Map;
use crate::simd::*;

/// The moves by which fetching runs ahead of a route.
const LEAD: u32 = 12;

/// Each move fetches one in so many of the cache lines that are waiting, which evens out the demand on memory.
const PACE: usize = 3;

/// The way between a patch and one Gaussian's nodes.
pub(super) struct Passage<'a> {
    pub isa: InstructionSet,
    pub scratch: &'a Pool,
    pub nodes: &'a Nodes,
    pub route: &'a Route,
    /// The patch's order of axes.
    pub axes: [usize; 3],
    /// The floats from one cell's expansion to the next.
    pub stride: usize,
}

/// What a passage from the nodes gives.
pub(super) struct Arrivals<'a> {
    /// The cells' polynomials, and whether it adds to those.
    pub polynomials: Option<(&'a mut [f32], bool)>,
    /// The cells' own moments, and the gradient of the logarithm of each axis's scale, which it adds their share to.
    pub scales: Option<(&'a [f32], &'a mut [f64; 3])>,
}

impl Passage<'_> {
    /// Adds the patch's `moments` to the `values` of the blocks from the place `first` on. A block that `is_started` keeps
    /// what it had.
    pub fn spread(&self, moments: &[f32], (first, values): (usize, &mut [f32]), is_started: &[bool]) {
        let (steps, route) = (self.steps(), self.route);
        let [cell, row, stop, block] = steps.floats();
        self.scratch.with(route.rows * row + route.stops * stop, |held| {
            let (rows, stops) = held.split_at_mut(route.rows * row);
            let (mut cold, ahead) = (route.first_uses.iter().peekable(), &mut Lookahead::default());
            for (at, one) in (0..).zip(&route.moves) {
                while let Some(&(_, next)) = cold.next_if(|next| next.0 <= at + LEAD) {
                    ahead.push(match next {
                        Cold::Block(place) => &values[(place as usize - first) * block..][..block],
                        Cold::Moments(at) | Cold::Polynomial(at) => &moments[at as usize * self.stride..][..cell],
                    });
                }
                let to = one.to as usize;
                let (from, to) = match one.step {
                    Step::CellsToRow => ((moments, self.stride), (&mut rows[to * row..], false)),
                    Step::RowsToStop => ((&*rows, row), (&mut stops[to * stop..], false)),
                    Step::StopsToBlock => {
                        ((&*stops, stop), (&mut values[(to - first) * block..], is_started[to - first]))
                    }
                    Step::BlocksToStop | Step::StopsToRow | Step::RowsToCell => unreachable!("the route is outward"),
                };
                self.make(one, (steps, Map::Spread), from, to, ahead);
            }
        });
    }

    /// Takes the nodes' `values` to the patch.
    ///
    /// The gradient of a scale is the product of the cells' moments with their polynomials under that axis's derivative.
    /// The moments go out to meet those halfway, where both have passed that axis and no other step need be repeated.
    pub fn gather(&self, values: &[f32], Arrivals { mut polynomials, mut scales }: Arrivals) {
        let (steps, route) = (self.steps(), self.route);
        let [cell, row, stop, block] = steps.floats();
        let (moments, meets) = (scales.as_ref().map_or(&[][..], |scales| scales.0), usize::from(scales.is_some()));
        let (rows, stops) = (route.rows * row, route.stops * stop);
        let sizes = [rows, stops, meets * rows, meets * stops, meets * cell.max(row).max(stop)];
        self.scratch.with(sizes.iter().sum(), |mut held| {
            let [rows, stops, rows_out, stops_out, slopes] =
                sizes.map(|size| held.split_off_mut(..size).expect("room for each part"));
            let (mut cold, ahead) = (route.first_uses.iter().peekable(), &mut Lookahead::default());
            for (at, one) in (0..).zip(&route.moves) {
                while let Some(&(_, next)) = cold.next_if(|next| next.0 <= at + LEAD) {
                    ahead.push(match (next, &polynomials) {
                        (Cold::Block(place), _) => &values[place as usize * block..][..block],
                        (Cold::Moments(at), _) => &moments[at as usize * self.stride..][..cell],
                        (Cold::Polynomial(at), Some((all, _))) => &all[at as usize * self.stride..][..cell],
                        (Cold::Polynomial(_), None) => &[],
                    });
                }
                let to = one.to as usize;
                // The step's axis, its inputs, its outputs and their stride, and the moments that have come as far.
                let (axis, from, (outputs, stride), met) = match one.step {
                    Step::CellsToRow => {
                        self.make(
                            one,
                            (steps, Map::Spread),
                            (moments, self.stride),
                            (&mut rows_out[to * row..], false),
                            ahead,
                        );
                        continue;
                    }
                    Step::RowsToStop => {
                        self.make(
                            one,
                            (steps, Map::Spread),
                            (rows_out, row),
                            (&mut stops_out[to * stop..], false),
                            ahead,
                        );
                        continue;
                    }
                    Step::BlocksToStop => (2, (values, block), (Some((&mut *stops, false)), stop), &*stops_out),
                    Step::StopsToRow => (1, (&*stops, stop), (Some((&mut *rows, false)), row), &*rows_out),
                    Step::StopsToBlock => unreachable!("the route is inward"),
                    Step::RowsToCell => {
                        let outputs = polynomials.as_mut().map(|(all, adds)| (&mut **all, *adds));
                        (0, (&*rows, row), (outputs, self.stride), moments)
                    }
                };
                if let Some((outputs, adds)) = outputs {
                    self.make(one, (steps, Map::Gather), from, (&mut outputs[to * stride..], adds), ahead);
                }
                if let Some((_, by_log_scale)) = &mut scales {
                    let slopes = &mut slopes[..[cell, row, stop][axis]];
                    self.make(one, (steps, Map::GatherByScale), from, (slopes, false), ahead);
                    let met = &met[to * stride..][..slopes.len()];
                    by_log_scale[self.axes[axis]] += f64::from(dispatch!(self.isa, simd => dot(simd, slopes, met)));
                }
            }
        });
    }

    fn steps(&self) -> &'static Steps {
        Steps::of(self.nodes.axes, self.axes, self.nodes.degree)
    }

    /// Makes one move, from arrays that are a stride apart.
    #[inline]
    fn make(
        &self,
        one: &Move,
        (steps, map): (&Steps, Map),
        (values, stride): (&[f32], usize),
        to: (&mut [f32], bool),
        ahead: &mut Lookahead,
    ) {
        let fetches = ahead.waiting().div_ceil(PACE);
        let from = [self.nodes.windows.matrices(map), Strided { values, stride }];
        steps.lines(one.step).apply(self.isa, self.route.links(one), from, to, (ahead, fetches));
    }
}
