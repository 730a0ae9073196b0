//! A forward sum that keeps to its tolerance: plan, run, rescue the doubtful rows, and check a sample.

use ndarray::{ArrayView2, ArrayViewMut2, s};
use rayon::prelude::*;

use super::head::{Head, Sum};
use super::pass::{Matrix, Pass, Results, Rows, Side};
use super::planner::{Schedule, Widths, plan};
use super::profile::Form;
use super::rescue::{Demands, Envelope, Masses};
use super::tree::{GROUP, Tree};
use crate::relflex::{EPSILON, Engine, GridPlan, Plan};
use crate::simd::*;

/// The share of its sum, in tolerances, that a row's error bound may reach. The row is then within twice as many
/// tolerances of max |v|, and the promise is ten.
const ROW_SHARE: f32 = 4.0;

/// FastMult's promise is about the norm of all rows, which leaves single rows less room.
const NORM_SHARE: f32 = 2.0;

/// How often a sum is repeated when its sample is off, and by how much the tolerance tightens each time.
const RETRIES: usize = 3;
const TIGHTENING: f64 = 8.0;

/// How a sum was computed, which its backward pass repeats.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub schedule: Schedule,
    /// The rescued queries' places in their tree.
    pub rescued: Vec<usize>,
    pub rescue_reach: f64,
}

impl Record {
    pub fn plan(&self, cloud: usize, head: usize, rows: usize) -> Plan {
        let grid = self.schedule.grid.as_ref().map(|(design, groups)| GridPlan {
            rows: groups.iter().enumerate().filter(|group| *group.1).map(|(at, _)| GROUP.min(rows - at * GROUP)).sum(),
            order: design.order,
            spacing: design.spacing,
            near: design.near.as_ref().map_or(0.0, |near| near.radius),
        });
        let engine = if grid.is_some() { Engine::Grid } else { Engine::Pairs };
        Plan { cloud, head, engine, rows, grid, rescued: self.rescued.len() }
    }
}

/// The first line of a pass. With x, the last column of y is 1, and the others are divided by it afterwards.
pub(super) struct Guarded<'a> {
    pub head: &'a Head<'a>,
    /// The targets and the sources.
    pub trees: [&'a Tree; 2],
    pub pass: Pass<'a>,
}

impl Guarded<'_> {
    /// Fills `out`, which is zero.
    pub fn run(&self, mut out: ArrayViewMut2<f32>) -> Record {
        let (op, [targets, sources], y) = (self.head.op, self.trees, self.pass.source_y());
        let value_norms = norms(op.isa, y, sources, Norm::Absolute);
        let poisoned = value_norms.iter().any(|norm| !norm.is_finite());
        let source_norms = self.pass.sources.x.map_or(value_norms, |x| norms(op.isa, x, sources, Norm::Euclidean));
        let masses = Masses::new(op.isa, sources, source_norms, self.pass.sources.x);
        let target_norms = self.pass.targets.x.map(|x| norms(op.isa, x, targets, Norm::Euclidean));
        let target_norms = target_norms.unwrap_or_else(|| vec![1.0; targets.len()]);

        let mut attempt = |tol: f64, last: bool| {
            let widths = Widths { x: self.pass.sources.x.map(|x| x.width), y: y.width };
            let schedule = plan(op, self.head.profile, tol, self.trees, widths);
            self.head.apply(&schedule, self.trees, &mut self.sum(out.view_mut()));
            let mut record = Record { schedule, rescued: Vec::new(), rescue_reach: 0.0 };
            if self.is_exact(&record.schedule) || !masses.total().is_finite() {
                return Some(record);
            }
            self.rescue(tol, &masses, &target_norms, &mut record, out.view_mut());
            if last || poisoned || self.sample_holds(out.view()) {
                return Some(record);
            }
            out.fill(0.0);
            None
        };
        let record = (0..=RETRIES).find_map(|retry| attempt(op.tol / TIGHTENING.powi(retry as i32), retry == RETRIES));

        // A NaN shows wherever the dense sum would show it, even if its key was out of every query's reach.
        for (&row, _) in targets.rows.iter().zip(&target_norms).filter(|(_, norm)| norm.is_nan()) {
            out.row_mut(row as usize).fill(f32::NAN);
        }
        if self.pass.sources.x.is_some() && masses.total().is_nan() {
            out.fill(f32::NAN);
        } else if poisoned {
            let is_poisoned = |&column: &usize| sources.rows.iter().any(|&row| !y.row(row)[column].is_finite());
            (0..y.width).filter(is_poisoned).for_each(|column| out.column_mut(column).fill(f32::NAN));
        }
        record.expect("the last attempt stands")
    }

    fn sum<'b>(&self, out: ArrayViewMut2<'b, f32>) -> Sum<'_, 'b> {
        Sum { pass: self.pass, results: Results { y: Some(out), ..Results::default() }, transposed: false }
    }

    fn diameter(&self) -> f64 {
        self.trees[0].bounds().join(self.trees[1].bounds()).diagonal()
    }

    /// Whether pairs miss nothing within `reach`.
    fn covers(&self, reach: f64) -> bool {
        matches!(self.head.profile.form, Form::Table(_)) || reach > self.diameter()
    }

    fn is_exact(&self, schedule: &Schedule) -> bool {
        schedule.grid.is_none() && self.covers(schedule.reach)
    }

    /// For each target, the size that its error is measured against, and a part of that size that is not itself noise.
    fn sizes(&self, masses: &Masses, out: ArrayView2<f32>) -> (Vec<f32>, f32) {
        let (targets, profile) = (self.trees[0], self.head.profile);
        if self.pass.sources.x.is_some() {
            let sums = out.column(out.ncols() - 1);
            return (
                targets.rows.iter().map(|&row| sums[row as usize].max(0.0) + EPSILON as f32).collect(),
                EPSILON as f32,
            );
        }
        // FastMult has no row sums. M |u| is estimated at one point of each group, and is at least |M u|.
        let width = if matches!(profile.form, Form::Curve(_)) { 1.0 } else { 0.25 };
        let along = Envelope::new(|distance| profile.at([distance, 0.0, 0.0]), 0.0, f64::from(8.0 * width));
        let sum_near = |group: usize| masses.sum_near(&targets.bounds_of(0, group * GROUP), width, &along);
        let sums: Vec<_> = (0..targets.boxes(2)).into_par_iter().map(sum_near).collect();
        let own = |&row: &u32| {
            let row = out.row(row as usize).to_slice().expect("results have contiguous rows");
            dispatch!(self.head.op.isa, simd => Norm::Absolute.of(simd, row))
        };
        let mut sizes: Vec<_> = targets.rows.par_iter().with_min_len(1024).map(own).collect();
        let (sure, floor) = (root_mean_square(&sums), root_mean_square(&sums).max(root_mean_square(&sizes)));
        sizes.iter_mut().enumerate().for_each(|(at, size)| *size = size.max(sums[at / GROUP]) + floor);
        (sizes, sure)
    }

    fn rescue(&self, tol: f64, masses: &Masses, norms: &[f32], record: &mut Record, mut out: ArrayViewMut2<f32>) {
        let (profile, [targets, sources], Schedule { reach, grid }) = (self.head.profile, self.trees, &record.schedule);
        let (sizes, sure) = self.sizes(masses, out.view());
        let share = tol as f32 * if self.pass.sources.x.is_some() { ROW_SHARE } else { NORM_SHARE };
        let allowed: Vec<_> = sizes.iter().map(|size| size * share).collect();
        let demands = Demands { tree: targets, x: self.pass.targets.x, norms, allowed: &allowed };
        let cut_off = |distance: f64| profile.at([distance.max(*reach), 0.0, 0.0]);
        let envelopes = [
            (!self.covers(*reach)).then(|| Envelope::new(cut_off, *reach, self.diameter())),
            grid.as_ref()
                .map(|(design, _)| Envelope::new(|distance| design.error_at(profile, distance), 0.0, self.diameter())),
        ];
        let in_group = |group: usize| {
            let envelope = &envelopes[usize::from(grid.as_ref().is_some_and(|(_, on_grid)| on_grid[group]))];
            envelope.as_ref().map_or_else(Vec::new, |envelope| masses.doubtful_rows(&demands, envelope, group))
        };
        let doubtful: Vec<_> = (0..targets.boxes(2)).into_par_iter().flat_map_iter(in_group).collect();
        if doubtful.is_empty() {
            return;
        }
        // Pairs go on to where all keys together could not move the smallest sum that these rows may have.
        let faintest =
            |&(at, bound): &(usize, f32)| f64::from((sizes[at] - 2.0 * bound).max(sure)) / f64::from(norms[at]);
        let level = doubtful.iter().map(faintest).fold(f64::INFINITY, f64::min) * tol / 4.0 / f64::from(masses.total());
        record.rescue_reach = profile.radius_below(level).max(*reach);
        record.rescued = doubtful.iter().map(|&(at, _)| at).collect();
        let rescued = targets.subset(record.rescued.iter().copied());
        rescued.rows.iter().for_each(|&row| out.row_mut(row as usize).fill(0.0));
        self.sum(out).by_pairs(self.head.pairs(record.rescue_reach), &rescued, sources);
    }

    /// Computes one tile of rows, from all over the cloud, against every source. The bounds cannot know when values
    /// cancel to an output far smaller than themselves; this can.
    fn sample_holds(&self, out: ArrayView2<f32>) -> bool {
        let ([targets, sources], y) = (self.trees, self.pass.source_y());
        let count = LANES.min(targets.len());
        let sample = targets.subset((0..count).map(|at| (2 * at + 1) * targets.len() / (2 * count)));
        let mut x = self.pass.targets.x.map(|x| Matrix::zeros(count, x.width, x.stride));
        for (copy, x) in x.iter_mut().zip(self.pass.targets.x) {
            copy.values
                .chunks_mut(x.stride)
                .zip(&sample.rows)
                .for_each(|(to, &row)| to.copy_from_slice(x.padded_row(row)));
        }
        // FastMult's channels do not interact, so its first few stand for all.
        let y = Rows { width: if x.is_some() { y.width } else { y.width.min(LANES) }, ..y };
        let sides = [Side { x: x.as_ref().map(Matrix::rows), y: None }, Side { y: Some(y), ..self.pass.sources }];
        let (pass, mut exact) =
            (Pass { targets: sides[0], sources: sides[1], ..self.pass }, Matrix::zeros(count, y.width, y.width));
        let renumbered = Tree::new(sample.points.clone(), (0..count as u32).collect());
        let mut results = Results { y: Some(exact.view_mut()), ..Results::default() };
        self.head.pairs(self.head.profile.radius_below(0.0)).run(&renumbered, sources, &pass, &mut results);

        let values = y.width - usize::from(x.is_some());
        let output = |sums: &[f32]| -> Vec<f64> {
            let divisor = if x.is_some() { f64::from(sums[values]) + EPSILON } else { 1.0 };
            sums[..values].iter().map(|&sum| f64::from(sum) / divisor).collect()
        };
        let own = |row: u32| output(out.slice(s![row as usize, ..]).to_slice().expect("results have contiguous rows"));
        let exact: Vec<_> = exact.values.chunks(y.width).flat_map(output).collect();
        let errors: Vec<_> =
            sample.rows.iter().flat_map(|&row| own(row)).zip(&exact).map(|(own, exact)| own - exact).collect();
        let all: Vec<_> = some(&targets.rows).flat_map(own).collect();
        let inputs: Vec<_> = some(&sources.rows).flat_map(|row| &y.row(row)[..values]).map(|&v| f64::from(v)).collect();
        let least = if x.is_some() { 1e-3 * root_mean_square(&inputs) } else { 0.0 };
        let size = root_mean_square(&exact).max(root_mean_square(&all)).max(least);
        // A NaN among the queries compares false, and is not worth another attempt.
        let is_off = f64::from(root_mean_square(&errors)) > 0.75 * self.head.op.tol * f64::from(size);
        !is_off
    }
}

/// A few hundred rows from all over a cloud.
fn some(rows: &[u32]) -> impl Iterator<Item = u32> {
    rows.iter().copied().step_by(rows.len().div_ceil(256))
}

fn root_mean_square<T: Copy + Into<f64>>(values: &[T]) -> f32 {
    (values.iter().map(|&value| value.into().powi(2)).sum::<f64>() / values.len() as f64).sqrt() as f32
}

#[derive(Clone, Copy)]
enum Norm {
    /// Bounds a dot product of features.
    Euclidean,
    /// Neither overflows nor underflows, whatever the values' units.
    Absolute,
}

impl Norm {
    #[inline(always)]
    fn of<S: Simd>(self, simd: S, row: &[f32]) -> f32 {
        if let Self::Euclidean = self {
            return dot(simd, row, row).sqrt();
        }
        let (whole, mut sum) = (row.chunks_exact(LANES), splat(simd, 0.0));
        let rest: f32 = whole.remainder().iter().map(|value| value.abs()).sum();
        for values in whole {
            sum += load(simd, values).abs();
        }
        sum.reduce_sum() + rest
    }
}

/// Each row's norm, in the order of the tree.
fn norms(isa: InstructionSet, matrix: Rows, tree: &Tree, norm: Norm) -> Vec<f32> {
    let mut by_row = vec![0.0; tree.len()];
    by_row.par_chunks_mut(2048).enumerate().for_each(|(run, norms)| {
        dispatch!(isa, simd => for (row, to) in (run as u32 * 2048..).zip(norms.iter_mut()) {
            *to = norm.of(simd, matrix.row(row));
        });
    });
    tree.rows.iter().map(|&row| by_row[row as usize]).collect()
}
