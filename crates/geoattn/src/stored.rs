//! Views of features whose stored type is known only at run time.
//!
//! The engines compute in `f32`, and meet the stored type only where they load and store rows. Taking these views, they
//! are compiled once, in this crate, rather than for each type in each crate that calls them.

use std::ops::Range;

use half::{bf16, f16};
use ndarray::{ArrayViewMut2, Axis, Dimension, Ix2, Ix3, Slice, ViewRepr, s};

use crate::simd::{Lookahead, fetch_rows};
use crate::tensor::{Stored, View};

type ViewMut<'a, T, D> = ndarray::ArrayBase<ViewRepr<&'a mut T>, D, T>;

/// Features to read: a cloud's, `[L, H, D]`, or one head's, `[L, D]`.
#[derive(Clone, Copy)]
pub enum Input<'a, D> {
    F32(View<'a, f32, D>),
    Bf16(View<'a, bf16, D>),
    F16(View<'a, f16, D>),
}

/// Features to write, in the shapes of [`Input`]. They are part of a tensor that this crate made, so rows are contiguous.
pub enum Output<'a, D> {
    F32(ViewMut<'a, f32, D>),
    Bf16(ViewMut<'a, bf16, D>),
    F16(ViewMut<'a, f16, D>),
}

/// Evaluates `$body` on the view inside an [`Input`] or an [`Output`].
macro_rules! typed {
    ($kind:ident, $features:expr, $view:pat => $body:expr) => {
        match $features {
            $kind::F32($view) => $body,
            $kind::Bf16($view) => $body,
            $kind::F16($view) => $body,
        }
    };
}

impl<'a, D: Dimension> Input<'a, D> {
    pub(crate) fn shape(&self) -> &[usize] {
        typed!(Input, self, view => view.shape())
    }

    pub(crate) fn tokens(&self) -> usize {
        self.shape()[0]
    }

    /// The channels of one head.
    pub(crate) fn width(&self) -> usize {
        crate::shapes::width(self.shape())
    }

    /// The step from 1 to the next number of the stored type.
    pub(crate) fn epsilon(&self) -> f32 {
        match self {
            Self::F32(_) => f32::EPSILON,
            Self::Bf16(_) => bf16::EPSILON.into(),
            Self::F16(_) => f16::EPSILON.into(),
        }
    }

    pub(crate) fn rows(self, rows: Range<usize>) -> Self {
        typed!(Input, self, view => Stored::input(view.slice_axis_move(Axis(0), Slice::from(rows))))
    }
}

impl<'a> Input<'a, Ix3> {
    pub(crate) fn head(self, head: usize) -> Input<'a, Ix2> {
        typed!(Input, self, view => Stored::input(view.index_axis_move(Axis(1), head)))
    }
}

impl<'a> Input<'a, Ix2> {
    /// Widens the given rows into `to`, one every `stride` values.
    #[inline]
    pub(crate) fn read_rows(self, rows: impl IntoIterator<Item = usize>, to: &mut [f32], stride: usize) {
        let width = self.width();
        typed!(Input, self, view => for (row, to) in rows.into_iter().zip(to.chunks_mut(stride)) {
            let row = view.row(row);
            match row.as_slice() {
                Some(row) => Stored::widen(row, &mut to[..width]),
                None => to.iter_mut().zip(row).for_each(|(to, &x)| *to = f64::from(x) as f32),
            }
        });
    }

    /// One row, widened.
    pub(crate) fn row(self, row: usize) -> Vec<f32> {
        let mut values = vec![0.0; self.width()];
        self.read_rows([row], &mut values, self.width().max(1));
        values
    }

    /// The first channel of one row, widened.
    pub(crate) fn first_of(self, row: usize) -> f32 {
        typed!(Input, self, view => f64::from(view[(row, 0)]) as f32)
    }

    /// All values in place, if they are contiguous `f32`.
    pub(crate) fn as_f32(self) -> Option<&'a [f32]> {
        if let Self::F32(view) = self { view.to_slice() } else { None }
    }

    /// Queues all rows, to be fetched into the cache during the next products.
    pub(crate) fn look_ahead(self, ahead: &mut Lookahead) {
        typed!(Input, self, view => ahead.push_rows(view));
    }

    /// Fetches the listed rows into the cache at once.
    pub(crate) fn fetch(&self, rows: &[u32]) {
        typed!(Input, self, view => fetch_rows(view, rows));
    }
}

impl<'a, D: Dimension> Output<'a, D> {
    pub(crate) fn as_input(&self) -> Input<'_, D> {
        typed!(Output, self, view => Stored::input(view.view()))
    }

    pub(crate) fn tokens(&self) -> usize {
        self.as_input().tokens()
    }

    /// The first `tokens` rows, and the rest.
    pub(crate) fn split_at(self, tokens: usize) -> (Self, Self) {
        typed!(Output, self, view => {
            let (first, rest) = view.split_at(Axis(0), tokens);
            (Stored::output(first), Stored::output(rest))
        })
    }

    /// Cuts it into runs of `tokens` rows, and a last one of what is left.
    pub(crate) fn into_runs(self, tokens: usize) -> Vec<Self>
    where
        D: ndarray::RemoveAxis,
    {
        typed!(Output, self, view => view.into_axis_chunks_iter_mut(Axis(0), tokens).map(Stored::output).collect())
    }
}

impl<'a> Output<'a, Ix3> {
    pub(crate) fn into_heads(self) -> Vec<Output<'a, Ix2>> {
        typed!(Output, self, view => view.into_axis_iter_mut(Axis(1)).map(Stored::output).collect())
    }

    /// Some rows of one head.
    pub(crate) fn part(&mut self, rows: Range<usize>, head: usize) -> Output<'_, Ix2> {
        typed!(Output, self, view => Stored::output(view.slice_mut(s![rows, head, ..])))
    }
}

impl Output<'_, Ix2> {
    /// Fills each of the given rows from the start of the matching slice.
    #[inline]
    pub(crate) fn write_rows<'f>(
        &mut self,
        rows: impl IntoIterator<Item = usize>,
        from: impl IntoIterator<Item = &'f [f32]>,
    ) {
        typed!(Output, self, view => for (row, from) in rows.into_iter().zip(from) {
            let to = view.row_mut(row).into_slice().expect("outputs have contiguous rows");
            Stored::narrow(&from[..to.len()], to);
        });
    }

    /// Fills every row from the start of the matching slice.
    #[inline]
    pub(crate) fn write<'f>(&mut self, from: impl IntoIterator<Item = &'f [f32]>) {
        self.write_rows(0..self.tokens(), from);
    }

    /// Runs `write` on these rows or, if it `adds`, on rows of zeros that are then added to these. Query heads that
    /// share a key head sum its gradient so.
    pub(crate) fn write_or_add(&mut self, adds: bool, write: impl FnOnce(Output<Ix2>)) {
        if !adds {
            return typed!(Output, self, view => write(Stored::output(view.view_mut())));
        }
        let (tokens, width) = (self.tokens(), self.as_input().width());
        let (mut share, mut sums) = (crate::simd::zeros::<f32, _>(Ix2(tokens, width)), vec![0.0; width]);
        write(Output::F32(share.view_mut()));
        for (row, share) in share.as_slice().expect("a new array").chunks(width.max(1)).enumerate() {
            self.as_input().read_rows([row], &mut sums, width);
            crate::parallel::accumulate(&mut sums, share);
            self.write_rows([row], [&sums[..]]);
        }
    }

    /// The same memory, if it is `f32`.
    pub(crate) fn as_f32(&mut self) -> Option<ArrayViewMut2<'_, f32>> {
        if let Self::F32(view) = self { Some(view.view_mut()) } else { None }
    }
}
