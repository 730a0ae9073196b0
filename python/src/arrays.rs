//! Arrays to and from NumPy without copies. NumPy has no bfloat16, so that travels as `int16`.

#![allow(unsafe_code)]

use half::{bf16, f16};
use ndarray::{Array, ArrayView, Dimension};
use numpy::{IntoPyArray, PyArray, PyReadonlyArray};
use pyo3::prelude::*;

/// A type of features, and the NumPy type of the same size that carries it.
///
/// # Safety
/// Both must have the same size and alignment, and take any bits.
pub unsafe trait Carried: Copy + Send + Sync + 'static {
    type Carrier: numpy::Element;
}

macro_rules! carried {
    ($($element:ty => $carrier:ty),*) => {$(
        // SAFETY: each pair is one type, or two of 16 bits.
        unsafe impl Carried for $element {
            type Carrier = $carrier;
        }
    )*};
}
carried!(f64 => f64, f32 => f32, f16 => f16, bf16 => i16);

pub fn view<'a, T: Carried, D: Dimension>(array: &'a PyReadonlyArray<T::Carrier, D>) -> ArrayView<'a, T, D> {
    // SAFETY: the types are interchangeable, and the view lives no longer than the borrow that it came from.
    unsafe { array.as_array().raw_view().cast::<T>().deref_into_view() }
}

/// Gives an array that `owner` holds to NumPy, which keeps `owner` alive.
///
/// # Safety
/// `owner` must never move or free the array's memory.
pub unsafe fn lend<'py, T: Carried, D: Dimension>(array: &Array<T, D>, owner: Bound<'py, PyAny>) -> Bound<'py, PyAny> {
    // SAFETY: the types are interchangeable, and the caller vouches for the memory.
    unsafe { PyArray::borrow_from_array(&array.raw_view().cast::<T::Carrier>().deref_into_view(), owner).into_any() }
}

/// Gives an array in standard layout to NumPy.
pub fn give<T: Carried, D: Dimension>(py: Python<'_>, array: Array<T, D>) -> Bound<'_, PyAny> {
    assert!(array.is_standard_layout());
    let shape = array.raw_dim();
    let (start, length, capacity) = array.into_raw_vec_and_offset().0.into_raw_parts();
    // SAFETY: the types have the same size and alignment, so the allocation is the same.
    let values = unsafe { Vec::from_raw_parts(start.cast::<T::Carrier>(), length, capacity) };
    Array::from_shape_vec(shape, values).expect("a whole array").into_pyarray(py).into_any()
}
