//! The Gaussian mask: f = exp(−r² / 2).

use std::f32::consts::LOG2_E;

use super::{Curve, Formula, OnGrid, Tail, reach_in_volume};
use crate::error::Result;
use crate::simd::*;
use crate::{Mask, Scale};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gaussian;

impl Mask {
    /// The Gaussian mask exp(−‖Δ/s‖² / 2), also called the heat or RBF kernel.
    pub fn gaussian(scale: impl Into<Scale>) -> Result<Self> {
        Self::curve(Curve::Gaussian(Gaussian), scale.into())
    }
}

impl Formula for Gaussian {
    fn name(&self) -> &'static str {
        "gaussian"
    }

    fn value(&self, square: f64) -> f64 {
        (-square / 2.0).exp()
    }

    fn slope(&self, square: f64) -> f64 {
        -self.value(square)
    }

    #[inline(always)]
    fn value_and_slope<S: Simd>(&self, square: Vector<S>) -> (Vector<S>, Vector<S>) {
        let value = exp2(square * (-LOG2_E / 2.0));
        (value, -value)
    }

    fn log_and_slope(&self, square: f64) -> (f64, f64) {
        (-square / 2.0, -1.0)
    }

    #[inline(always)]
    fn log2_ratio_and_slope<S: Simd>(&self, excess: Vector<S>, _: Vector<S>) -> (Vector<S>, Vector<S>) {
        (excess * (-LOG2_E / 2.0), splat(excess.simd, -1.0))
    }

    fn cycles(&self) -> f64 {
        15.0
    }

    fn radius_below(&self, level: f64) -> f64 {
        (-2.0 * level.ln()).sqrt()
    }

    fn reach(&self, lost: f64) -> f64 {
        reach_in_volume(self, lost, |reach| 0.8 * (reach + 1.0 / reach))
    }

    #[inline(always)]
    fn on_grid(&self) -> OnGrid {
        OnGrid::Gaussian
    }

    fn error_widening(&self) -> f64 {
        1.5
    }

    fn tail(&self, _: f64, distance: f64, reach: f64, usual_cut: f64) -> Tail {
        Tail { per_octave: 1, accurate_widths: distance, cut: reach.max(usual_cut + 0.5) }
    }
}
