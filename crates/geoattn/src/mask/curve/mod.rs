//! The masks that are a formula of the distance. Each is one file that implements [`Formula`].

mod gaussian;
mod laplace;
mod poisson;

use crate::simd::*;

/// Which formula a mask follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Curve {
    Gaussian(gaussian::Gaussian),
    Laplace(laplace::Laplace),
    Poisson(poisson::Poisson),
}

/// Evaluates `$body` on a curve's [`Formula`]. It is compiled once for each, which takes the choice out of its loops.
macro_rules! with_formula {
    ($curve:expr, $formula:ident => $body:expr) => {
        match $curve {
            $crate::mask::Curve::Gaussian($formula) => $body,
            $crate::mask::Curve::Laplace($formula) => $body,
            $crate::mask::Curve::Poisson($formula) => $body,
        }
    };
}
pub(crate) use with_formula;

impl Curve {
    pub fn formula(&self) -> &dyn Formula {
        with_formula!(self, formula => formula)
    }
}

/// A mask f that falls from 1 as the distance r grows. Distances are in multiples of the mask's scale.
pub(crate) trait Formula {
    /// What [`Mask::name`](crate::Mask::name) returns.
    fn name(&self) -> &'static str;

    /// f at r² = `square`.
    fn value(&self, square: f64) -> f64;

    /// f′(r) / r at r² = `square`, so that the gradient at an offset x is this times x.
    fn slope(&self, square: f64) -> f64;

    /// [`Self::value`] and [`Self::slope`] for sixteen pairs. It must be `#[inline(always)]`.
    fn value_and_slope<S: Simd>(&self, square: Vector<S>) -> (Vector<S>, Vector<S>)
    where
        Self: Sized;

    /// ln f at r² = `square`, and its derivative by r over r. They stay finite where f underflows.
    fn log_and_slope(&self, square: f64) -> (f64, f64);

    /// For sixteen pairs at r² = `base` + `excess`: log₂ f less its value at r² = `base`, without the rounding of either,
    /// and the slope of [`Self::log_and_slope`]. It must be `#[inline(always)]`.
    fn log2_ratio_and_slope<S: Simd>(&self, excess: Vector<S>, base: Vector<S>) -> (Vector<S>, Vector<S>)
    where
        Self: Sized;

    /// The cycles that sixteen values take, with their offsets. The planner prices pairs by it.
    fn cycles(&self) -> f64;

    /// The distance beyond which f is at most `level`, which is at most 1.
    fn radius_below(&self, level: f64) -> f64;

    /// The distance beyond which evenly spread keys hold at most the share `lost` of a row's sum. Pairs stop there.
    fn reach(&self, lost: f64) -> f64;

    /// How a grid represents f.
    fn on_grid(&self) -> OnGrid;

    /// A grid's error falls off more slowly than f. At a distance r it is bounded through f at r over this factor.
    fn error_widening(&self) -> f64;

    /// What a grid needs in order to keep `tol` of f's own value, however faint that is, out to `distance`. It sums
    /// keys out to `reach`. `usual_cut` is the number of widths for which an ordinary grid follows a Gaussian.
    fn tail(&self, tol: f64, distance: f64, reach: f64, usual_cut: f64) -> Tail;
}

/// The ways in which a grid can apply a [`Formula`].
pub(crate) enum OnGrid {
    /// f is the Gaussian of width 1, which takes one level of cells.
    Gaussian,
    /// f is a sum of Gaussians on the levels of an octree. The narrowest are left to pairs.
    Mixture(Mixture),
}

/// A mask as an integral of Gaussians over the logarithm of their width.
#[derive(Clone, Copy)]
pub(crate) struct Mixture {
    /// The weight of the Gaussians of a width, for a unit of its logarithm.
    pub density: fn(f64) -> f64,
    /// The widest Gaussian that may be the narrowest on a grid.
    pub coarsest: f64,
    /// The width under which the density is a mere power of the width, and so takes fewer Gaussians, if there is one.
    pub knee: Option<f64>,
    /// How many times further than pairs a grid follows the mask. Coarse levels are nearly free.
    pub reach_factor: f64,
    /// Whether f has a slope at r = 0.
    pub has_cusp: bool,
}

/// What a grid needs in order to follow a mask's tail.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tail {
    /// The fewest Gaussians in each octave of widths.
    pub per_octave: usize,
    /// The number of widths for which each Gaussian must keep the tolerance of its own value.
    pub accurate_widths: f64,
    /// The number of widths at which each Gaussian is cut off.
    pub cut: f64,
}

/// [`Formula::reach`] in an evenly filled volume, where the share of a row's sum beyond r is f(r) · `outside(r)`.
fn reach_in_volume(formula: &dyn Formula, lost: f64, outside: fn(f64) -> f64) -> f64 {
    (0..6).fold(4.0, |reach, _| formula.radius_below((lost / outside(reach)).min(1.0)))
}
