//! One level of one slice of a pass: the source patches go to each Gaussian's nodes, and the target patches read those.

use rayon::prelude::*;

use super::ladder::Level;
use super::nodes::{Filling, Nodes};
use super::passage::{Arrivals, Passage, PatchSlice};
use super::patch::Patch;
use super::transfer::{Expansions, Transfer};
use crate::parallel::accumulate;
use crate::relflex::local::pass::TaskRows;

pub(super) struct Sweep<'a> {
    pub sources: Transfer<'a>,
    pub targets: Transfer<'a>,
    /// The level's place in the ladder.
    pub depth: usize,
    pub level: &'a Level,
    pub nodes: &'a [Nodes],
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
            memory.split_off_mut(..nodes.len() * self.sources.slice.width()).expect("room for all nodes")
        };
        let mut values: Vec<_> = self.nodes.iter().map(room).collect();
        self.spread(&mut values);

        let patches = self.targets.octree.levels[self.depth].patches.iter();
        let patches: Vec<_> = patches
            .map(|patch| (patch, targets.split_off_mut(..patch.cells.len()).expect("a target a cell")))
            .collect();
        let shares: Vec<_> =
            patches.into_par_iter().map(|(patch, targets)| self.serve(patch, &values, targets)).collect();
        let mut by_log_scale = [0.0; 3];
        shares.iter().for_each(|shares| accumulate(&mut by_log_scale, shares));
        by_log_scale
    }

    fn slice_of(&self, side: &Transfer<'a>, patch: &'a Patch) -> PatchSlice<'a> {
        let (Transfer { isa, scratch, slice, octree, .. }, stride) = (*side, side.floats(self.level.degree));
        PatchSlice {
            isa,
            scratch,
            patch,
            cells: &octree.levels[self.depth].cells[patch.cells.clone()],
            width: slice.width(),
            stride,
        }
    }

    /// Calls `then` with the moments of a patch on one side.
    fn with_moments<R>(
        &self,
        side: &Transfer,
        stored: Option<&[f32]>,
        slice: PatchSlice,
        then: impl FnOnce(&[f32]) -> R,
    ) -> R {
        let PatchSlice { patch, cells, stride, .. } = slice;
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
    fn spread(&self, values: &mut [&mut [f32]]) {
        let patches = &self.sources.octree.levels[self.depth].patches;
        let slab_of = |patch: &Patch| patch.spans[0][0] / self.level.patch;
        let mut waiting: Vec<_> = patches.chunk_by(|a, b| slab_of(a) == slab_of(b)).collect();
        let mut started: Vec<_> = self.nodes.iter().map(|nodes| vec![false; nodes.block_count()]).collect();
        while !waiting.is_empty() {
            // For each Gaussian, the blocks that no task has.
            let all = values.iter_mut().zip(&mut started);
            let mut free: Vec<_> = all.map(|(values, is_started)| Filling { first: 0, values, is_started }).collect();
            let mut tasks = Vec::new();
            waiting.retain(|&slab| {
                let span = slab
                    .iter()
                    .fold([i32::MAX, 0], |[low, high], one| [low.min(one.spans[0][0]), high.max(one.spans[0][1])]);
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
                for slice in slab.iter().map(|patch| self.slice_of(&self.sources, patch)) {
                    self.with_moments(&self.sources, self.moments[0], slice, |moments| {
                        for (nodes, part) in self.nodes.iter().zip(&mut parts) {
                            Passage::new(nodes, slice).spread(moments, part);
                        }
                    });
                }
            });
        }
    }

    /// Hands on the polynomials of a patch of targets, and returns their share of the scales' gradient.
    fn serve(&self, patch: &'a Patch, values: &[&mut [f32]], targets: &mut [Target]) -> [f64; 3] {
        let (slice @ PatchSlice { cells, stride, .. }, degree) =
            (self.slice_of(&self.targets, patch), self.level.degree);
        let mut by_log_scale = [0.0; 3];
        self.targets.scratch.with(if self.gathers { cells.len() * stride } else { 0 }, |polynomials| {
            polynomials.fill(0.0);
            let mut gather = |moments: Option<&[f32]>| {
                for (nodes, values) in self.nodes.iter().zip(values) {
                    let (polynomials, scales) =
                        (self.gathers.then_some(&mut *polynomials), moments.zip(Some(&mut by_log_scale)));
                    Passage::new(nodes, slice).gather(values, Arrivals { polynomials, scales });
                }
            };
            match self.has_scale_gradient {
                true => self.with_moments(&self.targets, self.moments[1], slice, |moments| gather(Some(moments))),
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
