//! One tile of rows, from all over the cloud, against every source. Error bounds cannot know when values cancel to an
//! output far smaller than themselves; a sample can.

use ndarray::{ArrayView2, s};

use super::head::Head;
use super::pass::{Matrix, Pass, Results, Rows, Side};
use super::tree::Tree;
use crate::relflex::EPSILON;
use crate::simd::LANES;

pub(super) struct Sample {
    rows: Vec<u32>,
    /// Their outputs, one after another.
    exact: Vec<f64>,
    /// The channels that are compared.
    values: usize,
    /// Whether a row is divided by the sum that follows its values.
    divides: bool,
    /// The size below which an output's error no longer has to shrink with it.
    least: f32,
}

impl Sample {
    pub fn new(head: &Head, [targets, sources]: [&Tree; 2], pass: &Pass) -> Self {
        let (count, y) = (LANES.min(targets.len()), pass.source_y());
        let Tree { points, rows, .. } = targets.subset((0..count).map(|at| (2 * at + 1) * targets.len() / (2 * count)));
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
        head.pairs(everywhere).run(&renumbered, sources, &pass, &mut results);

        let values = y.width - usize::from(divides);
        let inputs: Vec<_> = some(&sources.rows).flat_map(|row| &y.row(row)[..values]).copied().collect();
        let least = if divides { 1e-3 * root_mean_square(&inputs) } else { 0.0 };
        let sample = Self { rows, exact: Vec::new(), values, divides, least };
        Self { exact: sums.values.chunks(y.width).flat_map(|sums| sample.output(sums)).collect(), ..sample }
    }

    fn output(&self, sums: &[f32]) -> Vec<f64> {
        let divisor = if self.divides { f64::from(sums[self.values]) + EPSILON } else { 1.0 };
        sums[..self.values].iter().map(|&sum| f64::from(sum) / divisor).collect()
    }

    /// Whether `out` is too far from the sample. A NaN among the queries compares false, and is not worth a retry.
    pub fn refutes(&self, out: ArrayView2<f32>, targets: &Tree, tol: f64) -> bool {
        let own = |row: u32| self.output(out.slice(s![row as usize, ..]).to_slice().expect("contiguous rows"));
        let errors: Vec<_> =
            self.rows.iter().flat_map(|&row| own(row)).zip(&self.exact).map(|(own, exact)| own - exact).collect();
        let all: Vec<_> = some(&targets.rows).flat_map(own).collect();
        let size = root_mean_square(&self.exact).max(root_mean_square(&all)).max(self.least);
        f64::from(root_mean_square(&errors)) > 0.75 * tol * f64::from(size)
    }
}

/// A few hundred rows from all over a cloud.
pub(super) fn some(rows: &[u32]) -> impl Iterator<Item = u32> {
    rows.iter().copied().step_by(rows.len().div_ceil(256))
}

pub(super) fn root_mean_square<T: Copy + Into<f64>>(values: &[T]) -> f32 {
    (values.iter().map(|&value| value.into().powi(2)).sum::<f64>() / values.len() as f64).sqrt() as f32
}
