//! The size of the cells and the degree of the expansions, level by level, that apply a sum of Gaussians to a tolerance.

use std::f64::consts::{PI, SQRT_2};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::basis::HIGHEST_DEGREE;
use super::gaussians::{Gaussian, Octaves};
use crate::relflex::local::grid::ERROR_SHARE;
use crate::relflex::local::polynomial::Near;

/// The degrees that the planner tries for the Gaussian that needs the highest. A higher one allows larger cells, and
/// costs each point more.
pub(in crate::relflex::local) const DEGREES: RangeInclusive<usize> = 2..=8;

/// The error of a tail's furthest entries, in tolerances of their own size. It falls steeply towards nearer ones, and
/// most of it is common to a row's numerator and its sum.
const TAIL_SHARE: f64 = 8.0;

/// The share of the tolerance that the ripple of a Gaussian's nodes may take.
const RIPPLE_SHARE: f64 = 0.13;

/// The error that a level may add to the Gaussians of the levels above, beside their own.
const PASSED_ON_SHARE: f64 = 0.5;

/// The nodes along a side of a patch. A larger one wastes fewer steps on the windows that hang over its faces, and takes
/// more of the cache.
const PATCH_NODES: f64 = 12.0;

/// The most cells along a side of a patch.
const MOST_PATCH_CELLS: f64 = 32.0;

/// The widths by which a Gaussian's tail is lengthened for a derivative, which falls off more slowly.
const EXTRA_CUT: f64 = 0.4;

/// The factor by which the ripple of the nodes is lowered for a derivative, which steepens it.
const EXTRA_RIPPLE: f64 = 20.0;

/// The mean square of the offset along one axis between two points of a cube, in its squared diagonal.
const MEAN_SQUARE: f64 = 1.0 / 18.0;

/// The largest side of a cell, in widths, whose error falls off as a formula says.
const USUAL_SIDE: f64 = 1.3;

/// The share by which each further width widens that error. It is fitted to the errors of single entries, in one to three axes.
const WIDENING_A_WIDTH: f64 = 0.15;

/// The smallest cell. A cloud may have no extent at all.
const LEAST_SIDE: f64 = 1e-6;

/// One Gaussian as a level applies it.
#[derive(Clone, Copy, Debug)]
pub(in crate::relflex::local) struct Term {
    pub(super) gaussian: Gaussian,
    pub degree: usize,
    /// The distance between its nodes.
    pub spacing: f64,
    /// The distance from a cell's centre within which the cell meets every node.
    pub radius: f64,
}

impl Term {
    fn unfitted(&gaussian: &Gaussian) -> Self {
        Self { gaussian, degree: 0, spacing: 0.0, radius: 0.0 }
    }
}

#[derive(Clone, Debug)]
pub(in crate::relflex::local) struct Level {
    /// The side of its cells, which is twice that of the level below.
    pub side: f64,
    /// The cells along a side of a patch.
    pub patch: i32,
    /// The degree of its cells' expansions, which is at least that of each term.
    pub degree: usize,
    pub terms: Vec<Term>,
    /// The distance within which pairs must add what the levels below would. `None` if no query may enter here.
    pub near_radius: Option<f64>,
    /// What pairs add, once a query is known to enter here.
    pub near: Option<Near>,
}

/// The levels of a grid of moments, from the finest up, before it is laid over any points.
#[derive(Clone, Debug)]
pub(in crate::relflex::local) struct Ladder {
    pub levels: Vec<Level>,
    pub tol: f64,
    octaves: Arc<Octaves>,
    /// The number of the finest level's octave.
    first_octave: i32,
    accuracy: Accuracy,
}

/// What an expansion of a Gaussian must meet.
#[derive(Clone, Copy, Debug)]
struct Accuracy {
    axes: usize,
    tol: f64,
    accurate_widths: f64,
    is_for_derivatives: bool,
    /// Whether the mask's slope is wanted, in which a narrow Gaussian has a larger share than in its value.
    has_slopes: bool,
}

impl Accuracy {
    fn importance(self, gaussian: &Gaussian) -> f64 {
        gaussian.importance / if self.has_slopes { gaussian.width.min(1.0) } else { 1.0 }
    }

    /// The widest spacing of a Gaussian's nodes.
    fn spacing(self, gaussian: &Gaussian) -> f64 {
        // Along each axis the ripple is 2 exp(−π² / 2 spacing²) of the value.
        let gain = (2.0 * self.axes as f64).sqrt()
            * self.importance(gaussian)
            * if self.is_for_derivatives { EXTRA_RIPPLE } else { 1.0 };
        gaussian.width * PI / (2.0 * (gain / (RIPPLE_SHARE * self.tol)).ln().max(3.0)).sqrt()
    }

    /// Whether a degree keeps a Gaussian within a `share` of the allowed error, in cells of a side.
    fn is_met(self, gaussian: &Gaussian, side: f64, degree: usize, share: f64) -> bool {
        let half = side / 2.0 / gaussian.width;
        let importance = self.importance(gaussian);
        importance * truncation_error(self.axes, half, degree) <= share * ERROR_SHARE * self.tol
            && importance.min(1.0) * tail_error(self.axes, half * self.accurate_widths, degree)
                <= share * TAIL_SHARE * self.tol
    }

    fn least_degree(self, gaussian: &Gaussian, side: f64, share: f64) -> usize {
        (1..HIGHEST_DEGREE).find(|&degree| self.is_met(gaussian, side, degree, share)).unwrap_or(HIGHEST_DEGREE)
    }
}

/// The relative L2 error of a Gaussian between expansions of a total degree, in cells of `half` as many widths a side.
fn truncation_error(axes: usize, half: f64, degree: usize) -> f64 {
    // The power of each Chebyshev polynomial along an axis is twice Jₙ(k · half)², averaged over the Gaussian's spectrum.
    let (square, mut along, mut leading) = (half * half, [0.0; HIGHEST_DEGREE + 4], 2.0);
    let along = &mut along[..degree + 4];
    for (n, power) in (0..).map(f64::from).zip(along.iter_mut()) {
        let damping = (1.0 + square / (2.0 * n + 2.0)).recip();
        *power = leading * damping.powi(n as i32) * damping.sqrt();
        leading *= square / 8.0 * (2.0 * n + 1.0) / (n + 1.0).powi(2);
    }
    along[0] /= 2.0;
    let mut total = [0.0; HIGHEST_DEGREE + 4];
    total[0] = 1.0;
    for _ in 0..axes {
        (0..along.len()).rev().for_each(|n| total[n] = (0..=n).map(|part| total[part] * along[n - part]).sum());
    }
    // Both sides drop as much.
    (2.0 * total[degree + 1..].iter().sum::<f64>()).sqrt()
}

/// The error of an expansion relative to a value that falls by e^`fall` from a cell's centre to its face.
fn tail_error(axes: usize, fall: f64, degree: usize) -> f64 {
    let to_corner = fall * (axes as f64).sqrt();
    (1..=degree + 1).fold(2.0 * fall.exp(), |error, n| error * to_corner / 2.0 / n as f64)
}

impl Ladder {
    /// The ladder with the largest cells in which no Gaussian needs more than `degree`, for a cloud that extends along
    /// `axes` axes. Each level has one octave, but the last has all that are left once a cell holds the cloud.
    pub fn new(octaves: &Arc<Octaves>, degree: usize, axes: usize) -> Self {
        let accuracy = Accuracy {
            axes,
            tol: octaves.tol,
            accurate_widths: octaves.accurate_widths(),
            is_for_derivatives: false,
            has_slopes: false,
        };
        // An expansion's error grows with this power of its cell's side in widths.
        let strain =
            |&(level, one): &(i32, &Gaussian)| one.importance * (2f64.powi(level) / one.width).powi(degree as i32 + 1);
        let narrowest = (0..).zip(octaves.octaves.iter().map(|octave| &octave.gaussians[0]));
        let (hardest_level, hardest) =
            narrowest.max_by(|a, b| strain(a).total_cmp(&strain(b))).expect("a mask has an octave");
        let (mut fits, mut fails) = (1e-3, 4.0);
        for _ in 0..10 {
            let widths = f64::sqrt(fits * fails);
            *(if accuracy.is_met(hardest, widths * hardest.width, degree, 1.0) { &mut fits } else { &mut fails }) =
                widths;
        }
        // Where a patch is a whole number of blocks long, its windows meet the fewest.
        let patch_widths = PATCH_NODES * accuracy.spacing(hardest) / hardest.width;
        // The children of a cell must share a patch.
        let unit = if octaves.octaves.len() > 1 { 2.0 } else { 1.0 };
        let patch = (patch_widths / fits / unit).ceil() * unit;
        let (widths, patch) = (patch_widths / patch, patch.min(MOST_PATCH_CELLS) as i32);
        let mut levels = Vec::<Level>::new();
        for octave in &octaves.octaves {
            let terms = octave.gaussians.iter().map(Term::unfitted);
            let side = match levels.last_mut() {
                Some(last) if last.side >= octaves.diameter => {
                    last.terms.extend(terms);
                    continue;
                }
                Some(last) => 2.0 * last.side,
                None => (widths * hardest.width / 2f64.powi(hardest_level)).min(octaves.diameter).max(LEAST_SIDE),
            };
            levels.push(Level {
                side,
                patch,
                degree: 0,
                terms: terms.collect(),
                near_radius: octave.near_radius,
                near: None,
            });
        }
        Self {
            levels,
            tol: octaves.tol,
            octaves: Arc::clone(octaves),
            first_octave: octaves.octaves[0].number,
            accuracy,
        }
        .fitted(0)
    }

    /// Sets the least degrees, spacings and radii that meet the accuracy, and raises the degrees by `extra`.
    fn fitted(mut self, extra: usize) -> Self {
        for at in 0..self.levels.len() {
            let (level, above) = self.levels[at..].split_first_mut().expect("a level");
            for term in &mut level.terms {
                term.degree = HIGHEST_DEGREE.min(self.accuracy.least_degree(&term.gaussian, level.side, 1.0) + extra);
                term.spacing = self.accuracy.spacing(&term.gaussian);
                // Two windows that are cut off at r lose about as much as their Gaussian would at √2 r.
                term.radius = term.gaussian.width * (term.gaussian.cut / SQRT_2 - 0.2) + 0.3 * level.side;
            }
            let above = above.iter().flat_map(|above| &above.terms).map(|term| &term.gaussian);
            let passed_on =
                above.map(|gaussian| self.accuracy.least_degree(gaussian, level.side, PASSED_ON_SHARE) + extra);
            level.degree =
                level.terms.iter().map(|term| term.degree).chain(passed_on).fold(0, usize::max).min(HIGHEST_DEGREE);
        }
        self
    }

    /// The distance beyond which sources may be left out.
    pub fn reach(&self) -> f64 {
        self.levels.iter().map(Level::reach).fold(0.0, f64::max)
    }

    /// The factor by which large cells widen the envelope of the grid's error. An expansion spreads its error over its whole
    /// cell.
    pub fn error_widening(&self) -> f64 {
        let sides =
            self.levels.iter().flat_map(|level| level.terms.iter().map(|term| level.side / term.gaussian.width));
        1.0 + WIDENING_A_WIDTH * (sides.fold(USUAL_SIDE, f64::max) - USUAL_SIDE)
    }

    /// Drops the levels below `finest`, and fits the near part of each level that `is_entered`, counted as before.
    pub fn settled(mut self, finest: usize, is_entered: impl Fn(usize) -> bool) -> Self {
        for (at, level) in self.levels.iter_mut().enumerate().filter(|(at, _)| is_entered(*at)) {
            level.near = self.octaves.near(self.first_octave + at as i32);
        }
        self.levels.drain(..finest);
        Self { first_octave: self.first_octave + finest as i32, ..self }
    }

    /// Gives the levels the Gaussians and the near parts of other `octaves`.
    fn refill(&mut self, octaves: &Octaves) {
        let last = self.levels.len() as i32 - 1;
        for (at, level) in (0..).zip(&mut self.levels) {
            let own = octaves.octaves.iter().filter(|octave| (octave.number - self.first_octave).min(last) == at);
            level.terms = own.flat_map(|octave| &octave.gaussians).map(Term::unfitted).collect();
            level.near = level.near.as_ref().and_then(|_| octaves.near(self.first_octave + at));
        }
        // The widest Gaussian may have moved down an octave.
        self.levels.retain(|level| !level.terms.is_empty());
    }

    /// The same cells with `extra` degrees and longer tails, for derivatives, which are rougher than the mask, in a cloud that is
    /// `diameter` across.
    pub fn refined(&self, extra: usize, has_slopes: bool, diameter: f64) -> Self {
        let mut ladder =
            Self { accuracy: Accuracy { is_for_derivatives: true, has_slopes, ..self.accuracy }, ..self.clone() };
        self.octaves.for_derivatives().inspect(|finer| ladder.refill(finer));
        let terms = ladder.levels.iter_mut().flat_map(|level| &mut level.terms);
        for Term { gaussian, .. } in terms {
            // The derivatives of a Gaussian far wider than the cloud are as small as the mean square of an offset.
            let gain = (MEAN_SQUARE * (diameter / gaussian.width).powi(2)).clamp(1e-4, 1.0).recip();
            let cut = (gaussian.cut.powi(2) + 2.0 * gain.ln()).sqrt() + EXTRA_CUT;
            let reach = gaussian.reach + (cut - gaussian.cut) * gaussian.width;
            *gaussian = Gaussian { importance: gain * gaussian.importance, cut, reach, ..*gaussian };
        }
        ladder.fitted(extra)
    }
}

impl Level {
    /// The distance beyond which its Gaussians may leave a source out.
    pub fn reach(&self) -> f64 {
        self.terms.iter().map(|term| term.gaussian.reach).fold(0.0, f64::max)
    }
}
