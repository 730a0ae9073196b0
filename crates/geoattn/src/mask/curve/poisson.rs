//! The Poisson mask: f = (1 + r²)⁻².

use super::{Curve, Formula, Mixture, OnGrid, Tail};
use crate::error::Result;
use crate::simd::*;
use crate::{Mask, Scale};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Poisson;

impl Mask {
    /// The Poisson mask (1 + ‖Δ/s‖²)⁻², whose Fourier transform in 3D is proportional to exp(−2πs‖ξ‖).
    pub fn poisson(scale: impl Into<Scale>) -> Result<Self> {
        Self::curve(Curve::Poisson(Poisson), scale.into())
    }
}

impl Formula for Poisson {
    fn name(&self) -> &'static str {
        "poisson"
    }

    fn value(&self, square: f64) -> f64 {
        (1.0 + square).powi(-2)
    }

    fn slope(&self, square: f64) -> f64 {
        -4.0 * (1.0 + square).powi(-3)
    }

    #[inline(always)]
    fn value_and_slope<S: Simd>(&self, square: Vector<S>) -> (Vector<S>, Vector<S>) {
        let inverse = splat(square.simd, 1.0) / (square + 1.0);
        (inverse * inverse, inverse * inverse * (inverse * -4.0))
    }

    fn log_and_slope(&self, square: f64) -> (f64, f64) {
        (-2.0 * square.ln_1p(), -4.0 / (1.0 + square))
    }

    #[inline(always)]
    fn log2_ratio_and_slope<S: Simd>(&self, excess: Vector<S>, base: Vector<S>) -> (Vector<S>, Vector<S>) {
        let sum = base + 1.0 + excess;
        (log2(sum / (base + 1.0)) * -2.0, splat(base.simd, -4.0) / sum)
    }

    fn cycles(&self) -> f64 {
        15.0
    }

    fn radius_below(&self, level: f64) -> f64 {
        (level.powf(-0.5) - 1.0).sqrt()
    }

    // In a volume so heavy a tail has no useful cut-off, so this is for keys on a surface.
    fn reach(&self, lost: f64) -> f64 {
        (2.0 / lost).sqrt()
    }

    #[inline(always)]
    fn on_grid(&self) -> OnGrid {
        let density = |width: f64| (-0.5 / (width * width)).exp() / (2.0 * width.powi(4));
        // An octave then starts at 0.27, the widest start below which nothing matters at the default tolerance.
        OnGrid::Mixture(Mixture { density, coarsest: 0.27 * 256.0, knee: None, reach_factor: 20.0, has_cusp: false })
    }

    fn error_widening(&self) -> f64 {
        1.4
    }

    // At any distance, the Gaussians about half as wide make up the mask, so their own tails do not matter.
    fn tail(&self, _: f64, _: f64, _: f64, usual_cut: f64) -> Tail {
        Tail { per_octave: 1, accurate_widths: 0.0, cut: usual_cut + 1.0 }
    }
}
