//! One head of one cloud: its geometry, and passes over it under a schedule.

use glam::DVec3;
use ndarray::ArrayView2;
use rayon::prelude::*;

use super::grid::{Design, Grid, GridBudget, NoGrid};
use super::pairs::Pairs;
use super::pass::{Pass, Results};
use super::planner::{Schedule, Widths, plan};
use super::profile::{Form, Profile};
use super::tree::{GROUP, Point, Tree, Trees};
use crate::error::{Error, Result};
use crate::index::Order;
use crate::relflex::RelFlex;
use crate::relflex::gradients::HeadGradients;
use crate::sides::{HeadId, PerSide};
use crate::statistics::median;
use crate::tensor::in_three_axes;
use crate::{Places, Scale, Wanted};

/// The furthest that a point may be from the others, in scales. Squared distances must fit a float.
const FURTHEST: f64 = 1e15;

/// Between fewer points than this, all pairs cost less than laying grids over the halves.
const FEWEST_TO_HALVE: usize = 8192;

/// Under a very short reach, more targets than this are halved even if their grid would fit. The parts hardly overlap,
/// and take turns in the same memory.
const MOST_AT_ONCE: usize = 1 << 17;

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
        let keys = places.keys.cloud(cloud, head);
        let origin = in_three_axes(keys.row(orders.keys.points[keys.nrows() / 2] as usize));
        let tree = |argument: &'static str, positions: ArrayView2<f64>, order: &Order| {
            let point = |&row: &u32| Point::new((in_three_axes(positions.row(row as usize)) - origin) / scales);
            let points: Vec<_> = order.points.par_iter().with_min_len(8192).map(point).collect();
            if let Some(at) = points.iter().position(|point| f64::from(point.high.abs().max_element()) > FURTHEST) {
                let found = format!(
                    "{:?} at point {} of cloud {cloud}",
                    positions.row(order.points[at] as usize).to_vec(),
                    order.points[at]
                );
                return Err(Error::value(
                    argument,
                    found,
                    format!("points within {FURTHEST:e} mask scales of each other"),
                ));
            }
            let rows =
                if row_order == RowOrder::Given { order.points.clone() } else { (0..points.len() as u32).collect() };
            Ok(Tree::new(points, rows))
        };
        let keys = (!std::ptr::eq(places.queries, places.keys))
            .then(|| tree("key_positions", keys, orders.keys))
            .transpose()?;
        let queries = tree("positions", places.queries.cloud(cloud, head), orders.queries)?;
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
        let Some((design, on_grid)) = &schedule.grid else {
            return sum.add_pairs(self.pairs(schedule.reach), trees.swapped_if(transposed));
        };
        if !on_grid.contains(&false) {
            return self.by_grid(design, schedule.reach, trees.swapped_if(transposed), sum);
        }
        let part = |wanted: bool| {
            let groups = (0..on_grid.len()).filter(move |&group| on_grid[group] == wanted);
            queries.subset(groups.flat_map(|group| queries.span(2, group)))
        };
        sum.add_pairs(self.pairs(schedule.reach), Trees { targets: &part(false), ..trees }.swapped_if(transposed));
        self.by_grid(design, schedule.reach, Trees { targets: &part(true), ..trees }.swapped_if(transposed), sum);
    }

    /// Adds a pass on a grid. One that does not fit the budget is halved, and one that has hardly any points left gives
    /// way to pairs.
    fn by_grid(&self, design: &Design, reach: f64, trees: Trees, sum: &mut Sum) {
        let Trees { targets, sources } = trees;
        // Under a short reach each half of the targets meets about half of the sources, so halving costs little.
        let is_short = targets.len() > GROUP && design.reach < targets.bounds().diagonal() / 4.0;
        let budget = GridBudget { bytes: self.op.memory, needs_full_slices: is_short };
        let is_sprawling = targets.len() > MOST_AT_ONCE && design.reach < targets.bounds().diagonal() / 16.0;
        let lay = || Grid::lay(self.op.isa, self.profile, design, trees, &sum.pass, budget);
        match if is_sprawling { Err(NoGrid::TooLarge) } else { lay() } {
            Err(NoGrid::OutOfReach) => {}
            Ok(grid) => {
                grid.run(&sum.pass, &mut sum.results);
                if let Some(near) = &design.near {
                    sum.add_pairs(Pairs { near: Some(near), ..self.pairs(near.radius) }, trees);
                }
            }
            Err(NoGrid::TooLarge) if is_short || targets.len() >= sources.len().max(FEWEST_TO_HALVE) => {
                targets
                    .halves()
                    .iter()
                    .for_each(|half| self.by_grid(design, reach, Trees { targets: half, sources }, sum));
            }
            Err(NoGrid::TooLarge) if sources.len() >= FEWEST_TO_HALVE => {
                sources
                    .halves()
                    .iter()
                    .for_each(|half| self.by_grid(design, reach, Trees { targets, sources: half }, sum));
            }
            Err(NoGrid::TooLarge) => sum.add_pairs(self.pairs(reach.max(design.reach)), trees),
        }
    }

    /// The schedule for a backward pass: the forward one, made fine enough for the gradients that it computes.
    pub fn for_gradients(&self, schedule: &Schedule, wanted: Wanted, widths: Widths) -> Schedule {
        // Differentiating the splines costs an order and then some; differentiating the kernel costs less.
        let orders = if wanted.has(Wanted::POSITIONS) { 2 } else { usize::from(wanted.has(Wanted::MASK)) };
        if orders == 0 {
            return schedule.clone();
        }
        // Over a cloud far smaller than the scale the mask is nearly flat, and its derivatives are as small as the
        // square of the cloud's size. Each order gains about a digit.
        let orders = orders + (-2.0 * self.diameter().log10()).ceil().clamp(0.0, 6.0) as usize;
        let grid = match self.profile.form {
            // A grid that resolves a table's function does not resolve each of its basis splines.
            Form::Table(_) if wanted.has(Wanted::MASK) => None,
            // On a grid as fine as this would need, float32's rounding has too steep a slope.
            Form::Table(_) if self.op.tol < 8e-5 => None,
            // What a grid misses of a table is fine detail, and so has a steep slope.
            Form::Table(_) if schedule.grid.is_some() => {
                plan(self.op, self.profile, self.op.tol / 8.0, self.trees(), widths).grid
            }
            Form::Table(_) | Form::Curve(_) => schedule.grid.clone(),
        };
        let grid = grid.map(|(design, groups)| (design.refined(orders), groups));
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
