//! Grids as lists for a device.
//!
//! A wave is a number of grids that share one arena of nodes and every launch. No two tasks of a launch write one node
//! or one row, so none needs an atomic operation.

mod tiles;
mod wave;

use std::ops::RangeInclusive;

use ndarray::Array3;

use super::blocks::Lattice;
use super::design::Kernel;
use super::pyramid::Pyramid;
use super::tiling::Tiled;
use super::{Design, Laid, Room, frame, sampled};
use crate::relflex::local::head::Head;
use crate::relflex::local::tree::Tree;
use tiles::Tiles;
pub(in crate::relflex::local) use wave::{Wave, waves};

/// The channels that a device takes through a grid together, and so the least that a node takes.
pub(in crate::relflex::local) const CHUNK: usize = 64;
const NODE_BYTES: usize = CHUNK * size_of::<f32>();

/// A design, laid over two sets of points.
pub(in crate::relflex::local) struct DeviceGrid {
    lattice: Lattice,
    sources: Tiles,
    /// `None` where they are the sources.
    targets: Option<Tiles>,
    convolution: Convolution,
    /// The first row of its head among all targets, and among all sources.
    firsts: [usize; 2],
    /// All of its targets are among these rows.
    rows: RangeInclusive<usize>,
}

enum Convolution {
    Pyramid(Pyramid),
    Fourier(Tiled, Array3<f32>),
}

impl DeviceGrid {
    pub fn lay(
        (head, design): (&Head, &Design),
        (trees, firsts): ([&Tree; 2], [usize; 2]),
        mirrored: bool,
        room: Room,
    ) -> Laid<Self> {
        frame(head.op.isa, (head.profile, design), trees).and_then(|(lattice, [near_targets, near_sources])| {
            let (sources, targets) = rayon::join(
                || Tiles::new(&lattice, trees[1], &near_sources),
                || (!std::ptr::eq(trees[0], trees[1])).then(|| Tiles::new(&lattice, trees[0], &near_targets)),
            );
            let blocks = [&sources.blocks, &targets.as_ref().unwrap_or(&sources).blocks];
            if (blocks[0].len() + blocks[1].len()) * lattice.block_nodes() * NODE_BYTES > room.bytes {
                return Laid::TooLarge;
            }
            let convolution = match &design.kernel {
                Kernel::Gaussians { terms, cut, .. } => {
                    Convolution::Pyramid(Pyramid::new(&lattice, design.order, (terms, *cut), blocks[0], blocks[1]))
                }
                Kernel::Sampled { radius, .. } => {
                    let Some(tiled) = Tiled::new(&lattice, *radius, blocks, room.bytes / 2) else {
                        return Laid::TooLarge;
                    };
                    let taps = tiled.taps(&lattice, sampled(head.profile, design, mirrored), *radius);
                    Convolution::Fourier(tiled, taps)
                }
            };
            let row = |place: u32| firsts[0] + trees[0].rows[place as usize] as usize;
            let rows = row(near_targets[0])..=row(near_targets[near_targets.len() - 1]);
            let grid = Self { lattice, sources, targets, convolution, firsts, rows };
            if grid.nodes() * NODE_BYTES > room.bytes { Laid::TooLarge } else { Laid::Grid(grid) }
        })
    }

    fn targets(&self) -> &Tiles {
        self.targets.as_ref().unwrap_or(&self.sources)
    }

    /// The blocks of its sources and its field, then of any coarser ones, and of the two between a route's stages.
    fn sizes(&self) -> Vec<usize> {
        match &self.convolution {
            Convolution::Pyramid(pyramid) => pyramid.sizes().chain(pyramid.scratch_blocks()).collect(),
            Convolution::Fourier(..) => vec![self.sources.blocks.len(), self.targets().blocks.len()],
        }
    }

    fn nodes(&self) -> usize {
        self.sizes().iter().sum::<usize>() * self.lattice.block_nodes()
    }
}
