//! The cells of one cube, which go to the nodes and back together while they are in a core's cache.

use std::ops::Range;

/// The cells of a patch that differ only along its first axis.
pub(super) struct Row {
    /// Their coordinate along the second axis.
    pub at: i32,
    /// Their places in the patch.
    pub cells: Range<usize>,
}

/// The rows of a patch that share their coordinate along its last axis.
pub(super) struct Layer {
    pub at: i32,
    pub rows: Vec<Row>,
}

pub(super) struct Patch {
    /// Its cells, as places in their level.
    pub cells: Range<usize>,
    /// The order of its steps to the nodes. Each step widens the cells by a window and leaves fewer terms, so the axis
    /// along which they are thinnest comes last.
    pub axes: [usize; 3],
    pub layers: Vec<Layer>,
    /// The coordinates that its cells span along each axis.
    pub spans: [[i32; 2]; 3],
}

impl Patch {
    /// Sorts a level's cells into patches of so many along a side, in the order of their coordinates, and each patch's
    /// by layer and row. Only the first `active` axes have more than one cell.
    pub fn sort(cells: &mut Vec<[i32; 3]>, side: i32, active: usize) -> Vec<Self> {
        cells.sort_by_cached_key(|at| (at.map(|x| x / side), *at));
        cells.dedup();
        let mut end = 0;
        let patch = |cells: &mut [[i32; 3]]| {
            let mut axes = [0, 1, 2];
            let occupied = |axis: usize| cells.iter().fold(0u64, |all, at| all | 1 << (at[axis] % side)).count_ones();
            axes[..active].sort_by_cached_key(|&axis| std::cmp::Reverse(occupied(axis)));
            let [first, second, last] = axes;
            cells.sort_unstable_by_key(|at| [at[last], at[second], at[first]]);
            let mut done = 0;
            let mut row = |cells: &[[i32; 3]]| {
                done += cells.len();
                Row { at: cells[0][second], cells: done - cells.len()..done }
            };
            let layer = |cells: &[[i32; 3]]| Layer {
                at: cells[0][last],
                rows: cells.chunk_by(|a, b| a[second] == b[second]).map(&mut row).collect(),
            };
            let layers = cells.chunk_by(|a, b| a[last] == b[last]).map(layer).collect();
            let span = |axis: usize| {
                cells.iter().fold([i32::MAX, 0], |[low, high], at| [low.min(at[axis]), high.max(at[axis])])
            };
            end += cells.len();
            Self { cells: end - cells.len()..end, axes, layers, spans: [0, 1, 2].map(span) }
        };
        cells.chunk_by_mut(|a, b| a.map(|x| x / side) == b.map(|x| x / side)).map(patch).collect()
    }
}
