//! The Laplace mask: f = exp(−r).

use std::f32::consts::LOG2_E;
use std::f64::consts::{FRAC_2_PI, LN_2, PI};

use super::{Curve, Formula, Mixture, OnGrid, Tail, reach_in_volume};
use crate::error::Result;
use crate::simd::*;
use crate::{Mask, Scale};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Laplace;

impl Mask {
    /// The Laplace mask exp(−‖Δ/s‖). Its slope at Δ = 0 counts as zero.
    pub fn laplace(scale: impl Into<Scale>) -> Result<Self> {
        Self::curve(Curve::Laplace(Laplace), scale.into())
    }
}

impl Formula for Laplace {
    fn name(&self) -> &'static str {
        "laplace"
    }

    fn value(&self, square: f64) -> f64 {
        (-square.sqrt()).exp()
    }

    fn slope(&self, square: f64) -> f64 {
        if square == 0.0 { 0.0 } else { -self.value(square) / square.sqrt() }
    }

    #[inline(always)]
    fn value_and_slope<S: Simd>(&self, square: Vector<S>) -> (Vector<S>, Vector<S>) {
        let value = exp2(square.sqrt() * -LOG2_E);
        (value, square.simd_gt(0.0).select(-value / square.sqrt(), splat(square.simd, 0.0)))
    }

    fn log_and_slope(&self, square: f64) -> (f64, f64) {
        (-square.sqrt(), if square == 0.0 { 0.0 } else { -square.sqrt().recip() })
    }

    #[inline(always)]
    fn log2_ratio_and_slope<S: Simd>(&self, excess: Vector<S>, base: Vector<S>) -> (Vector<S>, Vector<S>) {
        let distance = (base + excess).max(0.0).sqrt();
        let slope = distance.simd_gt(0.0).select(splat(base.simd, -1.0) / distance, splat(base.simd, 0.0));
        (excess * -LOG2_E / (distance + base.sqrt()).max(f32::MIN_POSITIVE), slope)
    }

    fn cycles(&self) -> f64 {
        22.0
    }

    fn radius_below(&self, level: f64) -> f64 {
        -level.ln()
    }

    fn reach(&self, lost: f64) -> f64 {
        reach_in_volume(self, lost, |reach| reach * reach / 2.0 + reach + 1.0)
    }

    #[inline(always)]
    fn on_grid(&self) -> OnGrid {
        let density = |width: f64| FRAC_2_PI.sqrt() * width * (-width * width / 2.0).exp();
        OnGrid::Mixture(Mixture { density, coarsest: 0.7, knee: Some(1.0), reach_factor: 1.2, has_cusp: true })
    }

    // The tail is made of the Gaussians' own tails, where a grid's error falls off most slowly.
    fn error_widening(&self) -> f64 {
        1.8
    }

    // At a distance r the Gaussians about √r wide make up the mask, and they span 1 / 2√r in the logarithm.
    fn tail(&self, tol: f64, distance: f64, _: f64, usual_cut: f64) -> Tail {
        let (step, widths) = (PI / (2.0 * distance * (8.0 / tol).ln()).sqrt(), distance.sqrt());
        Tail { per_octave: (LN_2 / step).ceil() as usize, accurate_widths: widths + 1.0, cut: widths + usual_cut }
    }
}
