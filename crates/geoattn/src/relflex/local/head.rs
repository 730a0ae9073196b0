//! One head of one cloud: its geometry, and passes over it under a schedule.

use glam::DVec3;
use ndarray::ArrayView2;

use super::grid::{Design, GridBudget, NoGrid, Queries};
use super::pairs::Pairs;
use super::pass::{Pass, Results};
use super::planner::{GridChoice, Schedule, Widths, plan, plan_entries};
use super::profile::{Form, Profile};
use crate::error::Result;
use crate::head_gradients::HeadGradients;
use crate::index::Order;
use crate::relflex::RelFlex;
use crate::sides::{HeadId, PerSide};
use crate::statistics::median;
use crate::tree::{Frame, GROUP, Tree, Trees};
use crate::{Places, PointIndex, Scale, Wanted};

/// Between fewer points than this, all pairs cost less than laying grids over the halves.
const FEWEST_TO_HALVE: usize = 8192;

/// One head of one cloud, with its points sorted and scaled.
pub(super) struct Head<'a> {
    pub op: &'a RelFlex<'a>,
    pub profile: &'a Profile<'a>,
    pub orders: PerSide<&'a Order>,
    scales: DVec3,
    /// The queries' positions, in multiples of the scales.
    queries: Tree,
    /// The keys' positions likewise, or `None` where they are the queries'.
    keys: Option<Tree>,
}

/// How the rows of a head's matrices are ordered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowOrder {
    Sorted,
    Given,
}

impl<'a> Head<'a> {
    pub fn new(
        op: &'a RelFlex,
        profile: &'a Profile,
        scale: &Scale,
        places: Places<'a>,
        HeadId { cloud, head }: HeadId,
        row_order: RowOrder,
    ) -> Result<Self> {
        let orders = places.map(|index| index.order(cloud, head));
        let scales = scale.of_head(head);
        // The middle key is hardly ever a stray.
        let frame = Frame { origin: orders.keys.positions[orders.keys.points.len() / 2], scales, cloud };
        let tree = |argument: &'static str, index: &PointIndex, order: &Order| {
            let points = frame.points(argument, index.cloud(cloud, head), &order.points, &order.positions)?;
            let rows =
                if row_order == RowOrder::Given { order.points.clone() } else { (0..points.len() as u32).collect() };
            Ok(Tree::new(points, rows))
        };
        let keys = (!std::ptr::eq(places.queries, places.keys))
            .then(|| tree("key_positions", places.keys, orders.keys))
            .transpose()?;
        let queries = tree("positions", places.queries, orders.queries)?;
        Ok(Self { op, profile, orders, scales, queries, keys })
    }

    /// The queries as targets, and the keys as sources.
    pub fn trees(&self) -> Trees<'_> {
        Trees { targets: &self.queries, sources: self.keys.as_ref().unwrap_or(&self.queries) }
    }

    pub fn diameter(&self) -> f64 {
        self.trees().diameter()
    }

    /// Whether pairs miss nothing within `reach`.
    pub fn covers(&self, reach: f64) -> bool {
        reach >= self.profile.support() || reach > self.diameter()
    }

    pub fn is_exact(&self, schedule: &Schedule) -> bool {
        schedule.grid.is_none() && self.covers(schedule.reach)
    }

    pub fn pairs(&self, reach: f64) -> Pairs<'a> {
        Pairs { isa: self.op.isa, profile: self.profile, near: None, reach }
    }

    /// Runs a pass, in which each group of queries meets the keys through its scheduled engine. `trees` has the queries
    /// as targets, whether or not the sum is transposed.
    pub fn apply(&self, schedule: &Schedule, trees: Trees, sum: &mut Sum) {
        let (queries, transposed) = (trees.targets, sum.transposed);
        let Some(GridChoice { design, levels }) = &schedule.grid else {
            return sum.add_pairs(self.pairs(schedule.reach), trees.swapped_if(transposed));
        };
        let places = |group: usize| queries.span(2, group);
        let mut by_row = Vec::new();
        if design.near_parts().len() > 1 {
            by_row.resize(queries.rows.iter().max().map_or(0, |&last| last as usize + 1), 0);
            for (group, level) in levels.iter().enumerate() {
                queries.rows[places(group)].iter().for_each(|&row| by_row[row as usize] = level.unwrap_or(0));
            }
        }
        let all = Queries { tree: queries, levels: &by_row, are_sources: transposed };
        if !levels.contains(&None) {
            return self.by_grid(design, schedule.reach, all, trees.sources, sum);
        }
        let part = |on_grid: bool| {
            queries.subset((0..levels.len()).filter(move |&group| levels[group].is_some() == on_grid).flat_map(places))
        };
        sum.add_pairs(self.pairs(schedule.reach), Queries { tree: &part(false), ..all }.with(trees.sources));
        self.by_grid(design, schedule.reach, Queries { tree: &part(true), ..all }, trees.sources, sum);
    }

    /// Adds a pass on a grid. One that does not fit the budget is halved, and one that has hardly any points left gives
    /// way to pairs.
    fn by_grid(&self, design: &Design, reach: f64, queries: Queries, keys: &Tree, sum: &mut Sum) {
        let trees @ Trees { targets, sources } = queries.with(keys);
        // Under a short reach each half of the targets meets about half of the sources, so halving costs little.
        let is_short = targets.len() > GROUP && design.reach() < targets.bounds().diagonal() / 4.0;
        let budget = GridBudget { bytes: self.op.memory, needs_full_slices: is_short };
        let halves_targets = is_short || targets.len() >= sources.len().max(FEWEST_TO_HALVE);
        match design.run((self.op.isa, self.profile), (queries, keys), budget, &sum.pass, &mut sum.results) {
            Err(NoGrid::OutOfReach) => {}
            Ok(()) => self.add_near_parts(design, queries, keys, sum),
            Err(NoGrid::TooLarge) if !halves_targets && sources.len() < FEWEST_TO_HALVE => {
                sum.add_pairs(self.pairs(reach.max(design.reach())), trees);
            }
            Err(NoGrid::TooLarge) if halves_targets == queries.are_sources => {
                keys.halves().iter().for_each(|half| self.by_grid(design, reach, queries, half, sum));
            }
            Err(NoGrid::TooLarge) => {
                for tree in &queries.tree.halves() {
                    self.by_grid(design, reach, Queries { tree, ..queries }, keys, sum);
                }
            }
        }
    }

    /// Adds by pairs what a grid leaves out around the queries of each level.
    fn add_near_parts(&self, design: &Design, queries: Queries, keys: &Tree, sum: &mut Sum) {
        for (level, near) in design.near_parts().into_iter().enumerate() {
            let Some(near) = near else { continue };
            let places = (0..queries.tree.len()).filter(|&place| queries.level(queries.tree.rows[place]) == level);
            let places: Vec<_> = places.collect();
            if !places.is_empty() {
                let part = (places.len() < queries.tree.len()).then(|| queries.tree.subset(places.iter().copied()));
                let queries = Queries { tree: part.as_ref().unwrap_or(queries.tree), ..queries };
                sum.add_pairs(Pairs { near: Some(near), ..self.pairs(near.radius) }, queries.with(keys));
            }
        }
    }

    /// The schedule for a backward pass: the forward one, made fine enough for the gradients that it computes.
    pub fn for_gradients(&self, schedule: &Schedule, wanted: Wanted, widths: Widths) -> Schedule {
        // Differentiating the splines or polynomials costs an order and then some; differentiating the kernel costs less.
        let orders = if wanted.has(Wanted::POSITIONS) { 2 } else { usize::from(wanted.has(Wanted::MASK)) };
        if orders == 0 {
            return schedule.clone();
        }
        if let Some(lookup) = self.profile.lookup().filter(|_| wanted.has(Wanted::MASK)) {
            return Schedule {
                reach: schedule.reach,
                grid: plan_entries(self.op, self.profile, lookup, self.trees(), widths),
            };
        }
        // Over a cloud far smaller than the scale the mask is nearly flat, and its derivatives are as small as the
        // square of the cloud's size. Each order gains about a digit.
        let orders = orders + (-2.0 * self.diameter().log10()).ceil().clamp(0.0, 6.0) as usize;
        let grid = match self.profile.form {
            // On a grid as fine as this would need, float32's rounding has too steep a slope.
            Form::Table(_) if self.op.tol < 8e-5 => None,
            // What a grid misses of a table is fine detail, and so has a steep slope.
            Form::Table(_) if schedule.grid.is_some() => {
                plan(self.op, self.profile, self.op.tol / 8.0, self.trees(), widths).grid
            }
            Form::Table(_) | Form::Curve(_) => schedule.grid.clone(),
        };
        let grid = grid.map(|grid| GridChoice { design: grid.design.refined(orders, wanted, self.diameter()), ..grid });
        // A key at the query's own place fills the row's sum but has no slope, so the cut-off follows the next key.
        let [cut_off, next] = [schedule.reach, self.usual_gap()].map(|distance| self.profile.at_distance(distance));
        let is_seen = next > f64::from(f32::MIN_POSITIVE);
        Schedule { reach: if is_seen { self.profile.radius_below(cut_off * next) } else { schedule.reach }, grid }
    }

    /// The median distance from a query to the nearest key that is not in the same place.
    fn usual_gap(&self) -> f64 {
        let Trees { targets: queries, sources: keys } = self.trees();
        let sample = (0..queries.len()).step_by(queries.len().div_ceil(31));
        // A query with no such key counts as the furthest, where an infinite gap would be left out.
        let gap = |at: usize| keys.nearest_apart(self.op.isa, &queries.bounds_of(0, at)).min(f64::MAX);
        median(sample.map(gap)).expect("there is a query")
    }

    /// Brings the passes' gradients of the geometry back to the caller's order and units.
    pub fn geometry_gradients(
        &self,
        positions: PerSide<Option<ArrayView2<f32>>>,
        mask: Option<&[f64]>,
    ) -> HeadGradients {
        let axes = self.profile.axes;
        let trees = PerSide { queries: self.trees().targets, keys: self.trees().sources };
        let positions = positions.zip(self.orders).zip(trees).map(|((scaled, order), tree)| {
            let Some(scaled) = scaled else { return Vec::new() };
            let rows = order.places.iter().map(|&place| tree.rows[place as usize] as usize);
            rows.flat_map(|row| (0..axes).map(move |axis| f64::from(scaled[(row, axis)]) / self.scales[axis])).collect()
        });
        let mask = mask.map(|mask| match &self.profile.form {
            Form::Table(lookup) => lookup.entry_gradient(mask),
            Form::Curve(_) => (0..axes).map(|axis| mask[axis] / self.scales[axis]).collect(),
        });
        HeadGradients { positions, mask: mask.unwrap_or_default() }
    }
}

/// A pass and where it adds its results.
pub(super) struct Sum<'a, 'b> {
    pub pass: Pass<'a>,
    pub results: Results<'b>,
    /// Whether the targets are the side that the schedule calls keys.
    pub transposed: bool,
}

impl Sum<'_, '_> {
    /// The gradients of the geometry that are among its results.
    pub fn geometry(&self) -> Wanted {
        Wanted::POSITIONS.when(self.results.positions.is_some()) | Wanted::MASK.when(self.results.mask.is_some())
    }

    fn add_pairs(&mut self, pairs: Pairs, trees: Trees) {
        pairs.run(trees, &self.pass, &mut self.results);
    }
}
