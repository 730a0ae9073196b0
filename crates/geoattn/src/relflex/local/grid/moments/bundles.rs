//! The channels y ⊗ x as a grid of moments carries them.
//!
//! A vector is sixteen entries of y times one entry of x, so a point has no part in the vectors of its features that are
//! zero. The entries of y that do not fill a vector go the other way round, each times sixteen entries of x. FastMult has
//! no x, and so no bundles: its vectors are y itself.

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
    /// For each vector, the entry of the other matrix that is its factor.
    pub factors: Range<usize>,
}

/// The vectors that are on the grid at one time.
pub(super) struct Slice {
    pub bundles: Vec<Bundle>,
    vectors: usize,
    /// The entries of x and of y from the first that it uses to the last.
    spans: [Range<usize>; 2],
}

/// How many vectors hold the channels of an x and a y that are so wide: those with y in their lanes, and those with x.
pub(in crate::relflex::local) fn vector_counts(x: Option<usize>, y: usize) -> [usize; 2] {
    x.map_or([y.div_ceil(LANES), 0], |x| [y / LANES * x, y % LANES * x.div_ceil(LANES)])
}

/// Cuts so many `vectors` into slices of at most `most`. They are a power of two long, so that they cut few bundles, but the
/// last may be a quarter longer.
pub(super) fn slices(vectors: usize, most: usize) -> Vec<Range<usize>> {
    let longest = |length: usize| length + length / 4;
    let length = [LANES, 8, 4, 2].into_iter().find(|&length| longest(length).min(vectors) <= most).unwrap_or(1);
    let count = 1 + vectors.saturating_sub(longest(length)).div_ceil(length);
    (1..=count).map(|nth| (nth - 1) * length..if nth < count { nth * length } else { vectors }).collect()
}

impl Slice {
    /// Some of the `vectors` of an x and a y that are so wide.
    pub fn new(x: Option<usize>, y: usize, vectors: Range<usize>) -> Self {
        let ([with_y, _], whole) = (vector_counts(x, y), y / LANES * LANES);
        let (mut bundles, count) = (Vec::<Bundle>::new(), vectors.len());
        let Some(x) = x else {
            return Self { bundles, vectors: count, spans: [0..0, vectors.start * LANES..y.min(vectors.end * LANES)] };
        };
        for vector in vectors {
            let (in_lanes, width, first, factor) = match vector.checked_sub(with_y) {
                None => (Part::Y, y, vector / x * LANES, vector % x),
                Some(at) => (Part::X, x, at / (y - whole) * LANES, whole + at % (y - whole)),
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
        let span = |part: Part| {
            let used = bundles.iter().map(|one| if one.in_lanes == part { &one.lanes } else { &one.factors });
            used.cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
        };
        Self { spans: [Part::X, Part::Y].map(span), bundles, vectors: count }
    }

    pub fn len(&self) -> usize {
        self.vectors
    }

    /// The entries of a matrix from the first that the slice uses to the last.
    pub fn span(&self, part: Part) -> Range<usize> {
        self.spans[part as usize].clone()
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
    /// The lane of the `factors` that belongs to the bundle's first vector.
    pub first_factor: usize,
    /// For each vector of the bundle, a bit for each point whose factor is not zero.
    pub present: [u64; LANES],
}

impl Staged<'_> {
    /// Copies the given rows of a side. What the side lacks is left as it was.
    pub fn load(&mut self, isa: InstructionSet, bundle: &Bundle, side: Side, rows: &[u32]) {
        // The lanes end with the last factor if they can, and so touch no cache line that the row does not need.
        let start = bundle.factors.end.saturating_sub(LANES);
        self.first_factor = bundle.factors.start - start;
        dispatch!(isa, simd => {
            if let Some(matrix) = bundle.in_lanes.of(side) {
                for (&row, to) in rows.iter().zip(&mut *self.lanes) {
                    *to = load_padded(simd, &matrix.padded_row(row)[bundle.lanes.start..]).to_array();
                }
            }
            let (Some(matrix), mut nonzero) = (bundle.in_lanes.other().of(side), [0; RUN]) else { return };
            for ((&row, to), nonzero) in rows.iter().zip(&mut *self.factors).zip(&mut nonzero) {
                // Lanes past the last factor are not used, so they may run on into the next row.
                let factors = load_padded(simd, &matrix.values[row as usize * matrix.stride + start..]);
                (*to, *nonzero) = (factors.to_array(), !factors.simd_eq(0.0).to_bitmask() as u32);
            }
            for (vector, present) in self.present.iter_mut().enumerate().take(bundle.factors.len()) {
                *present = 0;
                for (at, &nonzero) in nonzero.as_chunks::<LANES>().0.iter().enumerate() {
                    let has_bit = (u32x16::load_array(simd, nonzero) & (1 << (self.first_factor + vector))).simd_gt(0);
                    *present |= has_bit.to_bitmask() << (at * LANES);
                }
            }
        });
    }
}
