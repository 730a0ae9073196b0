//! The grid engine: a non-uniform FFT with many channels.
//!
//! ```text
//! f(rᵢ − rⱼ) ≈ Σₙ Σₘ Bₙ(rᵢ) K(n − m) Bₘ(rⱼ)
//! ```
//!
//! Sources are spread to the nodes m with B-splines B, convolved with K, and gathered at the targets. K is the mask's
//! samples, deconvolved against the blur of both splines. A table's K is applied by FFT. A Gaussian's is separable, so
//! three short filters replace the FFT, and Laplace and Poisson masks are sums of Gaussians but for their centres.
//!
//! Only occupied blocks are stored, and the channels pass through in slices that fit the memory budget.

mod blocks;
mod cells;
mod channels;
mod design;
mod fft;
mod fourier;
mod pyramid;
mod separable;
mod spline;
mod table_search;
mod tiling;
mod transfer;

use glam::DVec3;
use rayon::prelude::*;

use super::pass::{Pass, Results};
use super::profile::Profile;
use super::tree::{Bounds, Tree, Trees};
use crate::simd::*;
use blocks::Lattice;
use cells::Cells;
use channels::Slice;
pub(super) use design::Design;
use design::Kernel;
use fourier::Fourier;
use pyramid::Pyramid;
use tiling::{Tiled, Tiling};

/// The most cells along an axis. Coordinates are doubled between levels, and must still fit 32 bits.
const MOST_CELLS: f64 = (1 << 29) as f64;

/// Slices narrower than this leave the micro-kernel waiting for loads.
const FULL_SLICE: usize = 4;

/// The vectors in a slice of a large grid. Wider slices visit each point fewer times, but fresh memory must be faulted
/// in, and may not stay in the cache.
const USUAL_SLICE: usize = 6;

/// Slices grow past [`USUAL_SLICE`] while the grids stay within this many bytes.
const COMFORTABLE_BYTES: usize = 48 << 20;

/// A design, laid over two sets of points.
pub(super) struct Grid {
    isa: InstructionSet,
    sources: Cells,
    /// The targets' cells, or `None` where the targets are the sources.
    targets: Option<Cells>,
    convolution: Convolution,
    /// The most vectors in a slice.
    slice: usize,
}

enum Convolution {
    Pyramid(Pyramid),
    Fourier(Box<Fourier>),
}

/// Why no grid was laid.
pub(super) enum NoGrid {
    /// No source is in reach of any target.
    OutOfReach,
    TooLarge,
}

/// The memory that one grid may take.
#[derive(Clone, Copy)]
pub(super) struct GridBudget {
    pub bytes: usize,
    /// Whether a grid that only fits in narrow slices should be refused, so that the caller halves it.
    pub needs_full_slices: bool,
}

/// Which axes need nodes. On the others all points agree, and the mask has no slope. At least one has them.
pub(super) fn active_axes(profile: &Profile, trees: Trees) -> [bool; 3] {
    let varies = |axis: usize| {
        let first = trees.targets.points[0].at(axis);
        trees.targets.points.iter().chain(&trees.sources.points).any(|point| point.at(axis) != first)
    };
    let [x, y, z] = [0, 1, 2].map(|axis| axis < profile.axes && (!profile.is_radial() || varies(axis)));
    [x || !(y || z), y, z]
}

impl Design {
    /// For an FFT over `bounds`: the nodes and the bytes of a tile, and the size of its core along each axis.
    pub fn tile(&self, bounds: &Bounds, active: [bool; 3]) -> Option<(usize, usize, [f64; 3])> {
        let Kernel::Sampled { radius, .. } = self.kernel else { return None };
        let nodes = |axis: usize| {
            ((bounds.extent()[axis] / self.spacing).min(MOST_CELLS) as usize + self.order).next_multiple_of(4)
        };
        let tiling = Tiling::new([0, 1, 2].map(|axis| if active[axis] { nodes(axis) } else { 1 }), radius);
        Some((tiling.nodes(), tiling.bytes(), tiling.cores.map(|core| core as f64 * self.spacing)))
    }
}

/// The lattice for a design, and the places of the points that are in reach of the other side.
struct Frame {
    lattice: Lattice,
    targets: Vec<u32>,
    sources: Vec<u32>,
}

fn frame(isa: InstructionSet, profile: &Profile, design: &Design, trees: Trees) -> Result<Frame, NoGrid> {
    let (Trees { targets, sources }, same) = (trees, trees.are_same());
    let in_reach = |tree: &Tree, other: &Tree| -> (Vec<u32>, Bounds) {
        let is_near = |&tile: &usize| same || other.reaches(isa, &tree.bounds_of(1, tile), design.reach);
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
    let orders = active_axes(profile, trees).map(|active| if active { design.order } else { 1 });
    let lattice = Lattice { origin: bounds.min.as_dvec3(), spacing: design.spacing, orders };
    Ok(Frame { lattice, targets: near_targets.0, sources: near_sources.0 })
}

/// What an FFT applies, as a function of target − source.
fn sampled<'a>(profile: &'a Profile, design: &'a Design, mirrored: bool) -> impl Fn(DVec3) -> f64 + Sync + 'a {
    let sign = if mirrored { -1.0 } else { 1.0 };
    move |x| table_search::far_part(profile, design.near.as_ref(), x * sign)
}

impl Grid {
    pub fn lay(
        isa: InstructionSet,
        profile: &Profile,
        design: &Design,
        trees: Trees,
        pass: &Pass,
        budget: GridBudget,
    ) -> Result<Self, NoGrid> {
        let Frame { lattice, targets, sources } = frame(isa, profile, design, trees)?;
        let (sources, targets) = rayon::join(
            || Cells::new(lattice, trees.sources, &sources),
            || (!trees.are_same()).then(|| Cells::new(lattice, trees.targets, &targets)),
        );
        Self::connect(isa, profile, design, sources, targets, pass, budget)
    }

    fn connect(
        isa: InstructionSet,
        profile: &Profile,
        design: &Design,
        mut sources: Cells,
        mut targets: Option<Cells>,
        pass: &Pass,
        budget: GridBudget,
    ) -> Result<Self, NoGrid> {
        let lattice = sources.lattice;
        let (from, to) = (&sources.blocks, &targets.as_ref().unwrap_or(&sources).blocks);
        let mut bytes =
            budget.bytes.saturating_sub(sources.list_bytes() + targets.as_ref().map_or(0, Cells::list_bytes));
        let mut nodes = (from.len() + to.len() * if pass.targets.y.is_some() { 2 } else { 1 }) * lattice.block_nodes();
        let wanted = channels::vectors(pass);
        let fewest = if budget.needs_full_slices { wanted.min(FULL_SLICE) } else { 1 };
        let vector_bytes = |nodes: usize| nodes * LANES * size_of::<f32>();
        if vector_bytes(nodes) * fewest > bytes {
            return Err(NoGrid::TooLarge);
        }
        let convolution = match &design.kernel {
            Kernel::Gaussians { terms, cut, .. } => {
                let pyramid = Pyramid::new(&lattice, design.order, terms, *cut, from, to);
                nodes += pyramid.workspace_nodes();
                Convolution::Pyramid(pyramid)
            }
            Kernel::Sampled { radius, .. } => {
                bytes /= 2;
                let Some(tiled) = Tiled::new(&lattice, *radius, from, to, bytes) else { return Err(NoGrid::TooLarge) };
                let taps = tiled.taps(&lattice, sampled(profile, design, pass.mirrored), *radius);
                let fourier = Fourier::new(isa, tiled, &taps, bytes);
                Convolution::Fourier(Box::new(fourier))
            }
        };
        let fitting = bytes.min(u32::MAX as usize * LANES) / vector_bytes(nodes);
        if fitting < fewest {
            return Err(NoGrid::TooLarge);
        }
        rayon::join(|| sources.list_nodes(), || targets.as_mut().map(Cells::list_nodes));
        let slice = fitting.min(USUAL_SLICE.max(COMFORTABLE_BYTES / vector_bytes(nodes)));
        Ok(Self { isa, sources, targets, convolution, slice })
    }

    /// The ranges of vectors that pass through together: even tasks, but whole pairs for an FFT.
    fn slices(&self, vectors: usize) -> Vec<std::ops::Range<usize>> {
        let unit = if matches!(self.convolution, Convolution::Fourier(_)) { self.slice.min(2) } else { 1 };
        let units = vectors.div_ceil(unit);
        let count = units.div_ceil(self.slice / unit);
        let border = |slice: usize| vectors.min((slice * units).div_ceil(count) * unit);
        (0..count).map(|slice| border(slice)..border(slice + 1)).collect()
    }

    pub fn run(self, pass: &Pass, results: &mut Results) {
        let (isa, targets) = (self.isa, self.targets.as_ref().unwrap_or(&self.sources));
        let slices = self.slices(channels::vectors(pass));
        let widest = slices.iter().map(|slice| slice.len() * LANES).max().unwrap_or(0);
        let nodes = |cells: &Cells| cells.blocks.len() * cells.lattice.block_nodes();
        let (mut spread, mut field) =
            (Buffer::new(nodes(&self.sources) * widest), Buffer::new(nodes(targets) * widest));
        let mut by_log_scale = results.mask.as_ref().map(|_| ([0.0; 3], Buffer::new(field.len())));
        let mut workspace = None;
        let gathers = results.x.is_some() || results.y.is_some() || results.positions.is_some();
        let mut tasks = results.split_into_tasks(&targets.rows, transfer::TASK);
        for vectors in slices {
            let slice = Slice::new(isa, pass, vectors);
            let width = slice.width();
            let (spread, field) = (&mut spread[..nodes(&self.sources) * width], &mut field[..nodes(targets) * width]);
            transfer::spread(isa, &self.sources, pass.sources, &slice, spread);
            let mut convolve = |derivative: Option<usize>, field: &mut [f32]| match &self.convolution {
                Convolution::Pyramid(pyramid) => {
                    let workspace = workspace.get_or_insert_with(|| pyramid.workspace(widest));
                    pyramid.convolve(isa, width, derivative, spread, field, workspace);
                }
                Convolution::Fourier(fourier) => fourier.convolve(width, spread, field),
            };
            if gathers {
                convolve(None, field);
                let one_task = |task: &mut _| transfer::gather(isa, targets, pass.targets, &slice, field, task);
                tasks.par_iter_mut().with_max_len(1).for_each(one_task);
            }
            if let Some((sums, spread_targets)) = &mut by_log_scale {
                transfer::spread(isa, targets, pass.targets, &slice, spread_targets);
                for axis in targets.lattice.active_axes() {
                    convolve(Some(axis), field);
                    sums[axis] += inner_product(isa, spread_targets, field);
                }
            }
        }
        if let Some((mask, (sums, _))) = results.mask.as_mut().zip(by_log_scale) {
            crate::parallel::accumulate(mask, &sums);
        }
    }
}

fn inner_product(isa: InstructionSet, a: &[f32], b: &[f32]) -> f64 {
    let parts = a.par_chunks(4096).zip(b.par_chunks(4096));
    let sums: Vec<f32> = parts.map(|(a, b)| dispatch!(isa, simd => dot(simd, &a[..b.len()], b))).collect();
    sums.into_iter().map(f64::from).sum()
}
