//! The pairs engine: exact sums over the sources in reach.
//!
//! A tile of sixteen targets fills the lanes, and sources are taken one number at a time. So the tree can pick single
//! sources rather than whole tiles of them, and no sum ever runs across lanes. Tiles go in twos, since most sources of one are
//! those of its neighbour too, and a number that is loaded for both keeps the multipliers busy.

mod tiles;

use std::ops::Range;

use fearless_simd::u32x16;

use super::pass::{Pass, Results, TaskRows};
use super::polynomial::Near;
use super::profile::Profile;
use crate::parallel::{accumulate, reduce_in_order};
use crate::simd::*;
use crate::tile::pieces;
use crate::tree::{Bounds, GROUP, Trees};
use tiles::{BATCH, Tiles};

/// The batches after which sums move to the results, so that float32 never adds up a long chain.
const CHAIN: usize = 64;

/// The places of the sources of two tiles: those of the first alone, of the second alone, and of both.
pub(super) type Sources = [Vec<u32>; 3];

/// The tiles that each list of [`Sources`] is for.
const SERVED: [Range<usize>; 3] = [0..1, 1..2, 0..2];

#[derive(Clone, Copy)]
pub(super) struct Pairs<'a> {
    pub isa: InstructionSet,
    pub profile: &'a Profile<'a>,
    /// The near part of a split mask. If it is given, only that part is applied.
    pub near: Option<&'a Near>,
    /// Every source this close to a target counts, and some that are further.
    pub reach: f64,
}

impl Pairs<'_> {
    pub fn run(self, trees: Trees, pass: &Pass, results: &mut Results) {
        self.run_over(trees, &|tiles, found| self.find(trees, tiles, found), pass, results);
    }

    /// Gives each one or two tiles of targets the sources that `find` lists for them, whatever the reach.
    pub fn run_over(
        self,
        Trees { targets, sources }: Trees,
        find: &(dyn Fn(Range<usize>, &mut Sources) + Sync),
        pass: &Pass,
        results: &mut Results,
    ) {
        let parameters = results.mask.as_ref().map_or(0, |mask| mask.len());
        // Each task carries its own gradient of the mask, so a large table makes for fewer of them.
        let length = GROUP * (1 + parameters / 16384);
        let one_task = |task: &mut TaskRows| {
            let (mut tiles, mut found) = (Tiles::new(self, pass, sources, task, parameters), Sources::default());
            for places in pieces(task.first..task.first + task.count, 2 * LANES) {
                found.iter_mut().for_each(Vec::clear);
                find(places.start / LANES..places.end.div_ceil(LANES), &mut found);
                let batches = found.iter().zip(&SERVED).flat_map(|(all, served)| {
                    pieces(0..all.len(), all.len().div_ceil(all.len().div_ceil(BATCH).max(1)).max(1))
                        .map(move |batch| (&all[batch], served))
                });
                let mut batches = batches.peekable();
                batches.peek().inspect(|_| tiles.load(targets, places.clone()));
                while batches.peek().is_some() {
                    batches.by_ref().take(CHAIN).for_each(|(batch, served)| tiles.add(batch, served.clone()));
                    tiles.unload(task, places.start - task.first..places.end - task.first);
                }
            }
            tiles.mask
        };
        let combine = |mut left: Vec<f64>, right: Vec<f64>| {
            accumulate(&mut left, &right);
            left
        };
        let mask = reduce_in_order(
            &mut results.split_into_tasks(&targets.rows, pieces(0..targets.len(), length)),
            &one_task,
            &combine,
        );
        accumulate(results.mask.as_deref_mut().unwrap_or_default(), &mask);
    }

    /// Lists the sources within reach of the boxes of one or two tiles.
    fn find(&self, Trees { targets, sources }: Trees, tiles: Range<usize>, found: &mut Sources) {
        let first = targets.bounds_of(1, tiles.start);
        let second = if tiles.len() > 1 { targets.bounds_of(1, tiles.start + 1) } else { Bounds::EMPTY };
        dispatch!(self.isa, simd => {
            let (lanes, reach_square) = (u32x16::from_fn(simd, |lane| lane as u32), (self.reach * self.reach) as f32);
            sources.walk(simd, &first, #[inline(always)] |visit| {
                let near = [visit.gaps.simd_lt(reach_square), visit.node.gaps(simd, &second).simd_lt(reach_square)];
                if visit.level == 0 {
                    let kinds = [near[0] & !near[1], near[1] & !near[0], near[0] & near[1]];
                    for (places, listed) in found.iter_mut().zip(kinds) {
                        let length = places.len() + listed.to_bitmask().count_ones() as usize;
                        places.extend_from_slice(&(lanes + visit.first as u32).compress(listed).to_array());
                        places.truncate(length);
                    }
                }
                (near[0] | near[1]).to_bitmask() as u32
            });
        });
    }
}
