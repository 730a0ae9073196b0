//! The stored types and axis orders that the operators accept.

use glam::DVec3;
use half::{bf16, f16, slice::HalfFloatSliceExt};
use ndarray::{ArrayView, ArrayView2, ArrayView3, ArrayViewMut, ArrayViewMut3, Axis, Dimension, Ix3, Ix4, s};

use crate::stored::{Input, Output};

/// An `ArrayView` with its element type spelled out. ndarray's alias leaves that to a projection, which would make a
/// struct that holds one invariant in `'a`.
pub(crate) type View<'a, T, D> = ndarray::ArrayBase<ndarray::ViewRepr<&'a T>, D, T>;

/// A type that features may be stored in: `f32`, [`bf16`] or [`struct@f16`]. Sums are always taken in `f32`.
pub trait Element: Stored {}

/// How a batch is laid out: [`type@Ix3`] is packed, `[L, H, D]`, and [`type@Ix4`] is stacked, `[B, H, L, D]`.
pub trait Layout: Split {}

/// The conversions behind [`Element`]. It cannot be named outside the crate, which seals that trait.
pub trait Stored: Copy + Default + Send + Sync + Into<f64> + bytemuck::Zeroable + 'static {
    fn widen(from: &[Self], to: &mut [f32]);
    fn narrow(from: &[f32], to: &mut [Self]);
    fn input<D>(view: View<Self, D>) -> Input<D>;
    fn output<D>(view: ArrayViewMut<Self, D>) -> Output<D>;
}

impl Element for f32 {}

impl Stored for f32 {
    #[inline(always)]
    fn widen(from: &[f32], to: &mut [f32]) {
        // The commonest head sizes are copied inline: a call to memcpy costs more than the copy. The compiler would merge
        // those copies with this one, were it inline too.
        #[inline(never)]
        fn copy(from: &[f32], to: &mut [f32]) {
            to.copy_from_slice(from);
        }
        if !matches!(from.len(), 16 | 32) {
            return copy(from, to);
        }
        to[..16].copy_from_slice(&from[..16]);
        if from.len() == 32 {
            to[16..32].copy_from_slice(&from[16..]);
        }
    }
    #[inline(always)]
    fn narrow(from: &[f32], to: &mut [f32]) {
        Self::widen(from, to);
    }
    fn input<D>(view: View<f32, D>) -> Input<D> {
        Input::F32(view)
    }
    fn output<D>(view: ArrayViewMut<f32, D>) -> Output<D> {
        Output::F32(view)
    }
}

macro_rules! half_element {
    ($($half:ty => $variant:ident),*) => {$(
        impl Element for $half {}

        impl Stored for $half {
            fn widen(from: &[Self], to: &mut [f32]) {
                from.convert_to_f32_slice(to);
            }
            fn narrow(from: &[f32], to: &mut [Self]) {
                to.convert_from_f32_slice(from);
            }
            fn input<D>(view: View<Self, D>) -> Input<D> {
                Input::$variant(view)
            }
            fn output<D>(view: ArrayViewMut<Self, D>) -> Output<D> {
                Output::$variant(view)
            }
        }
    )*};
}
half_element!(bf16 => Bf16, f16 => F16);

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

/// A tensor's clouds, for an engine to read. `ends` has been checked against the shape.
pub(crate) fn inputs<'a, T: Element, D: Layout>(tensor: ArrayView<'a, T, D>, ends: &[usize]) -> Vec<Input<'a, Ix3>> {
    D::clouds(tensor, ends).into_iter().map(T::input).collect()
}

/// A new tensor's clouds, for an engine to write.
pub(crate) fn outputs<'a, T: Element, D: Layout>(
    tensor: ArrayViewMut<'a, T, D>,
    ends: &[usize],
) -> Vec<Output<'a, Ix3>> {
    D::clouds_mut(tensor, ends).into_iter().map(T::output).collect()
}

/// One head of a cloud, `[L, D]`.
pub(crate) fn head<T>(cloud: ArrayView3<T>, head: usize) -> ArrayView2<T> {
    cloud.slice_move(s![.., head, ..])
}

/// Pads up to three coordinates with zeros.
#[inline]
pub(crate) fn in_three_axes<'a>(coordinates: impl IntoIterator<Item = &'a f64>) -> DVec3 {
    let mut coordinates = coordinates.into_iter();
    [(); 3].map(|()| coordinates.next().copied().unwrap_or(0.0)).into()
}

/// A tensor's shape with another last axis.
pub(crate) fn with_width<D: Layout>(mut shape: D, width: usize) -> D {
    let last = shape.ndim() - 1;
    shape[last] = width;
    shape
}
