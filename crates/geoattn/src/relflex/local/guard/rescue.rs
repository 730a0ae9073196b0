//! Computes the flagged rows again, each to the tolerance of its own sum.
//!
//! Pairs do that where each row needs few keys. A row in the tail of a crowd needs many, so where they would cost
//! more, a grid takes over whose error is relative to the mask however faint that is. The time is then linear.

use std::ops::Range;

use rayon::prelude::*;

use super::reach_tree::ReachTree;
use crate::relflex::Engine;
use crate::relflex::local::head::{Head, Sum};
use crate::relflex::local::pairs::Sources;
use crate::relflex::local::pass::Pass;
use crate::relflex::local::planner::{GridChoice, Schedule, Widths, plan_tail};
use crate::sides::PerSide;
use crate::simd::LANES;
use crate::tree::{GROUP, Tree, Trees};

/// The tiles whose pairs are counted to price all.
const PROBES: usize = 64;

/// The rows that are computed again, and how.
#[derive(Clone, Debug)]
pub(in crate::relflex::local) struct Rescue {
    /// The rows' places in their tree, in rising order.
    pub places: Vec<usize>,
    /// For each row, the distance beyond which the keys cannot move it.
    reaches: Vec<f32>,
    /// The grid that stands in for pairs.
    grid: Option<GridChoice>,
}

impl Rescue {
    pub(super) fn new(places: Vec<usize>, reaches: Vec<f32>) -> Self {
        Self { places, reaches, grid: None }
    }

    pub fn engine(&self) -> Engine {
        if self.grid.is_some() { Engine::Grid } else { Engine::Pairs }
    }

    pub fn rows(&self, tree: &Tree) -> Tree {
        tree.subset(self.places.iter().copied())
    }

    /// `trees` has the rescued rows as targets, whether or not the pass is `transposed`.
    fn reach_trees<'t>(&self, head: &Head, trees: Trees<'t>, pass: &Pass, transposed: bool) -> PerSide<ReachTree<'t>> {
        let (queries, keys) = if transposed { (pass.sources, pass.targets) } else { (pass.targets, pass.sources) };
        PerSide { queries: (trees.targets, Some(&self.reaches[..]), queries), keys: (trees.sources, None, keys) }.map(
            |(tree, reaches, side)| ReachTree::new(head.op.isa, tree, reaches, side.x.filter(|_| pass.skips_zeros)),
        )
    }

    /// Picks the cheaper of pairs and a grid. Returns about how many pairs the rows would take that `schedule` kept off
    /// its own grid.
    pub(super) fn plan(&mut self, head: &Head, schedule: &Schedule, trees: Trees, pass: &Pass, tol: f64) -> f64 {
        let (rows, widths) = (self.rows(trees.targets), Widths::of(pass));
        let trees = Trees { targets: &rows, ..trees };
        if widths.beats_grids(head.profile, (rows.len() * trees.sources.len()) as f64, trees.points()) {
            return 0.0;
        }
        let (PerSide { queries, keys }, stride) =
            (self.reach_trees(head, trees, pass, false), rows.boxes(1).div_ceil(PROBES));
        let count = |tile: usize| {
            let mut places = Vec::new();
            queries.find(head.op.isa, tile, &keys, &mut places);
            ((places.len() * LANES * stride) as f64, schedule.is_on_grid(self.places[tile * LANES] / GROUP))
        };
        let counts: Vec<_> = (0..rows.boxes(1)).into_par_iter().step_by(stride).map(count).collect();
        let (pairs, reach) = (counts.iter().map(|count| count.0).sum(), self.reach());
        self.grid = plan_tail(head.op, head.profile, tol, reach, trees, widths, pairs);
        counts.iter().filter(|(_, on_grid)| !on_grid).map(|(pairs, _)| pairs).sum()
    }

    fn reach(&self) -> f64 {
        self.reaches.iter().copied().fold(0.0, f32::max).into()
    }

    /// Adds the pass between the rescued rows, which are the targets of `trees`, and the keys, as finely as its results need.
    pub fn run(&self, head: &Head, trees: Trees, sum: &mut Sum) {
        if self.grid.is_some() {
            let schedule = Schedule { reach: self.reach(), grid: self.grid.clone() };
            let schedule = head.for_gradients(&schedule, sum.geometry(), Widths::of(&sum.pass));
            return head.apply(&schedule, trees, sum);
        }
        let PerSide { queries, keys } = &self.reach_trees(head, trees, &sum.pass, sum.transposed);
        let (targets, sources) = if sum.transposed { (keys, queries) } else { (queries, keys) };
        let find = |tiles: Range<usize>, found: &mut Sources| {
            tiles.zip(found).for_each(|(tile, places)| targets.find(head.op.isa, tile, sources, places));
        };
        head.pairs(self.reach()).run_over(
            Trees { targets: targets.tree(), sources: sources.tree() },
            &find,
            &sum.pass,
            &mut sum.results,
        );
    }
}
