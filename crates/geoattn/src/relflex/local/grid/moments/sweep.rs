//! One level of one slice of a pass: the source patches go to each Gaussian's nodes, and the target patches read those.

use rayon::prelude::*;

use super::ladder::Level;
use super::nodes::{Filling, Nodes};
use super::octree::{Cell, Cells};
use super::passage::{Arrivals, Passage};
use super::patch::Patch;
use super::route::{Route, Step};
use super::shifts::Expansions;
use super::transfer::Transfer;
use crate::parallel::accumulate;
use crate::relflex::local::pass::TaskRows;
use crate::simd::LANES;

/// For each patch of a level, its route to or from each Gaussian's nodes.
pub(super) struct Routes {
    outward: Vec<Vec<Route>>,
    inward: Vec<Vec<Route>>,
}

impl Routes {
    pub fn new(nodes: &[Nodes], [sources, targets]: [&Cells; 2], has_scale_gradient: bool) -> Self {
        let all = |level: &Cells, route: &(dyn Fn(&Nodes, &Patch, &[Cell]) -> Route + Sync)| {
            let of_patch = |patch: &Patch| nodes.iter().map(|nodes| route(nodes, patch, level.of(patch))).collect();
            level.patches.par_iter().map(of_patch).collect()
        };
        let inward =
            |nodes: &Nodes, patch: &Patch, cells: &[Cell]| Route::inward(nodes, patch, cells, has_scale_gradient);
        Self { outward: all(sources, &Route::outward), inward: all(targets, &inward) }
    }
}

pub(super) struct Sweep<'a> {
    pub sources: Transfer<'a>,
    pub targets: Transfer<'a>,
    /// The level's place in the ladder.
    pub depth: usize,
    pub level: &'a Level,
    pub nodes: &'a [Nodes],
    pub routes: &'a Routes,
    /// The moments of the level's source cells and target cells. Where they are not stored, they come from the points.
    pub moments: [Option<&'a [f32]>; 2],
    /// The polynomials of the level above, if there is one.
    pub above: Option<Expansions<'a>>,
    /// Whether anything is wanted at the targets' points.
    pub gathers: bool,
    pub has_scale_gradient: bool,
}

/// Where a target cell's results go.
pub(super) struct Target<'a, 'b> {
    pub tasks: &'a mut [TaskRows<'b>],
    /// Where its polynomial is kept for its children, if it has any.
    pub kept: Option<&'a mut [f32]>,
}

impl<'a> Sweep<'a> {
    /// Serves the `targets`, which are the level's cells in order, and returns the gradient of the logarithm of the scale
    /// along each of the lattice's axes. `memory` has room for all nodes.
    pub fn run(&self, mut targets: &mut [Target], mut memory: &mut [f32]) -> [f64; 3] {
        let room = |nodes: &Nodes| {
            let one_vector = |_| memory.split_off_mut(..nodes.len() * LANES).expect("room for all nodes");
            (0..self.sources.slice.len()).map(one_vector).collect()
        };
        let mut values: Vec<Vec<_>> = self.nodes.iter().map(room).collect();
        self.spread(&mut values);

        let patches = self.targets.octree.levels[self.depth].patches.iter().zip(&self.routes.inward);
        let patches: Vec<_> = patches
            .map(|patch| (patch, targets.split_off_mut(..patch.0.cells.len()).expect("a target a cell")))
            .collect();
        let serve = |((patch, routes), targets): ((_, &Vec<_>), _)| self.serve(patch, routes, &values, targets);
        let shares: Vec<_> = patches.into_par_iter().with_max_len(1).map(serve).collect();
        let mut by_log_scale = [0.0; 3];
        shares.iter().for_each(|shares| accumulate(&mut by_log_scale, shares));
        by_log_scale
    }

    /// The passages of a patch along its `routes`, one for each Gaussian.
    fn passages(&self, patch: &Patch, routes: &'a [Route]) -> impl Iterator<Item = Passage<'a>> {
        let (Transfer { isa, scratch, .. }, stride) = (self.sources, self.sources.floats(self.level.degree));
        self.nodes.iter().zip(routes).map(move |(nodes, route)| Passage {
            isa,
            scratch,
            nodes,
            route,
            axes: patch.axes,
            stride,
        })
    }

    /// Where each vector of the slice starts in a cell's expansion.
    fn vectors(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.floats(self.level.degree)).step_by(self.sources.vector_floats(self.level.degree))
    }

    /// Calls `then` with the moments of a patch on one side.
    fn with_moments<R>(
        &self,
        side: &Transfer,
        stored: Option<&[f32]>,
        patch: &Patch,
        then: impl FnOnce(&[f32]) -> R,
    ) -> R {
        let (cells, stride) = (side.octree.levels[self.depth].of(patch), side.floats(self.level.degree));
        if let Some(all) = stored {
            return then(&all[patch.cells.start * stride..patch.cells.end * stride]);
        }
        side.scratch.with(cells.len() * stride, |all| {
            let each = all.par_chunks_exact_mut(stride).zip(cells).with_min_len(side.cells_a_task(cells));
            each.for_each(|(to, cell)| side.moments(self.depth, cell, self.level.degree, None, to));
            then(all)
        })
    }

    /// Adds every source patch to the nodes. A task takes the patches of one x in order, and tasks that share no block run
    /// side by side, so each node sums in a fixed order.
    fn spread(&self, values: &mut [Vec<&mut [f32]>]) {
        let patches = &self.sources.octree.levels[self.depth].patches;
        let patches: Vec<_> = patches.iter().zip(&self.routes.outward).collect();
        let slab_of = |patch: &Patch| patch.spans[0][0] / self.level.patch;
        let mut waiting: Vec<_> = patches.chunk_by(|a, b| slab_of(a.0) == slab_of(b.0)).collect();
        let mut started: Vec<_> = self.nodes.iter().map(|nodes| vec![false; nodes.block_count()]).collect();
        while !waiting.is_empty() {
            // For each Gaussian, the blocks that no task has.
            let all =
                values.iter_mut().map(|all| all.iter_mut().map(|values| &mut **values).collect()).zip(&mut started);
            let mut free: Vec<_> = all.map(|(values, is_started)| Filling { first: 0, values, is_started }).collect();
            let mut tasks = Vec::new();
            waiting.retain(|&slab| {
                let span = slab
                    .iter()
                    .fold([i32::MAX, 0], |[low, high], (one, _)| [low.min(one.spans[0][0]), high.max(one.spans[0][1])]);
                let wanted: Vec<_> = self.nodes.iter().map(|nodes| nodes.between(span)).collect();
                let must_wait = wanted.iter().zip(&free).any(|(wanted, free)| wanted.start < free.first);
                if !must_wait {
                    tasks.push((
                        slab,
                        Vec::from_iter(free.iter_mut().zip(wanted).map(|(free, wanted)| free.split_off(wanted.end))),
                    ));
                }
                must_wait
            });
            tasks.into_par_iter().with_max_len(1).for_each(|(slab, mut parts)| {
                slab.iter().for_each(|(patch, routes)| self.spread_patch(patch, routes, &mut parts));
            });
        }
    }

    /// Adds one source patch to a part of each Gaussian's nodes.
    fn spread_patch(&self, patch: &Patch, routes: &'a [Route], parts: &mut [Filling]) {
        self.with_moments(&self.sources, self.moments[0], patch, |moments| {
            for (vector, start) in self.vectors().enumerate() {
                for (passage, part) in self.passages(patch, routes).zip(&mut *parts) {
                    passage.spread(&moments[start..], (part.first, part.values[vector]), part.is_started);
                }
            }
        });
        for (route, part) in routes.iter().zip(parts) {
            let to_blocks = route.moves.iter().filter(|one| one.step == Step::StopsToBlock);
            to_blocks.for_each(|one| part.is_started[one.to as usize - part.first] = true);
        }
    }

    /// Hands on the polynomials of a patch of targets, and returns their share of the scales' gradient.
    fn serve(
        &self,
        patch: &Patch,
        routes: &'a [Route],
        values: &[Vec<&mut [f32]>],
        targets: &mut [Target],
    ) -> [f64; 3] {
        let (cells, degree) = (self.targets.octree.levels[self.depth].of(patch), self.level.degree);
        let (stride, mut by_log_scale) = (self.targets.floats(degree), [0.0; 3]);
        self.targets.scratch.with(if self.gathers { cells.len() * stride } else { 0 }, |polynomials| {
            // The first Gaussian overwrites the polynomials, if it has all their terms.
            let is_cleared = self.nodes[0].degree < degree;
            if is_cleared {
                polynomials.fill(0.0);
            }
            let mut gather = |moments: Option<&[f32]>| {
                for (vector, start) in self.vectors().enumerate() {
                    for (at, (passage, values)) in self.passages(patch, routes).zip(values).enumerate() {
                        let polynomials = self.gathers.then(|| (&mut polynomials[start..], is_cleared || at > 0));
                        let scales = moments.map(|moments| (&moments[start..], &mut by_log_scale));
                        passage.gather(values[vector], Arrivals { polynomials, scales });
                    }
                }
            };
            match self.has_scale_gradient {
                true => self.with_moments(&self.targets, self.moments[1], patch, |moments| gather(Some(moments))),
                false => gather(None),
            }
            let each = polynomials.par_chunks_exact_mut(stride).zip(cells).zip(targets);
            each.with_min_len(self.targets.cells_a_task(cells)).for_each(|((polynomial, cell), target)| {
                self.above.inspect(|&above| self.targets.inherit(cell, degree, above, polynomial));
                self.targets.gather(degree, self.level.side, polynomial, target.tasks);
                target.kept.iter_mut().for_each(|kept| kept.copy_from_slice(polynomial));
            });
        });
        by_log_scale
    }
}
