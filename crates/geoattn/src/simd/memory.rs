//! Zeroed memory for large arrays.

use std::ops::{Deref, DerefMut};

use ndarray::{Array, Dimension};

use super::{LANES, spare, zeroed};

/// Floats that start on a cache line, so that no vector straddles two.
#[derive(Debug, Default)]
pub(crate) struct Buffer {
    values: Vec<f32>,
    start: usize,
    length: usize,
}

impl Buffer {
    pub fn new(length: usize) -> Self {
        Self::allocate(length, true)
    }

    /// A buffer that may hold what an earlier one left, for a caller that writes before it reads.
    pub fn dirty(length: usize) -> Self {
        Self::allocate(length, false)
    }

    fn allocate(length: usize, is_cleared: bool) -> Self {
        let mut values = spare::take(length + LANES, is_cleared).unwrap_or_else(|| zeroed(length + LANES));
        prefer_huge_pages(&mut values);
        let start = values.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LANES;
        Self { values, start, length }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        spare::give(std::mem::take(&mut self.values));
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        let mut copy = Self::new(self.length);
        copy.copy_from_slice(self);
        copy
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.values[self.start..][..self.length]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..][..self.length]
    }
}

/// A zeroed output array.
pub(crate) fn zeros<T: bytemuck::Zeroable, D: Dimension>(shape: D) -> Array<T, D> {
    let mut values = zeroed(shape.size());
    prefer_huge_pages(&mut values);
    Array::from_shape_vec(shape, values).expect("as many values")
}

/// Faulting in fresh memory 4 KiB at a time can take as long as the arithmetic that fills it.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn prefer_huge_pages<T>(values: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = values.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let bytes = size_of_val(values).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if bytes > 0 {
        // SAFETY: the range is page-aligned and inside `values`. The advice changes no contents, and may be refused.
        unsafe { libc::madvise(values.as_mut_ptr().byte_add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages<T>(_: &mut [T]) {}
