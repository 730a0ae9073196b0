//! Plans a grid of moments: the size of its cells, and the level at which each group of queries enters.

use std::sync::Arc;

use rayon::prelude::*;

use super::density::Density;
use super::{GridChoice, Planner, costs};
use crate::relflex::local::grid::Design;
use crate::relflex::local::grid::moments::{DEGREES, Ladder, Level, Octaves, Term, term_count};

/// The radius of the ball, in sides of a cell, that holds as many points as an occupied cell does on average.
const CELL_RADIUS: f64 = 0.5;

/// One ladder, and the costs of each of its levels.
struct Candidate {
    ladder: Ladder,
    levels: Vec<LevelCosts>,
}

struct LevelCosts {
    /// The cost of a point of either side that enters at the level.
    point: f64,
    /// The costs of a cell of either side, and of a row and a layer of a patch.
    cell: f64,
    row: f64,
    layer: f64,
}

impl LevelCosts {
    /// One point's share of its cell and its patch, where so many points are in each.
    fn share(&self, level: &Level, [in_cell, in_patch]: [f64; 2]) -> f64 {
        let (in_cell, in_patch) = (in_cell.max(1.0), in_patch.max(1.0));
        let (cells, side) = ((in_patch / in_cell).max(1.0), f64::from(level.patch));
        // The cells are strewn over a sheet, which takes more layers as it gets rougher.
        let layers = cells.min(side).min(costs::LAYERS * (cells / (side * side)).max(0.5) + side / 6.0);
        let rows = cells.min(layers * side * 0.7);
        self.cell / in_cell + (self.row * rows + self.layer * layers) / in_patch
    }
}

/// What one query costs under a candidate.
#[derive(Clone, Copy)]
struct Entry {
    cost: f64,
    level: usize,
}

impl Planner<'_> {
    /// The cheapest grid of moments, and what all queries then cost. `by_pairs` has the cost of a query of each group off
    /// the grid.
    pub(super) fn moments(&self, octaves: Octaves, by_pairs: &[f64]) -> Option<(f64, GridChoice)> {
        let (queries, octaves) = (self.trees.targets, Arc::new(octaves));
        let candidates: Vec<_> =
            DEGREES.map(|degree| self.candidate(Ladder::new(&octaves, degree, self.axes()))).collect();
        let cheapest =
            candidates.iter().flat_map(|one| &one.levels).map(|level| level.point).fold(f64::INFINITY, f64::min);
        let of_group = |(group, &by_pairs): (usize, &f64)| -> Vec<Option<Entry>> {
            let mut densities =
                [queries, self.trees.sources].map(|tree| Density::new(self.op.isa, tree, queries, group));
            let entry = |candidate: &Candidate| (by_pairs > cheapest).then(|| self.entry(candidate, &mut densities));
            candidates.iter().map(entry).map(|entry| entry.filter(|entry| entry.cost < by_pairs)).collect()
        };
        let entries: Vec<_> = by_pairs.par_iter().enumerate().with_min_len(16).map(of_group).collect();
        let rows = |group: usize| queries.span(2, group).len() as f64;
        let total = |at: usize| {
            let finest = entries.iter().filter_map(|entries| Some(entries[at]?.level)).min()?;
            let of_group = |group: usize| rows(group) * entries[group][at].map_or(by_pairs[group], |entry| entry.cost);
            let fixed = costs::LEVEL * (candidates[at].levels.len() - finest) as f64;
            Some((fixed + (0..entries.len()).map(of_group).sum::<f64>(), at, finest))
        };
        let (cost, best, finest) = (0..candidates.len()).filter_map(total).min_by(|a, b| a.0.total_cmp(&b.0))?;

        let chosen = || entries.iter().filter_map(|entries| entries[best]);
        let ladder =
            candidates[best].ladder.clone().settled(finest, |level| chosen().any(|entry| entry.level == level));
        let levels = entries.iter().map(|entries| entries[best].map(|entry| (entry.level - finest) as u8)).collect();
        Some((cost, GridChoice { design: Design::Moments(ladder), levels }))
    }

    fn candidate(&self, ladder: Ladder) -> Candidate {
        let (axes, diameter, [vectors, visited]) = (self.axes(), self.trees.diameter(), self.widths.moment_vectors());
        let of_level = |(at, level): (usize, &Level)| {
            // Each step takes every term that is left to the nodes of a window, and leaves a line of nodes for each line of terms.
            let step = |term: &Term, step: usize| {
                let (window, patch) =
                    (2.0 * term.radius / term.spacing + 3.0, f64::from(level.patch) * level.side / term.spacing);
                window
                    * (patch.min(diameter / term.spacing) + window - 3.0).powi(step as i32)
                    * term_count(axes - step, term.degree) as f64
            };
            let all = |at: usize| if at < axes { level.terms.iter().map(|term| step(term, at)).sum() } else { 0.0 };
            let terms = term_count(axes, level.degree) as f64;
            let shift = if at + 1 < ladder.levels.len() { costs::SHIFT * axes as f64 * terms } else { 0.0 };
            LevelCosts {
                point: costs::ENTRY + visited * (costs::MOMENT_VECTOR + costs::TERM * terms),
                cell: costs::OCTREE_CELL + vectors * (costs::CELL_TERM * terms + costs::FIRST_STEP * all(0) + shift),
                row: vectors * costs::TRANSLATION * all(1),
                layer: vectors * costs::TRANSLATION * all(2),
            }
        };
        Candidate { levels: ladder.levels.iter().enumerate().map(of_level).collect(), ladder }
    }

    /// The cheapest level for the queries of a group, from the `densities` of queries and of keys around it.
    fn entry(&self, candidate: &Candidate, [queries, keys]: &mut [Density; 2]) -> Entry {
        let (mut best, mut above) = (Entry { cost: f64::INFINITY, level: 0 }, 0.0);
        let are_same = self.trees.are_same();
        for (at, (level, costs)) in candidate.ladder.levels.iter().zip(&candidate.levels).enumerate().rev() {
            let (radii, reach) =
                ([1, level.patch].map(|cells| CELL_RADIUS * level.side * f64::from(cells)), level.reach());
            let (mut keys_a_query, mut counts) = (1.0, radii.map(|radius| keys.within(radius)));
            if are_same {
                above += 2.0 * costs.share(level, counts);
            } else {
                keys_a_query = keys.within(reach) / queries.within(reach).max(1.0);
                // Keys that are in reach but not here are at least as dense as if they filled that reach evenly.
                let evenly =
                    radii.map(|radius| keys.within(reach) * (radius / reach).min(1.0).powi(self.axes() as i32));
                counts = [0, 1].map(|at| counts[at].max(evenly[at]));
                above += costs.share(level, radii.map(|radius| queries.within(radius)))
                    + keys_a_query * costs.share(level, counts);
            }
            if above > best.cost {
                break;
            }
            if let Some(near_radius) = level.near_radius {
                let near = if near_radius > 0.0 { self.near_cost(keys.around_tile(near_radius)) } else { 0.0 };
                let cost = above + (1.0 + keys_a_query) * costs.point + near;
                best = if cost < best.cost { Entry { cost, level: at } } else { best };
            }
        }
        best
    }
}
