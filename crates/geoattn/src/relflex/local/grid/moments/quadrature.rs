//! The widths and weights of the Gaussians that stand for a mixture's integral.
//!
//! It is the trapezoid rule in a variable t that follows the logarithm of the width. Under a mixture's knee t grows more
//! slowly, which leaves the finest levels of a grid, where most cells are, half as many Gaussians.

use std::f64::consts::{LN_2, PI};

use crate::mask::{Mixture, Tail};

/// The step of the logarithm above a knee, as a share of that below it.
const WIDE_SHARE: f64 = 0.45;

pub(super) struct Quadrature {
    density: fn(f64) -> f64,
    /// The width of Gaussian number 0.
    anchor: f64,
    /// The square of the width at which the steps shorten.
    knee_square: f64,
    /// The Gaussians in a unit of the logarithm, far below the knee and far above it.
    rates: [f64; 2],
}

impl Quadrature {
    /// The rule that keeps a mixture to `tol`, or follows its `tail`, and has a Gaussian that is as wide as `anchor`.
    pub fn new(mixture: Mixture, tol: f64, anchor: f64, tail: Option<&Tail>) -> Self {
        let (knee, rates) = match (mixture.knee, tail) {
            // The error is then a quarter of the tolerance. No octave may go without a Gaussian.
            (Some(knee), None) => {
                let rate = ((1.2 / tol).ln() * 2.0 / (PI * PI)).max(1.0 / LN_2);
                (knee, [rate, rate / WIDE_SHARE])
            }
            // Two Gaussians an octave are off by 1e-4 of the mask's peak, and three by 1e-7.
            _ => {
                let per_octave = tail.map_or(0, |tail| tail.per_octave).max(if tol >= 5e-4 { 2 } else { 3 });
                (1.0, [per_octave as f64 / LN_2; 2])
            }
        };
        Self { density: mixture.density, anchor, knee_square: knee * knee, rates }
    }

    /// t at the logarithm of a width, and its slope there.
    fn variable(&self, log_width: f64) -> (f64, f64) {
        let ([narrow, wide], square) = (self.rates, (2.0 * log_width).exp());
        let t = narrow * log_width + (wide - narrow) / 2.0 * (square + self.knee_square).ln();
        (t, narrow + (wide - narrow) * square / (square + self.knee_square))
    }

    /// The width and the weight of a Gaussian, by its number.
    pub fn node(&self, number: i32) -> (f64, f64) {
        let goal = self.variable(self.anchor.ln()).0 + f64::from(number);
        // t is convex, so Newton's method converges from anywhere.
        let log_width = (0..6).fold(self.anchor.ln(), |at, _| {
            let (t, slope) = self.variable(at);
            at + (goal - t) / slope
        });
        (log_width.exp(), (self.density)(log_width.exp()) / self.variable(log_width).1)
    }

    /// The octave of a width, counted from the one that starts at the anchor.
    pub fn octave(&self, width: f64) -> i32 {
        // A width that is meant to start an octave may fall just short of it.
        ((width / self.anchor).log2() + 1e-3).floor() as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mask;
    use crate::mask::{Kind, OnGrid, Shape};

    #[test]
    fn the_gaussians_add_up_to_the_laplace_mask() {
        let Kind::Local(Shape::Curve(curve), _) = Mask::laplace(1.0).unwrap().0 else { panic!("a formula") };
        let OnGrid::Mixture(mixture) = curve.formula().on_grid() else { panic!("a mixture") };
        for (tol, anchor) in [1e-2, 1e-3, 1e-4, 1e-6].into_iter().flat_map(|tol| [1e-4, 0.3, 0.7].map(|at| (tol, at))) {
            let rule = Quadrature::new(mixture, tol, anchor, None);
            let nodes: Vec<_> = (-60..60).map(|number| rule.node(number)).collect();
            assert!(nodes.windows(2).all(|pair| rule.octave(pair[1].0) - rule.octave(pair[0].0) <= 1));
            for r in (0..=1200).map(|step| f64::from(step) / 100.0) {
                let sum: f64 = nodes.iter().map(|(width, weight)| weight * (-(r / width).powi(2) / 2.0).exp()).sum();
                assert!((sum - (-r).exp()).abs() < 0.3 * tol * (-r / 1.8).exp(), "at {r}, to {tol}, from {anchor}");
            }
        }
    }
}
