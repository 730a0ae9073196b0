//! Finds the grids that fit a table, by trying each on lines through it.

use std::f64::consts::PI;
use std::sync::Arc;

use glam::DVec3;

use super::spline::{self, HIGHEST_ORDER};
use crate::mask::Lookup;
use crate::relflex::local::grid::ERROR_SHARE;
use crate::relflex::local::polynomial::{Near, Polynomial};
use crate::relflex::local::profile::Profile;

/// The near part's radius, in cells. A wider one leaves a smoother kernel for the grid, and more work for pairs.
const NEAR_CELLS: [f64; 2] = [5.0, 8.0];

/// The most entries along an axis for which a grid is tried for their gradient. It needs several nodes for each.
const MOST_LEARNED_ENTRIES: usize = 65;

/// The error of that gradient, in tolerances. The promise is ten.
const ENTRIES_SHARE: f64 = 3.5;

/// The fewest steps of a table that a cloud must span for that grid to serve as it is. In a smaller cloud the gradient is the
/// small difference of large terms, and the grid is as much finer.
const FEWEST_STEPS: f64 = 4.0;

/// One grid's splines and spacing, before it is laid over any points.
#[derive(Clone, Debug)]
pub(in crate::relflex::local) struct Splines {
    pub order: usize,
    pub spacing: f64,
    /// The part of the mask that is left to pairs.
    pub near: Option<Near>,
    /// The distance beyond which the mask is zero.
    pub reach: f64,
    /// The nodes out to which the mask is sampled.
    pub(super) radius: usize,
    /// The largest error found at or beyond each whole number of nodes.
    errors: Vec<f64>,
}

impl Splines {
    /// Every grid that the planner may pick from.
    pub fn candidates(profile: &Profile, lookup: &Lookup, tol: f64) -> Arc<[Self]> {
        let mut known = profile.designs.lock().expect("the search does not panic");
        if !known.iter().any(|(searched, _)| *searched == tol) {
            known.push((tol, search(profile, lookup, tol).into()));
        }
        known.iter().find(|(searched, _)| *searched == tol).expect("just added").1.clone()
    }

    /// The coarsest grid for the gradient of a table's entries in a cloud that is `diameter` across, if there is one. It must
    /// resolve the spline of each entry, however smooth their sum is.
    pub fn for_entries(profile: &Profile, lookup: &Lookup, tol: f64, diameter: f64) -> Option<Self> {
        let (table, search, order) = (lookup.table, Search::new(profile, lookup, tol), 4);
        let axis = (0..table.lengths.len()).max_by_key(|&axis| table.lengths[axis])?;
        let radius = |spacing: f64| (1.0 / spacing).ceil() as usize + 2;
        let fits = |&spacing: &f64| {
            // The squared error and the squared splines, along a line and by volume.
            let mut sums = [[0.0; 2]; 2];
            for entry in 0..table.lengths[axis] {
                let spline = |x: f64| table.weight_of(axis, entry, x);
                search.errors_along(order, spacing, radius(spacing), spline, |x, error| {
                    let shell = if table.radial { x.abs().powi(profile.axes as i32 - 1) } else { 1.0 };
                    for (sums, weight) in sums.iter_mut().zip([1.0, shell]) {
                        *sums = [sums[0] + weight * error * error, sums[1] + weight * spline(x).powi(2)];
                    }
                });
            }
            sums.iter().all(|[error, norm]| error * table.lengths.len() as f64 <= (ENTRIES_SHARE * tol).powi(2) * norm)
        };
        let spacings: Vec<_> = (0..24).map(|step| search.step * 0.89f64.powi(step)).collect();
        let coarsest = (table.lengths[axis] <= MOST_LEARNED_ENTRIES)
            .then(|| spacings.partition_point(|spacing| !fits(spacing)))?;
        let spacing = spacings.get(coarsest)? * (diameter / (FEWEST_STEPS * search.step)).clamp(1e-3, 1.0);
        Some(Self { order, spacing, near: None, reach: table.support(), radius: radius(spacing), errors: Vec::new() })
    }

    /// The same grid with smoother splines, for derivatives, which are rougher than the mask.
    pub fn refined(&self, orders: usize) -> Self {
        Self { order: HIGHEST_ORDER.min(self.order + orders), ..self.clone() }
    }

    /// The largest error that was found in an entry of the mask at or beyond `distance`.
    pub fn error_at(&self, distance: f64) -> f64 {
        self.errors.get((distance / self.spacing) as usize).copied().unwrap_or(0.0)
    }
}

/// The coarsest grid of each order that applies the whole table, and every finer or coarser one that can with a split.
fn search(profile: &Profile, lookup: &Lookup, tol: f64) -> Vec<Splines> {
    let search = Search::new(profile, lookup, tol);
    let spacings: Vec<_> = (0..if profile.is_radial() { 56 } else { 28 }).map(|k| 0.4 * 0.89f64.powi(k)).collect();
    let orders = if tol > 3e-3 {
        [3, 4]
    } else if tol > 3e-5 {
        [4, 6]
    } else {
        [6, 8]
    };
    let mut designs = Vec::new();
    for order in orders {
        let coarsest = spacings.partition_point(|&spacing| search.design(order, spacing, None).is_none());
        designs.extend(spacings.get(coarsest).and_then(|&spacing| search.design(order, spacing, None)));
    }
    if profile.is_radial() {
        let finest_useful = designs.iter().map(|design| design.spacing).fold(0.0, f64::max);
        for &spacing in spacings.iter().step_by(3).filter(|&&spacing| spacing > finest_useful) {
            let radii = NEAR_CELLS.iter().map(|cells| cells * spacing).filter(|&radius| radius < 0.8);
            designs
                .extend(radii.filter_map(|radius| search.design(orders[1], spacing, Some(search.near(radius)))).next());
        }
    }
    designs
}

/// What the grid applies: the mask, or its smooth part within the near radius.
pub(super) fn far_part(profile: &Profile, near: Option<&Near>, x: DVec3) -> f64 {
    let square = x.length_squared();
    near.filter(|near| square < near.radius * near.radius).map_or_else(|| profile.at(x), |near| near.smooth.at(square))
}

struct Search<'a> {
    profile: &'a Profile<'a>,
    tol: f64,
    /// The distance between the table's entries.
    step: f64,
    peak: f64,
}

impl<'a> Search<'a> {
    fn new(profile: &'a Profile, lookup: &Lookup, tol: f64) -> Self {
        let entries = *lookup.table.lengths.iter().max().expect("a table has an axis") as f64;
        let step = if profile.is_radial() { 1.0 } else { 2.0 } / (entries - 1.0);
        let peak = lookup.table.head(lookup.head).iter().fold(0.0, |peak, &entry| entry.max(peak));
        Self { profile, tol, step, peak }
    }

    /// A quartic in r² that meets the mask smoothly at `radius`. It goes through five points around that radius,
    /// because a cubic spline has no fourth derivative to match.
    fn near(&self, radius: f64) -> Near {
        let along = |square: f64| self.profile.at_distance(square.sqrt());
        Near { radius, smooth: Polynomial::fit(along, [0.75, 1.25].map(|share| share * radius * radius), 4) }
    }

    /// Each line's axis and a point on it: one for a radial mask, and a lattice of them along each axis for any other.
    fn lines(&self) -> Vec<(usize, DVec3)> {
        let axes = self.profile.axes;
        if self.profile.is_radial() {
            return vec![(0, DVec3::ZERO)];
        }
        let count: usize = if axes == 2 { 31 } else { 7 };
        let line = |axis: usize, index: usize| {
            let mut point = DVec3::ZERO;
            for (digit, other) in (0..axes).filter(|&other| other != axis).enumerate() {
                point[other] = 2.0 * (index / count.pow(digit as u32) % count + 1) as f64 / (count + 1) as f64 - 1.0;
            }
            (axis, point)
        };
        (0..axes).flat_map(|axis| (0..count.pow(axes as u32 - 1)).map(move |index| line(axis, index))).collect()
    }

    /// Calls `visit` with offsets along a line, and the grid's error there.
    fn errors_along(
        &self,
        order: usize,
        spacing: f64,
        radius: usize,
        far: impl Fn(f64) -> f64,
        mut visit: impl FnMut(f64, f64),
    ) {
        let half = (radius + order) as i32;
        let samples: Vec<_> = (-half..=half).map(|node| far(f64::from(node) * spacing)).collect();
        let margin = vec![0.0; 2 * order];
        let taps =
            [&margin[..], &spline::deconvolve(order, &samples, radius, spline::TABLE_PRECISION), &margin].concat();
        // Targets step through a cell finely enough to meet every entry. Sources sit on a node or between two.
        let phases = (spacing / self.step).clamp(4.0, 64.0) as usize;
        for phase in 0..phases {
            let (target, source) = (phase as f64 / phases as f64, (phase % 2) as f64 / 2.0);
            let (mut blur, source_weights) = (vec![0.0; 2 * order - 1], spline::weights(order, source));
            for (i, target_weight) in spline::weights(order, target).into_iter().enumerate() {
                source_weights
                    .iter()
                    .enumerate()
                    .for_each(|(j, weight)| blur[i + order - 1 - j] += target_weight * weight);
            }
            for (node, taps) in (-half..=half).zip(taps[1..].windows(blur.len())) {
                let offset = (f64::from(node) + target - source) * spacing;
                visit(offset, taps.iter().zip(&blur).map(|(tap, blur)| tap * blur).sum::<f64>() - far(offset));
            }
        }
    }

    /// The design of this order and spacing, if its errors are small enough.
    fn design(&self, order: usize, spacing: f64, near: Option<Near>) -> Option<Splines> {
        let (profile, axes) = (self.profile, self.profile.axes as i32);
        let radius = (1.0 / spacing).ceil() as usize + 2;
        let mut errors = vec![0.0f64; (profile.radius_below(0.0) / spacing) as usize + 2 * order + 4];
        // The squared error and the squared mask, along the lines and by volume; and the mask's own volume.
        let (mut on_lines, mut by_volume, mut mass, mut volume) = ([0.0; 2], [0.0; 2], 0.0, 0.0);
        for (axis, point) in self.lines() {
            let at = |offset: f64| point + DVec3::AXES[axis] * offset;
            let far = |offset: f64| far_part(profile, near.as_ref(), at(offset));
            self.errors_along(order, spacing, radius, far, |offset, error| {
                let (distance, value) = (at(offset).length(), profile.at(at(offset)));
                let shell = if profile.is_radial() { distance.powi(axes - 1) } else { 1.0 };
                on_lines = [on_lines[0] + error * error, on_lines[1] + value * value];
                by_volume = [by_volume[0] + error * error * shell, by_volume[1] + value * value * shell];
                (mass, volume) = (mass + value * shell, volume + if offset.abs() < 1.0 { shell } else { 0.0 });
                let bin = ((distance / spacing) as usize).min(errors.len() - 1);
                errors[bin] = errors[bin].max(error.abs());
            });
        }
        (1..errors.len()).rev().for_each(|bin| errors[bin - 1] = errors[bin - 1].max(errors[bin]));

        // The rescue takes these errors at their worst. If an ordinary row would need it, the grid is no use.
        let ball = |radius: f64| [2.0, PI, 4.0 * PI / 3.0][axes as usize - 1] * radius.powi(axes);
        let shell = |bin: usize| ball((bin + 1) as f64 * spacing) - ball(bin as f64 * spacing);
        let worst: f64 = errors.iter().enumerate().map(|(bin, error)| error * shell(bin)).sum();
        let support = if profile.is_radial() { ball(1.0) } else { 2f64.powi(axes) };
        let allowed = (ERROR_SHARE * self.tol).powi(2) / f64::from(axes);
        let fits = [on_lines, by_volume].iter().all(|[error, norm]| *error < allowed * norm);

        // An FFT's rounding lands anywhere in its tile, even where the mask is zero.
        errors.resize(2 * (2 * radius + 96), 0.0);
        errors.iter_mut().for_each(|error| *error += 2e-8 * self.peak);
        let design = Splines { order, spacing, near, reach: profile.radius_below(0.0), radius, errors };
        (fits && worst < 2.0 * self.tol * support * mass / volume).then_some(design)
    }
}
