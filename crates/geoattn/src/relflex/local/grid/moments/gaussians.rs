//! A mask as a sum of Gaussians, in octaves of width, and what is left of it when the narrowest are left out.

use std::f64::consts::LN_2;

use crate::mask::{Formula, Mixture, OnGrid, Tail};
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

/// The most octaves below the widest that a near part may follow.
const MOST_OCTAVES: i32 = 16;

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
    pub gaussians: Vec<Gaussian>,
    /// The distance within which the narrower octaves matter. `None` if they reach too far to be left to pairs.
    pub near_radius: Option<f64>,
}

/// A mask's octaves, from the narrowest up.
pub(in crate::relflex::local) struct Octaves<'a> {
    formula: &'a dyn Formula,
    pub(super) tol: f64,
    /// What a near part may be off by, relative to the mask.
    near_error: f64,
    pub(super) octaves: Vec<Octave>,
    /// The number of widths for which each Gaussian must keep the tolerance of its own value.
    pub(super) accurate_widths: f64,
    /// The distance out to which a mixture is followed.
    reach: f64,
}

impl<'a> Octaves<'a> {
    /// The octaves for a cloud that is `diameter` across, where pairs would stop at `pairs_reach`.
    pub fn new(formula: &'a dyn Formula, tol: f64, pairs_reach: f64, diameter: f64) -> Self {
        Self::with(formula, tol, [pairs_reach, 0.0], diameter, None)
    }

    /// The octaves for rescued rows that need the keys out to `reach`. Their errors are relative to each entry, however
    /// faint.
    pub fn for_tail(formula: &'a dyn Formula, tol: f64, [pairs_reach, reach]: [f64; 2], diameter: f64) -> Self {
        let distance = formula.radius_below((formula.value(reach * reach) * TAIL_MARGIN / tol).min(1.0));
        let tail = formula.tail(tol, distance, reach, (-2.0 * (tol / 100.0).ln()).sqrt());
        Self::with(formula, tol, [pairs_reach, reach], diameter, Some(tail))
    }

    fn with(formula: &'a dyn Formula, tol: f64, reaches: [f64; 2], diameter: f64, tail: Option<Tail>) -> Self {
        let accurate_widths = tail.as_ref().map_or(0.0, |tail| tail.accurate_widths);
        let mut all =
            Self { formula, tol, near_error: 0.0, octaves: Vec::new(), accurate_widths, reach: f64::INFINITY };
        match formula.on_grid() {
            OnGrid::Gaussian => {
                // What windows lose then stays within the envelope of a grid's error, which is wider than the mask.
                let cut = tail.map_or_else(|| 0.28 + (2.8 * (1.2 / tol).ln()).sqrt(), |tail| tail.cut);
                let gaussians =
                    vec![Gaussian { width: 1.0, weight: 1.0, importance: 1.0, cut, reach: cut + REACH_MARGIN }];
                all.octaves.push(Octave { gaussians, near_radius: Some(0.0) });
            }
            OnGrid::Mixture(mixture) => {
                all.reach = reaches[1].max(reaches[0] * mixture.reach_factor);
                // The cusp's slope does not shrink with the cloud, as the mask's whole variation does.
                all.near_error = NEAR_SHARE * tol * if mixture.has_cusp { diameter.clamp(1e-4, 1.0) } else { 1.0 };
                all.add_mixture(mixture, diameter, tail);
            }
        }
        all
    }

    /// Takes the mixture's integral by the trapezoid rule.
    fn add_mixture(&mut self, mixture: Mixture, diameter: f64, tail: Option<Tail>) {
        // Two Gaussians an octave are off by 1e-4 of the mask's peak, and three by 1e-7.
        let per_octave =
            tail.as_ref().map_or(0, |tail| tail.per_octave).max(if self.tol >= 5e-4 { 2 } else { 3 }) as i32;
        let coarsest = (diameter / 2.0).clamp(1e-4, mixture.coarsest);
        let bare = |step: i32| {
            let width = coarsest * (f64::from(step) / f64::from(per_octave)).exp2();
            Gaussian {
                width,
                weight: (mixture.density)(width) * LN_2 / f64::from(per_octave),
                importance: 1.0,
                cut: 0.0,
                reach: 0.0,
            }
        };
        let faintest = self.tol / 16.0 * self.formula.value(self.reach.min(diameter).powi(2));
        let is_kept = |&step: &i32| step == 0 || bare(step).width < 1.0 || bare(step).weight > faintest;
        let steps = (0..).take_while(is_kept).count() as i32;
        for octave in (-MOST_OCTAVES..=(steps - 1) / per_octave).rev() {
            let first = octave * per_octave;
            let weighed = |step: i32| match (self.weigh(bare(step)), &tail) {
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
            let gaussians = (first..steps.min(first + per_octave)).map(weighed).collect();
            let near_radius = (octave <= 0).then(|| {
                let omitted: Vec<_> = (1..=12 * per_octave).map(|below| bare(first - below)).collect();
                let matters = |&radius: &f64| sum(&omitted, radius * radius) > self.near_error * self.at(radius);
                (0..).map(|step| f64::from(step) * bare(first).width / 10.0).take_while(matters).count() as f64
                    * (bare(first).width / 10.0)
            });
            self.octaves.push(Octave { gaussians, near_radius });
            if near_radius == Some(0.0) {
                break;
            }
        }
        self.octaves.reverse();
    }

    fn at(&self, distance: f64) -> f64 {
        self.formula.value(distance * distance)
    }

    /// Sets a Gaussian's importance and cut, by its size beside the envelope of a grid's error.
    fn weigh(&self, gaussian: Gaussian) -> Gaussian {
        let Gaussian { width, weight, .. } = gaussian;
        let envelope = |widths: f64| self.at((widths * width).min(self.reach) / self.formula.error_widening());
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

    /// What the octaves below one add to it and those above, if that matters.
    pub(super) fn near(&self, octave: usize) -> Option<Near> {
        let radius = self.octaves[octave].near_radius.filter(|&radius| radius > 0.0)?;
        let kept: Vec<_> = self.octaves[octave..].iter().flat_map(|octave| &octave.gaussians).copied().collect();
        let checks = (0..=24).map(|step| (radius * f64::from(step) / 24.0).powi(2));
        let checks: Vec<_> = checks.map(|square| (square, sum(&kept, square), sum(&kept, square * 0.999))).collect();
        let fits = |smooth: &Polynomial| {
            checks.iter().all(|&(square, exact, nearer)| {
                // The fit need be no better than float32 can evaluate it.
                let allowed = 0.75 * self.near_error * self.formula.value(square / 2.0) + 1e-7 * checks[0].1;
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
