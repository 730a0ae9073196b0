//! Masks on single pairs of a query and a key: causal order, and a table of the caller's.

use std::ops::Range;

use ndarray::{Ix2, s};

use super::scene::KeyTile;
use crate::simd::{InstructionSet, dispatch};
use crate::tensor::View;
use crate::tile::TILE;

/// Which keys of its cloud each query of one head attends to.
#[derive(Clone, Copy)]
pub(super) struct PairMask<'a> {
    /// Whether query i attends only to the keys up to i.
    pub is_causal: bool,
    /// `[queries, keys]`, where true attends.
    pub table: Option<View<'a, bool, Ix2>>,
}

/// The pairs that attend, among a tile of queries and a tile of keys that have any.
#[allow(clippy::large_enum_variant, reason = "it lives for one pair of tiles")]
pub(super) enum Pairs {
    All,
    /// For each query, a bit for each key.
    Some([u64; TILE]),
}

impl PairMask<'_> {
    pub fn attends(&self, query: usize, key: usize) -> bool {
        (!self.is_causal || key <= query) && self.table.is_none_or(|table| table[(query, key)])
    }

    /// Whether a tile of keys lies wholly after some queries that may not look ahead.
    pub fn is_ahead(&self, queries: &Range<usize>, tile: &KeyTile) -> bool {
        self.is_causal && tile.keys[0] as usize >= queries.end
    }

    /// `None` if no pair attends.
    pub fn pairs(&self, queries: Range<usize>, tile: &KeyTile) -> Option<Pairs> {
        let keys = &tile.keys[..];
        let (first, last) = (keys[0] as usize, keys[keys.len() - 1] as usize);
        if self.is_ahead(&queries, tile) {
            return None;
        }
        if self.table.is_none() && (!self.is_causal || last <= queries.start) {
            return Some(Pairs::All);
        }
        let lowest = |count: usize| u64::MAX.checked_shr((TILE - count) as u32).unwrap_or(0);
        let mut rows = [0; TILE];
        for (row, query) in rows.iter_mut().zip(queries.clone()) {
            *row = lowest(if self.is_causal { keys.partition_point(|&key| key as usize <= query) } else { keys.len() });
            let Some(table) = &self.table else { continue };
            let entries = table.slice(s![query, first..=last]);
            *row &= match entries.as_slice().filter(|run| run.len() == keys.len()) {
                Some(run) => bits_of(run.iter().copied()),
                None => bits_of(keys.iter().map(|&key| entries[key as usize - first])),
            };
        }
        let rows_are = |bits: u64| rows[..queries.len()].iter().all(|&row| row == bits);
        if rows_are(0) { None } else { Some(if rows_are(lowest(keys.len())) { Pairs::All } else { Pairs::Some(rows) }) }
    }
}

fn bits_of(flags: impl Iterator<Item = bool>) -> u64 {
    flags.enumerate().fold(0, |bits, (at, flag)| bits | u64::from(flag) << at)
}

impl Pairs {
    /// Sets the logits of all other pairs to −∞. `logits` has a row for each key if `BY_KEY`, and else for each query.
    pub fn hide<const BY_KEY: bool>(&self, isa: InstructionSet, logits: &mut [[f32; TILE]]) {
        let Self::Some(bits) = self else { return };
        dispatch!(isa, _simd => for (row, logits) in logits.iter_mut().enumerate().take(TILE) {
            for (lane, logit) in logits.iter_mut().enumerate() {
                let bit = if BY_KEY { bits[lane] >> row } else { bits[row] >> lane };
                *logit = if bit & 1 == 0 { f32::NEG_INFINITY } else { *logit };
            }
        });
    }
}
