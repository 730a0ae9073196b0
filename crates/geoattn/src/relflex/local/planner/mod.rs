//! Picks the engine for each region of a cloud, and the grid's design, from a cost model.

mod costs;
mod density;
mod moments;
mod occupancy;
mod splines;

use rayon::prelude::*;

use super::grid::moments::{Octaves, vector_counts};
use super::grid::nufft::Splines;
use super::grid::{Design, active_axes};
use super::pass::Pass;
use super::profile::{Form, Profile};
use crate::mask::Lookup;
use crate::relflex::{Engine, RelFlex};
use crate::simd::LANES;
use crate::tree::Trees;

/// How often a sum is repeated when its sample is off, before it is taken exactly.
const RETRIES: i32 = 3;

/// The factor by which each retry tightens the tolerance.
const TIGHTENING: f64 = 8.0;

/// How one head of one cloud is computed.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    /// The distance at which pairs stop, for the rows that go to them.
    pub reach: f64,
    pub grid: Option<GridChoice>,
}

/// A grid, and the queries that it serves.
#[derive(Clone, Debug)]
pub(super) struct GridChoice {
    pub design: Design,
    /// For each group of queries, the level at which it enters the grid, or `None` if it goes to pairs.
    pub levels: Vec<Option<u8>>,
}

impl Schedule {
    pub fn is_on_grid(&self, group: usize) -> bool {
        self.grid.as_ref().is_some_and(|grid| grid.levels[group].is_some())
    }
}

/// All that the cost of a pass depends on, beside its points: the widths of x and y, and whether x is sparse.
#[derive(Clone, Copy)]
pub(super) struct Widths {
    pub x: Option<usize>,
    pub y: usize,
    /// That of the [`Pass`].
    pub skips_zeros: bool,
}

impl Widths {
    pub fn of(pass: &Pass) -> Self {
        Self { x: pass.sources.x.map(|x| x.width), y: pass.source_y().width, skips_zeros: pass.skips_zeros }
    }

    /// The vectors of a grid of splines, which has x in their lanes.
    fn vectors(self) -> f64 {
        self.x.map_or(self.y.div_ceil(LANES), |x| self.y * x.div_ceil(LANES)) as f64
    }

    /// The vectors of a grid of moments, and how many of those a point has a part in. Half of a sparse x is taken to be zero.
    fn moment_vectors(self) -> [f64; 2] {
        let [with_y, with_x] = vector_counts(self.x, self.y).map(|count| count as f64);
        [with_y + with_x, with_y * if self.skips_zeros { 0.5 } else { 1.0 } + with_x]
    }

    /// The cost of one query and one key, by pairs.
    fn pair_cost(self, profile: &Profile) -> f64 {
        costs::PAIR_OPERATION * (self.x.unwrap_or(0) + self.y) as f64 + costs::PAIR_OPERATION * profile.cycles()
    }

    /// A cost that no grid over so many points is under.
    fn cheapest_grid(self, points: usize) -> f64 {
        points as f64 * (costs::ENTRY + self.vectors() * 2.0 * costs::VECTOR) + 2.0 * costs::LEVEL
    }

    /// Whether so many pairs cost less than any grid over so many points.
    pub fn beats_grids(self, profile: &Profile, pairs: f64, points: usize) -> bool {
        pairs * self.pair_cost(profile) < self.cheapest_grid(points)
    }

    /// Whether so many pairs cost more than a grid over so many points is likely to.
    pub fn outgrows_grids(self, profile: &Profile, pairs: f64, points: usize) -> bool {
        pairs * self.pair_cost(profile) > points as f64 * (self.vectors() + 1.0) * costs::DEAR_GRID
    }
}

struct Planner<'a> {
    op: &'a RelFlex<'a>,
    trees: Trees<'a>,
    active: [bool; 3],
    widths: Widths,
    /// The cost of one query and one key, by pairs.
    pair_cost: f64,
}

/// The tolerance that a sum works to after its sample was off so many times.
pub(super) fn tolerance(op: &RelFlex, retries: i32) -> f64 {
    op.tol / TIGHTENING.powi(retries)
}

/// The schedule after a sum's sample was off so many times. The last is exact, and so needs no check.
pub(super) fn plan_attempt(op: &RelFlex, profile: &Profile, retries: i32, trees: Trees, widths: Widths) -> Schedule {
    if retries > RETRIES {
        return Schedule { reach: profile.support(), grid: None };
    }
    plan(op, profile, tolerance(op, retries), trees, widths)
}

pub(super) fn plan(op: &RelFlex, profile: &Profile, tol: f64, trees: Trees, widths: Widths) -> Schedule {
    let (queries, reach, is_forced) = (trees.targets, profile.reach(tol), op.engine == Engine::Grid);
    let (pairs, cheapest_grid) = (Schedule { reach, grid: None }, widths.cheapest_grid(trees.points()));
    let all_pairs = (queries.len() * trees.sources.len()) as f64;
    if op.engine == Engine::Auto && all_pairs * widths.pair_cost(profile) < costs::GUARD {
        return Schedule { reach: profile.support(), grid: None };
    }
    if op.engine == Engine::Pairs || !is_forced && widths.beats_grids(profile, all_pairs, trees.points()) {
        return pairs;
    }
    let planner = Planner::new(op, profile, trees, widths);
    let by_pairs = if is_forced { vec![f64::INFINITY; queries.boxes(2)] } else { planner.pairs_costs(reach) };
    let total = planner.total(&by_pairs);
    if total < cheapest_grid {
        return pairs;
    }
    let best = match &profile.form {
        Form::Curve(curve) => planner.moments(Octaves::new(*curve, tol, reach, trees.diameter()), &by_pairs),
        Form::Table(lookup) => planner.splines(&Splines::candidates(profile, lookup, tol), &by_pairs),
    };
    Schedule { reach, grid: best.filter(|(cost, _)| *cost < total).map(|(_, grid)| grid) }
}

/// The grid for the gradient of a table's entries, if one costs less than pairs.
pub(super) fn plan_entries(
    op: &RelFlex,
    profile: &Profile,
    lookup: &Lookup,
    trees: Trees,
    widths: Widths,
) -> Option<GridChoice> {
    let planner = Planner::new(op, profile, trees, widths);
    let by_pairs: Vec<_> = planner.pairs_costs(profile.support()).iter().map(|cost| cost * costs::SCATTER).collect();
    let total = planner.total(&by_pairs);
    if op.engine == Engine::Pairs || total < costs::ENTRIES_SEARCH {
        return None;
    }
    let (cost, grid) =
        planner.splines(&[Splines::for_entries(profile, lookup, op.tol, trees.diameter())?], &by_pairs)?;
    (cost < total).then_some(grid)
}

/// The cheapest grid that keeps `tol` of the mask's own value out to `reach`, if it costs less than so many `pairs`. A table
/// has none, since an FFT's rounding is relative to its peak.
pub(super) fn plan_tail(
    op: &RelFlex,
    profile: &Profile,
    tol: f64,
    reach: f64,
    trees: Trees,
    widths: Widths,
    pairs: f64,
) -> Option<GridChoice> {
    let Form::Curve(curve) = &profile.form else { return None };
    if op.engine == Engine::Pairs || widths.beats_grids(profile, pairs, trees.points()) {
        return None;
    }
    let planner = Planner::new(op, profile, trees, widths);
    let octaves = Octaves::for_tail(*curve, tol, [profile.reach(tol), reach], trees.diameter());
    let (cost, grid) = planner.moments(octaves, &vec![f64::INFINITY; trees.targets.boxes(2)])?;
    (cost < pairs * planner.pair_cost).then_some(grid)
}

impl<'a> Planner<'a> {
    fn new(op: &'a RelFlex<'a>, profile: &Profile, trees: Trees<'a>, widths: Widths) -> Self {
        Self { op, trees, active: active_axes(profile, trees), widths, pair_cost: widths.pair_cost(profile) }
    }

    fn axes(&self) -> usize {
        self.active.iter().filter(|&&active| active).count()
    }

    /// The cost of a query in the middle of each group, by pairs.
    fn pairs_costs(&self, reach: f64) -> Vec<f64> {
        let Trees { targets: queries, sources: keys } = self.trees;
        let of_group = |group: usize| {
            let span = queries.span(2, group);
            let tile = queries.bounds_of(1, (span.start + span.len() / 3) / LANES);
            keys.count_near(self.op.isa, &tile, reach) * self.pair_cost
        };
        (0..queries.boxes(2)).into_par_iter().with_min_len(64).map(of_group).collect()
    }

    /// The cost of all queries, given that of one in each group.
    fn total(&self, costs: &[f64]) -> f64 {
        costs.iter().enumerate().map(|(group, cost)| cost * self.trees.targets.span(2, group).len() as f64).sum()
    }

    /// The cost of a near part for one query, which visits so many keys.
    fn near_cost(&self, neighbours: f64) -> f64 {
        // The polynomial adds about a dozen operations to each pair.
        neighbours * (self.pair_cost + 12.0 * costs::PAIR_OPERATION) + costs::NEAR
    }
}
