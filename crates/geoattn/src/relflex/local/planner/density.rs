//! Quick estimates of how many points there are around a group of queries, at any radius.

use crate::simd::{InstructionSet, LANES};
use crate::tree::{Bounds, Tree};

/// How much further than a reach the sources of a tile lie from its middle, in diagonals of the tile.
const TILE_MARGIN: f64 = 0.4;

pub(super) struct Density<'a> {
    isa: InstructionSet,
    tree: &'a Tree,
    /// A query in the middle of the group.
    point: Bounds,
    /// The diagonal of that query's tile.
    diagonal: f64,
    /// The logarithms of the counts so far, by their radius as a power of four.
    known: Vec<(i32, f64)>,
}

impl<'a> Density<'a> {
    /// Counts the points of `tree` around one group of `queries`.
    pub fn new(isa: InstructionSet, tree: &'a Tree, queries: &Tree, group: usize) -> Self {
        let span = queries.span(2, group);
        let middle = span.start + span.len() / 3;
        let (point, diagonal) = (queries.bounds_of(0, middle), queries.bounds_of(1, middle / LANES).diagonal());
        Self { isa, tree, point, diagonal, known: Vec::new() }
    }

    /// The points within `radius` of a query.
    pub fn within(&mut self, radius: f64) -> f64 {
        let power = radius.log2() / 2.0;
        let (step, share) = (power.floor() as i32, power - power.floor());
        let [nearer, further] = [step, step + 1].map(|step| {
            self.known.iter().find(|known| known.0 == step).map(|known| known.1).unwrap_or_else(|| {
                let count = self.tree.count_near(self.isa, &self.point, f64::from(2 * step).exp2()).max(0.1).log2();
                self.known.push((step, count));
                count
            })
        });
        (nearer + share * (further - nearer)).exp2()
    }

    /// The points that pairs visit for a query, where they stop at `reach` from its tile.
    pub fn around_tile(&mut self, reach: f64) -> f64 {
        self.within(reach + TILE_MARGIN * self.diagonal)
    }
}
