//! The one sum that the pairs and grid engines compute, forward and backward.
//!
//! Each target i and source j has two vectors, x and y. With fᵢⱼ the mask between them, a pass adds any of
//!
//! ```text
//! yᵢ        += Σⱼ (xᵢ·xⱼ) fᵢⱼ yⱼ
//! xᵢ        += Σⱼ (yᵢ·yⱼ) fᵢⱼ xⱼ
//! positionᵢ += Σⱼ (xᵢ·xⱼ) (yᵢ·yⱼ) ∇ᵢ fᵢⱼ,   and likewise for the mask's parameters
//! ```
//!
//! to its results. For a key, x = φ(k) and y = [v, 1]. For a query, x = φ(q) and y is the gradient of its sums. The
//! forward pass takes the first line with queries as targets, and the backward pass takes each side as targets in
//! turn, so no two threads ever write one row. FastMult has no x, and xᵢ·xⱼ is then 1.

use std::ops::Range;

use ndarray::ArrayViewMut2;

use crate::matrix::Rows;

/// One side's vectors. The rows of x are padded to whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub x: Option<Rows<'a>>,
    /// The rows of y. Targets need none in a forward pass.
    pub y: Option<Rows<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub targets: Side<'a>,
    pub sources: Side<'a>,
    /// Whether the targets are keys, so that the mask's argument is source − target.
    pub mirrored: bool,
    /// Whether an entry of x that is zero gets no gradient, as under ReLU. Its result is then free to be anything, and two
    /// points that share no channel need not meet.
    pub skips_zeros: bool,
}

impl<'a> Pass<'a> {
    pub fn source_y(&self) -> Rows<'a> {
        self.sources.y.expect("sources always have y")
    }
}

/// Where a pass adds its sums. Each matrix has a row for each target.
#[derive(Default)]
pub(super) struct Results<'a> {
    pub x: Option<ArrayViewMut2<'a, f32>>,
    pub y: Option<ArrayViewMut2<'a, f32>>,
    /// The gradient of the scaled positions, `[L, 3]`.
    pub positions: Option<ArrayViewMut2<'a, f32>>,
    /// The gradient of the logarithm of each axis's scale, or of each coefficient of a table's lookup.
    pub mask: Option<&'a mut [f64]>,
}

/// One task's rows of the [`Results`]. What is not wanted is empty.
pub(super) struct TaskRows<'a> {
    /// The place of its first row in the list that was split.
    pub first: usize,
    pub count: usize,
    pub x: Vec<&'a mut [f32]>,
    pub y: Vec<&'a mut [f32]>,
    pub positions: Vec<&'a mut [f32]>,
}

impl Results<'_> {
    /// Hands out the listed rows, which are distinct, in the given runs of that list.
    pub fn split_into_tasks(&mut self, rows: &[u32], runs: impl Iterator<Item = Range<usize>>) -> Vec<TaskRows<'_>> {
        let mut all = [&mut self.x, &mut self.y, &mut self.positions].map(|matrix| {
            let rows = matrix.iter_mut().flat_map(|matrix| matrix.outer_iter_mut());
            rows.map(|row| row.into_slice().expect("results have contiguous rows")).collect::<Vec<_>>()
        });
        let one_run = |run: Range<usize>| {
            let rows = &rows[run.clone()];
            let [x, y, positions] = all.each_mut().map(|all| match all.is_empty() {
                true => Vec::new(),
                false => rows.iter().map(|&row| std::mem::take(&mut all[row as usize])).collect(),
            });
            TaskRows { first: run.start, count: rows.len(), x, y, positions }
        };
        runs.map(one_run).collect()
    }
}
