//! Finds the pairs of a rescue, in which each query has a reach of its own and meets only the keys that it weighs.

use rayon::prelude::*;

use crate::matrix::Rows;
use crate::simd::*;
use crate::tree::{Bounds, Node, Tree};

/// A tile whose diagonal is over this share of the reach is tested point by point. Rescued rows lie scattered, so their
/// tiles' boxes may span much that none of them reaches.
const WIDE: f32 = 0.25;

/// How far the points under each box of a tree reach, and in which channels they have features. Two points meet if
/// either reaches the other and they share a channel.
pub(super) struct ReachTree<'a> {
    tree: &'a Tree,
    /// The nodes of each level.
    levels: Vec<Vec<NodeReaches>>,
}

#[derive(Clone, Copy, Default)]
struct NodeReaches {
    squared_reaches: [f32; LANES],
    /// A bit for each channel that is not zero. Channels 64 apart share one.
    channels: [u64; LANES],
}

/// One box of a tree, as the other tree's nodes are tested against it.
struct Probe {
    bounds: Bounds,
    squared_reach: f32,
    channels: u64,
}

impl<'a> ReachTree<'a> {
    /// Sums up the points' `reaches` and channels. Without `reaches`, they reach nothing themselves. Without `x`,
    /// they have every channel.
    pub fn new(isa: InstructionSet, tree: &'a Tree, reaches: Option<&[f32]>, x: Option<Rows>) -> Self {
        let of_tile = |tile: usize| {
            let mut node = NodeReaches::default();
            dispatch!(isa, simd => for (lane, place) in tree.span(1, tile).enumerate() {
                node.squared_reaches[lane] = reaches.map_or(0.0, |reaches| reaches[place] * reaches[place]);
                let Some(x) = x else {
                    node.channels[lane] = u64::MAX;
                    continue;
                };
                for (at, values) in x.padded_row(tree.rows[place]).chunks_exact(LANES).enumerate() {
                    let is_set = load(simd, values).simd_gt(0.0).to_bitmask() as u32;
                    node.channels[lane] |= u64::from(is_set) << (at * LANES % 64);
                }
            });
            node
        };
        let mut levels = vec![(0..tree.boxes(1)).into_par_iter().with_min_len(512).map(of_tile).collect::<Vec<_>>()];
        while levels.len() < tree.depth() {
            let joined = |children: &[NodeReaches]| {
                let mut node = NodeReaches::default();
                for (lane, child) in children.iter().enumerate() {
                    node.squared_reaches[lane] = child.squared_reaches.into_iter().fold(0.0, f32::max);
                    node.channels[lane] = child.channels.into_iter().fold(0, |all, channels| all | channels);
                }
                node
            };
            levels.push(levels[levels.len() - 1].chunks(LANES).map(joined).collect());
        }
        Self { tree, levels }
    }

    pub fn tree(&self) -> &'a Tree {
        self.tree
    }

    fn probe(&self, level: usize, index: usize) -> Probe {
        let (node, lane) = (&self.levels[level][index / LANES], index % LANES);
        let bounds = self.tree.bounds_of(level, index);
        Probe { bounds, squared_reach: node.squared_reaches[lane], channels: node.channels[lane] }
    }

    /// Lists the places of the `sources` that any point of one of this tree's tiles meets, and some more.
    pub fn find(&self, isa: InstructionSet, tile: usize, sources: &Self, places: &mut Vec<u32>) {
        let whole = self.probe(1, tile);
        let furthest = sources.levels[sources.levels.len() - 1][0].squared_reaches;
        let reach = furthest.into_iter().fold(whole.squared_reach, f32::max).sqrt();
        let is_wide = whole.bounds.diagonal() as f32 > WIDE * reach;
        dispatch!(isa, simd => sources.tree.walk(simd, &whole.bounds, #[inline(always)] |visit| {
            let reaches_below = &sources.levels[visit.level][visit.first / LANES];
            let mut met = whole.meets(simd, visit.node, reaches_below);
            if is_wide && met != 0 {
                let mut by_points = 0;
                for place in self.tree.span(1, tile) {
                    by_points |= self.probe(0, place).meets(simd, visit.node, reaches_below);
                    if by_points == met {
                        break;
                    }
                }
                met = by_points;
            }
            if visit.level == 0 {
                places.extend(bits(met).map(|lane| (visit.first + lane) as u32));
            }
            met
        }));
    }
}

impl Probe {
    /// A bit for each box of a node that it meets.
    #[inline(always)]
    fn meets<S: Simd>(&self, simd: S, node: &Node, reaches_below: &NodeReaches) -> u32 {
        let reaches = load(simd, &reaches_below.squared_reaches).max(self.squared_reach);
        let mut shared = 0;
        for (lane, channels) in reaches_below.channels.iter().enumerate() {
            shared |= u32::from(channels & self.channels != 0) << lane;
        }
        node.gaps(simd, &self.bounds).simd_lt(reaches).to_bitmask() as u32 & shared
    }
}
