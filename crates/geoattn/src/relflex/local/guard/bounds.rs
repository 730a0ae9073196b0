//! Finds the rows whose sum is too small for the error that an engine may have put into it.
//!
//! An engine's error in one entry of the mask is at most e(distance), so a row is off by at most Σⱼ e(rᵢⱼ) xᵢ·xⱼ times
//! its values' range. That sum is bounded through the tree: for a group of rows first, then for the tiles and the
//! few close rows that are still flagged. It depends on the features, so it cannot be planned ahead.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::envelope::Envelope;
use super::masses::{Masses, OpeningCriterion};
use crate::matrix::Rows;
use crate::relflex::local::head::Head;
use crate::relflex::local::planner::Schedule;
use crate::simd::*;
use crate::tree::{Bounds, GROUP, Tree};

/// The share at which the keys in reach of a row's tile count as lost.
///
/// Pairs give a row every key in reach of its tile, but the keys' backward pass gives it only those in reach of the row
/// itself. So what lies in reach of a tile counts too, at this share. That is small because most of it is kept, and
/// gradients may be off by more than outputs; a larger one sends many rows on to the last round.
const INSIDE_A_TILE: f32 = 0.125;

/// The rounds of the search. Later ones see fewer rows, and look closer.
const ROUNDS: [(Batch, OpeningCriterion); 3] = [
    (Batch::Group, OpeningCriterion { negligible: 1.0 / 16.0, slack: 3.0, inside_share: None }),
    (Batch::Tile, OpeningCriterion { negligible: 1.0 / 24.0, slack: 3.0, inside_share: Some(INSIDE_A_TILE) }),
    (Batch::Close, OpeningCriterion { negligible: 1.0 / 128.0, slack: 2.0, inside_share: None }),
];

/// The criterion in the search for a reach. It can be rough, since a reach grows with the logarithm of its bound.
const FOR_REACH: OpeningCriterion = OpeningCriterion { negligible: 0.25, slack: 3.0, inside_share: None };

/// Rows are close if their box's diagonal is under this share of the schedule's reach.
const CLOSE: f64 = 0.1;

/// Rows are compact if their box's diagonal is under this share of the schedule's reach.
const COMPACT: f64 = 0.25;

/// The most that a reach counts for in [`CLOSE`] and [`COMPACT`]. A heavy-tailed mask changes far faster than its reach
/// suggests.
const LONGEST_REACH: f64 = 16.0;

/// The power θ of the mask in the search for a reach. A smaller one weighs far keys more, and a larger one near keys.
const TILT: f64 = 0.25;

/// Much of a grid's error averages out, so its rows' allowance is halved only once, unless more than one row in this many
/// fails.
const TIGHTEN_GRID_ABOVE_ONE_IN: usize = 8;

/// The factor by which tightening may multiply the flagged rows, since a small enough allowance fails every row of a dense
/// cluster. A larger group is left for the sample to find.
const MOST_GROWTH: usize = 4;

/// The rows that tightening may flag on top of [`MOST_GROWTH`].
const MOST_EXTRA_ROWS: usize = 256;

/// The rows that share one bound.
#[derive(Clone, Copy, PartialEq)]
enum Batch {
    Group,
    Tile,
    Close,
}

/// A row that may be off by more than it can bear.
#[derive(Clone, Copy)]
pub(super) struct FlaggedRow {
    /// The row's place in its tree.
    pub place: usize,
    /// The most that its sum may be off by.
    pub bound: f32,
}

/// The rows of one sum, and what the engines that computed them may have got wrong.
pub(super) struct ErrorBounds<'a> {
    isa: InstructionSet,
    schedule: &'a Schedule,
    targets: &'a Tree,
    x: Option<Rows<'a>>,
    /// The norm of each row's x, in the order of the tree.
    norms: &'a [f32],
    /// The error of the rows that went to pairs, or `None` if they are exact.
    of_pairs: Option<Envelope>,
    /// The error of the rows on the grid, if there is one.
    of_grid: Option<Envelope>,
}

impl<'a> ErrorBounds<'a> {
    pub fn new(head: &Head, schedule: &'a Schedule, targets: &'a Tree, x: Option<Rows<'a>>, norms: &'a [f32]) -> Self {
        let (Schedule { reach, grid }, profile, diameter) = (schedule, head.profile, head.diameter());
        let cut_off = |distance: f64| profile.at_distance(distance.max(*reach));
        let of_pairs = (!head.covers(*reach)).then(|| Envelope::new(cut_off, *reach, diameter));
        let of_grid =
            grid.as_ref().map(|grid| Envelope::new(|distance| grid.design.error_at(profile, distance), 0.0, diameter));
        Self { isa: head.op.isa, schedule, targets, x, norms, of_pairs, of_grid }
    }

    /// The rows whose bound under `masses` exceeds what they are `allowed`, in the order of the tree.
    pub fn flag(&self, masses: &Masses, allowed: impl Fn(usize) -> f32 + Sync) -> Vec<FlaggedRow> {
        self.search(masses, &allowed, usize::MAX).expect("the search has no limit")
    }

    /// Adds to the `flagged` rows those that only just pass, by halving what they are `allowed` up to three times.
    pub fn tighten(&self, masses: &Masses, allowed: impl Fn(usize) -> f32 + Sync, flagged: &mut Vec<FlaggedRow>) {
        let mut known = vec![false; self.targets.len()];
        flagged.iter().for_each(|row| known[row.place] = true);
        let most = flagged.len() * (MOST_GROWTH - 1) + MOST_EXTRA_ROWS;
        let on_grid = if flagged.len() * TIGHTEN_GRID_ABOVE_ONE_IN > self.targets.len() { 8.0 } else { 2.0 };
        let stricter = |divisor: f32| {
            let divisor =
                |place: usize| if self.schedule.is_on_grid(place / GROUP) { divisor.min(on_grid) } else { divisor };
            self.search(masses, &|at| if known[at] { f32::INFINITY } else { allowed(at) / divisor(at) }, most)
        };
        flagged.extend([8.0, 4.0, 2.0].into_iter().find_map(stricter).unwrap_or_default());
        flagged.sort_by_key(|row| row.place);
    }

    /// Flags rows in every group, but gives up once it has found more than `most` rows.
    fn search(&self, masses: &Masses, allowed: &(dyn Fn(usize) -> f32 + Sync), most: usize) -> Option<Vec<FlaggedRow>> {
        let found = AtomicUsize::new(0);
        let in_group = |group: usize| {
            let envelope = if self.schedule.is_on_grid(group) { self.of_grid.as_ref() } else { self.of_pairs.as_ref() };
            let envelope = envelope.filter(|_| found.load(Relaxed) <= most);
            let flagged =
                envelope.map_or_else(Vec::new, |envelope| self.search_group(masses, envelope, allowed, group));
            found.fetch_add(flagged.len(), Relaxed);
            flagged
        };
        let flagged: Vec<_> = (0..self.targets.boxes(2)).into_par_iter().flat_map_iter(in_group).collect();
        (flagged.len() <= most).then_some(flagged)
    }

    fn search_group(
        &self,
        masses: &Masses,
        envelope: &Envelope,
        allowed: &dyn Fn(usize) -> f32,
        group: usize,
    ) -> Vec<FlaggedRow> {
        let mut limits = [0.0; GROUP];
        self.targets.span(2, group).for_each(|place| limits[place % GROUP] = allowed(place));
        let limit = |row: &FlaggedRow| limits[row.place % GROUP];
        let mut flagged: Vec<_> = self.targets.span(2, group).map(|place| FlaggedRow { place, bound: 0.0 }).collect();
        flagged.retain(|row| self.norms[row.place] > 0.0 && limit(row) < f32::INFINITY);
        let (mut sums, mut priorities) = (masses.sums(), self.empty_priorities());
        for (batch, criterion) in ROUNDS {
            // What pairs leave out is known only tile by tile.
            if batch == Batch::Group && envelope.exact > 0.0 {
                continue;
            }
            let mut rest = &mut flagged[..];
            while !rest.is_empty() {
                let (count, from) = self.first_batch(batch, rest.iter().map(|row| row.place));
                let rows;
                (rows, rest) = rest.split_at_mut(count);
                // Under a grid, a compact tile's own bound is about as close as those of its rows.
                let is_settled =
                    |row: &FlaggedRow| self.is_within(COMPACT, &self.targets.bounds_of(1, row.place / LANES));
                if batch == Batch::Close && envelope.exact == 0.0 && rows.iter().all(is_settled) {
                    continue;
                }
                // The early rounds serve the typical row, and leave the faint ones to the last.
                let mean_limit = (batch != Batch::Close).then(|| rows.iter().map(limit).sum::<f32>() / count as f32);
                let factor = |row: &FlaggedRow| mean_limit.unwrap_or(limit(row)).recip();
                self.fill_priorities(rows.iter().map(|row| (row.place, factor(row))), &mut priorities);
                self.fill_bounds(rows, masses.bound(&from, envelope, &priorities, criterion, &mut sums));
            }
            flagged.retain(|row| row.bound > limit(row));
        }
        flagged
    }

    /// The number of leading `places` that share a bound, and their box.
    fn first_batch(&self, batch: Batch, mut places: impl Iterator<Item = usize>) -> (usize, Bounds) {
        let level = match batch {
            Batch::Group => 2,
            Batch::Tile => 1,
            Batch::Close => return self.close_rows(places, CLOSE),
        };
        let index = places.next().expect("a batch has a row") / LANES.pow(level as u32);
        let end = self.targets.span(level, index).end;
        (1 + places.take_while(|&place| place < end).count(), self.targets.bounds_of(level, index))
    }

    /// The number of leading `places` whose box [`Self::is_within`] a `share`, and that box.
    fn close_rows(&self, places: impl Iterator<Item = usize>, share: f64) -> (usize, Bounds) {
        let (mut count, mut bounds) = (0, Bounds::EMPTY);
        for place in places {
            let joined = bounds.join(self.targets.bounds_of(0, place));
            if count > 0 && !self.is_within(share, &joined) {
                break;
            }
            (count, bounds) = (count + 1, joined);
        }
        (count, bounds)
    }

    /// Whether a box's diagonal is under a `share` of the schedule's reach.
    fn is_within(&self, share: f64, bounds: &Bounds) -> bool {
        bounds.diagonal() < share * self.schedule.reach.min(LONGEST_REACH)
    }

    fn empty_priorities(&self) -> Buffer {
        Buffer::new(self.x.map_or(LANES, |x| x.stride))
    }

    /// In each channel, the most of the rows' x, each times its factor.
    fn fill_priorities(&self, rows: impl Iterator<Item = (usize, f32)>, priorities: &mut [f32]) {
        priorities.fill(0.0);
        dispatch!(self.isa, simd => for (place, factor) in rows {
            let Some(x) = self.x else {
                priorities[0] = priorities[0].max(factor);
                continue;
            };
            let row = x.padded_row(self.targets.rows[place]).chunks_exact(LANES);
            for (x, priorities) in row.zip(priorities.chunks_exact_mut(LANES)) {
                store((load(simd, x) * factor).max(load(simd, priorities)), priorities);
            }
        });
    }

    /// For each of the rows at `places`, a distance beyond which its sum under `masses` is at most what it `may_lose`.
    ///
    /// That sum is at most f(reach)¹⁻ᶿ times the whole sum under fᶿ, which is wide and so takes few boxes to bound.
    pub fn reaches(&self, head: &Head, masses: &Masses, places: &[usize], may_lose: &[f32]) -> Vec<f32> {
        let (profile, diameter) = (head.profile, head.diameter());
        let wide = Envelope::new(|distance| profile.at_distance(distance).powf(TILT), 0.0, diameter);
        let one_run = |(places, may_lose): (&[usize], &[f32])| {
            let (mut sums, mut priorities) = (masses.sums(), self.empty_priorities());
            let mut rows: Vec<_> = places.iter().map(|&place| FlaggedRow { place, bound: 0.0 }).collect();
            let mut first = 0;
            while first < rows.len() {
                let (count, from) = self.close_rows(places[first..].iter().copied(), COMPACT);
                let batch = first..first + count;
                // The bound only has to be close beside itself, and that is not known yet. So it is taken as the
                // largest that the usual reach would serve.
                let gain = profile.at_distance(self.schedule.reach).powf(1.0 - TILT) as f32;
                self.fill_priorities(batch.clone().map(|at| (places[at], gain / may_lose[at])), &mut priorities);
                self.fill_bounds(&mut rows[batch], masses.bound(&from, &wide, &priorities, FOR_REACH, &mut sums));
                first += count;
            }
            let level = |(row, may_lose): (FlaggedRow, &f32)| f64::from(may_lose / row.bound).powf(1.0 / (1.0 - TILT));
            rows.into_iter()
                .zip(may_lose)
                .map(level)
                .map(|level| profile.radius_below(level).min(profile.support()) as f32)
                .collect::<Vec<_>>()
        };
        places.par_chunks(GROUP).zip(may_lose.par_chunks(GROUP)).flat_map_iter(one_run).collect()
    }

    /// Sets each row's bound from that of each channel.
    fn fill_bounds(&self, rows: &mut [FlaggedRow], by_channel: &[f32]) {
        dispatch!(self.isa, simd => for row in rows {
            row.bound = match self.x {
                Some(x) => dot(simd, x.padded_row(self.targets.rows[row.place]), by_channel),
                None => by_channel[0],
            };
        });
    }
}
