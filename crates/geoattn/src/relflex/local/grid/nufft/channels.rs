//! The channels that a grid of splines carries: y ⊗ x with x in the lanes, or y alone in FastMult.

use std::ops::Range;

use fearless_simd::f32x4;

use crate::relflex::local::pass::{Pass, Side, TaskRows};
use crate::simd::*;

/// How many vectors hold all channels of a pass.
pub(super) fn vectors(pass: &Pass) -> usize {
    let y = pass.source_y().width;
    pass.sources.x.map_or(y.div_ceil(LANES), |x| y * x.stride / LANES)
}

/// The vectors that are on the grid at one time.
pub(super) struct Slice {
    isa: InstructionSet,
    /// For each vector, its entry of y and its first entry of x. In FastMult, its first entry of y.
    vectors: Vec<(usize, usize)>,
    /// The entries of y that the vectors cover.
    pub y: Range<usize>,
}

impl Slice {
    pub fn new(isa: InstructionSet, pass: &Pass, vectors: Range<usize>) -> Self {
        let place = |vector: usize| match pass.sources.x {
            Some(x) => (vector * LANES / x.stride, vector * LANES % x.stride),
            None => (vector * LANES, 0),
        };
        let end = place(vectors.end - 1).0 + if pass.sources.x.is_some() { 1 } else { LANES };
        let y = place(vectors.start).0..end.min(pass.source_y().width);
        Self { isa, vectors: vectors.map(place).collect(), y }
    }

    pub fn len(&self) -> usize {
        self.vectors.len()
    }

    /// The floats at one node.
    pub fn width(&self) -> usize {
        self.len() * LANES
    }

    /// Asks for what [`Self::fill`] and [`Self::contract`] read of the given rows of a side.
    pub fn look_ahead(&self, side: Side, rows: &[u32], ahead: &mut Lookahead) {
        let Some(x) = side.x else {
            return side.y.iter().for_each(|y| rows.iter().for_each(|&row| ahead.push(&y.row(row)[self.y.clone()])));
        };
        // Sorted rows mostly follow each other.
        for run in rows.chunk_by(|&row, &next| row + 1 == next) {
            for matrix in [x].iter().chain(&side.y) {
                ahead.push(&matrix.values[run[0] as usize * matrix.stride..][..run.len() * matrix.stride]);
            }
        }
    }

    /// Asks for all that [`Self::contract`] reads and writes of the given rows, which start at `first` in the task.
    pub fn look_ahead_of_results(
        &self,
        side: Side,
        rows: &[u32],
        task: &TaskRows,
        first: usize,
        ahead: &mut Lookahead,
    ) {
        self.look_ahead(side, rows, ahead);
        task.x.iter().skip(first).take(rows.len()).for_each(|x| ahead.push(x));
        task.y.iter().skip(first).take(rows.len()).for_each(|y| ahead.push(&y[self.y.clone()]));
    }

    /// Where a side's channels are whole vectors of its own y: those of its first row, and the rows' stride.
    pub fn in_place<'a>(&self, side: Side<'a>) -> Option<(&'a [f32], usize)> {
        let y = side.y.filter(|_| side.x.is_none() && self.y.len() == self.width())?;
        Some((&y.values[self.y.start..], y.stride))
    }

    /// Writes the channels of the given rows of a side, one after another.
    pub fn fill(&self, side: Side, rows: &[u32], to: &mut [f32]) {
        let ys = side.y.expect("only a side with y is spread");
        dispatch!(self.isa, simd => {
            for (&row, to) in rows.iter().zip(to.chunks_exact_mut(self.width())) {
                let (y, vectors) = (ys.row(row), self.vectors.iter().zip(to.chunks_exact_mut(LANES)));
                if let Some(xs) = side.x.filter(|xs| xs.stride == LANES) {
                    let x = load(simd, xs.padded_row(row));
                    for (&y, to) in y[self.y.clone()].iter().zip(to.as_chunks_mut::<LANES>().0) {
                        *to = (x * y).to_array();
                    }
                } else if let Some(xs) = side.x {
                    let x = xs.padded_row(row);
                    for (&(at_y, at_x), to) in vectors {
                        store(load(simd, &x[at_x..]) * y[at_y], to);
                    }
                } else {
                    for (&(at_y, _), to) in vectors {
                        store(load_padded(simd, &y[at_y..]), to);
                    }
                }
            }
        });
    }

    /// Adds to one axis of each of `positions` the product of its `channels` with the field's `slopes`, times a `gain`.
    pub fn add_slopes(&self, channels: &[f32], slopes: &[f32], gain: f32, positions: &mut [&mut [f32]], axis: usize) {
        let rows = channels.chunks_exact(self.width()).zip(slopes.chunks_exact(self.width()));
        dispatch!(self.isa, simd => for (position, (channels, slopes)) in positions.iter_mut().zip(rows) {
            position[axis] += dot(simd, channels, slopes) * gain;
        });
    }

    /// Contracts the field at the given rows, which start at `first` in the task, into their x and y results.
    pub fn contract(&self, targets: Side, rows: &[u32], field: &[f32], task: &mut TaskRows, first: usize) {
        dispatch!(self.isa, simd => {
            for ((at, &row), field) in (first..).zip(rows).zip(field.chunks_exact(self.width())) {
                let vectors = self.vectors.iter().zip(field.chunks_exact(LANES));
                match (task.y.get_mut(at), targets.x) {
                    (Some(to), Some(xs)) if xs.stride == LANES => {
                        let x = load(simd, xs.padded_row(row));
                        let (fours, rest) = to[self.y.clone()].as_chunks_mut::<4>();
                        let mut products = field.chunks_exact(LANES);
                        for (to, field) in fours.iter_mut().zip(field.chunks_exact(4 * LANES)) {
                            let [a, b] = [x * load(simd, field), x * load(simd, &field[LANES..])];
                            let [c, d] = [x * load(simd, &field[2 * LANES..]), x * load(simd, &field[3 * LANES..])];
                            *to = (f32x4::load_array(simd, *to) + sums_of_four([a, b, c, d])).to_array();
                        }
                        for to in rest.iter_mut().rev() {
                            *to += (x * load(simd, products.next_back().expect("a vector for each entry"))).reduce_sum();
                        }
                    }
                    (Some(to), Some(xs)) => {
                        // The vectors of one entry of y share their sum across the lanes.
                        let (x, mut sum) = (xs.padded_row(row), splat(simd, 0.0));
                        for (at, (&(at_y, at_x), field)) in vectors.clone().enumerate() {
                            sum = load(simd, field).mul_add(load(simd, &x[at_x..]), sum);
                            if at_x + LANES == x.len() || at + 1 == self.vectors.len() {
                                to[at_y] += std::mem::replace(&mut sum, splat(simd, 0.0)).reduce_sum();
                            }
                        }
                    }
                    (Some(to), None) => {
                        for (&(at_y, _), field) in vectors.clone() {
                            add_to(load(simd, field), &mut to[at_y..]);
                        }
                    }
                    (None, _) => {}
                }
                if let Some((to, ys)) = task.x.get_mut(at).zip(targets.y) {
                    let y = ys.row(row);
                    for (&(at_y, at_x), field) in vectors {
                        add_to(load(simd, field) * y[at_y], &mut to[at_x..]);
                    }
                }
            }
        });
    }
}

/// Cuts so many `vectors` into even slices of at most `most`, in whole `unit`s.
pub(super) fn slices(vectors: usize, most: usize, unit: usize) -> Vec<Range<usize>> {
    let units = vectors.div_ceil(unit);
    let count = units.div_ceil(most / unit);
    let border = |slice: usize| vectors.min((slice * units).div_ceil(count) * unit);
    (0..count).map(|slice| border(slice)..border(slice + 1)).collect()
}
