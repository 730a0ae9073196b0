//! One level of one slice of a pass: the source patches go to each Gaussian's nodes, and the target patches read those.

use rayon::prelude::*;

use super::ladder::Level;
use super::nodes::{Nodes, Passage};
use super::patch::Patch;
use super::transfer::{Expansions, Transfer};
use crate::parallel::accumulate;
use crate::relflex::local::pass::TaskRows;
use crate::simd::*;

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
        values.iter_mut().for_each(|values| values.par_chunks_mut(1 << 16).for_each(|part| part.fill(0.0)));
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

    fn passage(&self, side: &Transfer<'a>, patch: &'a Patch) -> Passage<'a> {
        let (Transfer { isa, scratch, slice, octree, .. }, stride) = (*side, side.floats(self.level.degree));
        Passage {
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
        passage: Passage,
        then: impl FnOnce(&[f32]) -> R,
    ) -> R {
        let Passage { patch, cells, stride, .. } = passage;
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
        while !waiting.is_empty() {
            // For each Gaussian, the first block that no task has, and the values from there on.
            let mut free: Vec<_> = values.iter_mut().map(|values| (0, &mut values[..])).collect();
            let mut tasks = Vec::new();
            waiting.retain(|&slab| {
                let span = slab
                    .iter()
                    .fold([i32::MAX, 0], |[low, high], one| [low.min(one.spans[0][0]), high.max(one.spans[0][1])]);
                let wanted: Vec<_> = self.nodes.iter().map(|nodes| nodes.between(span)).collect();
                if wanted.iter().zip(&free).any(|(wanted, free)| wanted.start < free.0) {
                    return true;
                }
                let take = |((nodes, blocks), (first, rest)): ((&Nodes, std::ops::Range<usize>), &mut (usize, _))| {
                    let floats = (blocks.end - *first) * nodes.block_nodes() * self.sources.slice.width();
                    (
                        std::mem::replace(first, blocks.end),
                        <[f32]>::split_off_mut(rest, ..floats).expect("stored blocks"),
                    )
                };
                tasks.push((slab, Vec::from_iter(self.nodes.iter().zip(wanted).zip(&mut free).map(take))));
                false
            });
            tasks.into_par_iter().with_max_len(1).for_each(|(slab, mut parts)| {
                for passage in slab.iter().map(|patch| self.passage(&self.sources, patch)) {
                    self.with_moments(&self.sources, self.moments[0], passage, |moments| {
                        for (nodes, (first, values)) in self.nodes.iter().zip(&mut parts) {
                            nodes.spread(passage, moments, (*first, values));
                        }
                    });
                }
            });
        }
    }

    /// Hands on the polynomials of a patch of targets, and returns their share of the scales' gradient.
    fn serve(&self, patch: &'a Patch, values: &[&mut [f32]], targets: &mut [Target]) -> [f64; 3] {
        let (passage @ Passage { isa, cells, stride, .. }, degree) =
            (self.passage(&self.targets, patch), self.level.degree);
        let sum_gaussians = |by_scale: Option<usize>, to: &mut [f32]| {
            to.fill(0.0);
            self.nodes.iter().zip(values).for_each(|(nodes, values)| nodes.gather(passage, values, by_scale, to));
        };
        self.targets.scratch.with(cells.len() * stride, |polynomials| {
            if self.gathers {
                sum_gaussians(None, polynomials);
                let each = polynomials.par_chunks_exact_mut(stride).zip(cells).zip(targets);
                each.with_min_len(self.targets.cells_a_task(cells)).for_each(|((polynomial, cell), target)| {
                    self.above.inspect(|&above| self.targets.inherit(cell, degree, above, polynomial));
                    self.targets.gather(degree, self.level.side, polynomial, target.tasks);
                    target.kept.iter_mut().for_each(|kept| kept.copy_from_slice(polynomial));
                });
            }
            let mut by_log_scale = [0.0; 3];
            if self.has_scale_gradient {
                self.with_moments(&self.targets, self.moments[1], passage, |moments| {
                    for (axis, sum) in by_log_scale.iter_mut().enumerate().take(self.targets.lattice.axes) {
                        sum_gaussians(Some(axis), polynomials);
                        for (polynomial, moments) in polynomials.chunks_exact(stride).zip(moments.chunks_exact(stride))
                        {
                            *sum += f64::from(dispatch!(isa, simd => dot(simd, polynomial, moments)));
                        }
                    }
                });
            }
            by_log_scale
        })
    }
}
