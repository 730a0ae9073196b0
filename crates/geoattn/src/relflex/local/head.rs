//! One head of one cloud: its geometry, and passes over it under a schedule.

use ndarray::ArrayView2;
use rayon::prelude::*;

use super::grid::{Design, Grid, GridBudget, NoGrid};
use super::pairs::Pairs;
use super::pass::{Pass, Results};
use super::planner::{Schedule, Widths, plan};
use super::profile::{Form, Profile};
use super::tree::{GROUP, Point, Tree};
use crate::error::{Error, Result};
use crate::index::Order;
use crate::relflex::RelFlex;
use crate::relflex::gradients::HeadGradients;
use crate::statistics::median;
use crate::{Places, Scale, Wanted};

/// The furthest that a point may be from the others, in scales. Squared distances must fit a float.
const FURTHEST: f64 = 1e15;

/// Between fewer points than this, all pairs cost less than laying grids over the halves.
const FEWEST_TO_HALVE: usize = 8192;

/// Under a very short reach, more targets than this are halved even if their grid would fit. The parts hardly overlap,
/// and take turns in the same memory.
const MOST_AT_ONCE: usize = 1 << 17;

pub(super) struct Head<'a> {
    pub op: &'a RelFlex<'a>,
    pub profile: &'a Profile<'a>,
    /// Of the queries and of the keys.
    pub orders: [&'a Order; 2],
    scales: [f64; 3],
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
        (profile, scale): (&'a Profile, &Scale),
        places: Places<'a>,
        (cloud, head): (usize, usize),
        row_order: RowOrder,
    ) -> Result<Self> {
        let orders = [places.queries, places.keys].map(|index| index.order(cloud, head));
        let scales = [0, 1, 2].map(|axis| if axis < profile.axes { scale.at(head, axis) } else { 1.0 });
        // The middle key is hardly ever a stray.
        let keys = places.keys.cloud(cloud, head);
        let origin = keys.row(orders[1].points[keys.nrows() / 2] as usize);
        let tree = |argument: &'static str, positions: ArrayView2<f64>, order: &Order| {
            let relative =
                |row: usize, axis: usize| positions.get((row, axis)).map_or(0.0, |x| (x - origin[axis]) / scales[axis]);
            let point = |&row: &u32| Point::new([0, 1, 2].map(|axis| relative(row as usize, axis)));
            let points: Vec<_> = order.points.par_iter().with_min_len(8192).map(point).collect();
            if let Some(at) = points.iter().position(|point| point.high.iter().any(|x| f64::from(x.abs()) > FURTHEST)) {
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
        let keys =
            (!std::ptr::eq(places.queries, places.keys)).then(|| tree("key_positions", keys, orders[1])).transpose()?;
        let queries = tree("positions", places.queries.cloud(cloud, head), orders[0])?;
        Ok(Self { op, profile, orders, scales, queries, keys })
    }

    /// The queries and the keys.
    pub fn trees(&self) -> [&Tree; 2] {
        [&self.queries, self.keys.as_ref().unwrap_or(&self.queries)]
    }

    pub fn diameter(&self) -> f64 {
        self.trees()[0].bounds().join(self.trees()[1].bounds()).diagonal()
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

    /// Runs a pass, in which each group of `queries` meets the keys through its scheduled engine.
    pub fn apply(&self, schedule: &Schedule, [queries, keys]: [&Tree; 2], sum: &mut Sum) {
        let Some((design, on_grid)) = &schedule.grid else {
            return sum.add_pairs(self.pairs(schedule.reach), sum.targets_first(queries, keys));
        };
        if !on_grid.contains(&false) {
            return self.by_grid(design, schedule.reach, sum.targets_first(queries, keys), sum);
        }
        let part = |wanted: bool| {
            let groups = (0..on_grid.len()).filter(move |&group| on_grid[group] == wanted);
            queries.subset(groups.flat_map(|group| queries.span(2, group)))
        };
        sum.add_pairs(self.pairs(schedule.reach), sum.targets_first(&part(false), keys));
        self.by_grid(design, schedule.reach, sum.targets_first(&part(true), keys), sum);
    }

    /// A grid that does not fit the budget is halved, and one that has hardly any points left gives way to pairs.
    fn by_grid(&self, design: &Design, reach: f64, [targets, sources]: [&Tree; 2], sum: &mut Sum) {
        // Under a short reach each half of the targets meets about half of the sources, so halving costs little.
        let is_short = targets.len() > GROUP && design.reach < targets.bounds().diagonal() / 4.0;
        let budget = GridBudget { bytes: self.op.memory, insists_on_speed: is_short };
        let is_sprawling = targets.len() > MOST_AT_ONCE && design.reach < targets.bounds().diagonal() / 16.0;
        let lay = || Grid::lay(self.op.isa, (self.profile, design), [targets, sources], &sum.pass, budget);
        match if is_sprawling { Err(NoGrid::TooLarge) } else { lay() } {
            Err(NoGrid::OutOfReach) => {}
            Ok(grid) => {
                grid.run(&sum.pass, &mut sum.results);
                if let Some(near) = &design.near {
                    sum.add_pairs(Pairs { near: Some(near), ..self.pairs(near.radius) }, [targets, sources]);
                }
            }
            Err(NoGrid::TooLarge) if is_short || targets.len() >= sources.len().max(FEWEST_TO_HALVE) => {
                targets.halves().iter().for_each(|half| self.by_grid(design, reach, [half, sources], sum));
            }
            Err(NoGrid::TooLarge) if sources.len() >= FEWEST_TO_HALVE => {
                sources.halves().iter().for_each(|half| self.by_grid(design, reach, [targets, half], sum));
            }
            Err(NoGrid::TooLarge) => sum.add_pairs(self.pairs(reach.max(design.reach)), [targets, sources]),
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
            _ => schedule.grid.clone(),
        };
        let grid = grid.map(|(design, groups)| (design.refined(orders), groups));
        // A key at the query's own place fills the row's sum but has no slope, so the cut-off follows the next key.
        let [cut_off, next] = [schedule.reach, self.usual_gap()].map(|distance| self.profile.at([distance, 0.0, 0.0]));
        let is_seen = next > f64::from(f32::MIN_POSITIVE);
        Schedule { reach: if is_seen { self.profile.radius_below(cut_off * next) } else { schedule.reach }, grid }
    }

    /// The median distance from a query to the nearest key that is not in the same place.
    fn usual_gap(&self) -> f64 {
        let [queries, keys] = self.trees();
        let sample = (0..queries.len()).step_by(queries.len().div_ceil(31));
        // A query with no such key counts as the furthest, where an infinite gap would be left out.
        let gap = |at: usize| keys.nearest_apart(self.op.isa, &queries.bounds_of(0, at)).min(f64::MAX);
        median(sample.map(gap)).expect("there is a query")
    }

    /// Brings the passes' gradients of the geometry back to the caller's order and units.
    pub fn geometry_gradients(&self, positions: [Option<ArrayView2<f32>>; 2], mask: Option<&[f64]>) -> HeadGradients {
        let axes = self.profile.axes;
        let positions = [0, 1].map(|side| {
            let Some(scaled) = positions[side] else { return Vec::new() };
            let rows = self.orders[side].places.iter().map(|&place| self.trees()[side].rows[place as usize] as usize);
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
    pub transposed: bool,
}

impl Sum<'_, '_> {
    /// The gradients of the geometry that are among its results.
    pub fn geometry(&self) -> Wanted {
        Wanted::POSITIONS.when(self.results.positions.is_some()) | Wanted::MASK.when(self.results.mask.is_some())
    }

    fn targets_first<'t>(&self, queries: &'t Tree, keys: &'t Tree) -> [&'t Tree; 2] {
        if self.transposed { [keys, queries] } else { [queries, keys] }
    }

    fn add_pairs(&mut self, pairs: Pairs, [targets, sources]: [&Tree; 2]) {
        pairs.run(targets, sources, &self.pass, &mut self.results);
    }
}
