//! Linear maps along one axis: between the expansions of a cell and its parent, and between polynomials and nodes.

use std::f64::consts::PI;
use std::sync::LazyLock;

use ndarray::Array2;

use super::basis::{Line, POWERS};
use crate::simd::*;

/// The nodes along one side of a block. Smaller blocks waste fewer nodes around a window; four still fill a tile of sums.
pub(super) const EDGE: usize = 4;

/// For the lower and the upper half of a cell, a map as `[degree of the input, degree of the output]`.
type Halves = [Vec<f32>; 2];

/// The maps of moments from the halves of a cell to the whole.
pub(super) static TO_PARENT: LazyLock<Halves> =
    LazyLock::new(|| halves().map(|half| half.t().iter().copied().collect()));

/// The maps of a polynomial from a cell to its halves.
pub(super) static TO_CHILD: LazyLock<Halves> = LazyLock::new(|| halves().map(|half| half.iter().copied().collect()));

/// For each half of a cell, the cell's polynomials as sums of the half's.
fn halves() -> [Array2<f32>; 2] {
    let (samples, fit) = chebyshev_fit(POWERS);
    [-1.0, 1.0].map(|side: f64| {
        let value = |(degree, at): (usize, usize)| (degree as f64 * ((samples[at] + side) / 2.0).acos()).cos();
        let sums = Array2::from_shape_fn((POWERS, POWERS), value).dot(&fit.t());
        // The lower triangle is all there is, and rounding must not fill the rest.
        sums.mapv(|factor| if factor.abs() < 1e-12 { 0.0 } else { factor as f32 })
    })
}

/// So many Chebyshev points, and the matrix that takes a function's values there to its coefficients.
pub(super) fn chebyshev_fit(count: usize) -> (Vec<f64>, Array2<f64>) {
    let angle = |at: usize| PI * (at as f64 + 0.5) / count as f64;
    let entry = |(degree, at): (usize, usize)| {
        (degree as f64 * angle(at)).cos() * if degree == 0 { 1.0 } else { 2.0 } / count as f64
    };
    ((0..count).map(|at| angle(at).cos()).collect(), Array2::from_shape_fn((count, count), entry))
}

/// One input of a [`Translation`], and its map to the output as `[input, output]`.
#[derive(Clone, Copy)]
pub(super) struct Link<'a> {
    pub factors: &'a [f32],
    pub rows: &'a [f32],
}

/// What the rows of an input or an output are, along the axis of a [`Translation`]. They are `stride` floats apart.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    /// The terms up to a total degree.
    Terms { degree: usize, stride: usize },
    /// So many nodes for each line, as `[line, node]`.
    Nodes { edge: usize, stride: usize },
}

/// How some inputs add up to one output. Each line of terms is mapped on its own.
#[derive(Clone, Copy)]
pub(super) struct Translation<'a> {
    pub isa: InstructionSet,
    /// The lines that the output has.
    pub lines: &'a [Line],
    /// Where each run of floats starts, in a row of terms and in a row of nodes.
    pub columns: &'a [[usize; 2]],
    /// The floats of one run.
    pub width: usize,
    pub from: Rows,
    pub to: Rows,
    /// Whether the output keeps what it had.
    pub adds: bool,
}

impl Rows {
    /// Lists where the rows of the line `at` a place start, and returns how many there are.
    #[inline(always)]
    fn starts(self, at: usize, line: &Line, starts: &mut [usize; POWERS]) -> usize {
        let (mut count, starts) = (0, starts.iter_mut());
        match self {
            Self::Terms { degree, stride } => {
                for (start, &term) in starts.zip(&line.terms).take((degree + 1).saturating_sub(line.across)) {
                    (*start, count) = (usize::from(term) * stride, count + 1);
                }
            }
            Self::Nodes { edge, stride } => {
                for start in starts.take(edge) {
                    (*start, count) = ((at * edge + count) * stride, count + 1);
                }
            }
        }
        count
    }

    fn are_nodes(self) -> bool {
        matches!(self, Self::Nodes { .. })
    }
}

impl Translation<'_> {
    /// Sums the `links` into `to`, and fetches what lies `ahead` as it goes.
    pub fn run(self, links: &[Link], to: &mut [f32], ahead: &mut Lookahead) {
        let share = ahead.waiting().div_ceil(self.lines.len() * self.columns.len());
        let (mut inputs, mut outputs) = ([0; POWERS], [0; POWERS]);
        dispatch!(self.isa, simd => for (at, line) in self.lines.iter().enumerate() {
            let counts = [self.from.starts(at, line, &mut inputs), self.to.starts(at, line, &mut outputs)];
            for starts in self.columns {
                ahead.fetch(share);
                let (from, to) = (starts[usize::from(self.from.are_nodes())], &mut to[starts[usize::from(self.to.are_nodes())]..]);
                self.along_line(simd, (links, from), [&inputs[..counts[0]], &outputs[..counts[1]]], to);
            }
        });
        ahead.clear();
    }

    #[inline(always)]
    fn along_line<S: Simd>(self, simd: S, links: (&[Link], usize), [inputs, outputs]: [&[usize]; 2], to: &mut [f32]) {
        let (vectors, mut column) = (self.width / LANES, 0);
        while column < vectors {
            let (width, mut row) = (if is_wide(simd) { share(vectors - column, 6) } else { 1 }, 0);
            while row < outputs.len() {
                let height = share(outputs.len() - row, if is_roomy::<S>() { EDGE } else { 2 });
                macro_rules! run {
                    ($($n:literal if $possible:expr => [$($m:literal)*];)*) => {
                        match (width, height) {
                            $($(($n, $m) if const { $possible } => {
                                self.tile::<S, $m, $n>(simd, links, [inputs, outputs], [row, column * LANES], to)
                            })*)*
                            _ => unreachable!(),
                        }
                    };
                }
                run! {
                    1 if true => [1 2];
                    1 if is_roomy::<S>() => [3 4];
                    2 if registers::<S>() == 1 => [1 2 3 4];
                    3 if registers::<S>() == 1 => [1 2 3 4];
                    4 if registers::<S>() == 1 => [1 2 3 4];
                    5 if registers::<S>() == 1 => [1 2 3 4];
                    6 if registers::<S>() == 1 => [1 2 3 4];
                }
                row += height;
            }
            column += width;
        }
    }

    /// Sums M of a line's outputs, from `row` on, in N vectors, from the float `column` on.
    #[inline(always)]
    fn tile<S: Simd, const M: usize, const N: usize>(
        self,
        simd: S,
        (links, from): (&[Link], usize),
        [inputs, outputs]: [&[usize]; 2],
        [row, column]: [usize; 2],
        to: &mut [f32],
    ) {
        let stride = if self.to.are_nodes() { EDGE } else { POWERS };
        let mut sums = [[splat(simd, 0.0); N]; M];
        for link in links {
            let (rows, mut first) = (&link.rows[from + column..], row);
            for &start in inputs {
                let (from, factors) = (rows[start..][..N * LANES].as_chunks().0, &link.factors[first..][..M]);
                first = first.wrapping_add(stride);
                let mut entries = [splat(simd, 0.0); M];
                for m in 0..M {
                    entries[m] = splat(simd, factors[m]);
                }
                for n in 0..N {
                    let values = Vector::load_array(simd, from[n]);
                    for m in 0..M {
                        sums[m][n] = values.mul_add(entries[m], sums[m][n]);
                    }
                }
            }
        }
        for m in 0..M {
            let to = to[outputs[row + m] + column..][..N * LANES].as_chunks_mut::<LANES>().0;
            for n in 0..N {
                let sum = if self.adds { sums[m][n] + Vector::load_array(simd, to[n]) } else { sums[m][n] };
                to[n] = sum.to_array();
            }
        }
    }
}
