//! The blocks of nodes over which one Gaussian passes from the sources of a level to its targets.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ladder::Term;
use super::octree::Cells;
use super::windows::{Windows, union};

/// The blocks of nodes that both the sources and the targets of a level meet. Their values are stored as
/// `[vector, block, x, y, z, lane]`.
pub(super) struct Nodes {
    pub degree: usize,
    /// The number of axes that have nodes.
    pub axes: usize,
    pub windows: Windows,
    /// The blocks in order, and the place of each.
    blocks: Vec<[i32; 3]>,
    places: FxHashMap<[i32; 3], usize>,
}

/// A run of the blocks, in one slice of the channels, while sources are added to it.
pub(super) struct Filling<'a> {
    /// The place of its first block.
    pub first: usize,
    /// The blocks' values in each vector.
    pub values: Vec<&'a mut [f32]>,
    /// Whether each block has been written. The others hold whatever the memory did.
    pub is_started: &'a mut [bool],
}

impl<'a> Filling<'a> {
    /// Takes off the blocks before the place `end`.
    pub fn split_off(&mut self, end: usize) -> Self {
        let (count, block_floats) = (end - self.first, self.values[0].len() / self.is_started.len().max(1));
        let take = |values: &mut &'a mut [f32]| values.split_off_mut(..count * block_floats).expect("stored blocks");
        Self {
            first: std::mem::replace(&mut self.first, end),
            values: self.values.iter_mut().map(take).collect(),
            is_started: self.is_started.split_off_mut(..count).expect("stored blocks"),
        }
    }
}

/// The blocks that the windows of a level's cells meet.
fn blocks_met(level: &Cells, windows: &Windows) -> FxHashSet<[i32; 3]> {
    let mut blocks = FxHashSet::default();
    for patch in &level.patches {
        let ([first, second, last], cells, mut at) = (patch.axes, &level.cells[patch.cells.clone()], [0; 3]);
        for layer in &patch.layers {
            let mut stops = Vec::new();
            for row in &layer.rows {
                let along = union(cells[row.cells.clone()].iter().map(|cell| windows.of(first, cell.at[first])));
                stops.extend(along.flat_map(|a| windows.of(second, row.at).blocks.clone().map(move |b| (a, b))));
            }
            stops.sort_unstable();
            stops.dedup();
            for (&(a, b), c) in
                stops.iter().flat_map(|stop| windows.of(last, layer.at).blocks.clone().map(move |c| (stop, c)))
            {
                (at[first], at[second], at[last]) = (a, b, c);
                blocks.insert(at);
            }
        }
    }
    blocks
}

impl Nodes {
    /// The nodes between `sources` and `targets`, in cells of a `side`.
    pub fn new(term: &Term, side: f64, axes: usize, sources: &Cells, targets: &Cells) -> Self {
        let spans = sources.patches.iter().chain(&targets.patches).flat_map(|patch| &patch.spans[..axes]);
        let windows = Windows::new(term, side, axes, spans.flat_map(|&[low, high]| low..=high));
        let mut blocks = Vec::from_iter(blocks_met(sources, &windows));
        if !std::ptr::eq(sources, targets) {
            let wanted = blocks_met(targets, &windows);
            blocks.retain(|block| wanted.contains(block));
        }
        blocks.sort_unstable();
        let places = blocks.iter().copied().zip(0..).collect();
        Self { degree: term.degree, axes, windows, blocks, places }
    }

    /// The nodes of one block.
    fn block_nodes(&self) -> usize {
        (0..3).map(|axis| self.windows.edge(axis)).product()
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.blocks.len() * self.block_nodes()
    }

    /// The places of the blocks that cells from one x to another may meet.
    pub fn between(&self, [low, high]: [i32; 2]) -> Range<usize> {
        let place = |block: i32| self.blocks.partition_point(|at| at[0] < block);
        place(self.windows.of(0, low).blocks.start)..place(self.windows.of(0, high).blocks.end)
    }

    /// The place of a block, if it is stored.
    pub fn place(&self, block: [i32; 3]) -> Option<usize> {
        self.places.get(&block).copied()
    }
}
