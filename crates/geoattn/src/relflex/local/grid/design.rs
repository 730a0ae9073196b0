//! The grids that can apply a mask to a tolerance. The planner picks the cheapest.

use std::f64::consts::{LN_2, PI, SQRT_2};
use std::sync::Arc;

use super::pyramid::{Term, tap_radius};
use super::spline::{self, HIGHEST_ORDER};
use super::table_search;
use crate::mask::{Formula, Mixture, OnGrid, Tail};
use crate::relflex::local::polynomial::{Near, Polynomial};
use crate::relflex::local::profile::{Form, Profile};

/// The share of the tolerance that a grid's expected error may take. The rest covers its luck with the points'
/// phases, which add up on a flat floor, and what is cut off.
pub(super) const ERROR_SHARE: f64 = 0.35;

/// The error of a tail's furthest entries, in tolerances of their own size. It falls steeply towards nearer ones, and
/// most of it is common to a row's numerator and its sum.
const TAIL_SHARE: f64 = 8.0;

/// A safety factor: a rescued row's reach is where the mask has fallen to the tolerance over this, from where the row has its weight.
const TAIL_MARGIN: f64 = 30.0;

/// One grid's splines, spacing and kernel, before it is laid over any points.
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
        match &profile.form {
            Form::Curve(curve) => {
                let usual = Tail { per_octave: 1, accurate_widths: 0.0, cut: usual_cut(tol) };
                Self::of_gaussians(curve.formula(), tol, profile.reach(tol), 0.0, usual, axes, diameter).into()
            }
            Form::Table(lookup) => {
                let mut known = profile.designs.lock().expect("the search does not panic");
                if !known.iter().any(|(searched, _)| *searched == tol) {
                    known.push((tol, table_search::search(profile, lookup, tol).into()));
                }
                known.iter().find(|(searched, _)| *searched == tol).expect("just added").1.clone()
            }
        }
    }

    /// The candidates for rescued rows that need the keys out to `reach`. Their errors are relative to each entry,
    /// however faint. A table has none, since an FFT's rounding is relative to its peak.
    pub fn for_tail(profile: &Profile, tol: f64, reach: f64, axes: usize, diameter: f64) -> Vec<Self> {
        let formula = match &profile.form {
            Form::Curve(curve) => curve.formula(),
            Form::Table(_) => return Vec::new(),
        };
        let distance = profile.radius_below(formula.value(reach * reach) * TAIL_MARGIN / tol);
        let tail = formula.tail(tol, distance, reach, usual_cut(tol));
        Self::of_gaussians(formula, tol, profile.reach(tol), reach, tail, axes, diameter)
    }

    /// A design of each order for each way to split the mask. A mixture is followed beyond `pairs_reach`, and at least to
    /// `least_reach`.
    fn of_gaussians(
        formula: &dyn Formula,
        tol: f64,
        pairs_reach: f64,
        least_reach: f64,
        tail: Tail,
        axes: usize,
        diameter: f64,
    ) -> Vec<Self> {
        let Tail { per_octave, accurate_widths, cut } = tail;
        let splits = match formula.on_grid() {
            OnGrid::Gaussian => {
                vec![Split { terms: vec![Term { width: 1.0, weight: 1.0, level: 0 }], near: None, reach: cut }]
            }
            OnGrid::Mixture(mixture) => {
                // Two Gaussians an octave are off by 1e-4 of the mask's peak, and three by 1e-7.
                let per_octave = per_octave.max(if tol >= 5e-4 { 2 } else { 3 });
                let reach = least_reach.max(pairs_reach * mixture.reach_factor);
                Quadrature { formula, mixture, tol, per_octave, reach }.splits(diameter)
            }
        };
        let with_order = |Split { terms, near, reach }: &Split, order: usize| {
            let cells = spline::narrowest_gaussian(order, axes, ERROR_SHARE * tol);
            let spacing =
                terms[0].width / cells.max(spline::narrowest_for_tail(order, accurate_widths, TAIL_SHARE * tol));
            let kernel = Kernel::Gaussians { terms: terms.clone(), cut, tol };
            Self { order, spacing, near: near.clone(), reach: *reach, kernel }
        };
        splits.iter().flat_map(|split| (3..=8).map(|order| with_order(split, order))).collect()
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
        match (&self.kernel, &profile.form) {
            (Kernel::Gaussians { tol, .. }, Form::Curve(curve)) => {
                let widened = profile.at_distance(distance / curve.formula().error_widening());
                tol / 12.0 * widened + profile.at_distance(distance.max(self.reach))
            }
            (Kernel::Gaussians { .. }, Form::Table(_)) => unreachable!("a table is sampled"),
            (Kernel::Sampled { errors, .. }, _) => {
                errors.get((distance / self.spacing) as usize).copied().unwrap_or(0.0)
            }
        }
    }
}

/// The number of widths for which an ordinary grid follows a Gaussian.
fn usual_cut(tol: f64) -> f64 {
    (-2.0 * (tol / 100.0).ln()).sqrt()
}

/// A mask as the Gaussians that a grid applies, and the near part that it leaves to pairs.
struct Split {
    terms: Vec<Term>,
    near: Option<Near>,
    reach: f64,
}

/// A [`Mixture`]'s integral, by the trapezoid rule.
struct Quadrature<'a> {
    formula: &'a dyn Formula,
    mixture: Mixture,
    tol: f64,
    /// The Gaussians in each octave of widths.
    per_octave: usize,
    /// The distance out to which the mask is followed.
    reach: f64,
}

impl Quadrature<'_> {
    fn term(&self, narrowest: f64, step: i32) -> Term {
        let width = narrowest * (f64::from(step) / self.per_octave as f64).exp2();
        let density = (self.mixture.density)(width);
        Term { width, weight: density * LN_2 / self.per_octave as f64, level: step.max(0) as usize / self.per_octave }
    }

    /// The ways to split the mask, from coarse to fine.
    fn splits(&self, diameter: f64) -> Vec<Split> {
        let faintest = self.tol / 16.0 * self.formula.value(self.reach.min(diameter).powi(2));
        let coarsest = (diameter / 2.0).clamp(1e-4, self.mixture.coarsest);
        let mut splits = Vec::new();
        for narrowest in (0..28).map(|step| coarsest / SQRT_2.powi(step)) {
            let kept = |&(step, term): &(i32, Term)| step == 0 || term.width < 1.0 || term.weight > faintest;
            let terms: Vec<_> =
                (0..).map(|step| (step, self.term(narrowest, step))).take_while(kept).map(|x| x.1).collect();
            let near = self.near(narrowest, &terms, diameter);
            let whole = near.is_none();
            splits.push(Split { terms, near, reach: self.reach });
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
        let allowed = self.tol / 12.0 * if self.mixture.has_cusp { diameter.clamp(1e-4, 1.0) } else { 1.0 };
        let matters = |radius: f64| sum(&omitted, radius * radius) > allowed * self.formula.value(radius * radius);
        let radius = (0..).map(|step| f64::from(step) * narrowest / 10.0).find(|&radius| !matters(radius))?;
        if radius == 0.0 {
            return None;
        }
        let fits = |smooth: &Polynomial| {
            let error = |square: f64| smooth.at(square) - sum(terms, square);
            (0..=24).map(|step| (radius * f64::from(step) / 24.0).powi(2)).all(|square| {
                // The fit need be no better than float32 can evaluate it.
                let allowed = 0.75 * allowed * self.formula.value(square / 2.0) + 1e-7 * sum(terms, 0.0);
                let by_log_scale = (error(square) - error(square * 0.999)) / 0.0005;
                error(square).abs() < allowed && by_log_scale.abs() < 30.0 * allowed
            })
        };
        let of_degree = |degree: usize| Polynomial::fit(|square| sum(terms, square), [0.0, radius * radius], degree);
        Some(Near { radius, smooth: (6..16).map(of_degree).find(fits).unwrap_or_else(|| of_degree(16)) })
    }
}
