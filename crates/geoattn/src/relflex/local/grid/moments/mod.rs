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
mod bundles;
mod entries;
mod gaussians;
mod ladder;
mod nodes;
mod octree;
mod passage;
mod patch;
mod points;
mod route;
mod shifts;
mod sweep;
mod transfer;
mod translate;
mod windows;

use rayon::prelude::*;

use super::{FULL_SLICE, GridBudget, NoGrid, Queries, slices};
use crate::relflex::local::pass::{Pass, Results};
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
use shifts::Expansions;
use sweep::{Routes, Sweep, Target};
use transfer::{TASK, Transfer};

/// The vectors of one cell's expansion in a slice. The cells of one step then stay in the second-level cache, and the one
/// that is being evaluated in the first.
const CELL_VECTORS: usize = 500;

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
    /// The most vectors in a slice.
    slice: usize,
}

/// The terms that a pass stores of each vector.
struct Storage {
    /// One side's moments at each level. A single level reads them once, and so stores none.
    source_moments: Vec<usize>,
    target_moments: Vec<usize>,
    /// The polynomials of the target cells that have children, at each level.
    polynomials: Vec<usize>,
    /// The nodes of one level at a time.
    nodes: usize,
    /// The expansions of one patch at a time.
    patch: usize,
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
        let grid = Self { isa, ladder, lattice, sources, targets, nodes, has_scale_gradient, slice: 0 };

        let Storage { source_moments, target_moments, polynomials, nodes, patch } = grid.storage();
        let terms = [source_moments, target_moments, polynomials].concat().iter().sum::<usize>() + nodes + patch;
        let fitting = budget.bytes / (terms.max(1) * LANES * size_of::<f32>());
        budget.check(fitting, vectors(pass))?;
        let largest = ladder.levels.iter().map(|level| term_count(lattice.axes, level.degree)).fold(1, usize::max);
        Ok(Self { slice: fitting.min((CELL_VECTORS / largest).max(FULL_SLICE)), ..grid })
    }

    fn targets(&self) -> &Octree {
        self.targets.as_ref().unwrap_or(&self.sources)
    }

    fn storage(&self) -> Storage {
        let (levels, count) = (&self.ladder.levels, |degree: usize| term_count(self.lattice.axes, degree));
        let stored = if levels.len() > 1 { levels.len() } else { 0 };
        let moments =
            |octree: &Octree| (0..stored).map(|at| octree.levels[at].cells.len() * count(levels[at].degree)).collect();
        let largest_patch = |octree: &Octree| {
            let sizes =
                octree.levels.iter().zip(levels).flat_map(|(cells, level)| {
                    cells.patches.iter().map(|patch| patch.cells.len() * count(level.degree))
                });
            sizes.fold(0, usize::max)
        };
        Storage {
            source_moments: moments(&self.sources),
            target_moments: if self.has_scale_gradient { moments(self.targets()) } else { Vec::new() },
            polynomials: (0..levels.len()).map(|at| self.targets().parents(at) * count(levels[at].degree)).collect(),
            nodes: self.nodes.iter().map(|level| level.iter().map(Nodes::len).sum()).fold(0, usize::max),
            patch: largest_patch(&self.sources).max(largest_patch(self.targets())),
        }
    }

    pub fn run(self, pass: &Pass, results: &mut Results) {
        let (isa, levels, lattice) = (self.isa, &self.ladder.levels, &self.lattice);
        let slices = slices(vectors(pass), self.slice, 1);
        let widest = slices.iter().map(|slice| slice.len() * LANES).max().unwrap_or(0);
        let (storage, scratch) = (self.storage(), &Pool::new());
        let [mut source_moments, mut target_moments, mut polynomials] =
            [&storage.source_moments, &storage.target_moments, &storage.polynomials]
                .map(|sizes| sizes.iter().map(|terms| Buffer::dirty(terms * widest)).collect::<Vec<_>>());
        let mut nodes = Buffer::dirty(storage.nodes * widest);
        let gathers = results.x.is_some() || results.y.is_some() || results.positions.is_some();
        let cells = || self.targets().levels.iter().flat_map(|level| &level.cells);
        let mut tasks =
            results.split_into_tasks(&self.targets().rows, cells().flat_map(|cell| pieces(cell.points.clone(), TASK)));
        let mut by_log_scale = [0.0; 3];
        let of_level = |(at, nodes): (usize, &Vec<Nodes>)| {
            Routes::new(
                nodes,
                [&self.sources, self.targets()].map(|octree| &octree.levels[at]),
                self.has_scale_gradient,
            )
        };
        let routes: Vec<_> = self.nodes.par_iter().enumerate().map(of_level).collect();
        for vectors in slices {
            let slice = &Slice::new(pass.sources.x.map(|x| x.width), pass.source_y().width, vectors);
            let (octree, skips_zeros) = (&self.sources, pass.skips_zeros);
            let sources = Transfer { isa, lattice, octree, side: pass.sources, slice, skips_zeros, scratch };
            let targets = Transfer { octree: self.targets(), side: pass.targets, ..sources };
            self.climb(&sources, &mut source_moments);
            self.climb(&targets, &mut target_moments);
            let mut tasks = &mut tasks[..];
            for (depth, level) in levels.iter().enumerate().rev() {
                let (kept, above) = polynomials[depth..].split_first_mut().expect("a level");
                let mut kept = kept.chunks_exact_mut(targets.floats(level.degree));
                let cells = &targets.octree.levels[depth].cells;
                let count = cells.iter().map(|cell| cell.points.len().div_ceil(TASK)).sum::<usize>();
                let mut of_level = tasks.split_off_mut(tasks.len() - count..).expect("each cell has its tasks");
                let target = |cell: &octree::Cell| Target {
                    tasks: of_level.split_off_mut(..cell.points.len().div_ceil(TASK)).expect("each cell has its tasks"),
                    kept: if cell.children.is_empty() { None } else { kept.next() },
                };
                let sweep = Sweep {
                    sources,
                    targets,
                    depth,
                    level,
                    nodes: &self.nodes[depth],
                    routes: &routes[depth],
                    moments: [&source_moments, &target_moments].map(|stored| stored.get(depth).map(|all| &all[..])),
                    above: above.first().map(|values| Expansions { degree: levels[depth + 1].degree, values }),
                    gathers,
                    has_scale_gradient: self.has_scale_gradient,
                };
                let shares = sweep.run(&mut cells.iter().map(target).collect::<Vec<_>>(), &mut nodes);
                (0..lattice.axes).for_each(|axis| by_log_scale[lattice.follows[axis]] += shares[axis]);
            }
        }
        crate::parallel::accumulate(results.mask.as_deref_mut().unwrap_or_default(), &by_log_scale);
    }

    /// Fills one side's `stored` moments, from the finest level up.
    fn climb(&self, transfer: &Transfer, stored: &mut [Buffer]) {
        let levels = &self.ladder.levels;
        for (depth, level) in levels.iter().enumerate().take(stored.len()) {
            let (lower, rest) = stored.split_at_mut(depth);
            let below = depth.checked_sub(1).map(|at| Expansions { degree: levels[at].degree, values: &lower[at] });
            let cells =
                rest[0].par_chunks_exact_mut(transfer.floats(level.degree)).zip(&transfer.octree.levels[depth].cells);
            cells.for_each(|(to, cell)| transfer.moments(depth, cell, level.degree, below, to));
        }
    }
}
