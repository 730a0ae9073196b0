//! A non-uniform FFT with many channels, for the masks that are a table.
//!
//! ```text
//! f(rᵢ − rⱼ) ≈ Σₙ Σₘ Bₙ(rᵢ) K(n − m) Bₘ(rⱼ)
//! ```
//!
//! Sources are spread to the nodes m with B-splines B, convolved with K by FFT, and gathered at the targets. K is the
//! mask's samples, deconvolved against the blur of both splines. Only occupied blocks of nodes are stored.
//!
//! The gradient of K is the correlation of the spread targets with the spread sources, and that of the table follows from it.

mod blocks;
mod cells;
mod channels;
mod design;
mod fft;
mod fourier;
mod spline;
mod tiling;
mod transfer;

use glam::DVec3;
use rayon::prelude::*;

use super::{GridBudget, MOST_CELLS, NoGrid};
use crate::relflex::local::pass::{Pass, Results};
use crate::relflex::local::profile::Profile;
use crate::simd::*;
use crate::tile::pieces;
use crate::tree::{Bounds, Tree, Trees};
use blocks::Lattice;
use cells::Cells;
use channels::Slice;
pub(in crate::relflex::local) use design::Splines;
use fourier::Fourier;
use tiling::{Tiled, Tiling};

/// The vectors in a slice of a large grid. Wider slices visit each point fewer times, but fresh memory must be faulted
/// in, and may not stay in the cache.
const USUAL_SLICE: usize = 6;

/// Slices grow past [`USUAL_SLICE`] while the grids stay within this many bytes.
const COMFORTABLE_BYTES: usize = 48 << 20;

/// Splines, laid over two sets of points.
pub(super) struct SplineGrid<'a> {
    isa: InstructionSet,
    profile: &'a Profile<'a>,
    design: &'a Splines,
    sources: Cells,
    /// The targets' cells, or `None` where the targets are the sources.
    targets: Option<Cells>,
    fourier: Fourier,
    /// The most vectors in a slice.
    slice: usize,
}

impl Splines {
    /// For an FFT over `bounds`: the nodes and the bytes of a tile, and the size of its core along each axis.
    pub fn tile(&self, bounds: &Bounds, active: [bool; 3]) -> (usize, usize, [f64; 3]) {
        let nodes = |axis: usize| {
            ((bounds.extent()[axis] / self.spacing).min(MOST_CELLS) as usize + self.order).next_multiple_of(4)
        };
        let tiling = Tiling::new([0, 1, 2].map(|axis| if active[axis] { nodes(axis) } else { 1 }), self.radius);
        (tiling.nodes(), tiling.bytes(), tiling.cores.map(|core| core as f64 * self.spacing))
    }
}

/// The cells of the sources and, unless they are the same points, of the targets, as far as each is in the other's reach.
fn sort(
    isa: InstructionSet,
    design: &Splines,
    trees: Trees,
    active: [bool; 3],
) -> Result<(Cells, Option<Cells>), NoGrid> {
    let (Trees { targets, sources }, same) = (trees, trees.are_same());
    let in_reach = |tree: &Tree, other: &Tree| -> (Vec<u32>, Bounds) {
        let is_near = |&tile: &usize| same || other.reaches(isa, &tree.bounds_of(1, tile), design.reach, |_| true);
        let tiles: Vec<_> = (0..tree.boxes(1)).into_par_iter().with_min_len(512).filter(is_near).collect();
        let bounds = tiles.iter().fold(Bounds::EMPTY, |bounds, &tile| bounds.join(tree.bounds_of(1, tile)));
        (tiles.iter().flat_map(|&tile| tree.span(1, tile)).map(|place| place as u32).collect(), bounds)
    };
    let (near_sources, near_targets) = (in_reach(sources, targets), in_reach(targets, sources));
    if near_sources.0.is_empty() || near_targets.0.is_empty() {
        return Err(NoGrid::OutOfReach);
    }
    let bounds = near_sources.1.join(near_targets.1);
    if bounds.extent().max_element() / design.spacing > MOST_CELLS {
        return Err(NoGrid::TooLarge);
    }
    let orders = active.map(|active| if active { design.order } else { 1 });
    let lattice = Lattice { origin: bounds.min.as_dvec3(), spacing: design.spacing, orders };
    Ok(rayon::join(
        || Cells::new(lattice, sources, &near_sources.0),
        || (!same).then(|| Cells::new(lattice, targets, &near_targets.0)),
    ))
}

impl<'a> SplineGrid<'a> {
    /// `active` has the axes that need nodes.
    pub fn lay(
        isa: InstructionSet,
        profile: &'a Profile,
        design: &'a Splines,
        trees: Trees,
        active: [bool; 3],
        pass: &Pass,
        budget: GridBudget,
    ) -> Result<Self, NoGrid> {
        let (mut sources, mut targets) = sort(isa, design, trees, active)?;
        let lattice = sources.lattice;
        let (from, to) = (&sources.blocks, &targets.as_ref().unwrap_or(&sources).blocks);
        // The grids and the FFT's tiles take half each.
        let bytes =
            budget.bytes.saturating_sub(sources.list_bytes() + targets.as_ref().map_or(0, Cells::list_bytes)) / 2;
        let vector_bytes = (from.len() + to.len()) * lattice.block_nodes() * LANES * size_of::<f32>();
        let fitting = bytes.min(u32::MAX as usize * LANES) / vector_bytes;
        budget.check(fitting, channels::vectors(pass))?;
        let tiled = Tiled::new(&lattice, design.radius, from, to, bytes).ok_or(NoGrid::TooLarge)?;
        let fourier = Fourier::new(isa, tiled, bytes);
        rayon::join(|| sources.list_nodes(), || targets.as_mut().map(Cells::list_nodes));
        let slice = fitting.min(USUAL_SLICE.max(COMFORTABLE_BYTES / vector_bytes));
        Ok(Self { isa, profile, design, sources, targets, fourier, slice })
    }

    /// Adds a pass to its results, which are either the table's gradient or any of the others.
    pub fn run(self, pass: &Pass, results: &mut Results) {
        let Self { isa, profile, design, ref fourier, .. } = self;
        let (targets, sign) = (self.targets.as_ref().unwrap_or(&self.sources), if pass.mirrored { -1.0 } else { 1.0 });
        if let Some((by_coefficient, lookup)) = results.mask.as_deref_mut().zip(profile.lookup()) {
            let mut spectrum = zeroed::<[f64; 2]>(fourier.tiled.tiling.nodes());
            self.for_each_slice(pass, |slice, spread, spread_targets| {
                transfer::spread(isa, targets, pass.targets, slice, spread_targets);
                fourier.correlate(slice.width(), [spread_targets, spread], &mut spectrum);
            });
            let by_sample = fourier.tiled.pull_back(&targets.lattice, &fourier.invert(&spectrum), design.radius);
            return lookup.scatter_all(
                isa,
                by_sample.iter().map(|&(x, gradient)| (x * sign, gradient)),
                by_coefficient,
            );
        }
        let kernel = |x: DVec3| design::far_part(profile, design.near.as_ref(), x * sign);
        let spectrum = fourier.transform(&fourier.tiled.taps(&targets.lattice, kernel, design.radius));
        let mut tasks = results.split_into_tasks(&targets.rows, pieces(0..targets.rows.len(), transfer::TASK));
        self.for_each_slice(pass, |slice, spread, field| {
            fourier.convolve(&spectrum, slice.width(), spread, field);
            let one_task = |task: &mut _| transfer::gather(isa, targets, pass.targets, slice, field, task);
            tasks.par_iter_mut().with_max_len(1).for_each(one_task);
        });
    }

    /// Calls `then` with each slice of the channels, the sources spread in it, and room for the targets' nodes.
    fn for_each_slice(&self, pass: &Pass, mut then: impl FnMut(&Slice, &[f32], &mut [f32])) {
        // An FFT takes two vectors at a time.
        let slices = channels::slices(channels::vectors(pass), self.slice, self.slice.min(2));
        let widest = slices.iter().map(|slice| slice.len() * LANES).max().unwrap_or(0);
        let nodes = [&self.sources, self.targets.as_ref().unwrap_or(&self.sources)]
            .map(|cells| cells.blocks.len() * cells.lattice.block_nodes());
        let [mut spread, mut field] = nodes.map(|nodes| Buffer::new(nodes * widest));
        for slice in slices.into_iter().map(|vectors| Slice::new(self.isa, pass, vectors)) {
            let (spread, field) = (&mut spread[..nodes[0] * slice.width()], &mut field[..nodes[1] * slice.width()]);
            transfer::spread(self.isa, &self.sources, pass.sources, &slice, spread);
            then(&slice, spread, field);
        }
    }
}
