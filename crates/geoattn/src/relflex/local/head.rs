//! One head of one cloud: its geometry, and passes over it under a schedule.

use ndarray::ArrayView2;
use rayon::prelude::*;

use super::grid::{Design, Grid, Laid, Room};
use super::pairs::Pairs;
use super::pass::{Pass, Results};
use super::planner::Schedule;
use super::profile::{Form, Profile};
use super::tree::{GROUP, Point, Tree};
use crate::error::{Error, Result};
use crate::index::Order;
use crate::relflex::gradients::HeadGradients;
use crate::relflex::RelFlex;
use crate::{Places, Scale};

/// The furthest that a point may be from the others, in scales. Squared distances must fit a float.
const FURTHEST: f64 = 1e15;

pub(super) struct Head<'a> {
    pub op: &'a RelFlex<'a>,
    pub profile: &'a Profile<'a>,
    /// Of the queries and of the keys.
    pub orders: [&'a Order; 2],
    scales: [f64; 3],
    queries: Tree,
    /// `None` where they are the queries.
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
        let tree = |positions: ArrayView2<f64>, order: &Order| {
            let relative =
                |row: usize, axis: usize| positions.get((row, axis)).map_or(0.0, |x| (x - origin[axis]) / scales[axis]);
            let point = |&row: &u32| Point::new([0, 1, 2].map(|axis| relative(row as usize, axis)));
            let points: Vec<_> = order.points.par_iter().with_min_len(8192).map(point).collect();
            if let Some(at) = points.iter().position(|point| point.high.iter().any(|x| f64::from(x.abs()) > FURTHEST)) {
                let found = format!(
                    "{} at point {} of cloud {cloud}",
                    positions.row(order.points[at] as usize),
                    order.points[at]
                );
                return Err(Error::value(
                    "positions",
                    found,
                    format!("points within {FURTHEST:e} mask scales of each other"),
                ));
            }
            let rows =
                if row_order == RowOrder::Given { order.points.clone() } else { (0..points.len() as u32).collect() };
            Ok(Tree::new(points, rows))
        };
        let keys = (!std::ptr::eq(places.queries, places.keys)).then(|| tree(keys, orders[1])).transpose()?;
        Ok(Self { op, profile, orders, scales, queries: tree(places.queries.cloud(cloud, head), orders[0])?, keys })
    }

    /// The queries and the keys.
    pub fn trees(&self) -> [&Tree; 2] {
        [&self.queries, self.keys.as_ref().unwrap_or(&self.queries)]
    }

    pub fn pairs(&self, reach: f64) -> Pairs<'a> {
        Pairs { isa: self.op.isa, profile: self.profile, near: None, reach }
    }

    /// Runs a pass, in which each group of `queries` meets the keys through its scheduled engine.
    pub fn apply(&self, schedule: &Schedule, [queries, keys]: [&Tree; 2], sum: &mut Sum) {
        let Some((design, on_grid)) = &schedule.grid else {
            return sum.by_pairs(self.pairs(schedule.reach), queries, keys);
        };
        if !on_grid.contains(&false) {
            return self.by_grid(design, schedule.reach, sum.targets_first(queries, keys), sum);
        }
        let part = |wanted: bool| {
            let groups = (0..on_grid.len()).filter(move |&group| on_grid[group] == wanted);
            queries.subset(groups.flat_map(|group| queries.span(2, group)))
        };
        sum.by_pairs(self.pairs(schedule.reach), &part(false), keys);
        self.by_grid(design, schedule.reach, sum.targets_first(&part(true), keys), sum);
    }

    /// A grid that does not fit the budget is halved, and one that cannot be halved gives way to pairs.
    fn by_grid(&self, design: &Design, reach: f64, [targets, sources]: [&Tree; 2], sum: &mut Sum) {
        let halves = targets.len() > GROUP && design.reach < targets.bounds().diagonal() / 4.0;
        let room = Room { bytes: self.op.memory, insists_on_speed: halves };
        match Grid::lay(self.op.isa, (self.profile, design), [targets, sources], &sum.pass, room) {
            Laid::Nothing => {}
            Laid::Grid(grid) => {
                grid.run(&sum.pass, &mut sum.results);
                if let Some(near) = &design.near {
                    Pairs { near: Some(near), ..self.pairs(near.radius) }.run(
                        targets,
                        sources,
                        &sum.pass,
                        &mut sum.results,
                    );
                }
            }
            Laid::TooLarge if halves => {
                let middle = targets.len().next_power_of_two() / 2;
                for half in [0..middle, middle..targets.len()] {
                    self.by_grid(design, reach, [&targets.subset(half), sources], sum);
                }
            }
            Laid::TooLarge => self.pairs(reach.max(design.reach)).run(targets, sources, &sum.pass, &mut sum.results),
        }
    }

    /// The schedule for a backward pass: the forward one, made fine enough for the gradients that it computes.
    pub fn for_gradients(&self, schedule: &Schedule, results: &Results) -> Schedule {
        // Differentiating the splines costs an order and then some; differentiating the kernel costs less.
        let orders = if results.positions.is_some() { 2 } else { usize::from(results.mask.is_some()) };
        let grid = match self.profile.form {
            // A grid that resolves a table's function does not resolve each of its basis splines.
            Form::Table(_) if results.mask.is_some() => None,
            _ => schedule.grid.as_ref().map(|(design, groups)| (design.refined(orders), groups.clone())),
        };
        Schedule { reach: schedule.reach, grid }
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
    /// Whether the targets are the side that the schedule calls keys.
    pub transposed: bool,
}

impl Sum<'_, '_> {
    fn targets_first<'t>(&self, queries: &'t Tree, keys: &'t Tree) -> [&'t Tree; 2] {
        if self.transposed { [keys, queries] } else { [queries, keys] }
    }

    pub fn by_pairs(&mut self, pairs: Pairs, queries: &Tree, keys: &Tree) {
        let [targets, sources] = self.targets_first(queries, keys);
        pairs.run(targets, sources, &self.pass, &mut self.results);
    }
}
