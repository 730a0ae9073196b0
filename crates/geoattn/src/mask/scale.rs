//! A length that may differ by head and by axis.

use glam::DVec3;
use ndarray::{Array, Array2, ArrayD, Axis, Dimension};

use crate::error::{Error, Result, check_entries};

/// A mask's scale or reach, in the cloud's own units. It converts from a number (for all heads), a list (one for each
/// head) or an `[H, n]` array (one for each head and axis; `[1, n]` serves all heads).
#[derive(Clone, Debug, PartialEq)]
pub struct Scale(pub(super) ArrayD<f64>);

impl From<f64> for Scale {
    fn from(scale: f64) -> Self {
        ndarray::arr0(scale).into()
    }
}

impl From<Vec<f64>> for Scale {
    fn from(scales: Vec<f64>) -> Self {
        Array::from(scales).into()
    }
}

impl From<&[f64]> for Scale {
    fn from(scales: &[f64]) -> Self {
        scales.to_vec().into()
    }
}

impl<const H: usize> From<[f64; H]> for Scale {
    fn from(scales: [f64; H]) -> Self {
        scales.to_vec().into()
    }
}

impl<D: Dimension> From<Array<f64, D>> for Scale {
    fn from(scales: Array<f64, D>) -> Self {
        Self(scales.as_standard_layout().into_owned().into_dyn())
    }
}

impl Scale {
    pub(super) fn checked(self, argument: &'static str) -> Result<Self> {
        if self.0.ndim() > 2 || self.0.is_empty() {
            return Err(Error::dimensions(argument, self.0.shape(), "a number, [H] or [H, n]"));
        }
        check_entries(argument, self.0.view(), "a finite length above 0", |scale| scale >= f64::MIN_POSITIVE)?;
        Ok(self)
    }

    pub(super) fn heads(&self) -> usize {
        self.0.shape().first().copied().unwrap_or(1)
    }

    pub(super) fn axes(&self) -> Option<usize> {
        self.0.shape().get(1).copied()
    }

    /// One head's length along each axis. It is 1 along any axis that a scale by axis leaves out.
    pub(crate) fn of_head(&self, head: usize) -> DVec3 {
        let values = self.0.as_slice().expect("scales are stored contiguously");
        let head = if self.heads() == 1 { 0 } else { head };
        let Some(axes) = self.axes() else { return DVec3::splat(values[head]) };
        [0, 1, 2].map(|axis| if axis < axes { values[head * axes + axis] } else { 1.0 }).into()
    }

    /// Brings a gradient of `[heads, n]` to the shape that this scale was given in.
    pub(super) fn shape_gradient(&self, by_axis: Array2<f64>) -> ArrayD<f64> {
        if self.axes().is_some() {
            return by_axis.into_dyn();
        }
        by_axis.sum_axis(Axis(1)).into_shape_with_order(self.0.shape()).expect("one value a head")
    }
}
