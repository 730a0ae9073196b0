//! Joins grids into waves, and writes out each wave's lists.

use std::ops::RangeInclusive;

use ndarray::Array3;
use rayon::prelude::*;

use super::super::blocks::Lattice;
use super::super::pyramid::Pyramid;
use super::super::tiling::{Tile, Tiled};
use super::tiles::Tiles;
use super::{Convolution, DeviceGrid, NODE_BYTES};
use crate::device::record;

/// The most tiles that one task spreads. A wide mask has a few blocks that nearly all points touch.
const MOST_TILES: usize = 32;

#[derive(Default)]
pub(in crate::relflex::local) struct Wave {
    order: usize,
    /// Those that have nodes. A block has four along each.
    axes: Vec<usize>,
    /// Of the arena.
    nodes: usize,
    /// A task for each block of the sources, or part of one: its first node, and the start and end of its links, which
    /// are a tile and the block's offset.
    spread: Transfer,
    /// Adds up the blocks that were spread in parts.
    parts: Stage,
    stages: Vec<Stage>,
    /// Each tap as it is, and for the derivative by the logarithm of each axis's scale.
    taps: Vec<[f32; 4]>,
    transforms: Vec<Transform>,
    /// A task for each tile of the targets: the tile, and the start and end of its links, which are a block's first
    /// node and its offset.
    gather: Transfer,
    /// One over the spacing, for each tile of the targets.
    gains: Vec<f32>,
}
record!(Wave: order, nodes, spread, parts, taps, gather, gains; axes, stages, transforms);

#[derive(Default)]
struct Transfer {
    rows: Vec<i32>,
    coordinates: Vec<[f32; 3]>,
    tasks: Vec<[i32; 3]>,
    links: Vec<[i32; 2]>,
}
record!(Transfer: rows, coordinates, tasks, links);

/// A filter along one axis, for which a block is `[outer, edge, inner]`.
#[derive(Default)]
struct Stage {
    edge: usize,
    inner: usize,
    /// For each block: its first node, the start and end of its links, the step between its layers' taps, and whether it
    /// keeps what it had.
    tasks: Vec<[i32; 5]>,
    /// The first node of a layer of input, and the tap that takes it to the block's first layer.
    links: Vec<[i32; 2]>,
}
record!(Stage: edge, inner, tasks, links);

/// A convolution by FFT.
struct Transform {
    /// Wrapped around the corner of a tile.
    taps: Array3<f32>,
    tiles: Vec<Window>,
}
record!(Transform: taps; tiles);

/// Nodes of the arena, each with its place in a tile.
struct Window {
    sources: Vec<[i32; 2]>,
    targets: Vec<[i32; 2]>,
}
record!(Window: sources, targets);

/// Grids share a wave if they have one shape of block and no target in common, while all of their `chunks` fit.
pub(in crate::relflex::local) fn waves(grids: Vec<DeviceGrid>, chunks: usize, memory: usize) -> Vec<Wave> {
    let mut waves: Vec<(usize, Vec<DeviceGrid>)> = Vec::new();
    let apart = |a: &RangeInclusive<usize>, b: &RangeInclusive<usize>| a.end() < b.start() || b.end() < a.start();
    for grid in grids {
        let bytes = grid.nodes() * NODE_BYTES * chunks;
        let goes_with =
            |other: &DeviceGrid| other.lattice.orders == grid.lattice.orders && apart(&other.rows, &grid.rows);
        match waves.iter_mut().find(|(used, others)| used + bytes <= memory && others.iter().all(goes_with)) {
            Some((used, others)) => {
                *used += bytes;
                others.push(grid);
            }
            None => waves.push((bytes, vec![grid])),
        }
    }
    waves.into_par_iter().map(|(_, grids)| Wave::new(grids)).collect()
}

impl Transfer {
    /// Returns the first of the new tiles.
    fn add_points(&mut self, tiles: &Tiles, first_row: usize) -> usize {
        let first = self.rows.len() / crate::relflex::local::tree::TILE;
        self.rows.extend(tiles.rows.iter().map(|&row| if row < 0 { row } else { row + first_row as i32 }));
        self.coordinates.extend(&tiles.coordinates);
        first
    }

    fn add_task(&mut self, own: usize, links: impl Iterator<Item = [usize; 2]>) {
        let start = self.links.len();
        self.links.extend(links.map(|link| link.map(|number| number as i32)));
        self.tasks.push([own, start, self.links.len()].map(|number| number as i32));
    }
}

impl Wave {
    fn new(grids: Vec<DeviceGrid>) -> Self {
        let lattice = grids[0].lattice;
        let (axes, size): (Vec<_>, _) = (lattice.active_axes().collect(), lattice.block_nodes());
        let parts = Stage { edge: 1, inner: 1, ..Stage::default() };
        let mut wave = Self { order: lattice.orders[axes[0]], axes, parts, taps: vec![[1.0; 4]], ..Self::default() };
        for grid in grids {
            let firsts: Vec<_> = grid.sizes().into_iter().map(|blocks| wave.allot(blocks * size)).collect();
            wave.add_spread(&grid, firsts[0]);
            wave.add_gather(&grid, firsts[1]);
            match grid.convolution {
                Convolution::Pyramid(pyramid) => wave.add_pyramid(&pyramid, &lattice, &firsts),
                Convolution::Fourier(tiled, taps) => {
                    let tiles = tiled.tiles.iter().map(|tile| window(&tiled, tile, &firsts)).collect();
                    wave.transforms.push(Transform { taps, tiles });
                }
            }
        }
        wave
    }

    fn allot(&mut self, nodes: usize) -> usize {
        self.nodes += nodes;
        self.nodes - nodes
    }

    fn add_spread(&mut self, grid: &DeviceGrid, first_node: usize) {
        let (first_tile, size) = (self.spread.add_points(&grid.sources, grid.firsts[1]), grid.lattice.block_nodes());
        let mut by_block = vec![Vec::new(); grid.sources.blocks.len()];
        for (tiles, links) in &grid.sources.spans {
            for &[block, offset] in links {
                by_block[block].extend(tiles.clone().map(|tile| [first_tile + tile, offset]));
            }
        }
        for (node, links) in (first_node..).step_by(size).zip(by_block) {
            let (mut parts, start) = (links.chunks(MOST_TILES), self.parts.links.len());
            self.spread.add_task(node, parts.next().expect("a touched block").iter().copied());
            for part in parts {
                let own = self.allot(size);
                self.spread.add_task(own, part.iter().copied());
                self.parts.links.push([own as i32, 0]);
            }
            if links.len() > MOST_TILES {
                self.parts.tasks.push([node, start, self.parts.links.len(), 0, 1].map(|number| number as i32));
            }
        }
    }

    fn add_gather(&mut self, grid: &DeviceGrid, first_node: usize) {
        let (first_tile, size) = (self.gather.add_points(grid.targets(), grid.firsts[0]), grid.lattice.block_nodes());
        for (tiles, links) in &grid.targets().spans {
            for tile in tiles.clone() {
                let links = links.iter().map(|&[block, offset]| [first_node + block * size, offset]);
                self.gather.add_task(first_tile + tile, links);
                self.gains.push(grid.lattice.spacing.recip() as f32);
            }
        }
    }

    /// `firsts` has the first node of each of its grids.
    fn add_pyramid(&mut self, pyramid: &Pyramid, lattice: &Lattice, firsts: &[usize]) {
        let ([.., first, second], edges) = (firsts, lattice.edges()) else { unreachable!("it has scratch grids") };
        for (at, step) in pyramid.steps().iter().enumerate() {
            let stops = [firsts[step.from], *first, *second, firsts[step.to]];
            for (place, own) in step.route.stages.iter().enumerate() {
                if self.stages.len() == 3 * at + place {
                    let (edge, inner) = (edges[own.axis], edges[own.axis + 1..].iter().product());
                    self.stages.push(Stage { edge, inner, ..Stage::default() });
                }
                let (stage, adds) = (&mut self.stages[3 * at + place], usize::from(step.adds && place == 2));
                for (node, ends) in (stops[place + 1]..).step_by(lattice.block_nodes()).zip(own.starts.windows(2)) {
                    let [start, end] = [ends[0], ends[1]].map(|link| stage.links.len() + link as usize);
                    stage
                        .tasks
                        .push([node, start, end, own.filter.out_step as usize, adds].map(|number| number as i32));
                }
                let (from, first_tap) = (stops[place] as u32, self.taps.len() as u32);
                let link = |(node, tap)| [from + node, first_tap + tap].map(|number: u32| number as i32);
                stage.links.extend(own.nodes.iter().zip(&own.taps).map(link));
                // No derivative is taken along an axis without nodes.
                let derivatives = [None, Some(0), Some(1), Some(2)].map(|axis| axis.filter(|&axis| edges[axis] > 1));
                let taps = derivatives.map(|derivative| own.taps(step.variant(derivative)));
                self.taps.extend((0..taps[0].len()).map(|tap| taps.each_ref().map(|taps| taps[tap])));
            }
        }
    }
}

fn window(tiled: &Tiled, tile: &Tile, firsts: &[usize]) -> Window {
    let ([_, ys, zs], size) = (tiled.tiling.lengths, tiled.edges.iter().product::<usize>());
    let list = |blocks: &[(usize, [i32; 3])], first_node: usize, margins: [usize; 3]| {
        let mut nodes = Vec::new();
        for &(place, corner) in blocks {
            tiled.for_each_node(tile, corner, margins, |node, [x, y, z]| {
                nodes.push([first_node + place * size + node, (x * ys + y) * zs + z].map(|number| number as i32));
            });
        }
        nodes
    };
    Window {
        sources: list(&tile.sources, firsts[0], tiled.tiling.radii),
        targets: list(&tile.targets, firsts[1], [0; 3]),
    }
}
