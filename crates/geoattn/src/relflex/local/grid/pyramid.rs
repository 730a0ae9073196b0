//! Convolution with a sum of Gaussians, each on a grid that suits its width.
//!
//! A B-spline is an exact sum of those of half its spacing. So points are spread once, on the finest grid; coarser
//! grids are filtered down from it, and their fields back up. Each level has a quarter to an eighth of the nodes of
//! the one below, which is why a long tail costs little.

use rayon::prelude::*;

use super::blocks::{Blocks, Lattice};
use super::separable::{Filter, FilterOptions, Filters, SeparableFilter};
use super::spline;
use crate::simd::*;

/// One Gaussian, `weight` · exp(−r² / 2`width`²), on the grid of 2^`level` times the finest spacing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub width: f64,
    pub weight: f64,
    pub level: usize,
}

/// The taps on each side that keep a Gaussian of `cells` whole out to `cut` widths. The splines supply part of its
/// width, so the taps are narrower than it is.
pub(super) fn tap_radius(order: usize, cells: f64, cut: f64) -> usize {
    (cut * (cells * cells - order as f64 / 6.0).max(0.7).sqrt()) as usize
}

pub(super) struct Pyramid {
    levels: Vec<Level>,
    block_nodes: usize,
}

struct Level {
    /// The number of blocks of the spread sources, and of the field.
    sizes: [usize; 2],
    /// Each Gaussian's filter, weight, and the taps of its derivative by the logarithm of the scale.
    terms: Vec<(SeparableFilter, f64, Vec<f64>)>,
    /// The filters from the level below for the sources, and back to it for the field.
    links: Option<[SeparableFilter; 2]>,
}

/// The grids above the finest, and the two between a filter's stages.
pub(super) struct Workspace {
    upper: Vec<[Buffer; 2]>,
    scratch: [Buffer; 2],
}

/// One run of a filter, between two of the grids that [`Pyramid::sizes`] lists.
struct Step<'a> {
    filter: &'a SeparableFilter,
    factor: f64,
    derivative_taps: Option<&'a [f64]>,
    from: usize,
    to: usize,
    /// Whether `to` keeps what it had.
    adds: bool,
}

impl Pyramid {
    /// Plans the convolution with `terms`, which are in order of level, and not empty.
    pub fn new(lattice: &Lattice, order: usize, terms: &[Term], cut: f64, sources: &Blocks, targets: &Blocks) -> Self {
        let taps = spline::refinement(order);
        let down = Filters::new(lattice, &Filter { taps: taps.clone(), centre: 1, out_step: 2, in_step: 1 });
        let up = Filters::new(lattice, &Filter { taps, centre: order as i32 - 1, out_step: 1, in_step: 2 });
        let mut blocks = vec![[sources.clone(), targets.clone()]];
        for level in 0..terms[terms.len() - 1].level {
            blocks.push(blocks[level].each_ref().map(|blocks| down.image(blocks)));
        }
        let one_level = |(level, [sources, targets]): (usize, &[Blocks; 2])| {
            let one_term = |term: &Term| {
                let cells = term.width / lattice.spacing / (level as f64).exp2();
                let taps = |power: i32| {
                    let reach = ((cut + 2.5) * cells) as i32;
                    let sample = |node: i32| {
                        (f64::from(node) / cells).powi(power) * (-(f64::from(node) / cells).powi(2) / 2.0).exp()
                    };
                    spline::deconvolve(
                        order,
                        &(-reach..=reach).map(sample).collect::<Vec<_>>(),
                        tap_radius(order, cells, cut),
                        0.0,
                    )
                };
                (
                    SeparableFilter::new(&Filters::new(lattice, &Filter::convolution(taps(0))), sources, targets),
                    term.weight,
                    taps(2),
                )
            };
            let below = level.checked_sub(1).map(|below| &blocks[below]);
            Level {
                sizes: [sources.len(), targets.len()],
                terms: terms.iter().filter(|term| term.level == level).map(one_term).collect(),
                links: below.map(|below| {
                    [SeparableFilter::new(&down, &below[0], sources), SeparableFilter::new(&up, targets, &below[1])]
                }),
            }
        };
        Self { levels: blocks.par_iter().enumerate().map(one_level).collect(), block_nodes: lattice.block_nodes() }
    }

    fn scratch_blocks(&self) -> [usize; 2] {
        let filters = self
            .levels
            .iter()
            .flat_map(|level| level.terms.iter().map(|term| &term.0).chain(level.links.iter().flatten()));
        filters
            .map(SeparableFilter::scratch_blocks)
            .fold([0; 2], |most, blocks| [most[0].max(blocks[0]), most[1].max(blocks[1])])
    }

    /// The nodes of a [`Workspace`].
    pub fn workspace_nodes(&self) -> usize {
        self.sizes().skip(2).chain(self.scratch_blocks()).sum::<usize>() * self.block_nodes
    }

    pub fn workspace(&self, width: usize) -> Workspace {
        let grid = |blocks: usize| Buffer::new(blocks * self.block_nodes * width);
        Workspace {
            upper: self.levels[1..].iter().map(|level| level.sizes.map(grid)).collect(),
            scratch: self.scratch_blocks().map(grid),
        }
    }

    /// The blocks of each grid: the sources and the field of each level in turn.
    fn sizes(&self) -> impl Iterator<Item = usize> {
        self.levels.iter().flat_map(|level| level.sizes)
    }

    /// The filters in order: sources go down to the coarsest level, and fields come back up, gaining each level's Gaussians.
    fn steps(&self) -> Vec<Step<'_>> {
        let link = |filter, from, to| Step { filter, factor: 1.0, derivative_taps: None, from, to, adds: false };
        let levels = || self.levels.iter().enumerate().map(|(at, level)| (2 * at, level));
        let down = levels().filter_map(|(at, level)| level.links.as_ref().map(|[down, _]| link(down, at - 2, at)));
        let mut steps: Vec<_> = down.collect();
        let mut adds = false;
        for (at, level) in levels().rev() {
            for (filter, factor, taps) in &level.terms {
                steps.push(Step { filter, factor: *factor, derivative_taps: Some(taps), from: at, to: at + 1, adds });
                adds = true;
            }
            steps.extend(level.links.as_ref().map(|[_, up]| link(up, at + 1, at - 1)));
        }
        steps
    }

    /// Convolves `sources` into `field`, at `width` floats a node. With `derivative`, the kernel is its derivative by
    /// the logarithm of that axis's scale.
    pub fn convolve(
        &self,
        isa: InstructionSet,
        width: usize,
        derivative: Option<usize>,
        sources: &[f32],
        field: &mut [f32],
        Workspace { upper, scratch }: &mut Workspace,
    ) {
        let upper = upper.iter_mut().flatten().map(|grid| &mut grid[..]);
        let mut grids: Vec<_> = [&mut [][..], field].into_iter().chain(upper).collect();
        for step in self.steps() {
            let [from, to] = grids.get_disjoint_mut([step.from, step.to]).expect("two grids");
            let from = if step.from == 0 { sources } else { &**from };
            let options =
                FilterOptions { factor: step.factor, replaced: derivative.zip(step.derivative_taps), adds: step.adds };
            step.filter.run(isa, width, options, from, scratch, to);
        }
    }
}
