//! Plans a table's grid: the order and spacing of its splines, and the groups of queries that it serves.

use super::density::Density;
use super::occupancy::Occupancy;
use super::{GridChoice, Planner, costs};
use crate::relflex::local::grid::Design;
use crate::relflex::local::grid::nufft::Splines;
use crate::simd::LANES;

/// The groups whose neighbours are counted to price a near part.
const PROBES: usize = 48;

impl Planner<'_> {
    /// The cheapest of the `designs`, and what all queries then cost. `by_pairs` has the cost of a query of each group
    /// off the grid.
    pub(super) fn splines(&self, designs: &[Splines], by_pairs: &[f64]) -> Option<(f64, GridChoice)> {
        let (queries, keys) = (self.trees.targets, self.trees.sources);
        // Sparse regions cost a grid the most and pairs the least. Try leaving out those below a few thresholds.
        let typical = 2.0 * (costs::POINT + self.widths.vectors() * (costs::VECTOR + costs::NODE * self.footprint(4)));
        let split = |share: f64| by_pairs.iter().map(|&cost| cost >= share * typical).collect();
        let mut splits: Vec<Vec<bool>> = [0.0, 0.5, 1.0, 2.0, 4.0, 8.0].map(split).into();
        splits.dedup();
        let off_grid = |split: &[bool]| -> f64 {
            let groups = (0..split.len()).filter(|&group| !split[group]);
            groups.map(|group| by_pairs[group] * queries.span(2, group).len() as f64).sum()
        };
        let mut splits: Vec<_> = (splits.into_iter().filter(|split| split.contains(&true)))
            .map(|split| (Occupancy::new(queries, self.active, |group| split[group]), off_grid(&split), split))
            .collect();
        let mut all_keys = Occupancy::new(keys, self.active, |_| true);
        let probed = (0..by_pairs.len()).step_by(by_pairs.len().div_ceil(PROBES));
        let mut probes: Vec<_> = probed.map(|group| (group, Density::new(self.op.isa, keys, queries, group))).collect();
        let mut best = None;
        for design in designs {
            for (occupancy, rest, split) in &mut splits {
                // In self attention under a short reach, the grid's keys are its queries and a rim around them.
                let keys_are_queries = self.trees.are_same() && design.reach < self.trees.diameter() / 8.0;
                let Some(targets) = self.side_cost(design, occupancy) else { continue };
                let sources = self.side_cost(design, &mut all_keys).unwrap_or(f64::INFINITY);
                let cost = *rest + targets + if keys_are_queries { sources.min(1.3 * targets) } else { sources };
                let least = best.as_ref().map_or(f64::INFINITY, |(cost, _)| *cost);
                if cost >= least {
                    continue;
                }
                let near = design.near.as_ref().map(|near| self.near_cost(neighbours(&mut probes, split, near.radius)));
                let cost = cost + occupancy.points * near.unwrap_or(0.0);
                if cost < least {
                    let levels = split.iter().map(|on_grid| on_grid.then_some(0)).collect();
                    best = Some((cost, GridChoice { design: Design::Splines(design.clone()), levels }));
                }
            }
        }
        best
    }

    /// The nodes that a point meets.
    fn footprint(&self, order: usize) -> f64 {
        (order as f64).powi(self.axes() as i32)
    }

    /// The cost of spreading or gathering one side's points, and of half a convolution over their nodes. `None` if the grid
    /// cannot fit.
    fn side_cost(&self, design: &Splines, occupancy: &mut Occupancy) -> Option<f64> {
        let footprint = self.footprint(design.order);
        let cells = occupancy.cubes(design.spacing, false);
        let transfer = occupancy.points
            * (costs::POINT + self.widths.vectors() * (costs::VECTOR + costs::NODE * footprint))
            + cells * footprint * costs::CELL * (self.widths.vectors() + 1.0);
        let widening = (design.order as f64 + 3.0) / 8.0;
        let nodes = occupancy.cubes(4.0 * design.spacing, true) * (4.0 * widening.sqrt()).powi(self.axes() as i32);
        // A grid that is too large is halved until it fits. Only under a short reach do the halves not meet each other.
        let bytes = 4.0 * (nodes * 6.0 * LANES as f64 + cells * footprint);
        let (tile, tile_bytes, cores) = design.tile(&occupancy.bounds, self.active);
        let is_long = design.reach > occupancy.bounds.diagonal() / 4.0;
        if is_long && bytes > self.op.memory as f64 || tile_bytes > self.op.memory / 4 {
            return None;
        }
        let whole =
            |axis: usize| if cores[axis] > occupancy.bounds.extent()[axis] { f64::INFINITY } else { cores[axis] };
        let (tile, tiles) = (tile as f64, occupancy.count([0, 1, 2].map(whole).into(), false).ceil());
        let convolution = costs::LEVEL
            + tile * costs::KERNEL
            + self.widths.vectors() * (tiles * tile * costs::FFT * tile.log2() + nodes * costs::COPY);
        Some(transfer + convolution / 2.0)
    }
}

/// The mean number of keys that pairs visit for a query of the probed groups in `split`, or the most of any if it has none.
fn neighbours(probes: &mut [(usize, Density)], split: &[bool], reach: f64) -> f64 {
    let counts: Vec<_> =
        probes.iter_mut().map(|(group, density)| (split[*group], density.around_tile(reach))).collect();
    let included: Vec<_> = counts.iter().filter(|count| count.0).map(|count| count.1).collect();
    match included.len() {
        0 => counts.iter().map(|count| count.1).fold(0.0, f64::max),
        probes => included.iter().sum::<f64>() / probes as f64,
    }
}
