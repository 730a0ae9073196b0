//! A few rows, from all over the cloud, against every source. Error bounds cannot know when values cancel to an
//! output far smaller than themselves; a sample can.

use std::sync::OnceLock;

use ndarray::{ArrayView2, s};

use crate::matrix::{Matrix, Rows};
use crate::relflex::EPSILON;
use crate::relflex::local::head::Head;
use crate::relflex::local::pass::{Pass, Results, Side};
use crate::simd::LANES;
use crate::tree::{Tree, Trees};

/// An output under this share of the values' size counts as that size.
pub(super) const LEAST_OUTPUT: f32 = 1e-3;

/// The rows of the first sample.
const FIRST_ROWS: usize = LANES;

/// The error, in tolerances, under which the first sample accepts a sum.
const FIRST_ACCEPTS: f32 = 0.4;

/// The error, in tolerances, over which the first sample rejects a sum.
const FIRST_REJECTS: f32 = 2.0;

/// The rows of the second sample, which decides where the first does not.
const SECOND_ROWS: usize = 8 * LANES;

/// The error, in tolerances, over which the second sample rejects a sum.
const SECOND_REJECTS: f32 = 0.75;

/// The samples of one pass.
pub(super) struct Samples<'a> {
    head: &'a Head<'a>,
    trees: Trees<'a>,
    pass: &'a Pass<'a>,
    first: Sample,
    second: OnceLock<Sample>,
}

impl<'a> Samples<'a> {
    pub fn new(head: &'a Head, trees: Trees<'a>, pass: &'a Pass) -> Self {
        Self { head, trees, pass, first: Sample::spread(head, trees, pass, FIRST_ROWS), second: OnceLock::new() }
    }

    /// Whether `out` is too far from the exact sums.
    pub fn reject(&self, out: ArrayView2<f32>) -> bool {
        let error = |sample: &Sample| sample.error(out, self.trees.targets) / self.head.op.tol as f32;
        let second = || self.second.get_or_init(|| Sample::spread(self.head, self.trees, self.pass, SECOND_ROWS));
        let first = error(&self.first);
        first > FIRST_REJECTS || first > FIRST_ACCEPTS && error(second()) > SECOND_REJECTS
    }
}

/// Some rows' exact outputs.
pub(super) struct Sample {
    rows: Vec<u32>,
    /// The rows' exact outputs, one after another.
    exact: Vec<f64>,
    /// The number of channels that are compared.
    values: usize,
    /// Whether a row is divided by the sum that follows its values.
    divides: bool,
    /// The size below which an output's error no longer has to shrink with it.
    least: f32,
}

impl Sample {
    /// A sample of up to `count` rows from all over the targets.
    fn spread(head: &Head, trees: Trees, pass: &Pass, count: usize) -> Self {
        let (all, count) = (trees.targets.len(), count.min(trees.targets.len()));
        Self::new(head, trees, pass, (0..count).map(|at| (2 * at + 1) * all / (2 * count)))
    }

    /// A sample of the targets at `places`.
    pub fn new(head: &Head, trees: Trees, pass: &Pass, places: impl Iterator<Item = usize> + Clone) -> Self {
        let (Tree { points, rows, .. }, sources, y) = (trees.targets.subset(places), trees.sources, pass.source_y());
        let count = rows.len();
        let x = pass.targets.x.map(|x| {
            let mut copy = Matrix::zeros(count, x.width, x.stride);
            copy.values.chunks_mut(x.stride).zip(&rows).for_each(|(to, &row)| to.copy_from_slice(x.padded_row(row)));
            copy
        });
        // FastMult's channels do not interact, so its first few stand for all.
        let (divides, targets) = (x.is_some(), Side { x: x.as_ref().map(Matrix::rows), y: None });
        let y = Rows { width: if divides { y.width } else { y.width.min(LANES) }, ..y };
        let pass = Pass { targets, sources: Side { y: Some(y), ..pass.sources }, ..*pass };
        let mut sums = Matrix::zeros(count, y.width, y.width);
        let (renumbered, everywhere) = (Tree::new(points, (0..count as u32).collect()), head.profile.radius_below(0.0));
        let mut results = Results { y: Some(sums.view_mut()), ..Results::default() };
        head.pairs(everywhere).run(Trees { targets: &renumbered, sources }, &pass, &mut results);

        let values = y.width - usize::from(divides);
        let inputs: Vec<_> = subsample(&sources.rows).flat_map(|row| &y.row(row)[..values]).copied().collect();
        let least = if divides { LEAST_OUTPUT * root_mean_square(&inputs) } else { 0.0 };
        let sample = Self { rows, exact: Vec::new(), values, divides, least };
        Self { exact: sums.values.chunks(y.width).flat_map(|sums| sample.output(sums)).collect(), ..sample }
    }

    fn output(&self, sums: &[f32]) -> Vec<f64> {
        let divisor = if self.divides { f64::from(sums[self.values]) + EPSILON } else { 1.0 };
        sums[..self.values].iter().map(|&sum| f64::from(sum) / divisor).collect()
    }

    /// The relative error of `out`.
    fn error(&self, out: ArrayView2<f32>, targets: &Tree) -> f32 {
        self.distance(out, std::iter::repeat(1.0)) / root_mean_square(&self.exact).max(self.usual_size(out, targets))
    }

    /// The error of `out`, with a factor on that of each row, beside the size of all the `targets`' outputs.
    pub fn error_beside_all(&self, out: ArrayView2<f32>, targets: &Tree, factors: impl Iterator<Item = f32>) -> f32 {
        self.distance(out, factors) / self.usual_size(out, targets)
    }

    /// The root mean square of the errors times their rows' `factors`, without the entries that a NaN has spoilt.
    fn distance(&self, out: ArrayView2<f32>, factors: impl Iterator<Item = f32>) -> f32 {
        let mut errors = Vec::new();
        for ((&row, exact), factor) in self.rows.iter().zip(self.exact.chunks(self.values)).zip(factors) {
            errors.extend(
                self.output_of(out, row).iter().zip(exact).map(|(got, exact)| (got - exact) * f64::from(factor)),
            );
        }
        root_mean_square(&errors)
    }

    fn usual_size(&self, out: ArrayView2<f32>, targets: &Tree) -> f32 {
        let all: Vec<_> = subsample(&targets.rows).flat_map(|row| self.output_of(out, row)).collect();
        root_mean_square(&all).max(self.least)
    }

    fn output_of(&self, out: ArrayView2<f32>, row: u32) -> Vec<f64> {
        self.output(out.slice(s![row as usize, ..]).to_slice().expect("contiguous rows"))
    }
}

/// A few hundred rows from all over a cloud.
pub(super) fn subsample<T: Copy>(rows: &[T]) -> impl Iterator<Item = T> {
    rows.iter().copied().step_by(rows.len().div_ceil(256))
}

/// The root mean square of the values that are finite, or 0 if none is.
pub(super) fn root_mean_square<T: Copy + Into<f64>>(values: &[T]) -> f32 {
    let finite = values.iter().map(|&value| value.into()).filter(|value| value.is_finite());
    let (sum, count) = finite.fold((0.0, 0.0), |(sum, count), value| (sum + value * value, count + 1.0));
    (sum / f64::max(count, 1.0)).sqrt() as f32
}
