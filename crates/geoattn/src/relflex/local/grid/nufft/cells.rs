//! Points sorted by grid cell. The points of one cell touch the same nodes, so they make a small matrix product.

use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;

use super::blocks::{Blocks, EDGE, Key, Lattice, block_of};
use super::spline::{HIGHEST_ORDER, vector_weights};
use crate::simd::*;
use crate::tree::Tree;

/// The points whose weights are formed together.
pub(super) const RUN: usize = 4 * LANES;

pub(super) struct Cells {
    pub lattice: Lattice,
    /// Each point's row in the matrices of a pass.
    pub rows: Vec<u32>,
    /// How far into its cell each point is, along each axis.
    fractions: [Vec<f32>; 3],
    pub cells: Vec<[i32; 3]>,
    /// Each cell's first point, and the end of the last.
    pub starts: Vec<u32>,
    /// The blocks that the points touch.
    pub blocks: Blocks,
    /// For each cell, the nodes that it touches, as places in `blocks`.
    nodes: Vec<u32>,
}

impl Cells {
    /// Sorts the listed points of `tree`, whose cells must fit 32 bits. [`Self::list_nodes`] comes next.
    pub fn new(lattice: Lattice, tree: &Tree, places: &[u32]) -> Self {
        let coordinate = |place: u32, axis: usize| lattice.coordinate(&tree.points[place as usize], axis);
        // The origin is below every point, so truncation rounds down.
        let tagged =
            |&place: &u32| Key::new([0, 1, 2].map(|axis| coordinate(place, axis) as i32)).0 | u128::from(place);
        let mut sorted: Vec<u128> = places.par_iter().with_min_len(8192).map(tagged).collect();
        sorted.par_sort_unstable();

        let (mut cells, mut starts) = (Vec::new(), Vec::new());
        let mut rows = Vec::with_capacity(sorted.len());
        let mut fractions = [(); 3].map(|()| Vec::with_capacity(sorted.len() + LANES));
        for cell in sorted.chunk_by(|a, b| a >> 32 == b >> 32) {
            let at = Key(cell[0]).at();
            cells.push(at);
            starts.push(rows.len() as u32);
            for place in cell.iter().map(|&tagged| tagged as u32) {
                rows.push(tree.rows[place as usize]);
                for (axis, fractions) in fractions.iter_mut().enumerate() {
                    fractions.push((coordinate(place, axis) - f64::from(at[axis])) as f32);
                }
            }
        }
        starts.push(rows.len() as u32);
        fractions.iter_mut().for_each(|fractions| fractions.extend([0.0; LANES]));

        // There are far fewer spans than cells.
        let mut spans: Vec<_> = cells.iter().map(|&cell| (lattice.span(cell), cell)).collect();
        spans.dedup_by_key(|(span, _)| *span);
        spans.sort_unstable_by_key(|(span, _)| *span);
        spans.dedup_by_key(|(span, _)| *span);
        let blocks = spans.iter().flat_map(|&(_, cell)| lattice.touched_blocks(cell).map(Key::new)).collect();
        Self { lattice, rows, fractions, cells, starts, blocks, nodes: Vec::new() }
    }

    /// The bytes that [`Self::list_nodes`] will take.
    pub fn list_bytes(&self) -> usize {
        self.cells.len() * self.lattice.footprint() * size_of::<u32>()
    }

    pub fn list_nodes(&mut self) {
        let (lattice, [_, edge_y, edge_z]) = (&self.lattice, self.lattice.edges());
        self.nodes = zeroed(self.cells.len() * lattice.footprint());
        let lists = self.nodes.par_chunks_mut(lattice.footprint()).zip(&self.cells).with_min_len(256);
        lists.for_each(|(list, &cell)| {
            let (home, mut firsts) = (cell.map(block_of), [[[0; 4]; 4]; 4]);
            for block in lattice.touched_blocks(cell) {
                let [x, y, z] = [0, 1, 2].map(|axis| (block[axis] - home[axis]) as usize);
                firsts[x][y][z] = self.blocks.find(Key::new(block)).expect("a touched block") * lattice.block_nodes();
            }
            let edge = EDGE as usize;
            let [xs, ys, zs] =
                [0, 1, 2].map(|axis| cell[axis] as usize % edge..cell[axis] as usize % edge + lattice.orders[axis]);
            let mut lines = list.chunks_exact_mut(zs.len());
            for x in xs {
                for (y, line) in ys.clone().zip(&mut lines) {
                    let (firsts, within) = (&firsts[x / edge][y / edge], (x % edge * edge_y + y % edge) * edge_z);
                    for (z, node) in zs.clone().zip(line) {
                        *node = (firsts[z / edge] + within + z % edge) as u32;
                    }
                }
            }
        });
    }

    /// The nodes that a cell touches, as `[x, y, z]`.
    pub fn nodes(&self, cell: usize) -> &[u32] {
        &self.nodes[cell * self.lattice.footprint()..][..self.lattice.footprint()]
    }

    /// The points of the cells whose first coordinate is in a range.
    pub fn layers(&self, layers: RangeInclusive<i32>) -> Range<usize> {
        let start = |layer: i32| self.starts[self.cells.partition_point(|cell| cell[0] < layer)] as usize;
        start(*layers.start())..start(layers.end() + 1)
    }

    /// Cuts a run of points at the cells' borders: each cell, with its part of the run, counted from the run's start.
    pub fn segments(&self, points: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let first = self.starts.partition_point(|&start| start as usize <= points.start) - 1;
        let clip = move |at: u32| (at as usize).clamp(points.start, points.end) - points.start;
        let cells =
            (first..self.cells.len()).map(move |cell| (cell, clip(self.starts[cell])..clip(self.starts[cell + 1])));
        cells.take_while(|(_, part)| !part.is_empty())
    }

    /// Fills `[node, RUN]` with the weights of a run of points, for the nodes whose x is in `layers`, counted from the
    /// cell's first. With `derivative`, they are differentiated along that axis, in cells.
    pub fn weights(
        &self,
        isa: InstructionSet,
        points: Range<usize>,
        layers: Range<usize>,
        derivative: Option<usize>,
        to: &mut [f32],
    ) {
        let orders = self.lattice.orders;
        dispatch!(isa, simd => {
            let mut along = [[splat(simd, 0.0); HIGHEST_ORDER]; 3];
            for first in points.clone().step_by(LANES) {
                for (axis, along) in along.iter_mut().enumerate() {
                    let fractions = load(simd, &self.fractions[axis][first..]);
                    vector_weights(orders[axis], fractions, derivative == Some(axis), along);
                }
                let mut rows = to[first - points.start..].chunks_mut(RUN);
                for &x in &along[0][layers.clone()] {
                    for &y in &along[1][..orders[1]] {
                        for (&z, row) in along[2][..orders[2]].iter().zip(&mut rows) {
                            store(x * y * z, row);
                        }
                    }
                }
            }
        });
    }
}
