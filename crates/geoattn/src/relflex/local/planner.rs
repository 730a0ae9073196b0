//! Picks the engine for each region of a cloud, and the grid's order and spacing, from a cost model.

use super::costs;
use super::grid::{Design, active_axes};
use super::occupancy::Occupancy;
use super::pass::Pass;
use super::profile::Profile;
use super::tree::{Tree, Trees};
use crate::relflex::{Engine, RelFlex};
use crate::simd::LANES;

/// With this many points to a cell, longer taps cost next to nothing, whereas each row at the crowd's fringe that is
/// rescued from the cut-off costs a pair for most of the crowd.
const CROWD: f64 = 4.0;

/// The groups whose neighbours are counted to price a near part.
const PROBES: usize = 48;

/// How often a sum is repeated when its sample is off, before it is taken exactly.
const RETRIES: i32 = 3;

/// The factor by which each retry tightens the tolerance.
const TIGHTENING: f64 = 8.0;

/// How one head of one cloud is computed.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    /// The distance at which pairs stop, for the rows that go to them.
    pub reach: f64,
    /// The grid, and whether it serves each group of queries.
    pub grid: Option<(Design, Vec<bool>)>,
}

impl Schedule {
    pub fn is_on_grid(&self, group: usize) -> bool {
        self.grid.as_ref().is_some_and(|(_, groups)| groups[group])
    }
}

/// The widths of a pass's x and y, which are all that its cost depends on.
#[derive(Clone, Copy)]
pub(super) struct Widths {
    pub x: Option<usize>,
    pub y: usize,
}

impl Widths {
    pub fn of(pass: &Pass) -> Self {
        Self { x: pass.sources.x.map(|x| x.width), y: pass.source_y().width }
    }

    fn vectors(self) -> f64 {
        self.x.map_or(self.y.div_ceil(LANES), |x| self.y * x.div_ceil(LANES)) as f64
    }

    /// The cost of one query and one key, by pairs.
    fn pair_cost(self, profile: &Profile) -> f64 {
        costs::PAIR_OPERATION * (self.x.unwrap_or(0) + self.y) as f64 + costs::PAIR_OPERATION * profile.cycles()
    }

    /// A cost that no grid over so many points is under.
    fn cheapest_grid(self, points: usize) -> f64 {
        points as f64 * (costs::POINT + self.vectors() * 2.0 * costs::VECTOR) + 2.0 * costs::LEVEL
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
    queries: &'a Tree,
    keys: &'a Tree,
    active: [bool; 3],
    vectors: f64,
    /// The cost of one query and one key, by pairs.
    pair_cost: f64,
    /// The last near radius that was priced, and the neighbours within it of every probed group.
    probed: (f64, Vec<(usize, f64)>),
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
    let Trees { targets: queries, sources: keys } = trees;
    let reach = profile.reach(tol);
    let pairs = Schedule { reach, grid: None };
    let (vectors, pair_cost) = (widths.vectors(), widths.pair_cost(profile));
    let forced = op.engine == Engine::Grid;
    let cheapest_grid = widths.cheapest_grid(trees.points());
    if op.engine == Engine::Pairs || !forced && (queries.len() * keys.len()) as f64 * pair_cost < cheapest_grid {
        return pairs;
    }
    let mut planner = Planner::new(op, profile, trees, widths);
    let active = planner.active;
    let groups = 0..queries.boxes(2);
    let row_costs: Vec<_> = groups.map(|group| planner.neighbours(group, reach) * pair_cost).collect();
    let by_pairs = |included: &dyn Fn(usize) -> bool| -> f64 {
        let rest = row_costs.iter().enumerate().filter(|&(group, _)| !included(group));
        rest.map(|(group, cost)| cost * queries.span(2, group).len() as f64).sum()
    };
    let mut best = (if forced { f64::INFINITY } else { by_pairs(&|_| false) }, pairs);
    if best.0 < cheapest_grid {
        return best.1;
    }

    // Sparse regions cost a grid the most and pairs the least. Try leaving out those below a few thresholds.
    let typical = 2.0 * (costs::POINT + vectors * (costs::VECTOR + costs::NODE * planner.footprint(4)));
    let thresholds = if forced { &[0.0][..] } else { &[0.0, 0.5, 1.0, 2.0, 4.0, 8.0] };
    let mut splits: Vec<Vec<bool>> =
        thresholds.iter().map(|share| row_costs.iter().map(|&cost| cost >= share * typical).collect()).collect();
    splits.dedup();
    let mut splits: Vec<_> = (splits.into_iter().filter(|split| split.contains(&true)))
        .map(|split| (Occupancy::new(queries, active, |group| split[group]), by_pairs(&|group| split[group]), split))
        .collect();
    let mut all_keys = Occupancy::new(keys, active, |_| true);
    let diameter = trees.diameter();
    for design in Design::candidates(profile, tol, planner.axes(), diameter).iter() {
        for (occupancy, rest, split) in &mut splits {
            // In self attention under a short reach, the grid's keys are its queries and a rim around them.
            let keys_are_queries = trees.are_same() && design.reach < diameter / 8.0;
            let Some(targets) = planner.side_cost(design, occupancy) else { continue };
            let sources = planner.side_cost(design, &mut all_keys).unwrap_or(f64::INFINITY);
            let cost = *rest + targets + if keys_are_queries { sources.min(1.3 * targets) } else { sources };
            if cost < best.0 {
                let cost = cost + occupancy.points * planner.near_cost(design, split);
                if cost < best.0 {
                    let is_crowded = occupancy.points > CROWD * occupancy.cubes(design.spacing, false);
                    let design = if is_crowded { design.clone().lengthened() } else { design.clone() };
                    best = (cost, Schedule { reach, grid: Some((design, split.clone())) });
                }
            }
        }
    }
    best.1
}

/// The cheapest grid that keeps `tol` of the mask's own value out to `reach`, if it costs less than so many `pairs`.
pub(super) fn plan_tail(
    op: &RelFlex,
    profile: &Profile,
    tol: f64,
    reach: f64,
    trees: Trees,
    widths: Widths,
    pairs: f64,
) -> Option<Design> {
    if op.engine == Engine::Pairs || widths.beats_grids(profile, pairs, trees.points()) {
        return None;
    }
    let mut planner = Planner::new(op, profile, trees, widths);
    let [mut rows, mut keys] =
        [trees.targets, trees.sources].map(|tree| Occupancy::new(tree, planner.active, |_| true));
    let (diameter, every_group) = (rows.bounds.join(keys.bounds).diagonal(), vec![true; trees.targets.boxes(2)]);
    let mut best = (pairs * planner.pair_cost, None);
    for design in Design::for_tail(profile, tol, reach, planner.axes(), diameter) {
        let Some((targets, sources)) = planner.side_cost(&design, &mut rows).zip(planner.side_cost(&design, &mut keys))
        else {
            continue;
        };
        if targets + sources < best.0 {
            let cost = targets + sources + rows.points * planner.near_cost(&design, &every_group);
            best = if cost < best.0 { (cost, Some(design)) } else { best };
        }
    }
    best.1
}

impl<'a> Planner<'a> {
    fn new(op: &'a RelFlex<'a>, profile: &Profile, trees: Trees<'a>, widths: Widths) -> Self {
        let (active, vectors, pair_cost) = (active_axes(profile, trees), widths.vectors(), widths.pair_cost(profile));
        Self { op, queries: trees.targets, keys: trees.sources, active, vectors, pair_cost, probed: Default::default() }
    }

    fn axes(&self) -> usize {
        self.active.iter().filter(|&&active| active).count()
    }

    /// The nodes that a point meets.
    fn footprint(&self, order: usize) -> f64 {
        (order as f64).powi(self.axes() as i32)
    }

    /// The keys that pairs would visit for a query in the middle of a group.
    fn neighbours(&self, group: usize, reach: f64) -> f64 {
        let span = self.queries.span(2, group);
        let middle = span.start + span.len() / 3;
        self.keys.count_near(self.op.isa, &self.queries.bounds_of(1, middle / LANES), reach)
    }

    /// The cost of a design's near part, for one query.
    fn near_cost(&mut self, design: &Design, split: &[bool]) -> f64 {
        let Some(near) = &design.near else { return 0.0 };
        if self.probed.0 != near.radius {
            let groups = (0..split.len()).step_by(split.len().div_ceil(PROBES));
            self.probed = (near.radius, groups.map(|group| (group, self.neighbours(group, near.radius))).collect());
        }
        let included = self.probed.1.iter().filter(|(group, _)| split[*group]);
        let (sum, count) = included.fold((0.0, 0.0), |(sum, count), (_, neighbours)| (sum + neighbours, count + 1.0));
        let mean =
            if count > 0.0 { sum / count } else { self.probed.1.iter().map(|probe| probe.1).fold(0.0, f64::max) };
        // The polynomial adds about a dozen operations to each pair.
        mean * (self.pair_cost + 12.0 * costs::PAIR_OPERATION) + 2.0 * costs::POINT
    }

    /// The cost of spreading or gathering one side's points, and of half a convolution over their nodes. `None` if the grid
    /// cannot fit.
    fn side_cost(&self, design: &Design, occupancy: &mut Occupancy) -> Option<f64> {
        let (axes, footprint) = (self.axes() as i32, self.footprint(design.order));
        let cells = occupancy.cubes(design.spacing, false);
        let transfer = occupancy.points * (costs::POINT + self.vectors * (costs::VECTOR + costs::NODE * footprint))
            + cells * footprint * costs::CELL * (self.vectors + 1.0);
        let nodes = |occupancy: &mut Occupancy, level: usize| {
            let widening = (design.order as f64 + 3.0) / 8.0;
            occupancy.cubes(4.0 * design.spacing * (level as f64).exp2(), true) * (4.0 * widening.sqrt()).powi(axes)
        };
        let finest = nodes(occupancy, 0);
        // A grid that is too large is halved until it fits. Only under a short reach do the halves not meet each other.
        let bytes = 4.0 * (finest * 6.0 * LANES as f64 + cells * footprint);
        if design.reach > occupancy.bounds.diagonal() / 4.0 && bytes > self.op.memory as f64 {
            return None;
        }
        let convolution = if let Some((taps, levels)) = design.taps_and_levels() {
            let stages = if levels > 1 { 4.0 } else { 1.0 };
            let node_cost = self.vectors * (f64::from(axes) * costs::TAP * taps as f64 + 3.0 * stages * costs::STAGE);
            (0..levels).map(|level| costs::LEVEL + nodes(occupancy, level) * node_cost).sum()
        } else {
            let (tile, bytes, cores) = design.tile(&occupancy.bounds, self.active)?;
            let whole =
                |axis: usize| if cores[axis] > occupancy.bounds.extent()[axis] { f64::INFINITY } else { cores[axis] };
            let (tile, tiles) = (tile as f64, occupancy.count([0, 1, 2].map(whole).into(), false).ceil());
            (bytes <= self.op.memory / 4).then_some(())?;
            costs::LEVEL
                + tile * costs::KERNEL
                + self.vectors * (tiles * tile * costs::FFT * tile.log2() + finest * 2.0 * costs::STAGE)
        };
        Some(transfer + convolution / 2.0)
    }
}
