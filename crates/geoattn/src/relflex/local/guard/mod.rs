//! A forward sum that keeps to its tolerance.
//!
//! It is planned and run. [`attempt`] picks the rows that are too small to trust, by their [`bounds`], and
//! [`rescue`] computes them again. A [`sample`] of rows is then compared with exact sums. If it is off, all is repeated
//! more tightly, and in the end exactly.

mod attempt;
mod bounds;
mod envelope;
mod inputs;
mod masses;
mod reach_tree;
mod rescue;
mod sample;

use ndarray::ArrayViewMut2;

use super::head::{Head, Sum};
use super::pass::{Pass, Results};
use super::planner::{GridChoice, Schedule, Widths, plan_attempt, tolerance};
use crate::matrix::touch_rows;
use crate::relflex::{Engine, GridPlan, Plan};
use crate::sides::HeadId;
use crate::tree::{GROUP, Trees};
use attempt::Attempt;
use inputs::InputNorms;
pub(super) use rescue::Rescue;
use sample::Samples;

/// How a sum was computed, which its backward pass repeats.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub schedule: Schedule,
    pub rescue: Option<Rescue>,
}

impl Record {
    pub fn plan(&self, HeadId { cloud, head }: HeadId, rows: usize) -> Plan {
        let grid = self.schedule.grid.as_ref().map(|GridChoice { design, levels }| {
            let groups = (0..levels.len()).filter(|&group| levels[group].is_some());
            let ((order, spacing), near) = (design.order_and_spacing(), design.near_parts()[0]);
            let rows = groups.map(|group| GROUP.min(rows - group * GROUP)).sum();
            GridPlan { rows, order, spacing, near: near.map_or(0.0, |near| near.radius) }
        });
        let engine = if grid.is_some() { Engine::Grid } else { Engine::Pairs };
        let (rescued, rescued_by) =
            self.rescue.as_ref().map_or((0, Engine::Pairs), |rescue| (rescue.places.len(), rescue.engine()));
        Plan { cloud, head, engine, rows, grid, rescued, rescued_by }
    }
}

/// The forward sum of a [`Pass`]. With x, the last column of y is 1, and the others are divided by it afterwards.
pub(super) struct GuardedSum<'a> {
    pub head: &'a Head<'a>,
    pub trees: Trees<'a>,
    pub pass: Pass<'a>,
}

impl GuardedSum<'_> {
    /// Fills `out`, which is zero.
    pub fn run(&self, mut out: ArrayViewMut2<f32>) -> Record {
        let Self { head, trees: trees @ Trees { targets, sources }, ref pass } = *self;
        let (op, widths) = (head.op, Widths::of(pass));
        let (mut engine, mut retries, mut inputs, mut sample) = (op.engine, 0, None, None);
        touch_rows(out.view_mut());
        loop {
            let (schedule, tol) =
                (plan_attempt(&op.engine(engine), head.profile, retries, trees, widths), tolerance(op, retries));
            // The checks' own work fills the cores that the sum's serial steps leave idle.
            let ((), (inputs, sample)) = rayon::join(
                || head.apply(&schedule, trees, &mut self.sum(out.view_mut())),
                || {
                    let new = || Samples::new(head, trees, pass);
                    let sample = (!head.is_exact(&schedule)).then(|| &*sample.get_or_insert_with(new));
                    (&*inputs.get_or_insert_with(|| InputNorms::new(op.isa, trees, pass)), sample)
                },
            );
            let Some(sample) = sample.filter(|_| inputs.masses.total().is_finite()) else {
                inputs.show_nans(trees, pass, out);
                return Record { schedule, rescue: None };
            };
            let attempt =
                Attempt { head, targets, sources, pass, inputs, schedule: &schedule, tol: tol as f32, out: out.view() };
            let mut rescue = attempt.rescue();
            let pairs_off_grid = rescue.as_mut().map_or(0.0, |rescue| rescue.plan(head, &schedule, trees, pass, tol));
            // Under a heavy tail, sparse rows live on what pairs cut off. A grid keeps that, in linear time.
            if engine == Engine::Auto && widths.outgrows_grids(head.profile, pairs_off_grid, trees.points()) {
                engine = Engine::Grid;
            } else {
                if let Some(rescue) = &rescue {
                    let rows = &rescue.rows(targets);
                    rows.rows.iter().for_each(|&row| out.row_mut(row as usize).fill(0.0));
                    rescue.run(head, Trees { targets: rows, sources }, &mut self.sum(out.view_mut()));
                }
                if !sample.reject(out.view()) {
                    inputs.show_nans(trees, pass, out);
                    return Record { schedule, rescue };
                }
                retries += 1;
            }
            out.fill(0.0);
        }
    }

    fn sum<'b>(&self, out: ArrayViewMut2<'b, f32>) -> Sum<'_, 'b> {
        Sum { pass: self.pass, results: Results { y: Some(out), ..Results::default() }, transposed: false }
    }
}
