//! A fast Gauss transform on an octree, for the masks that are a formula.
//!
//! ```text
//! g(rᵢ − rⱼ) ≈ Σₙ w(rᵢ − n) w(n − rⱼ),   w(r − n) ≈ Σₐ Tₐ(r) Wₐₙ
//! ```
//!
//! A Gaussian g is the convolution of two narrower ones w, and a sum over evenly spaced nodes n takes that integral to
//! a tolerance. A window w covers hundreds of nodes, so no point meets them itself. Within a cell, w is close to a sum of
//! the polynomials T of a low total degree. The sources of a cell are summed into their moments under T, W takes those to
//! the nodes one axis at a time, and the targets go the same way back.
//!
//! Other formulas are sums of Gaussians, with a level of cells for each octave of widths. A query enters at the level
//! that suits the density around it, and pairs add what the levels below would have. So cells are refined only where
//! points are dense, as in Jiang and Greengard's dual-space multilevel kernel splitting.

mod basis;
mod bundled;
mod bundles;
mod entries;
mod gaussians;
mod ladder;
mod nodes;
mod octree;
mod passage;
mod patch;
mod plain;
mod points;
mod quadrature;
mod route;
mod shifts;
mod sweep;
mod transfer;
mod translate;
mod windows;

use std::ops::Range;

use rayon::prelude::*;

use super::{FULL_SLICE, GridBudget, NoGrid, Queries};
use crate::parallel::accumulate;
use crate::relflex::local::pass::{Pass, Results, TaskRows};
use crate::simd::*;
use crate::tile::pieces;
use crate::tree::{Bounds, Tree, Trees};
pub(in crate::relflex::local) use basis::term_count;
use bundles::Slice;
pub(in crate::relflex::local) use bundles::vector_counts;
use entries::{Entry, key_entries, query_entries};
pub(in crate::relflex::local) use gaussians::Octaves;
pub(in crate::relflex::local) use ladder::{DEGREES, Ladder, Level, Term};
use nodes::Nodes;
use octree::{Lattice, Octree};
use sweep::{Kin, NodeValues, Routes, Sweep};
use transfer::{TASK, Transfer};

/// The bytes of fresh memory that take as long to get as one more slice takes for one point.
const BYTES_A_VISIT: usize = 128;

/// A ladder, laid over two sets of points.
pub(super) struct MomentGrid<'a> {
    isa: InstructionSet,
    ladder: &'a Ladder,
    lattice: Lattice,
    sources: Octree,
    /// The targets' octree, or `None` where it is the sources'.
    targets: Option<Octree>,
    /// For each level, the nodes of each of its Gaussians.
    nodes: Vec<Vec<Nodes>>,
    has_scale_gradient: bool,
    /// The vectors of each slice.
    slices: Vec<Range<usize>>,
}

/// The terms that a pass stores of each vector.
struct Storage {
    /// The expansions of the cells that have children, at each level and one more: the sources' moments, and then the
    /// targets' polynomials.
    kin: Vec<usize>,
    /// The moments of the target cells that have children, likewise, for the gradient of a scale.
    target_sums: Vec<usize>,
    nodes: usize,
    /// The expansions of one patch at a time.
    patch: usize,
}

impl Storage {
    /// The terms that are held throughout a slice.
    fn held(&self) -> usize {
        self.kin.iter().chain(&self.target_sums).sum::<usize>() + self.nodes
    }
}

/// How many vectors hold all channels of a pass.
fn vectors(pass: &Pass) -> usize {
    vector_counts(pass.sources.x.map(|x| x.width), pass.source_y().width).iter().sum()
}

impl<'a> MomentGrid<'a> {
    /// `active` has the axes along which the points differ.
    pub fn lay(
        isa: InstructionSet,
        ladder: &'a Ladder,
        queries: Queries,
        keys: &Tree,
        active: [bool; 3],
        (pass, has_scale_gradient): (&Pass, bool),
        budget: GridBudget,
    ) -> Result<Self, NoGrid> {
        let is_shared = Trees { targets: queries.tree, sources: keys }.are_same() && ladder.levels.len() == 1;
        let query_entries = query_entries(queries);
        let key_entries = if is_shared { Vec::new() } else { key_entries(isa, ladder, queries, keys) };
        if !is_shared && key_entries.is_empty() {
            return Err(NoGrid::OutOfReach);
        }
        let tiles = key_entries.iter().map(|entry| keys.bounds_of(1, entry.places.start / LANES));
        let bounds = tiles.fold(queries.tree.bounds(), Bounds::join);
        let lattice = Lattice::new(ladder.levels[0].side, bounds, active).ok_or(NoGrid::TooLarge)?;
        let sort = |tree: &Tree, entries: &[Entry]| Octree::new(&lattice, &ladder.levels, tree, entries);
        let (of_queries, of_keys) =
            rayon::join(|| sort(queries.tree, &query_entries), || (!is_shared).then(|| sort(keys, &key_entries)));
        let (sources, targets) = match of_keys {
            None => (of_queries, None),
            Some(of_keys) if queries.are_sources => (of_queries, Some(of_keys)),
            Some(of_keys) => (of_keys, Some(of_queries)),
        };
        let of_level = |(at, level): (usize, &Level)| {
            let targets = &targets.as_ref().unwrap_or(&sources).levels[at];
            level
                .terms
                .iter()
                .map(|term| Nodes::new(term, level.side, lattice.axes, &sources.levels[at], targets))
                .collect()
        };
        let nodes = ladder.levels.par_iter().enumerate().map(of_level).collect();
        let grid = Self { isa, ladder, lattice, sources, targets, nodes, has_scale_gradient, slices: Vec::new() };

        let (storage, vectors) = (grid.storage(), vectors(pass));
        let bytes = (storage.held() + storage.patch).max(1) * LANES * size_of::<f32>();
        budget.check(budget.bytes / bytes, vectors)?;
        // Wider slices take more memory, and fewer visits to the points.
        let points = grid.sources.rows.len() + grid.targets().rows.len();
        let cheapest = (vectors * points * BYTES_A_VISIT / bytes).isqrt() * 4 / 3;
        Ok(Self { slices: bundles::slices(vectors, cheapest.max(FULL_SLICE + 1).min(budget.bytes / bytes)), ..grid })
    }

    fn targets(&self) -> &Octree {
        self.targets.as_ref().unwrap_or(&self.sources)
    }

    fn storage(&self) -> Storage {
        let (levels, count) = (&self.ladder.levels, |level: &Level| term_count(self.lattice.axes, level.degree));
        let kin = |octrees: &[&Octree]| {
            let most =
                |below: usize| octrees.iter().map(|octree| octree.levels[below].family_count()).fold(0, usize::max);
            let inner = levels[1..].iter().enumerate().map(|(below, level)| most(below) * count(level));
            [0].into_iter().chain(inner).chain([0]).collect()
        };
        let all_levels =
            [&self.sources, self.targets()].into_iter().flat_map(|octree| octree.levels.iter().zip(levels));
        let patches =
            all_levels.flat_map(|(cells, level)| cells.patches.iter().map(move |one| one.cells.len() * count(level)));
        Storage {
            kin: kin(&[&self.sources, self.targets()]),
            target_sums: kin(self.has_scale_gradient.then(|| self.targets()).as_slice()),
            nodes: self.nodes.iter().flatten().map(Nodes::len).sum(),
            patch: patches.fold(0, usize::max),
        }
    }

    pub fn run(self, pass: &Pass, results: &mut Results) {
        let (isa, levels, lattice) = (self.isa, &self.ladder.levels, &self.lattice);
        let (storage, scratch) = (self.storage(), &Pool::new());
        let mut memory = Buffer::dirty(storage.held() * self.slices.iter().map(Range::len).fold(0, usize::max) * LANES);
        let gathers = results.x.is_some() || results.y.is_some() || results.positions.is_some();
        let cells = self.targets().levels.iter().flat_map(|level| &level.cells);
        let mut tasks =
            results.split_into_tasks(&self.targets().rows, cells.flat_map(|cell| pieces(cell.points.clone(), TASK)));
        let of_level = |(at, nodes): (usize, &Vec<Nodes>)| {
            let cells = [&self.sources, self.targets()].map(|octree| &octree.levels[at]);
            Routes::new(nodes, cells, self.has_scale_gradient)
        };
        let routes: Vec<_> = self.nodes.par_iter().enumerate().map(of_level).collect();
        let mut by_log_scale = [0.0; 3];
        for vectors in &self.slices {
            let slice = &Slice::new(pass.sources.x.map(|x| x.width), pass.source_y().width, vectors.clone());
            let (octree, skips_zeros) = (&self.sources, pass.skips_zeros);
            let sources = Transfer { isa, lattice, octree, side: pass.sources, slice, skips_zeros, scratch };
            let targets = Transfer { octree: self.targets(), side: pass.targets, ..sources };
            let sweep = |depth: usize| {
                let degree_above = levels.get(depth + 1).map_or(0, |above| above.degree);
                let (level, nodes, routes) = (&levels[depth], &self.nodes[depth], &routes[depth]);
                Sweep { sources, targets, depth, level, degree_above, nodes, routes, gathers }
            };
            let sweeps: Vec<_> = (0..levels.len()).map(sweep).collect();
            let shares = self.run_slice(&sweeps, (&storage, &mut memory), &mut tasks);
            (0..lattice.axes).for_each(|axis| by_log_scale[lattice.follows[axis]] += shares[axis]);
        }
        accumulate(results.mask.as_deref_mut().unwrap_or_default(), &by_log_scale);
    }

    /// Goes up through the `sweeps` of one slice and down again, and returns the gradient of the logarithm of the scale along
    /// each of the lattice's axes.
    fn run_slice(
        &self,
        sweeps: &[Sweep],
        (storage, mut memory): (&Storage, &mut [f32]),
        mut tasks: &mut [TaskRows],
    ) -> [f64; 3] {
        let (vectors, mut by_log_scale) = (sweeps[0].sources.slice.len(), [0.0; 3]);
        let mut take = |terms: usize| memory.split_off_mut(..terms * LANES).expect("room for all that is held");
        let [mut kin, mut target_sums] = [&storage.kin, &storage.target_sums]
            .map(|all| Vec::from_iter(all.iter().map(|terms| take(terms * vectors))));
        let mut of_gaussian = |nodes: &Nodes| (0..vectors).map(|_| take(nodes.len())).collect();
        let mut values: Vec<NodeValues> =
            self.nodes.iter().map(|all| all.iter().map(&mut of_gaussian).collect()).collect();
        for (depth, sweep) in sweeps.iter().enumerate() {
            let ([own, above, ..], [own_targets, above_targets, ..]) = (&mut kin[depth..], &mut target_sums[depth..])
            else {
                unreachable!()
            };
            sweep.spread(&mut values[depth], Kin { own, above });
            if self.has_scale_gradient {
                sweep.sum_targets(Kin { own: own_targets, above: above_targets });
            }
        }
        for (depth, sweep) in sweeps.iter().enumerate().rev() {
            let [own, above, ..] = &mut kin[depth..] else { unreachable!() };
            let count: usize =
                self.targets().levels[depth].cells.iter().map(|cell| cell.points.len().div_ceil(TASK)).sum();
            let tasks = tasks.split_off_mut(tasks.len() - count..).expect("each cell has its tasks");
            let sums = self.has_scale_gradient.then(|| &*target_sums[depth]);
            accumulate(&mut by_log_scale, &sweep.serve(&values[depth], Kin { own, above }, sums, tasks));
        }
        by_log_scale
    }
}
