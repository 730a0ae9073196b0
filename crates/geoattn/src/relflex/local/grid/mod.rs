//! The grid engine, whose cost for a point does not grow with the keys in its reach.
//!
//! A mask that is a formula goes by [`moments`], and a table, which has no structure to use, by [`nufft`]. Both carry
//! the channels y ⊗ x, in slices that fit the memory budget.

pub(super) mod moments;
pub(super) mod nufft;

use super::pass::{Pass, Results};
use super::polynomial::Near;
use super::profile::{Form, Profile};
use crate::Wanted;
use crate::simd::InstructionSet;
use crate::tree::{Tree, Trees};
use moments::{Ladder, MomentGrid};
use nufft::{SplineGrid, Splines};

/// The share of the tolerance that a grid's expected error may take. The rest covers its luck with the points'
/// phases, which add up on a flat floor, and what is cut off.
const ERROR_SHARE: f64 = 0.35;

/// The error in one entry of a formula's mask, in tolerances of the widened mask. A larger one rescues more rows.
const ENTRY_SHARE: f64 = 1.0 / 7.0;

/// Slices narrower than this leave the micro-kernel waiting for loads.
const FULL_SLICE: usize = 4;

/// The most cells along an axis. Their coordinates must fit 32 bits, with room for a kernel's radius.
const MOST_CELLS: f64 = (1 << 29) as f64;

/// Under a very short reach, a grid for more targets than this is refused even if it would fit, so that the caller halves
/// them. The parts hardly overlap, and take turns in the same memory.
const MOST_AT_ONCE: usize = 1 << 17;

/// A grid before it is laid over any points.
#[derive(Clone, Debug)]
pub(super) enum Design {
    Moments(Ladder),
    Splines(Splines),
}

/// Why no grid was laid.
pub(super) enum NoGrid {
    /// No source is in reach of any target.
    OutOfReach,
    TooLarge,
}

/// The memory that one grid may take.
#[derive(Clone, Copy)]
pub(super) struct GridBudget {
    pub bytes: usize,
    /// Whether a grid that only fits in narrow slices should be refused, so that the caller halves it.
    pub needs_full_slices: bool,
}

impl GridBudget {
    /// Refuses a grid of whose `vectors` only so many fit at a time, if those are too few.
    fn check(self, fitting: usize, vectors: usize) -> Result<(), NoGrid> {
        let fewest = if self.needs_full_slices { vectors.min(FULL_SLICE) } else { 1 };
        if fitting < fewest { Err(NoGrid::TooLarge) } else { Ok(()) }
    }
}

/// The side of a pass that the schedule was made for.
#[derive(Clone, Copy)]
pub(super) struct Queries<'a> {
    pub tree: &'a Tree,
    /// The level of the grid at which each row enters. It is empty if there is only one.
    pub levels: &'a [u8],
    pub are_sources: bool,
}

impl<'a> Queries<'a> {
    pub fn level(&self, row: u32) -> usize {
        self.levels.get(row as usize).map_or(0, |&level| level.into())
    }

    /// The pass's targets and sources.
    pub fn with(&self, keys: &'a Tree) -> Trees<'a> {
        Trees { targets: self.tree, sources: keys }.swapped_if(self.are_sources)
    }
}

/// Which axes need cells. On the others all points agree, and the mask has no slope. At least one has them.
pub(super) fn active_axes(profile: &Profile, trees: Trees) -> [bool; 3] {
    let varies = |axis: usize| {
        let first = trees.targets.points[0].at(axis);
        trees.targets.points.iter().chain(&trees.sources.points).any(|point| point.at(axis) != first)
    };
    let [x, y, z] = [0, 1, 2].map(|axis| axis < profile.axes && (!profile.is_radial() || varies(axis)));
    [x || !(y || z), y, z]
}

impl Design {
    /// The distance beyond which sources may be left out.
    pub fn reach(&self) -> f64 {
        match self {
            Self::Moments(ladder) => ladder.reach(),
            Self::Splines(splines) => splines.reach,
        }
    }

    /// For each level, the part of the mask that is left to pairs for the queries that enter there.
    pub fn near_parts(&self) -> Vec<Option<&Near>> {
        match self {
            Self::Moments(ladder) => ladder.levels.iter().map(|level| level.near.as_ref()).collect(),
            Self::Splines(splines) => vec![splines.near.as_ref()],
        }
    }

    /// The functions along each axis that a point meets at the finest level, and that level's spacing.
    pub fn order_and_spacing(&self) -> (usize, f64) {
        match self {
            Self::Moments(ladder) => (ladder.levels[0].degree + 1, ladder.levels[0].side),
            Self::Splines(splines) => (splines.order, splines.spacing),
        }
    }

    /// The same grid with so many more `orders`, for the `wanted` derivatives in a cloud that is `diameter` across.
    pub fn refined(&self, orders: usize, wanted: Wanted, diameter: f64) -> Self {
        match self {
            Self::Moments(ladder) => Self::Moments(ladder.refined(orders, wanted.has(Wanted::POSITIONS), diameter)),
            Self::Splines(splines) => Self::Splines(splines.refined(orders)),
        }
    }

    /// An estimate, on the high side, of the error in one entry of the mask, at or beyond `distance`.
    pub fn error_at(&self, profile: &Profile, distance: f64) -> f64 {
        match (self, &profile.form) {
            (Self::Moments(ladder), Form::Curve(curve)) => {
                let widened =
                    profile.at_distance(distance / curve.formula().error_widening() / ladder.error_widening());
                ENTRY_SHARE * ladder.tol * widened + profile.at_distance(distance.max(ladder.reach()))
            }
            (Self::Moments(_), Form::Table(_)) => unreachable!("a table is sampled"),
            (Self::Splines(splines), _) => splines.error_at(distance),
        }
    }

    /// Adds the grid's part of a pass to its results, or nothing at all.
    pub fn run(
        &self,
        (isa, profile): (InstructionSet, &Profile),
        (queries, keys): (Queries, &Tree),
        budget: GridBudget,
        pass: &Pass,
        results: &mut Results,
    ) -> Result<(), NoGrid> {
        let (trees, sum) = (queries.with(keys), (pass, results.mask.is_some()));
        if trees.targets.len() > MOST_AT_ONCE && self.reach() < trees.targets.bounds().diagonal() / 16.0 {
            return Err(NoGrid::TooLarge);
        }
        let active = active_axes(profile, trees);
        match self {
            Self::Moments(ladder) => {
                MomentGrid::lay(isa, ladder, queries, keys, active, sum, budget)?.run(pass, results)
            }
            Self::Splines(splines) => {
                SplineGrid::lay(isa, profile, splines, trees, active, pass, budget)?.run(pass, results)
            }
        }
        Ok(())
    }
}
