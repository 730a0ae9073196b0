//! The stored types and axis orders that the operators accept.

use half::{bf16, f16, slice::HalfFloatSliceExt};
use ndarray::{ArrayView, ArrayView2, ArrayView3, ArrayViewMut, ArrayViewMut2, ArrayViewMut3, Axis, Dimension};
use ndarray::{Ix3, Ix4, s};

/// An `ArrayView` with its element type spelled out. ndarray's alias leaves that to a projection, which would make a
/// struct that holds one invariant in `'a`.
pub(crate) type View<'a, T, D> = ndarray::ArrayBase<ndarray::ViewRepr<&'a T>, D, T>;

/// A type that features may be stored in: `f32`, [`bf16`] or [`struct@f16`]. Sums are always taken in `f32`.
pub trait Element: Stored {}

/// How a batch is laid out: [`type@Ix3`] is packed, `[L, H, D]`, and [`type@Ix4`] is stacked, `[B, H, L, D]`.
pub trait Layout: Split {}

/// The conversions behind [`Element`]. It cannot be named outside the crate, which seals that trait.
pub trait Stored: Copy + Default + Send + Sync + Into<f64> + bytemuck::Zeroable + 'static {
    /// The step from 1 to the next number.
    const EPSILON: f32;

    fn widen(from: &[Self], to: &mut [f32]);
    fn narrow(from: &[f32], to: &mut [Self]);
    /// The same memory, if it already is `f32`.
    fn as_f32(_: &[Self]) -> Option<&[f32]> {
        None
    }
    /// The same view if it already is `f32`, and itself back if not.
    fn as_f32_mut(view: ArrayViewMut2<Self>) -> Result<ArrayViewMut2<f32>, ArrayViewMut2<Self>> {
        Err(view)
    }
}

impl Element for f32 {}

impl Stored for f32 {
    const EPSILON: f32 = f32::EPSILON;

    #[inline(always)]
    fn widen(from: &[f32], to: &mut [f32]) {
        // The commonest head sizes are copied inline: a call to memcpy costs more than the copy.
        match from.len() {
            16 => to[..16].copy_from_slice(&from[..16]),
            32 => to[..32].copy_from_slice(&from[..32]),
            _ => to.copy_from_slice(from),
        }
    }
    #[inline(always)]
    fn narrow(from: &[f32], to: &mut [f32]) {
        Self::widen(from, to);
    }
    fn as_f32(values: &[f32]) -> Option<&[f32]> {
        Some(values)
    }
    fn as_f32_mut(view: ArrayViewMut2<f32>) -> Result<ArrayViewMut2<f32>, ArrayViewMut2<f32>> {
        Ok(view)
    }
}

macro_rules! half_element {
    ($($half:ty),*) => {$(
        impl Element for $half {}

        impl Stored for $half {
            const EPSILON: f32 = <$half>::EPSILON.to_f32_const();

            fn widen(from: &[Self], to: &mut [f32]) {
                from.convert_to_f32_slice(to);
            }
            fn narrow(from: &[f32], to: &mut [Self]) {
                to.convert_from_f32_slice(from);
            }
        }
    )*};
}
half_element!(bf16, f16);

/// The views behind [`Layout`]. It cannot be named outside the crate, which seals that trait.
pub trait Split: Dimension + Copy {
    /// One `[L, H, D]` view for each cloud. `ends` has been checked against the shape.
    fn clouds<'a, T>(view: ArrayView<'a, T, Self>, ends: &[usize]) -> Vec<ArrayView3<'a, T>>;
    fn clouds_mut<'a, T>(view: ArrayViewMut<'a, T, Self>, ends: &[usize]) -> Vec<ArrayViewMut3<'a, T>>;
}

impl Layout for Ix3 {}
impl Layout for Ix4 {}

macro_rules! split_methods {
    (|$view:ident, $ends:pat_param| $body:expr) => {
        fn clouds<'a, T>($view: ArrayView<'a, T, Self>, $ends: &[usize]) -> Vec<ArrayView3<'a, T>> {
            $body
        }
        fn clouds_mut<'a, T>($view: ArrayViewMut<'a, T, Self>, $ends: &[usize]) -> Vec<ArrayViewMut3<'a, T>> {
            $body
        }
    };
}

impl Split for Ix3 {
    split_methods!(|view, ends| {
        let (mut clouds, mut rest, mut start) = (Vec::new(), view, 0);
        for &end in ends {
            let cloud;
            (cloud, rest) = rest.split_at(Axis(0), end - start);
            clouds.push(cloud);
            start = end;
        }
        clouds
    });
}

impl Split for Ix4 {
    split_methods!(|view, _| {
        let (mut clouds, mut rest) = (Vec::new(), view.permuted_axes([0, 2, 1, 3]));
        while rest.len_of(Axis(0)) > 0 {
            let cloud;
            (cloud, rest) = rest.split_at(Axis(0), 1);
            clouds.push(cloud.index_axis_move(Axis(0), 0));
        }
        clouds
    });
}

/// Widens the given rows of one head into `to`, one every `stride` values.
#[inline]
pub(crate) fn read_rows<T: Element>(
    from: ArrayView2<T>,
    rows: impl IntoIterator<Item = usize>,
    to: &mut [f32],
    stride: usize,
) {
    let width = from.ncols();
    for (row, to) in rows.into_iter().zip(to.chunks_mut(stride)) {
        let row = from.row(row);
        match row.as_slice() {
            Some(row) => T::widen(row, &mut to[..width]),
            None => to.iter_mut().zip(row).for_each(|(to, &x)| *to = Into::<f64>::into(x) as f32),
        }
    }
}

/// Fills every row of `to`, a view of a tensor made by this crate, from the start of the matching slice.
#[inline]
pub(crate) fn write_rows<'a, T: Element>(from: impl IntoIterator<Item = &'a [f32]>, mut to: ArrayViewMut2<T>) {
    let width = to.ncols();
    for (from, to) in from.into_iter().zip(to.outer_iter_mut()) {
        T::narrow(&from[..width], to.into_slice().expect("outputs have contiguous rows"));
    }
}

/// One head of a cloud, `[L, D]`.
pub(crate) fn head<T>(cloud: ArrayView3<T>, head: usize) -> ArrayView2<T> {
    cloud.slice_move(s![.., head, ..])
}

/// A tensor's shape with another last axis.
pub(crate) fn with_width<D: Layout>(mut shape: D, width: usize) -> D {
    let last = shape.ndim() - 1;
    shape[last] = width;
    shape
}
