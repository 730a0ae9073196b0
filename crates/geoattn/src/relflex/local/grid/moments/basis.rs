//! Products of Chebyshev polynomials, one for each axis, up to a total degree.
//!
//! The terms are listed by total degree, so those of a lower degree are the first of a higher one's.

use std::sync::OnceLock;

use crate::simd::*;

/// The highest total degree. The planner goes up to 8, and gradients of the geometry take more.
pub(super) const HIGHEST_DEGREE: usize = 12;

/// The most polynomials along one axis.
pub(super) const POWERS: usize = HIGHEST_DEGREE + 1;

/// The points whose polynomials are evaluated together.
pub(super) const RUN: usize = 4 * LANES;

/// The terms over one, two or three axes.
pub(super) struct Basis {
    axes: usize,
    /// Each term's degree along each axis.
    terms: Vec<[u8; 3]>,
    /// For each set of axes, as bits, the lines along each axis among the terms that have degree 0 along that set.
    lines: [[Vec<Line>; 3]; 8],
}

/// The terms that differ only in their degree along one axis.
pub(super) struct Line {
    /// The total degree along the other axes.
    across: usize,
    /// The terms' places, from degree 0 up.
    terms: Vec<u16>,
}

impl Line {
    /// The places of its terms that are within a total degree.
    pub fn terms(&self, degree: usize) -> impl Iterator<Item = usize> {
        self.terms.iter().take((degree + 1).saturating_sub(self.across)).map(|&term| term.into())
    }
}

/// The number of terms up to a total degree.
pub(in crate::relflex::local) fn term_count(axes: usize, degree: usize) -> usize {
    (1..=axes).fold(1, |count, axis| count * (degree + axis) / axis)
}

impl Basis {
    pub fn of(axes: usize) -> &'static Self {
        static BASES: [OnceLock<Basis>; 3] = [const { OnceLock::new() }; 3];
        BASES[axes - 1].get_or_init(|| Self::new(axes))
    }

    fn new(axes: usize) -> Self {
        let digits = |index: usize| [1, POWERS, POWERS * POWERS].map(|unit| (index / unit % POWERS) as u8);
        let mut terms: Vec<_> = (0..POWERS.pow(axes as u32)).map(digits).filter(|term| total(term) < POWERS).collect();
        terms.sort_by_key(total);
        let without = |gone: usize| {
            let left = terms.iter().filter(|term| (0..3).all(|axis| gone >> axis & 1 == 0 || term[axis] == 0));
            let left: Vec<_> = left.copied().collect();
            [0, 1, 2].map(|axis| lines(&left, axis))
        };
        Self { axes, lines: std::array::from_fn(without), terms }
    }

    pub fn count(&self, degree: usize) -> usize {
        term_count(self.axes, degree)
    }

    /// The lines along an axis that have a term within a total degree.
    pub fn lines(&self, axis: usize, degree: usize) -> &[Line] {
        self.lines_at_step([axis; 3], 0, degree)
    }

    /// [`Self::lines`] along one of the `axes`, when the steps along those before it have each left one term for each line.
    pub fn lines_at_step(&self, axes: [usize; 3], step: usize, degree: usize) -> &[Line] {
        let lines = &self.lines[axes[..step].iter().map(|axis| 1 << axis).sum::<usize>()][axes[step]];
        &lines[..lines.partition_point(|line| line.across <= degree)]
    }

    /// Fills `[term, RUN]` with the terms' values at `count` points, whose offsets run from −1 to 1 and are padded to
    /// whole vectors. With `derivative`, they are differentiated along that axis.
    pub fn evaluate(
        &self,
        isa: InstructionSet,
        degree: usize,
        (offsets, count): ([&[f32]; 3], usize),
        derivative: Option<usize>,
        to: &mut [[f32; RUN]],
    ) {
        let terms = &self.terms[..self.count(degree)];
        dispatch!(isa, simd => {
            let mut along = [[splat(simd, 1.0); LANES]; 3];
            for first in (0..count).step_by(LANES) {
                for (axis, along) in along.iter_mut().enumerate().take(self.axes) {
                    chebyshev(load(simd, &offsets[axis][first..]), derivative == Some(axis), &mut along[..=degree]);
                }
                for (term, row) in terms.iter().zip(&mut *to) {
                    let [x, y, z] = [term[0] as usize % LANES, term[1] as usize % LANES, term[2] as usize % LANES];
                    store(along[0][x] * along[1][y] * along[2][z], &mut row[first..]);
                }
            }
        });
    }
}

fn total(term: &[u8; 3]) -> usize {
    term.iter().map(|&degree| usize::from(degree)).sum()
}

fn lines(terms: &[[u8; 3]], axis: usize) -> Vec<Line> {
    let line = |first: &[u8; 3]| {
        let is_on_line = |at: &usize| (0..3).all(|other| other == axis || terms[*at][other] == first[other]);
        Line { across: total(first), terms: (0..terms.len()).filter(is_on_line).map(|at| at as u16).collect() }
    };
    terms.iter().filter(|term| term[axis] == 0).map(line).collect()
}

/// Fills `to` with T₀, T₁, … at `x`, or with their derivatives: Tₙ′ = n Uₙ₋₁, and U has the same recurrence.
#[inline(always)]
fn chebyshev<S: Simd>(x: Vector<S>, derivative: bool, to: &mut [Vector<S>]) {
    let (mut last, mut next) =
        if derivative { (splat(x.simd, -1.0), splat(x.simd, 0.0)) } else { (x, splat(x.simd, 1.0)) };
    for (degree, to) in to.iter_mut().enumerate() {
        *to = if derivative { next * degree as f32 } else { next };
        (last, next) = (next, (x + x).mul_sub(next, last));
    }
}
