//! The planner's choices as lists that a GPU can follow.
//!
//! Each head of each cloud is a job, whose rows are sorted and padded to whole tiles. All jobs lie end to end in one
//! matrix, so that one launch serves the whole batch.

mod cuts;
mod program;
mod rescue;

use std::ops::ControlFlow;
use std::sync::Arc;

use ndarray::Array2;
use rayon::prelude::*;

use super::Costs;
use super::grid::device::CHUNK;
use super::head::{Engines, Head, RowOrder, Scaled};
use super::planner::{Schedule, Widths, plan_attempt, tolerance};
use super::profile::Profile;
use super::tree::{Point, TILE, Tree};
use crate::device::{Data, record};
use crate::error::{Error, Result};
use crate::mask::Kind;
use crate::relflex::{Engine, RelFlex};
use crate::simd::LANES;
use crate::{Places, Wanted};
use cuts::Cuts;
use program::{Notes, Program};
use rescue::{Rescue, count_pairs, group_by_reach};

/// Lists number the rows, and the boxes after them, in 32 bits.
const MOST_ROWS: usize = 1 << 30;

/// How a local mask is applied to a batch. Every method must be given the operator and the places that it was made for.
#[derive(Clone)]
pub struct DevicePlan {
    jobs: Vec<Job>,
    /// Of all jobs' queries, and of their keys.
    rows: [usize; 2],
    widths: Widths,
}

#[derive(Clone)]
struct Job {
    /// Its cloud and head.
    at: (usize, usize),
    /// Its first row among the queries, and among the keys.
    firsts: [usize; 2],
    scaled: Arc<Scaled>,
    engine: Engine,
    retries: i32,
    schedule: Schedule,
}

/// Rows in whole tiles.
#[derive(Default)]
struct Side {
    /// What each row stands for, or −1 for padding: a token of the batch or, among picked rows, a row of the queries.
    rows: Vec<i32>,
    /// The high floats of each scaled position, then the low ones. Padding repeats the row before it.
    positions: Vec<[f32; 6]>,
    /// For each tile.
    jobs: Vec<i32>,
}
record!(Side: rows, positions, jobs);

/// What holds for all passes.
struct Layout {
    /// The queries and, unless they are the same, the keys.
    sides: Vec<Side>,
    /// For each job: its head, its scales, the tolerance that it now works to, and whether its sums are not exact.
    heads: Vec<i32>,
    scales: Vec<[f64; 3]>,
    tolerances: Vec<f32>,
    retryable: Vec<i32>,
    /// A table's spline coefficients for each head that has its own, and their number along each of its axes.
    coefficients: Array2<f64>,
    lengths: Vec<usize>,
}
record!(Layout: heads, scales, tolerances, retryable, coefficients; sides, lengths);

/// Some rows of the queries, on their own, with pairs between them and the keys in each direction.
struct Picked {
    side: Side,
    programs: [Program; 2],
}
record!(Picked: side; programs);

/// The operator as a GPU's planner sees it.
struct Setting<'a> {
    op: RelFlex<'a>,
    places: Places<'a>,
    profiles: Vec<Profile<'a>>,
}

impl<'a> Setting<'a> {
    fn new(op: &RelFlex<'a>, places: Places<'a>) -> Self {
        let Kind::Local(shape, _) = &op.mask.0 else { unreachable!("a plan was made for this mask") };
        let profiles = (0..shape.heads()).map(|head| Profile::new(shape, head, places.keys.axes())).collect();
        Self { op: RelFlex { costs: &Costs::GPU, ..*op }, places, profiles }
    }

    fn profile(&self, head: usize) -> &Profile<'a> {
        &self.profiles[head % self.profiles.len()]
    }

    fn head(&self, Job { at: (cloud, head), scaled, .. }: &Job) -> Head<'_> {
        let orders = [self.places.queries, self.places.keys].map(|index| index.order(*cloud, *head));
        Head { op: &self.op, profile: self.profile(*head), orders, scaled: scaled.clone() }
    }

    fn planned(&self, job: Job, widths: Widths) -> Job {
        let (op, trees) = (self.op.engine(job.engine), job.scaled.trees());
        Job { schedule: plan_attempt(&op, self.profile(job.at.1), job.retries, trees, widths), ..job }
    }
}

impl Side {
    fn add(&mut self, job: usize, rows: impl Iterator<Item = usize>, points: &[Point]) {
        self.rows.extend(rows.map(|row| row as i32));
        self.positions.extend(points.iter().map(|&Point { high: [a, b, c], low: [x, y, z] }| [a, b, c, x, y, z]));
        let length = self.rows.len().next_multiple_of(TILE);
        self.rows.resize(length, -1);
        self.positions.resize(length, self.positions[self.positions.len() - 1]);
        self.jobs.resize(length / TILE, job as i32);
    }
}

impl DevicePlan {
    /// For so many `heads`, with so many features (none in FastMult) and values. With `exact`, every query meets every
    /// key. The arguments must have passed [`RelFlex::check_shapes`].
    pub fn new(
        op: &RelFlex,
        places: Places,
        heads: usize,
        widths: (Option<usize>, usize),
        exact: bool,
    ) -> Result<Self> {
        let Kind::Local(_, scale) = &op.mask.0 else {
            return Err(Error::unsupported("mask", "a plan for this mask", "only local masks need one"));
        };
        let (setting, widths) = (Setting::new(op, places), Widths { x: widths.0, y: widths.1 + 1 });
        let (mut rows, mut all) = ([0; 2], Vec::new());
        for cloud in 0..places.keys.offsets().len() {
            let lengths = [places.queries, places.keys].map(|index| index.range(cloud).len());
            for head in (0..heads).filter(|_| !lengths.contains(&0)) {
                all.push(((cloud, head), rows));
                rows = [0, 1].map(|side| rows[side] + lengths[side].next_multiple_of(TILE));
            }
        }
        if rows.iter().any(|&rows| rows > MOST_ROWS) {
            let found = format!("{} points × heads", rows[0].max(rows[1]));
            return Err(Error::shape("positions", found, format!("at most {MOST_ROWS} in one call on a device")));
        }
        super::sort_all(places);
        let one_job = |(at, firsts): ((usize, usize), [usize; 2])| {
            let Head { scaled, .. } = Head::new(op, (setting.profile(at.1), scale), places, at, RowOrder::Sorted)?;
            let schedule = Schedule { reach: f64::INFINITY, grid: None };
            let job = Job { at, firsts, scaled, engine: op.engine, retries: 0, schedule };
            Ok(if exact { job } else { setting.planned(job, widths) })
        };
        Ok(Self { jobs: all.into_par_iter().map(one_job).collect::<Result<_>>()?, rows, widths })
    }

    /// The rows of both sides, and what the kernels need to know of each job.
    pub fn layout(&self, op: &RelFlex, places: Places) -> Data {
        let setting = Setting::new(op, places);
        let one_side = |side: usize| {
            let (mut own, index) = (Side::default(), [places.queries, places.keys][side]);
            for (at, job) in self.jobs.iter().enumerate() {
                let (first, order) = (index.range(job.at.0).start, index.order(job.at.0, job.at.1));
                own.add(at, order.points.iter().map(|&point| first + point as usize), &job.scaled.trees()[side].points);
            }
            own
        };
        let lookups: Vec<_> = setting.profiles.iter().filter_map(Profile::lookup).collect();
        let coefficients: Vec<_> = lookups.iter().flat_map(|lookup| lookup.exact_coefficients()).collect();
        let shape = (lookups.len(), lookups.first().map_or(0, |lookup| lookup.len()));
        let sides = if std::ptr::eq(places.queries, places.keys) { 0..1 } else { 0..2 };
        let is_retryable = |job: &Job| !setting.head(job).is_exact(&job.schedule);
        Layout {
            sides: sides.into_par_iter().map(one_side).collect(),
            heads: self.jobs.iter().map(|job| job.at.1 as i32).collect(),
            scales: self.jobs.iter().map(|job| job.scaled.scales).collect(),
            tolerances: self.jobs.iter().map(|job| tolerance(op, job.retries) as f32).collect(),
            retryable: self.jobs.iter().map(|job| i32::from(is_retryable(job))).collect(),
            coefficients: Array2::from_shape_vec(shape, coefficients).expect("tables have one shape"),
            lengths: lookups.iter().take(1).flat_map(|lookup| lookup.lengths).filter(|&length| length > 1).collect(),
        }
        .into()
    }

    /// A pass with the queries as targets or, `transposed`, the keys, fine enough for the `wanted` gradients of geometry.
    pub fn program(&self, op: &RelFlex, places: Places, transposed: bool, wanted: Wanted) -> Data {
        let setting = Setting::new(op, places);
        let one_job = |(at, job): (usize, &Job)| {
            let head = setting.head(job);
            let mut notes = Notes::new(&head, at, job.firsts, transposed);
            match job.schedule.reach.is_finite() {
                true => head.apply(&head.for_gradients(&job.schedule, wanted, self.widths), head.trees(), &mut notes),
                false => head.apply(&job.schedule, head.trees(), &mut notes),
            }
            notes
        };
        self.join(op, self.jobs.par_iter().enumerate().map(one_job).collect()).into()
    }

    fn join(&self, op: &RelFlex, notes: Vec<Notes>) -> Program {
        let Widths { x, y } = self.widths;
        let chunks = x.map_or(y.div_ceil(CHUNK), |x| x.div_ceil(LANES) * y.div_ceil(CHUNK / LANES));
        Program::new(notes, self.jobs.len(), chunks, op.memory)
    }

    /// The boxes over which to bound each row's error.
    pub fn cuts(&self, op: &RelFlex, places: Places) -> Data {
        let setting = Setting::new(op, places);
        let jobs: Vec<_> = self.jobs.iter().map(|job| (setting.head(job), &job.schedule, job.firsts)).collect();
        Cuts::new(&jobs, self.rows[1]).into()
    }

    /// Pairs for the doubtful `rows`, in rising order, each out to where the mask is below its level. Where a grid would
    /// be cheaper than that, it returns the plan to start again with.
    pub fn rescue(&self, op: &RelFlex, places: Places, rows: &[i64], levels: &[f64]) -> ControlFlow<Self, Data> {
        let setting = Setting::new(op, places);
        let one_job = |job: &Job| {
            let (head, first) = (setting.head(job), job.firsts[0] as i64);
            let [start, end] =
                [0, head.trees()[0].len()].map(|at| rows.partition_point(|&row| row < first + at as i64));
            let doubtful = (start..end).map(|at| ((rows[at] - first) as usize, levels[at]));
            let rescues = group_by_reach(&head, job.schedule.reach, doubtful);
            // Under a heavy tail, sparse rows live on what pairs cut off. A grid keeps that, in linear time.
            let (pairs, points) = (count_pairs(&head, &rescues), head.trees().iter().map(|tree| tree.len()).sum());
            let has_pairs = job.schedule.grid.as_ref().is_none_or(|(_, on_grid)| on_grid.contains(&false));
            let is_dear = has_pairs && self.widths.outgrows_grids(setting.op.costs, head.profile, pairs, points);
            (rescues, is_dear && job.engine == Engine::Auto)
        };
        let (rescues, dear): (Vec<_>, Vec<_>) = self.jobs.par_iter().map(one_job).unzip();
        if dear.contains(&true) {
            return ControlFlow::Break(self.revised(&setting, &dear, |job| job.engine = Engine::Grid));
        }
        ControlFlow::Continue(self.pick(&setting, rescues).into())
    }

    /// A few rows from all over each job that is not exact, against all of its keys.
    pub fn sample(&self, op: &RelFlex, places: Places) -> Data {
        let setting = Setting::new(op, places);
        let one_job = |job: &Job| {
            let (head, length) = (setting.head(job), job.scaled.trees()[0].len());
            let count = TILE.min(length);
            let places = (0..count).map(|at| (2 * at + 1) * length / (2 * count)).collect();
            let sample = Rescue { places, reach: head.profile.radius_below(0.0) };
            Vec::from_iter((!head.is_exact(&job.schedule)).then_some(sample))
        };
        self.pick(&setting, self.jobs.iter().map(one_job).collect()).into()
    }

    /// The same plan with a tighter tolerance for the jobs whose sample was `refuted`.
    pub fn tightened(&self, op: &RelFlex, places: Places, refuted: &[bool]) -> Self {
        self.revised(&Setting::new(op, places), refuted, |job| job.retries += 1)
    }

    fn revised(&self, setting: &Setting, chosen: &[bool], change: fn(&mut Job)) -> Self {
        let one_job = |(mut job, &is_chosen): (Job, &bool)| {
            if !is_chosen {
                return job;
            }
            change(&mut job);
            setting.planned(job, self.widths)
        };
        Self { jobs: self.jobs.par_iter().cloned().zip(chosen).map(one_job).collect(), ..*self }
    }

    fn pick(&self, setting: &Setting, rescues: Vec<Vec<Rescue>>) -> Picked {
        let (mut side, mut parts) = (Side::default(), Vec::new());
        for (at, (job, rescues)) in self.jobs.iter().zip(&rescues).enumerate() {
            for rescue in rescues {
                let (Tree { points, .. }, first) = (rescue.rows(job.scaled.trees()[0]), side.rows.len());
                side.add(at, rescue.places.iter().map(|place| job.firsts[0] + place), &points);
                let rows = (0..points.len() as u32).collect();
                parts.push((at, [first, job.firsts[1]], Tree::new(points, rows), rescue.reach));
            }
        }
        let one_way = |transposed: bool| {
            let one_part = |(at, firsts, rows, reach): &(usize, [usize; 2], Tree, f64)| {
                let head = setting.head(&self.jobs[*at]);
                let mut notes = Notes::new(&head, *at, *firsts, transposed);
                notes.by_pairs(head.pairs(*reach), rows, head.trees()[1]);
                notes
            };
            self.join(&setting.op, parts.par_iter().map(one_part).collect())
        };
        Picked { programs: [false, true].map(one_way), side }
    }

    /// The gradient of each head's table, from that of its coefficients.
    pub fn table_gradient(op: &RelFlex, places: Places, by_coefficient: &[f64]) -> Vec<f64> {
        let setting = Setting::new(op, places);
        let lookups = setting.profiles.iter().filter_map(Profile::lookup).enumerate();
        lookups.flat_map(|(head, lookup)| lookup.entry_gradient(&by_coefficient[head * lookup.len()..])).collect()
    }

    /// What was picked for each job.
    pub fn describe(&self) -> Vec<String> {
        let one_job = |Job { at, scaled, schedule, .. }: &Job| {
            let record = super::Record { schedule: schedule.clone(), rescue: None };
            record.plan(at.0, at.1, scaled.trees()[0].len()).to_string()
        };
        self.jobs.iter().map(one_job).collect()
    }
}
