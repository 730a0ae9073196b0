//! A device's doubtful rows, in groups that share a reach, since its lists pair whole tiles.

use std::collections::BTreeMap;

use super::super::head::Head;
use super::super::tree::Tree;
use crate::simd::LANES;

/// Rows that are computed again by pairs, out to one reach.
pub(super) struct Rescue {
    /// The rows' places in their tree.
    pub places: Vec<usize>,
    pub reach: f64,
}

impl Rescue {
    pub fn rows(&self, tree: &Tree) -> Tree {
        tree.subset(self.places.iter().copied())
    }
}

/// Groups doubtful rows by the octave of the reach that they need, from `least_reach` up. Each comes with the level of
/// the mask below which all keys together could not move the smallest sum that it may have.
pub(super) fn group_by_reach(head: &Head, least_reach: f64, levels: impl Iterator<Item = (usize, f64)>) -> Vec<Rescue> {
    let (mut by_octave, diameter) = (BTreeMap::new(), head.diameter());
    for (place, level) in levels {
        let reach = head.profile.radius_below(level).max(least_reach);
        let octave = (reach.min(diameter) / least_reach).log2() as u32;
        let rescue = by_octave.entry(octave).or_insert(Rescue { places: Vec::new(), reach });
        rescue.places.push(place);
        rescue.reach = rescue.reach.max(reach);
    }
    by_octave.into_values().collect()
}

/// About how many pairs the rescues take.
pub(super) fn count_pairs(head: &Head, rescues: &[Rescue]) -> f64 {
    let [queries, keys] = head.trees();
    let of_one = |rescue: &Rescue| {
        let rows = rescue.rows(queries);
        let stride = rows.boxes(1).div_ceil(64);
        let near = |tile: usize| keys.count_near(head.op.isa, &rows.bounds_of(1, tile), rescue.reach);
        (0..rows.boxes(1)).step_by(stride).map(near).sum::<f64>() * (stride * LANES) as f64
    };
    rescues.iter().map(of_one).sum()
}
