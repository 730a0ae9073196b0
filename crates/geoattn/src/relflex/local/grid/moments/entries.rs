//! The level at which each point enters an octree.

use std::ops::Range;

use rayon::prelude::*;

use super::ladder::Ladder;
use crate::relflex::local::grid::Queries;
use crate::simd::InstructionSet;
use crate::tree::Tree;

/// A run of a tree's points that enter at one level.
pub(super) struct Entry {
    pub places: Range<usize>,
    pub level: usize,
}

/// The queries, at the levels that the planner chose.
pub(super) fn query_entries(queries: Queries) -> Vec<Entry> {
    let runs = queries.tree.rows.chunk_by(|&a, &b| queries.level(a) == queries.level(b));
    let entry = |end: &mut usize, rows: &[u32]| {
        Some(Entry { places: std::mem::replace(end, *end + rows.len())..*end, level: queries.level(rows[0]) })
    };
    runs.scan(0, entry).collect()
}

/// The tiles of keys that a query needs, each at the finest level at which one does.
pub(super) fn key_entries(isa: InstructionSet, ladder: &Ladder, queries: Queries, keys: &Tree) -> Vec<Entry> {
    let finest_of = |tile: usize| queries.tree.span(1, tile).map(|place| queries.level(queries.tree.rows[place])).min();
    let finest: Vec<_> = (0..queries.tree.boxes(1)).filter_map(finest_of).collect();
    let entry = |tile: usize| {
        let needs = |&level: &usize| {
            let reach = ladder.levels[level].reach();
            queries.tree.reaches(isa, &keys.bounds_of(1, tile), reach, |tile| finest[tile] <= level)
        };
        (0..ladder.levels.len()).find(needs).map(|level| Entry { places: keys.span(1, tile), level })
    };
    (0..keys.boxes(1)).into_par_iter().with_min_len(256).filter_map(entry).collect()
}
