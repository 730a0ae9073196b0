//! One level of one slice of a pass. On the way up, the source patches go to each Gaussian's nodes and to their parents. On the way
//! down, the target patches read the same.

use rayon::prelude::*;

use super::ladder::Level;
use super::nodes::{Filling, Nodes};
use super::octree::{Cell, Cells};
use super::passage::{Arrivals, Passage};
use super::patch::Patch;
use super::route::{Route, Step};
use super::shifts::Shifts;
use super::transfer::{TASK, Transfer};
use crate::parallel::accumulate;
use crate::relflex::local::pass::TaskRows;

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

/// For each Gaussian of a level, the values of its nodes in each vector.
pub(super) type NodeValues<'a> = Vec<Vec<&'a mut [f32]>>;

/// The expansions that a level shares with its neighbours, one for each [`Family`](super::octree::Family).
pub(super) struct Kin<Own, Above> {
    /// Those of its own cells that have children.
    pub own: Own,
    /// Those of its cells' parents.
    pub above: Above,
}

pub(super) struct Sweep<'a> {
    pub sources: Transfer<'a>,
    pub targets: Transfer<'a>,
    /// The level's place in the ladder.
    pub depth: usize,
    pub level: &'a Level,
    /// The degree of the level above, or 0 at the top.
    pub degree_above: usize,
    pub nodes: &'a [Nodes],
    pub routes: &'a Routes,
    /// Whether anything is wanted at the targets' points.
    pub gathers: bool,
}

/// Where a target cell's results go.
struct Target<'a, 'b> {
    tasks: &'a mut [TaskRows<'b>],
    /// Where its polynomial is kept for its children, if it has any.
    kept: Option<&'a mut [f32]>,
}

impl<'a> Sweep<'a> {
    /// Takes the source cells' moments to the nodes, and sums them for their parents. A task takes the patches of one x in
    /// order, and tasks that share no block run side by side, so each node sums in a fixed order.
    pub fn spread(&self, values: &mut NodeValues, sums: Kin<&[f32], &mut [f32]>) {
        let (patches, mut parents) = (&self.cells(&self.sources).patches, self.by_patch(&self.sources, sums.above));
        let slab_of = |&(at, _): &(usize, _)| patches[at].spans[0][0] / self.level.patch;
        let mut waiting: Vec<_> = parents.chunk_by_mut(|a, b| slab_of(a) == slab_of(b)).collect();
        let mut started: Vec<_> = self.nodes.iter().map(|nodes| vec![false; nodes.block_count()]).collect();
        while !waiting.is_empty() {
            // For each Gaussian, the blocks that no task has.
            let all =
                values.iter_mut().map(|all| all.iter_mut().map(|values| &mut **values).collect()).zip(&mut started);
            let mut free: Vec<_> = all.map(|(values, is_started)| Filling { first: 0, values, is_started }).collect();
            let mut tasks = Vec::new();
            for slab in std::mem::take(&mut waiting) {
                let spans = slab.iter().map(|&(at, _)| patches[at].spans[0]);
                let span = spans.fold([i32::MAX, 0], |[low, high], one| [low.min(one[0]), high.max(one[1])]);
                let wanted: Vec<_> = self.nodes.iter().map(|nodes| nodes.between(span)).collect();
                if wanted.iter().zip(&free).any(|(wanted, free)| wanted.start < free.first) {
                    waiting.push(slab);
                } else {
                    let parts = free.iter_mut().zip(wanted).map(|(free, wanted)| free.split_off(wanted.end));
                    tasks.push((slab, Vec::from_iter(parts)));
                }
            }
            tasks.into_par_iter().with_max_len(1).for_each(|(slab, mut parts)| {
                slab.iter_mut()
                    .for_each(|(at, above)| self.spread_patch(*at, Kin { own: sums.own, above }, &mut parts));
            });
        }
    }

    /// Sums the target cells' moments for their parents.
    pub fn sum_targets(&self, sums: Kin<&[f32], &mut [f32]>) {
        let patches = self.by_patch(&self.targets, sums.above).into_par_iter().filter(|(_, above)| !above.is_empty());
        patches.for_each(|(at, above)| {
            self.with_moments(&self.targets, at, sums.own, |moments| {
                for ([start, _], mut above) in self.vectors().zip(self.by_vector(above)) {
                    self.shifts(&self.targets, at).sum_children(&moments[start..], &mut above);
                }
            });
        });
    }

    /// Takes the nodes' `values` and the parents' `polynomials` to the target cells, and those to their `tasks`, which are in
    /// the cells' order. Given the `sums` of the targets' children, it returns the gradient of the logarithm of the scale along
    /// each of the lattice's axes.
    pub fn serve(
        &self,
        values: &NodeValues,
        polynomials: Kin<&mut [f32], &[f32]>,
        sums: Option<&[f32]>,
        mut tasks: &mut [TaskRows],
    ) -> [f64; 3] {
        let (level, mut above) = (self.cells(&self.targets), polynomials.above);
        let mut kept: Vec<_> =
            polynomials.own.chunks_exact_mut(self.targets.floats(self.level.degree)).map(Some).collect();
        let mut target = |cell: &Cell| Target {
            tasks: tasks.split_off_mut(..cell.points.len().div_ceil(TASK)).expect("each cell has its tasks"),
            kept: cell.family.and_then(|family| kept[family].take()),
        };
        let of_patch = |(patch, families): (&Patch, &Vec<_>)| {
            let parents = above.split_off(..families.len() * self.targets.floats(self.degree_above));
            (Vec::from_iter(level.of(patch).iter().map(&mut target)), parents.expect("a polynomial for each parent"))
        };
        let patches: Vec<_> = level.patches.iter().zip(&level.families).map(of_patch).collect();
        let serve = |(at, (targets, parents))| self.serve_patch(at, values, (parents, sums), targets);
        let shares: Vec<_> = patches.into_par_iter().enumerate().with_max_len(1).map(serve).collect();
        let mut by_log_scale = [0.0; 3];
        shares.iter().for_each(|shares| accumulate(&mut by_log_scale, shares));
        by_log_scale
    }

    fn cells(&self, side: &Transfer<'a>) -> &'a Cells {
        &side.octree.levels[self.depth]
    }

    /// The number of each patch on one side, and its part of the `parents`' expansions.
    fn by_patch<'p>(&self, side: &Transfer<'a>, mut parents: &'p mut [f32]) -> Vec<(usize, &'p mut [f32])> {
        let lengths = self.cells(side).families.iter().map(|families| families.len() * side.floats(self.degree_above));
        lengths.map(|length| parents.split_off_mut(..length).expect("room for each parent")).enumerate().collect()
    }

    /// For each vector of the slice, its part of each of the `parents`' expansions.
    fn by_vector<'p>(&self, parents: &'p mut [f32]) -> Vec<Vec<&'p mut [f32]>> {
        let mut all = Vec::from_iter(self.vectors().map(|_| Vec::new()));
        let parts = parents.chunks_exact_mut(self.sources.vector_floats(self.degree_above));
        parts.zip((0..all.len()).cycle()).for_each(|(part, vector)| all[vector].push(part));
        all
    }

    /// The passages of a patch along its `routes`, one for each Gaussian.
    fn passages(&self, patch: &Patch, routes: &'a [Route]) -> impl Iterator<Item = Passage<'a>> {
        let (Transfer { isa, scratch, .. }, stride) = (self.sources, self.sources.floats(self.level.degree));
        let passage = move |(nodes, route)| Passage { isa, scratch, nodes, route, axes: patch.axes, stride };
        self.nodes.iter().zip(routes).map(passage)
    }

    /// The shifts between the patch `at` a place on one side and its parents.
    fn shifts(&self, side: &Transfer<'a>, at: usize) -> Shifts<'a> {
        let (&Transfer { isa, scratch, lattice, .. }, degrees) = (side, [self.level.degree, self.degree_above]);
        let (families, strides) = (&self.cells(side).families[at], degrees.map(|degree| side.floats(degree)));
        Shifts { isa, scratch, axes: lattice.axes, families, degrees, strides }
    }

    /// Where each vector of the slice starts in the expansion of a cell, and in that of its parent.
    fn vectors(&self) -> impl Iterator<Item = [usize; 2]> {
        let floats = [self.level.degree, self.degree_above].map(|degree| self.sources.vector_floats(degree));
        (0..self.sources.slice.len()).map(move |vector| floats.map(|floats| vector * floats))
    }

    /// Calls `then` with the moments of the patch `at` a place on one side, given the `sums` of its cells' children.
    fn with_moments(&self, side: &Transfer<'a>, at: usize, sums: &[f32], then: impl FnOnce(&[f32])) {
        let (cells, stride) = (self.cells(side).of(&self.cells(side).patches[at]), side.floats(self.level.degree));
        side.scratch.with(cells.len() * stride, |all| {
            let each = all.par_chunks_exact_mut(stride).zip(cells).with_min_len(side.cells_a_task(cells));
            each.for_each(|(to, cell)| side.moments(cell, self.level.degree, sums, to));
            then(all);
        });
    }

    /// Adds the source patch `at` a place to a part of each Gaussian's nodes, and sums it for its parents.
    fn spread_patch(&self, at: usize, sums: Kin<&[f32], &mut [f32]>, parts: &mut [Filling]) {
        let (patch, routes) = (&self.cells(&self.sources).patches[at], &self.routes.outward[at]);
        self.with_moments(&self.sources, at, sums.own, |moments| {
            let (mut by_vector, mut filled) =
                (Vec::from_iter(self.by_vector(sums.above).into_iter().map(|above| (Vec::new(), above))), Vec::new());
            for Filling { first, values, is_started } in &mut *parts {
                by_vector.iter_mut().zip(values).for_each(|((all, _), values)| all.push(&mut **values));
                filled.push((*first, &**is_started));
            }
            // A cloud that is few patches long has hardly any tasks, so idle threads take over some vectors.
            by_vector.into_par_iter().enumerate().for_each(|(vector, (values, mut above))| {
                let moments = &moments[vector * self.sources.vector_floats(self.level.degree)..];
                for ((passage, values), &(first, is_started)) in self.passages(patch, routes).zip(values).zip(&filled) {
                    passage.spread(moments, (first, values), is_started);
                }
                self.shifts(&self.sources, at).sum_children(moments, &mut above);
            });
        });
        for (route, part) in routes.iter().zip(parts) {
            let to_blocks = route.moves.iter().filter(|one| one.step == Step::StopsToBlock);
            to_blocks.for_each(|one| part.is_started[one.to as usize - part.first] = true);
        }
    }

    /// [`Self::serve`] for the patch `at` a place.
    fn serve_patch(
        &self,
        at: usize,
        values: &NodeValues,
        (parents, sums): (&[f32], Option<&[f32]>),
        targets: Vec<Target>,
    ) -> [f64; 3] {
        let (patch, routes) = (&self.cells(&self.targets).patches[at], &self.routes.inward[at]);
        let (cells, degree) = (self.cells(&self.targets).of(patch), self.level.degree);
        let (stride, mut by_log_scale) = (self.targets.floats(degree), [0.0; 3]);
        self.targets.scratch.with(if self.gathers { cells.len() * stride } else { 0 }, |polynomials| {
            // The first Gaussian overwrites the polynomials, if it has all their terms.
            let is_cleared = self.nodes[0].degree < degree;
            if is_cleared {
                polynomials.fill(0.0);
            }
            let mut gather = |moments: Option<&[f32]>| {
                for (vector, [start, start_above]) in self.vectors().enumerate() {
                    for (nth, (passage, values)) in self.passages(patch, routes).zip(values).enumerate() {
                        let polynomials = self.gathers.then(|| (&mut polynomials[start..], is_cleared || nth > 0));
                        let scales = moments.map(|moments| (&moments[start..], &mut by_log_scale));
                        passage.gather(values[vector], Arrivals { polynomials, scales });
                    }
                    if self.gathers && !parents.is_empty() {
                        self.shifts(&self.targets, at).inherit(&parents[start_above..], &mut polynomials[start..]);
                    }
                }
            };
            match sums {
                Some(sums) => self.with_moments(&self.targets, at, sums, |moments| gather(Some(moments))),
                None => gather(None),
            }
            let each = polynomials.par_chunks_exact(stride).zip(targets);
            each.with_min_len(self.targets.cells_a_task(cells)).for_each(|(polynomial, Target { tasks, kept })| {
                self.targets.gather(degree, self.level.side, polynomial, tasks);
                kept.into_iter().for_each(|kept| kept.copy_from_slice(polynomial));
            });
        });
        by_log_scale
    }
}
