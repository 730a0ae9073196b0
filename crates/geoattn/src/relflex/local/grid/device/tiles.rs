//! Points sorted by the blocks that they touch. A tile of them and one such block make a matrix product.

use std::ops::Range;

use rayon::prelude::*;

use super::super::blocks::{Blocks, EDGE, Key, Lattice, block_of};
use crate::relflex::local::tree::{TILE, Tree};

pub(super) struct Tiles {
    /// Each point's row, or −1 for padding.
    pub rows: Vec<i32>,
    /// In cells, from the corner of the first block that it touches.
    pub coordinates: Vec<[f32; 3]>,
    pub blocks: Blocks,
    /// For each run of tiles that touch the same blocks: each one's place in `blocks`, and its offset from the first,
    /// in two bits for each active axis.
    pub spans: Vec<(Range<usize>, Vec<[usize; 2]>)>,
}

impl Tiles {
    pub fn new(lattice: &Lattice, tree: &Tree, places: &[u32]) -> Self {
        let coordinates = |place: u32| [0, 1, 2].map(|axis| lattice.coordinate(&tree.points[place as usize], axis));
        let cell = |place: u32| coordinates(place).map(|x| x as i32);
        let tagged = |&place: &u32| lattice.span(cell(place)).0 | u128::from(place);
        let mut sorted: Vec<u128> = places.par_iter().with_min_len(8192).map(tagged).collect();
        sorted.par_sort_unstable();

        let (mut rows, mut within, mut runs) = (Vec::new(), Vec::new(), Vec::new());
        for span in sorted.chunk_by(|a, b| a >> 32 == b >> 32) {
            let first = rows.len() / TILE;
            for place in span.iter().map(|&tagged| tagged as u32) {
                rows.push(tree.rows[place as usize] as i32);
                // Rounding must not carry a point into the next cell.
                let relative = coordinates(place).map(|x| x % f64::from(EDGE));
                within.push(relative.map(|x| (x as f32).min((x.floor() as f32 + 1.0).next_down())));
            }
            rows.resize(rows.len().next_multiple_of(TILE), -1);
            within.resize(rows.len(), [0.0; 3]);
            runs.push((first..rows.len() / TILE, cell(span[0] as u32)));
        }
        let blocks: Blocks = runs.iter().flat_map(|&(_, cell)| lattice.touched_blocks(cell).map(Key::new)).collect();
        let link = |cell: [i32; 3], block: [i32; 3]| {
            let digits = lattice.active_axes().map(|axis| (block[axis] - block_of(cell[axis])) as usize);
            let offset = digits.enumerate().map(|(at, digit)| digit << (2 * at)).sum();
            [blocks.find(Key::new(block)).expect("a touched block"), offset]
        };
        let links = |cell| lattice.touched_blocks(cell).map(|block| link(cell, block)).collect();
        let spans = runs.into_iter().map(|(tiles, cell)| (tiles, links(cell))).collect();
        Self { rows, coordinates: within, blocks, spans }
    }
}
