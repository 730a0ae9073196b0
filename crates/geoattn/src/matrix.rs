//! Float32 working copies of one head's vectors, in the order that an engine wants.

use ndarray::{ArrayView2, ArrayViewMut2, Axis, Ix2, s};
use rayon::prelude::*;

use crate::simd::{Buffer, InstructionSet, Listed, PACKED, UNIT, Update};
use crate::stored::{Input, Output};

/// The rows of one task that copies.
pub(crate) const COPY_ROWS: usize = 512;

/// The floats in the smallest page of memory.
const PAGE_FLOATS: usize = 1024;

/// A matrix with a row for each point.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub values: &'a [f32],
    pub width: usize,
    pub stride: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn row(&self, row: u32) -> &'a [f32] {
        &self.values[row as usize * self.stride..][..self.width]
    }

    /// A row with its padding, which is zero.
    #[inline(always)]
    pub fn padded_row(&self, row: u32) -> &'a [f32] {
        &self.values[row as usize * self.stride..][..self.stride]
    }

    /// For each of the `listed` rows, a vector of its dot products with sixteen `targets`, given as a vector a channel.
    pub fn dots(&self, isa: InstructionSet, listed: &[u32], targets: &[f32], dots: &mut [f32], update: impl Update) {
        let a = (self.values, Listed::new(listed, self.stride), UNIT);
        isa.product([listed.len(), self.width, 1], a, (targets, PACKED), (dots, PACKED), update);
    }

    /// Adds up the `listed` rows under a vector of `weights` for each, into a vector for each channel.
    pub fn sum(&self, isa: InstructionSet, listed: &[u32], weights: &[f32], sums: &mut [f32], update: impl Update) {
        let a = (self.values, UNIT, Listed::new(listed, self.stride));
        isa.product([self.width, listed.len(), 1], a, (weights, PACKED), (sums, PACKED), update);
    }
}

/// A working copy of one head's vectors.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub values: Buffer,
    pub width: usize,
    pub stride: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, width: usize, stride: usize) -> Self {
        Self { values: Buffer::new(rows * stride), width, stride }
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows { values: &self.values, width: self.width, stride: self.stride }
    }

    /// The matrix as an array, with its padding.
    pub fn view(&self) -> ArrayView2<'_, f32> {
        ArrayView2::from_shape((self.values.len() / self.stride, self.stride), &self.values).expect("whole rows")
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, f32> {
        ArrayViewMut2::from_shape((self.values.len() / self.stride, self.stride), &mut self.values).expect("whole rows")
    }
}

/// Writes a zero into every few rows of a matrix of `zeros` that is about to be added to. A fresh page that is read before it
/// is written faults twice, and the second fault interrupts every other thread.
pub(crate) fn touch_rows(zeros: ArrayViewMut2<f32>) {
    let rows_a_page = (PAGE_FLOATS / zeros.strides()[0].unsigned_abs().max(1)).max(1);
    let touched = zeros.slice_move(s![..;rows_a_page, ..1]);
    let runs: Vec<_> = touched.into_axis_chunks_iter_mut(Axis(0), 1024).collect();
    runs.into_par_iter().for_each(|mut run| run.fill(0.0));
}

/// A matrix with a row for each entry of `rows`, which `fill` writes a run at a time from those rows of `sources`.
pub(crate) fn copy_in(
    sources: &[Input<Ix2>],
    rows: &[u32],
    width: usize,
    stride: usize,
    fill: impl Fn(&[u32], &mut [f32]) + Sync,
) -> Matrix {
    const RUN: usize = 32;
    // Only padding is left unwritten.
    let values = if width == stride { Buffer::dirty(rows.len() * stride) } else { Buffer::new(rows.len() * stride) };
    let mut matrix = Matrix { values, width, stride };
    matrix.values.par_chunks_mut(COPY_ROWS * stride).zip(rows.par_chunks(COPY_ROWS)).for_each(|(to, rows)| {
        let next = rows.chunks(RUN).skip(1).chain([&[][..]]);
        for ((to, rows), next) in to.chunks_mut(RUN * stride).zip(rows.chunks(RUN)).zip(next) {
            sources.iter().for_each(|source| source.fetch(next));
            fill(rows, to);
        }
    });
    matrix
}

/// Fills each row of `to` from the row of `from` that `source` names.
pub(crate) fn copy_out(from: &Matrix, source: impl Fn(usize) -> u32 + Sync, to: Output<Ix2>) {
    to.into_runs(COPY_ROWS).into_par_iter().enumerate().for_each(|(run, mut to)| {
        to.write((run * COPY_ROWS..run * COPY_ROWS + to.tokens()).map(|row| from.rows().row(source(row))));
    });
}
