//! The channels y ⊗ x as a grid of moments carries them.
//!
//! A vector is sixteen entries of y times one entry of x, so a point has no part in the vectors of its features that are
//! zero. The entries of y that do not fill a vector go the other way round, each times sixteen entries of x. FastMult has
//! no x, and its vectors are y itself.

use std::ops::Range;

use fearless_simd::u32x16;

use super::basis::RUN;
use crate::matrix::Rows;
use crate::relflex::local::pass::{Side, TaskRows};
use crate::simd::*;

/// One of a side's two matrices.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    X,
    Y,
}

impl Part {
    pub fn other(self) -> Self {
        if self == Self::X { Self::Y } else { Self::X }
    }

    pub fn of(self, side: Side) -> Option<Rows> {
        if self == Self::X { side.x } else { side.y }
    }

    /// A task's rows of results for this matrix. There are none if they are not wanted.
    pub fn results<'a, 'b>(self, task: &'a mut TaskRows<'b>) -> &'a mut [&'b mut [f32]] {
        if self == Self::X { &mut task.x } else { &mut task.y }
    }
}

/// Up to sixteen vectors that have the same entries of one matrix in their lanes.
#[derive(Clone)]
pub(super) struct Bundle {
    pub in_lanes: Part,
    pub lanes: Range<usize>,
    /// For each vector, the entry of the other matrix that is its factor. FastMult has one vector, whose factor is 1.
    pub factors: Range<usize>,
}

/// The vectors that are on the grid at one time.
pub(super) struct Slice {
    pub bundles: Vec<Bundle>,
}

/// How many vectors hold the channels of an x and a y that are so wide: those with y in their lanes, and those with x.
pub(in crate::relflex::local) fn vector_counts(x: Option<usize>, y: usize) -> [usize; 2] {
    x.map_or([y.div_ceil(LANES), 0], |x| [y / LANES * x, y % LANES * x.div_ceil(LANES)])
}

impl Slice {
    /// Some of the `vectors` of an x and a y that are so wide.
    pub fn new(x: Option<usize>, y: usize, vectors: Range<usize>) -> Self {
        let ([with_y, _], whole) = (vector_counts(x, y), y / LANES * LANES);
        let mut bundles = Vec::<Bundle>::new();
        for vector in vectors {
            let (in_lanes, width, first, factor) = match (x, vector.checked_sub(with_y)) {
                (None, _) => (Part::Y, y, vector * LANES, 0),
                (Some(x), None) => (Part::Y, y, vector / x * LANES, vector % x),
                (Some(x), Some(at)) => (Part::X, x, at / (y - whole) * LANES, whole + at % (y - whole)),
            };
            match bundles.last_mut() {
                Some(last) if (last.in_lanes, last.lanes.start) == (in_lanes, first) && last.factors.len() < LANES => {
                    last.factors.end += 1;
                }
                _ => bundles.push(Bundle {
                    in_lanes,
                    lanes: first..width.min(first + LANES),
                    factors: factor..factor + 1,
                }),
            }
        }
        Self { bundles }
    }

    pub fn len(&self) -> usize {
        self.bundles.iter().map(|bundle| bundle.factors.len()).sum()
    }

    /// The entries of a matrix from the first that the slice uses to the last.
    fn span(&self, part: Part) -> Range<usize> {
        let used = self.bundles.iter().map(|one| if one.in_lanes == part { &one.lanes } else { &one.factors });
        used.cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// Asks for what the slice reads of the given rows of a side.
    pub fn look_ahead(&self, side: Side, rows: &[u32], ahead: &mut Lookahead) {
        for part in [Part::X, Part::Y] {
            let (Some(matrix), span) = (part.of(side), self.span(part)) else { continue };
            rows.iter().for_each(|&row| ahead.push(&matrix.row(row)[span.clone()]));
        }
    }

    /// Asks for what the slice writes of some of a task's `rows`.
    pub fn look_ahead_of_results(&self, task: &mut TaskRows, rows: Range<usize>, ahead: &mut Lookahead) {
        for part in [Part::X, Part::Y] {
            let (results, span) = (part.results(task).get(rows.clone()).unwrap_or_default(), self.span(part));
            results.iter().for_each(|row| ahead.push(&row[span.clone()]));
        }
    }
}

/// A vector for each point of a run.
pub(super) type RunVectors = [[f32; LANES]; RUN];

/// Copies of what one bundle needs of a run of points.
pub(super) struct Staged<'a> {
    pub lanes: &'a mut RunVectors,
    pub factors: &'a mut RunVectors,
    /// For each vector of the bundle, a bit for each point whose factor is not zero.
    pub present: [u64; LANES],
}

impl Staged<'_> {
    /// Copies the given rows of a side. Lanes that the side lacks are left as they were, and factors that it lacks are 1.
    pub fn load(&mut self, isa: InstructionSet, bundle: &Bundle, side: Side, rows: &[u32]) {
        dispatch!(isa, simd => {
            if let Some(matrix) = bundle.in_lanes.of(side) {
                for (&row, to) in rows.iter().zip(&mut *self.lanes) {
                    *to = load_padded(simd, &matrix.padded_row(row)[bundle.lanes.start..]).to_array();
                }
            }
            let mut nonzero = [0; RUN];
            for ((&row, to), nonzero) in rows.iter().zip(&mut *self.factors).zip(&mut nonzero) {
                // The lanes past the last factor are not used, so they may run on into the next row.
                let factors = match bundle.in_lanes.other().of(side) {
                    Some(matrix) => load_padded(simd, &matrix.values[row as usize * matrix.stride + bundle.factors.start..]),
                    None => splat(simd, 1.0),
                };
                (*to, *nonzero) = (factors.to_array(), !factors.simd_eq(0.0).to_bitmask() as u32);
            }
            for (vector, present) in self.present.iter_mut().enumerate().take(bundle.factors.len()) {
                *present = 0;
                for (at, &nonzero) in nonzero.as_chunks::<LANES>().0.iter().enumerate() {
                    let has_bit = (u32x16::load_array(simd, nonzero) & (1 << vector)).simd_gt(0);
                    *present |= has_bit.to_bitmask() << (at * LANES);
                }
            }
        });
    }
}
