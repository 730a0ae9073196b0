//! The grids that can apply a mask to a tolerance. The planner picks the cheapest.

use std::f64::consts::{FRAC_2_PI, LN_2, PI, SQRT_2};
use std::sync::Arc;

use super::pyramid::{Term, tap_radius};
use super::spline::{self, HIGHEST_ORDER};
use super::trial;
use crate::mask::Curve;
use crate::relflex::local::polynomial::{Near, Polynomial};
use crate::relflex::local::profile::{Form, Profile};

/// The share of the tolerance that a grid's expected error may take. The rest covers its luck with the points'
/// phases, which add up on a flat floor, and what is cut off.
pub(super) const ERROR_SHARE: f64 = 0.35;

/// The error of a tail's furthest entries, in tolerances of their own size. It falls steeply towards nearer ones, and
/// most of it is common to a row's numerator and its sum.
const TAIL_SHARE: f64 = 8.0;

/// A rescued row's reach is where the mask has fallen to the tolerance over this, from where the row has its weight.
const TAIL_MARGIN: f64 = 30.0;

#[derive(Clone, Debug)]
pub(in crate::relflex::local) struct Design {
    pub order: usize,
    pub spacing: f64,
    /// The part of the mask that is left to pairs.
    pub near: Option<Near>,
    /// The distance beyond which sources may be left out.
    pub reach: f64,
    pub(super) kernel: Kernel,
}

#[derive(Clone, Debug)]
pub(super) enum Kernel {
    /// A sum of Gaussians, each cut off at `cut` widths.
    Gaussians { terms: Vec<Term>, cut: f64, tol: f64 },
    /// Samples of the mask out to `radius` nodes, and the largest error found at or beyond each whole number of nodes.
    Sampled { radius: usize, errors: Vec<f64> },
}

impl Design {
    /// Every candidate for a cloud that is `diameter` across and extends along `axes` axes.
    pub fn candidates(profile: &Profile, tol: f64, axes: usize, diameter: f64) -> Arc<[Self]> {
        let Form::Curve(curve) = profile.form else {
            let mut known = profile.designs.lock().expect("the search does not panic");
            if !known.iter().any(|(own, _)| *own == tol) {
                known.push((tol, trial::search(profile, tol).into()));
            }
            return known.iter().find(|(own, _)| *own == tol).expect("just added").1.clone();
        };
        let mixture = Mixture::new(profile, curve, tol);
        Self::of_gaussians(&mixture, (-2.0 * (tol / 100.0).ln()).sqrt(), 0.0, axes, diameter).into()
    }

    /// The candidates for rescued rows that need the keys out to `reach`. Their errors are relative to each entry,
    /// however faint. A table has none, since an FFT's rounding is relative to its peak.
    pub fn for_tail(profile: &Profile, (tol, reach): (f64, f64), axes: usize, diameter: f64) -> Vec<Self> {
        let Form::Curve(curve) = profile.form else { return Vec::new() };
        let (usual, margin) = (Mixture::new(profile, curve, tol), (-2.0 * (tol / 100.0).ln()).sqrt());
        let distance = profile.radius_below(curve.value(reach * reach) * TAIL_MARGIN / tol);
        let (per_octave, widths, cut) = match curve {
            Curve::Gaussian => (1, distance, reach.max(margin + 0.5)),
            // At a distance r the Gaussians about √r wide make up the mask, and they span 1 / 2√r in the logarithm.
            Curve::Laplace => {
                let step = PI / (2.0 * distance * (8.0 / tol).ln()).sqrt();
                (usual.per_octave.max((LN_2 / step).ceil() as usize), distance.sqrt() + 1.0, distance.sqrt() + margin)
            }
            // At any distance, Gaussians about half as wide do.
            Curve::Poisson => (usual.per_octave, 0.0, margin + 1.0),
        };
        let mixture = Mixture { per_octave, reach: usual.reach.max(reach), ..usual };
        Self::of_gaussians(&mixture, cut, widths, axes, diameter)
    }

    /// A design of each order for each way to split the mask. Its Gaussians are followed for `cut` widths, and keep the
    /// tolerance of their own value for `tail` widths.
    fn of_gaussians(mixture: &Mixture, cut: f64, tail: f64, axes: usize, diameter: f64) -> Vec<Self> {
        let tol = mixture.tol;
        let sums = match mixture.curve {
            Curve::Gaussian => vec![(vec![Term { width: 1.0, weight: 1.0, level: 0 }], None, cut)],
            Curve::Laplace | Curve::Poisson => mixture.splits(diameter),
        };
        let with_order = |(terms, near, reach): &(Vec<Term>, Option<Near>, f64), order: usize| {
            let cells = spline::narrowest_gaussian(order, axes, ERROR_SHARE * tol);
            let spacing = terms[0].width / cells.max(spline::narrowest_for_tail(order, tail, TAIL_SHARE * tol));
            let kernel = Kernel::Gaussians { terms: terms.clone(), cut, tol };
            Self { order, spacing, near: near.clone(), reach: *reach, kernel }
        };
        sums.iter().flat_map(|sum| (3..=8).map(|order| with_order(sum, order))).collect()
    }

    /// The same grid with smoother splines and longer taps, for derivatives, which are rougher than the mask.
    pub fn refined(&self, orders: usize) -> Self {
        let mut design = Self { order: HIGHEST_ORDER.min(self.order + orders), ..self.clone() };
        if let Kernel::Gaussians { cut, terms, tol } = &mut design.kernel {
            *cut += 0.35 * orders as f64;
            // No order helps a grid that is too coarse to sample the derivative itself.
            design.spacing = design.spacing.min(terms[0].width * PI / (14.0 - 2.0 * tol.ln()).sqrt());
        }
        design
    }

    /// The same grid with a Gaussian's tail followed until it is a thirtieth as high.
    pub fn lengthened(mut self) -> Self {
        if let Kernel::Gaussians { cut, terms, .. } = &mut self.kernel
            && terms.len() == 1
        {
            *cut = (*cut * *cut + 2.0 * 30f64.ln()).sqrt();
            self.reach = self.reach.max(*cut * terms[0].width);
        }
        self
    }

    /// The taps that a node of the finest grid meets along one axis, summed over each level's Gaussians, and the
    /// number of levels. `None` for an FFT.
    pub fn taps_and_levels(&self) -> Option<(usize, usize)> {
        let Kernel::Gaussians { terms, cut, .. } = &self.kernel else { return None };
        let finest = terms.iter().filter(|term| term.level == 0);
        let taps = finest.map(|term| 2 * tap_radius(self.order, term.width / self.spacing, *cut) + 4).sum();
        Some((taps, terms[terms.len() - 1].level + 1))
    }

    /// An estimate, on the high side, of the error in one entry of the mask, at or beyond `distance`.
    pub fn error_at(&self, profile: &Profile, distance: f64) -> f64 {
        let along = |distance: f64| profile.at([distance, 0.0, 0.0]);
        match (&self.kernel, &profile.form) {
            // Errors fall off more slowly than the mask does, and most slowly where its tail is a Gaussian's saddle.
            (Kernel::Gaussians { tol, .. }, form) => {
                let widening = if matches!(form, Form::Curve(Curve::Laplace)) { 1.8 } else { 1.5 };
                tol / 12.0 * along(distance / widening) + along(distance.max(self.reach))
            }
            (Kernel::Sampled { errors, .. }, _) => {
                errors.get((distance / self.spacing) as usize).copied().unwrap_or(0.0)
            }
        }
    }
}

/// A Laplace or Poisson mask as an integral of Gaussians over the logarithm of their width, by the trapezoid rule.
struct Mixture {
    curve: Curve,
    tol: f64,
    /// The Gaussians in each octave of widths.
    per_octave: usize,
    /// The distance out to which the mask is followed.
    reach: f64,
}

impl Mixture {
    fn new(profile: &Profile, curve: Curve, tol: f64) -> Self {
        // Two Gaussians an octave are off by 1e-4 of the mask's peak, and three by 1e-7.
        let per_octave = if tol >= 5e-4 { 2 } else { 3 };
        // Coarse levels are nearly free, so a heavy tail is followed much further than pairs would.
        Self { curve, tol, per_octave, reach: profile.reach(tol) * if curve == Curve::Poisson { 20.0 } else { 1.2 } }
    }

    fn term(&self, narrowest: f64, step: i32) -> Term {
        let width = narrowest * (f64::from(step) / self.per_octave as f64).exp2();
        let density = match self.curve {
            Curve::Laplace => FRAC_2_PI.sqrt() * width * (-width * width / 2.0).exp(),
            _ => (-0.5 / (width * width)).exp() / (2.0 * width.powi(4)),
        };
        Term { width, weight: density * LN_2 / self.per_octave as f64, level: step.max(0) as usize / self.per_octave }
    }

    /// The ways to split the mask, from coarse to fine: the grid's Gaussians, the near part, and the reach.
    fn splits(&self, diameter: f64) -> Vec<(Vec<Term>, Option<Near>, f64)> {
        let faintest = self.tol / 16.0 * self.curve.value(self.reach.min(diameter).powi(2));
        let coarsest = (diameter / 2.0).clamp(1e-4, if self.curve == Curve::Poisson { 64.0 } else { 0.7 });
        let mut splits = Vec::new();
        for narrowest in (0..28).map(|step| coarsest / SQRT_2.powi(step)) {
            let kept = |&(step, term): &(i32, Term)| step == 0 || term.width < 1.0 || term.weight > faintest;
            let terms: Vec<_> =
                (0..).map(|step| (step, self.term(narrowest, step))).take_while(kept).map(|x| x.1).collect();
            let near = self.near(narrowest, &terms, diameter);
            let whole = near.is_none();
            splits.push((terms, near, self.reach));
            if whole {
                break;
            }
        }
        splits
    }

    /// What the Gaussians below `narrowest` add, if it matters.
    fn near(&self, narrowest: f64, terms: &[Term], diameter: f64) -> Option<Near> {
        let sum = |terms: &[Term], square: f64| -> f64 {
            terms.iter().map(|term| term.weight * (-square / (2.0 * term.width * term.width)).exp()).sum()
        };
        let omitted: Vec<_> = (1..=12 * self.per_octave as i32).map(|step| self.term(narrowest, -step)).collect();
        // The cusp's slope does not shrink with the cloud, as the mask's whole variation does.
        let allowed = self.tol / 12.0 * if self.curve == Curve::Laplace { diameter.clamp(1e-4, 1.0) } else { 1.0 };
        let matters = |radius: f64| sum(&omitted, radius * radius) > allowed * self.curve.value(radius * radius);
        let radius = (0..).map(|step| f64::from(step) * narrowest / 10.0).find(|&radius| !matters(radius))?;
        if radius == 0.0 {
            return None;
        }
        let fits = |smooth: &Polynomial| {
            let error = |square: f64| smooth.at(square) - sum(terms, square);
            (0..=24).map(|step| (radius * f64::from(step) / 24.0).powi(2)).all(|square| {
                // The fit need be no better than float32 can evaluate it.
                let allowed = 0.75 * allowed * self.curve.value(square / 2.0) + 1e-7 * sum(terms, 0.0);
                let by_log_scale = (error(square) - error(square * 0.999)) / 0.0005;
                error(square).abs() < allowed && by_log_scale.abs() < 30.0 * allowed
            })
        };
        let of_degree = |degree: usize| Polynomial::fit(|square| sum(terms, square), [0.0, radius * radius], degree);
        Some(Near { radius, smooth: (6..16).map(of_degree).find(fits).unwrap_or_else(|| of_degree(16)) })
    }
}
