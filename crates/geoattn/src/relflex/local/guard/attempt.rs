//! Decides from one attempt's sums which rows need a rescue, and how far each of them must reach.

use ndarray::ArrayView2;
use rayon::prelude::*;

use super::bounds::{ErrorBounds, FlaggedRow};
use super::envelope::Envelope;
use super::inputs::{InputNorms, Outliers};
use super::rescue::Rescue;
use super::sample::{LEAST_OUTPUT, Sample, root_mean_square, subsample};
use crate::relflex::EPSILON;
use crate::relflex::local::head::Head;
use crate::relflex::local::pass::Pass;
use crate::relflex::local::planner::Schedule;
use crate::relflex::local::profile::Form;
use crate::tree::{GROUP, Tree, Trees};

/// The share of its sum, in tolerances, that a row's error bound may reach. The row is then within twice as many
/// tolerances of max |v|, and the promise is ten.
const ROW_SHARE: f32 = 4.0;

/// [`ROW_SHARE`] in FastMult, whose promise is about the norm of all rows, which leaves single rows less room.
const NORM_SHARE: f32 = 2.0;

/// The share of its output, in tolerances, that the bound on a row's error from outliers may reach. A grid's envelope
/// allows for errors that average out over many keys, and those of one key are several times larger.
const OUTLIER_SHARE: f32 = 1.0 / 6.0;

/// The share of the least sum that it may have, in tolerances, that a rescued row may lose beyond its reach.
const LOST_SHARE: f32 = 0.5;

/// Up to one row in this many may fail without a look at the rows that only just pass. Those are about as many, and at
/// their worst they then move the norm of all rows by half of the tolerance.
const HARMLESS_ONE_IN: usize = 256;

/// A row only just fails if its bound is at most this many times what it is allowed.
const JUST_FAILS: f32 = 4.0;

/// The rows that only just fail whose true errors are measured. They stand for those that only just pass.
const MEASURED_ROWS: usize = 48;

/// The share of the tolerance that the rows which only just pass may take, by that measure.
const MARGIN_SHARE: f32 = 0.25;

/// One run of a schedule, and its sums.
pub(super) struct Attempt<'a> {
    pub head: &'a Head<'a>,
    pub targets: &'a Tree,
    pub sources: &'a Tree,
    pub pass: &'a Pass<'a>,
    pub inputs: &'a InputNorms<'a>,
    pub schedule: &'a Schedule,
    pub tol: f32,
    pub out: ArrayView2<'a, f32>,
}

/// What the rows' errors are measured against.
struct Sizes {
    /// Each row's size, in the order of the tree.
    rows: Vec<f32>,
    /// A part of every row's size that is not itself noise.
    certain: f32,
}

impl Attempt<'_> {
    /// The rows whose error may be too large, if there are any.
    pub fn rescue(&self) -> Option<Rescue> {
        let Self { head, inputs, schedule, tol, .. } = *self;
        let bounds = ErrorBounds::new(head, schedule, self.targets, self.pass.targets.x, &inputs.target_norms);
        let (sizes, share) =
            if self.pass.sources.x.is_some() { (self.row_sums(), ROW_SHARE) } else { (self.products(), NORM_SHARE) };
        let allowed = |place: usize| sizes.rows[place] * share * tol;
        let mut flagged = bounds.flag(&inputs.masses, allowed);
        if self.needs_margin(&flagged, allowed) {
            bounds.tighten(&inputs.masses, allowed, &mut flagged);
        }
        let mut places: Vec<_> = flagged.iter().map(|row| row.place).collect();

        // From here on a row's size is the least that it may be.
        let mut least = sizes.rows;
        for row in flagged {
            // Pairs only leave terms out, so their sums are never too large.
            let is_low = self.pass.sources.x.is_some() && !schedule.is_on_grid(row.place / GROUP);
            least[row.place] = (least[row.place] - if is_low { 0.0 } else { 2.0 * row.bound }).max(sizes.certain);
        }
        let outliers = inputs.outliers.as_ref().map(|outliers| {
            let output_size = self.output_size(outliers, &least, &places);
            let allowed = |place| (self.numerator(place) + output_size * least[place]) * OUTLIER_SHARE * tol;
            places.extend(bounds.flag(&outliers.masses, allowed).iter().map(|row| row.place));
            places.sort_unstable();
            places.dedup();
            (&outliers.masses, output_size)
        });
        if places.is_empty() {
            return None;
        }

        let mut reaches = vec![schedule.reach as f32; places.len()];
        if head.profile.lookup().is_none() {
            for (masses, unit) in [(&inputs.masses, 1.0)].into_iter().chain(outliers) {
                let may_lose: Vec<_> = places.iter().map(|&place| least[place] * unit * LOST_SHARE * tol).collect();
                let needed = bounds.reaches(head, masses, &places, &may_lose);
                reaches.iter_mut().zip(needed).for_each(|(reach, needed)| *reach = reach.max(needed));
            }
        }
        Some(Rescue::new(places, reaches))
    }

    /// Whether the rows that only just pass could together move the norm of all rows. A bound is far from close where the
    /// values vary slowly, as a trained network's do, so the rows that only just fail are compared with exact sums.
    fn needs_margin(&self, flagged: &[FlaggedRow], allowed: impl Fn(usize) -> f32) -> bool {
        if flagged.len() * HARMLESS_ONE_IN <= self.targets.len() {
            return false;
        }
        let near: Vec<_> = flagged.iter().filter(|row| row.bound <= JUST_FAILS * allowed(row.place)).collect();
        if near.len() < MEASURED_ROWS {
            return true;
        }
        let rows: Vec<_> = (0..MEASURED_ROWS).map(|at| near[at * near.len() / MEASURED_ROWS]).collect();
        let trees = Trees { targets: self.targets, sources: self.sources };
        let sample = Sample::new(self.head, trees, self.pass, rows.iter().map(|row| row.place));
        // Each error is taken down to what it would be at the allowance.
        let error =
            sample.error_beside_all(self.out, self.targets, rows.iter().map(|row| allowed(row.place) / row.bound));
        let share = (near.len() as f32 / self.targets.len() as f32).sqrt();
        error * share > MARGIN_SHARE * self.tol
    }

    fn row(&self, place: usize) -> &[f32] {
        self.out.row(self.targets.rows[place] as usize).to_slice().expect("results have contiguous rows")
    }

    /// In attention, the norm of a row's weighted sum of values.
    fn numerator(&self, place: usize) -> f32 {
        self.inputs.output_norm(self.head.op.isa, &self.row(place)[..self.out.ncols() - 1])
    }

    /// The root mean square of the outputs' norms, with the `flagged` rows as zero.
    fn output_size(&self, outliers: &Outliers, sums: &[f32], flagged: &[usize]) -> f32 {
        let rows = (0..sums.len()).into_par_iter().with_min_len(1024);
        let mut outputs: Vec<_> = rows.map(|place| self.numerator(place) / sums[place]).collect();
        flagged.iter().for_each(|&place| outputs[place] = 0.0);
        root_mean_square(&outputs).max(LEAST_OUTPUT * outliers.value_size)
    }

    /// The sizes in attention.
    fn row_sums(&self) -> Sizes {
        let (sums, epsilon) = (self.out.column(self.out.ncols() - 1), EPSILON as f32);
        let sum_of = |row: u32| sums[row as usize].max(0.0);
        // Where most rows have faded, the outputs are small, and so are the errors that they can bear.
        let shares: Vec<_> = subsample(&self.targets.rows).map(|row| sum_of(row) / (sum_of(row) + epsilon)).collect();
        let certain = epsilon * 1f32.min(root_mean_square(&shares)).max(LEAST_OUTPUT);
        Sizes { rows: self.targets.rows.iter().map(|&row| sum_of(row) + certain).collect(), certain }
    }

    /// The sizes in FastMult, which has no row sums. M |u| is estimated at one point of each group, and is at least |M u|.
    fn products(&self) -> Sizes {
        let (targets, profile) = (self.targets, self.head.profile);
        let width = match profile.form {
            Form::Curve(_) => 1.0,
            // A table's unit is its whole reach.
            Form::Table(_) => 0.25,
        };
        let along = Envelope::new(|distance| profile.at_distance(distance), 0.0, f64::from(8.0 * width));
        let sum_near = |group: usize| self.inputs.masses.sum_near(&targets.bounds_of(0, group * GROUP), width, &along);
        let sums: Vec<_> = (0..targets.boxes(2)).into_par_iter().map(sum_near).collect();
        let norm = |&row: &u32| {
            let row = self.out.row(row as usize).to_slice().expect("results have contiguous rows");
            self.inputs.output_norm(self.head.op.isa, row)
        };
        // Those points can miss a sparse u, or the few queries that are near the keys. Only then are all rows read.
        let certain = root_mean_square(&sums);
        let mut floor = certain;
        if certain <= root_mean_square(&subsample(&targets.rows).map(|row| norm(&row)).collect::<Vec<_>>()) / 2.0 {
            let norms: Vec<_> = targets.rows.par_iter().with_min_len(1024).map(norm).collect();
            floor = certain.max(root_mean_square(&norms));
        }
        Sizes { rows: (0..targets.len()).map(|place| sums[place / GROUP] + floor).collect(), certain }
    }
}
