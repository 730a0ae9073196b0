//! A mask as a sum of Gaussians, in octaves of width, and what is left of it when the narrowest are left out.

use super::quadrature::Quadrature;
use crate::mask::{Curve, Formula, Mixture, OnGrid, Tail};
use crate::relflex::local::polynomial::{Near, Polynomial};

/// The share of the tolerance, relative to the mask, that cutting off one of a mixture's Gaussians may cost.
const CUT_SHARE: f64 = 1.0 / 3.0;

/// The share of the tolerance, relative to the mask, that the omitted Gaussians may add up to beyond the near radius.
const NEAR_SHARE: f64 = 1.0 / 5.0;

/// The errors of a few neighbouring Gaussians of a mixture overlap, and add as their squares.
const OVERLAP: f64 = 1.6;

/// A faint Gaussian counts by this power of its share. There are many, and in a small cluster their errors all add up.
const FAINT_POWER: f64 = 0.75;

/// A safety factor: a rescued row's reach is where the mask has fallen to the tolerance over this, from where the row
/// has its weight.
const TAIL_MARGIN: f64 = 30.0;

/// The widths by which a single Gaussian keeps its sources beyond its cut. Most windows overshoot that by more, to fill their
/// blocks, and the guard would otherwise suspect every row at a crowd's fringe.
const REACH_MARGIN: f64 = 0.6;

/// The factors by which the errors of a cusp's quadrature and of its near parts are lowered for a derivative.
const EXTRA_QUADRATURE: f64 = 10.0;
const EXTRA_NEAR: f64 = 4.0;

/// The most octaves below the widest that a near part may follow.
const MOST_OCTAVES: i32 = 16;

/// The octaves under a near part whose Gaussians set its radius.
const OMITTED_OCTAVES: i32 = 12;

/// One Gaussian, `weight` · exp(−r² / 2`width`²).
#[derive(Clone, Copy, Debug)]
pub(super) struct Gaussian {
    pub width: f64,
    pub weight: f64,
    /// How much its relative error counts towards the mask's.
    pub importance: f64,
    /// The number of widths for which it must be followed.
    pub cut: f64,
    /// The distance beyond which its sources may be left out.
    pub reach: f64,
}

/// The Gaussians from one width up to twice that.
#[derive(Clone, Debug)]
pub(super) struct Octave {
    /// Its place, counted from the widest at which a query may enter.
    pub number: i32,
    pub gaussians: Vec<Gaussian>,
    /// The distance within which the narrower octaves matter. `None` if they reach too far to be left to pairs.
    pub near_radius: Option<f64>,
}

/// A mask's octaves, from the narrowest up.
#[derive(Clone, Debug)]
pub(in crate::relflex::local) struct Octaves {
    curve: Curve,
    pub(super) tol: f64,
    /// The length of the cloud's diagonal.
    pub(super) diameter: f64,
    tail: Option<Tail>,
    /// What a near part may be off by, relative to the mask.
    near_error: f64,
    pub(super) octaves: Vec<Octave>,
    /// The distance out to which a mixture is followed.
    reach: f64,
}

impl Octaves {
    /// The octaves for a cloud that is `diameter` across, where pairs would stop at `pairs_reach`.
    pub fn new(curve: Curve, tol: f64, pairs_reach: f64, diameter: f64) -> Self {
        Self::with(curve, tol, [pairs_reach, 0.0], diameter, None)
    }

    /// The octaves for rescued rows that need the keys out to `reach`. Their errors are relative to each entry, however
    /// faint.
    pub fn for_tail(curve: Curve, tol: f64, [pairs_reach, reach]: [f64; 2], diameter: f64) -> Self {
        let formula = curve.formula();
        let distance = formula.radius_below((formula.value(reach * reach) * TAIL_MARGIN / tol).min(1.0));
        let tail = formula.tail(tol, distance, reach, (-2.0 * (tol / 100.0).ln()).sqrt());
        Self::with(curve, tol, [pairs_reach, reach], diameter, Some(tail))
    }

    fn with(curve: Curve, tol: f64, reaches: [f64; 2], diameter: f64, tail: Option<Tail>) -> Self {
        let mut all = Self { curve, tol, diameter, tail, near_error: 0.0, octaves: Vec::new(), reach: f64::INFINITY };
        match curve.formula().on_grid() {
            OnGrid::Gaussian => {
                // What windows lose then stays within the envelope of a grid's error, which is wider than the mask.
                let cut = tail.map_or_else(|| 0.28 + (2.8 * (1.2 / tol).ln()).sqrt(), |tail| tail.cut);
                let gaussians =
                    vec![Gaussian { width: 1.0, weight: 1.0, importance: 1.0, cut, reach: cut + REACH_MARGIN }];
                all.octaves.push(Octave { number: 0, gaussians, near_radius: Some(0.0) });
            }
            OnGrid::Mixture(mixture) => {
                all.reach = reaches[1].max(reaches[0] * mixture.reach_factor);
                // The cusp's slope does not shrink with the cloud, as the mask's whole variation does.
                all.near_error = NEAR_SHARE * tol * if mixture.has_cusp { diameter.clamp(1e-4, 1.0) } else { 1.0 };
                all.add_mixture(mixture, tol);
            }
        }
        all
    }

    /// The same octaves with closer Gaussians and longer near parts, if the mask's derivatives need those. The ripple between a
    /// cusp's Gaussians is steep, and does not cancel with the mask's mean as the cusp's own slope mostly does.
    pub(super) fn for_derivatives(&self) -> Option<Self> {
        let OnGrid::Mixture(mixture @ Mixture { has_cusp: true, .. }) = self.formula().on_grid() else { return None };
        let mut finer = Self { near_error: self.near_error / EXTRA_NEAR, octaves: Vec::new(), ..*self };
        finer.add_mixture(mixture, self.tol / EXTRA_QUADRATURE);
        Some(finer)
    }

    /// The number of widths for which each Gaussian must keep the tolerance of its own value.
    pub(super) fn accurate_widths(&self) -> f64 {
        self.tail.map_or(0.0, |tail| tail.accurate_widths)
    }

    fn formula(&self) -> &dyn Formula {
        self.curve.formula()
    }

    /// Adds the Gaussians of a mixture, from the widest that matters down to where a near part needs no more.
    fn add_mixture(&mut self, mixture: Mixture, quadrature_tol: f64) {
        let Self { diameter, tail, .. } = *self;
        let halvings = (mixture.coarsest / (diameter / 2.0).max(1e-4)).log2().ceil().max(0.0);
        let rule = Quadrature::new(mixture, quadrature_tol, mixture.coarsest / halvings.exp2(), tail.as_ref());
        let bare = |number: i32| {
            let (width, weight) = rule.node(number);
            Gaussian { width, weight, importance: 1.0, cut: 0.0, reach: 0.0 }
        };
        let faintest = self.tol / 16.0 * self.formula().value(self.reach.min(diameter).powi(2));
        let narrow =
            (1..).map(|below| bare(-below)).take_while(|one| rule.octave(one.width) >= -MOST_OCTAVES - OMITTED_OCTAVES);
        let mut all: Vec<_> = narrow.chain([bare(0)]).collect();
        all.extend((1..).map(bare).take_while(|one| one.width < 1.0 || one.weight > faintest));
        all.sort_by(|a, b| a.width.total_cmp(&b.width));
        let mut narrower = &all[..];
        for members in all.chunk_by(|a, b| rule.octave(a.width) == rule.octave(b.width)).rev() {
            narrower = &narrower[..narrower.len() - members.len()];
            let weighed = |&one: &Gaussian| match (self.weigh(one), &tail) {
                (usual, None) => usual,
                // Gaussians under the scale have no part in a tail.
                (usual, Some(_)) if usual.width < 0.5 => usual,
                (usual, Some(tail)) => Gaussian {
                    importance: usual.importance.max(1.0),
                    cut: tail.cut,
                    reach: tail.cut * usual.width,
                    ..usual
                },
            };
            let (octave, step) = (rule.octave(members[0].width), members[0].width / 10.0);
            let near_radius = (octave <= 0).then(|| {
                let omitted =
                    &narrower[narrower.partition_point(|one| rule.octave(one.width) < octave - OMITTED_OCTAVES)..];
                let matters = |&radius: &f64| sum(omitted, radius * radius) > self.near_error * self.at(radius);
                (0..).map(|at| f64::from(at) * step).take_while(matters).count() as f64 * step
            });
            self.octaves.push(Octave { number: octave, gaussians: members.iter().map(weighed).collect(), near_radius });
            if near_radius == Some(0.0) || octave <= -MOST_OCTAVES {
                break;
            }
        }
        self.octaves.reverse();
    }

    fn at(&self, distance: f64) -> f64 {
        self.formula().value(distance * distance)
    }

    /// Sets a Gaussian's importance and cut, by its size beside the envelope of a grid's error.
    fn weigh(&self, gaussian: Gaussian) -> Gaussian {
        let Gaussian { width, weight, .. } = gaussian;
        let envelope = |widths: f64| self.at((widths * width).min(self.reach) / self.formula().error_widening());
        let steps = || (0..=60).map(|step| f64::from(step) / 5.0);
        // The error of an expansion falls off like a Gaussian 1.5 times as wide.
        let shares = steps().take(25).map(|widths| weight * (-widths * widths / 4.5).exp() / envelope(widths));
        let share = shares.fold(0.0, f64::max);
        let importance = OVERLAP * share.powf(FAINT_POWER).max(share);
        let height = weight * importance / (OVERLAP * share).max(f64::MIN_POSITIVE);
        let matters = |&widths: &f64| height * (-widths * widths / 2.0).exp() > CUT_SHARE * self.tol * envelope(widths);
        let cut = steps().rfind(matters).map_or(1.0, |widths| widths + 0.2);
        Gaussian { importance, cut, reach: cut * width, ..gaussian }
    }

    /// What the octaves below the one of a `number` add to it and those above, if that matters.
    pub(super) fn near(&self, number: i32) -> Option<Near> {
        let octaves = &self.octaves[(number - self.octaves[0].number) as usize..];
        let radius = octaves[0].near_radius.filter(|&radius| radius > 0.0)?;
        let kept: Vec<_> = octaves.iter().flat_map(|octave| &octave.gaussians).copied().collect();
        let checks = (0..=24).map(|step| (radius * f64::from(step) / 24.0).powi(2));
        let checks: Vec<_> = checks.map(|square| (square, sum(&kept, square), sum(&kept, square * 0.999))).collect();
        let fits = |smooth: &Polynomial| {
            checks.iter().all(|&(square, exact, nearer)| {
                // The fit need be no better than float32 can evaluate it.
                let allowed = 0.75 * self.near_error * self.formula().value(square / 2.0) + 1e-7 * checks[0].1;
                let error = smooth.at(square) - exact;
                let by_log_scale = (error - (smooth.at(square * 0.999) - nearer)) / 0.0005;
                error.abs() < allowed && by_log_scale.abs() < 30.0 * allowed
            })
        };
        let of_degree = |degree: usize| Polynomial::fit(|square| sum(&kept, square), [0.0, radius * radius], degree);
        Some(Near { radius, smooth: (4..16).map(of_degree).find(fits).unwrap_or_else(|| of_degree(16)) })
    }
}

/// The sum of Gaussians at a squared distance.
fn sum(gaussians: &[Gaussian], square: f64) -> f64 {
    gaussians.iter().map(|one| one.weight * (-square / (2.0 * one.width * one.width)).exp()).sum()
}
