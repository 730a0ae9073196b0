//! What the guard measures of a pass's inputs, once for all attempts.

use ndarray::ArrayViewMut2;
use rayon::prelude::*;

use super::masses::Masses;
use super::sample::{root_mean_square, subsample};
use crate::matrix::Rows;
use crate::relflex::local::pass::Pass;
use crate::simd::*;
use crate::statistics::median;
use crate::tree::{Tree, Trees};

/// A value is an outlier if its norm is over so many times the median. Errors in the weights of the others average out as
/// those values themselves do.
const OUTLIER: f32 = 8.0;

pub(super) struct InputNorms<'a> {
    /// The keys' x or, in FastMult, the norms of u.
    pub masses: Masses<'a>,
    pub outliers: Option<Outliers<'a>>,
    /// The norm of each target's x, or 1 without it, in the order of the tree.
    pub target_norms: Vec<f32>,
    /// Whether a value is not finite.
    pub has_non_finite: bool,
}

/// The keys whose values are far larger than most, in attention.
pub(super) struct Outliers<'a> {
    /// The outliers' x, times their values' norm. All other keys have no mass.
    pub masses: Masses<'a>,
    /// The norm of a usual value. A mean would let one huge value excuse errors in all the outputs that it barely touches.
    pub value_size: f32,
}

impl<'a> InputNorms<'a> {
    pub fn new(isa: InstructionSet, Trees { targets, sources }: Trees<'a>, pass: &Pass<'a>) -> Self {
        let (x, y) = (pass.sources.x, pass.source_y());
        let values = Rows { width: y.width - usize::from(x.is_some()), ..y };
        let mut value_norms = norms(isa, values, sources, Norm::Absolute);
        let has_non_finite = value_norms.iter().any(|norm| !norm.is_finite());
        if has_non_finite {
            // The channels of the values do not interact, so the others keep their guard.
            value_norms = norms(isa, values, sources, Norm::Finite);
        }
        let (masses, outliers) = match x {
            Some(x) => (Masses::new(isa, sources, Some(x), None), Outliers::find(isa, sources, x, value_norms)),
            None => (Masses::new(isa, sources, None, Some(value_norms)), None),
        };
        let target_norms = pass.targets.x.map(|x| norms(isa, x, targets, Norm::Absolute));
        Self {
            masses,
            outliers,
            target_norms: target_norms.unwrap_or_else(|| vec![1.0; targets.len()]),
            has_non_finite,
        }
    }

    /// The norm of an output row, without the channels that a value has spoilt.
    pub fn output_norm(&self, isa: InstructionSet, row: &[f32]) -> f32 {
        let norm = if self.has_non_finite { Norm::Finite } else { Norm::Absolute };
        dispatch!(isa, simd => norm.of(simd, row))
    }

    /// Writes NaN wherever the dense sum would show it, even if its key was out of every query's reach.
    pub fn show_nans(&self, Trees { targets, sources }: Trees, pass: &Pass, mut out: ArrayViewMut2<f32>) {
        for (&row, _) in targets.rows.iter().zip(&self.target_norms).filter(|(_, norm)| norm.is_nan()) {
            out.row_mut(row as usize).fill(f32::NAN);
        }
        if pass.sources.x.is_some() && self.masses.total().is_nan() {
            out.fill(f32::NAN);
        } else if self.has_non_finite {
            let y = pass.source_y();
            let is_spoilt = |&column: &usize| sources.rows.iter().any(|&row| !y.row(row)[column].is_finite());
            (0..y.width).filter(is_spoilt).for_each(|column| out.column_mut(column).fill(f32::NAN));
        }
    }
}

impl<'a> Outliers<'a> {
    fn find(isa: InstructionSet, keys: &'a Tree, x: Rows<'a>, mut norms: Vec<f32>) -> Option<Self> {
        // Negating takes the lower of the middle two, so that one key of two can be an outlier.
        let usual = -median(subsample(&norms).map(|norm| -f64::from(norm)))? as f32;
        let largest_usual = OUTLIER * usual;
        norms.iter().any(|&norm| norm > largest_usual).then(|| {
            let value_size = if usual > 0.0 { usual } else { root_mean_square(&norms) };
            norms.iter_mut().filter(|norm| **norm <= largest_usual).for_each(|norm| *norm = 0.0);
            Self { masses: Masses::new(isa, keys, Some(x), Some(norms)), value_size }
        })
    }
}

#[derive(Clone, Copy)]
enum Norm {
    /// The sum of sizes, which neither overflows nor underflows, whatever the values' units.
    Absolute,
    /// The sum of the sizes of the finite values alone.
    Finite,
}

impl Norm {
    #[inline(always)]
    fn of<S: Simd>(self, simd: S, row: &[f32]) -> f32 {
        if let Self::Finite = self {
            return row.iter().filter(|value| value.is_finite()).map(|value| value.abs()).sum();
        }
        let (whole, mut sum) = (row.chunks_exact(LANES), splat(simd, 0.0));
        let rest: f32 = whole.remainder().iter().map(|value| value.abs()).sum();
        for values in whole {
            sum += load(simd, values).abs();
        }
        sum.reduce_sum() + rest
    }
}

/// Each row's norm, in the order of the tree.
fn norms(isa: InstructionSet, matrix: Rows, tree: &Tree, norm: Norm) -> Vec<f32> {
    let mut by_row = vec![0.0; tree.len()];
    by_row.par_chunks_mut(2048).enumerate().for_each(|(run, norms)| {
        dispatch!(isa, simd => for (row, to) in (run as u32 * 2048..).zip(norms.iter_mut()) {
            *to = norm.of(simd, matrix.row(row));
        });
    });
    tree.rows.iter().map(|&row| by_row[row as usize]).collect()
}
