//! Bounds on Σⱼ g(rᵢⱼ) xᵢ·xⱼ for a falling function g, from the sums of the keys' features under each box of their tree.
//!
//! The sums are kept by channel. Sparse features that vary by region leave most rows with many keys nearby and none
//! that they weigh, and a bound by norms could not tell.

use super::envelope::Envelope;
use crate::matrix::Rows;
use crate::simd::*;
use crate::tree::{Bounds, Tree, within};

/// What the keys under each box of their tree add up to. A key's mass is its x, times its weight if it has one.
pub(super) struct Masses<'a> {
    isa: InstructionSet,
    tree: &'a Tree,
    /// The keys' x, or `None` in FastMult, which has one channel of ones.
    x: Option<Rows<'a>>,
    /// A weight for each key in the order of the tree, padded to whole tiles.
    weights: Option<Vec<f32>>,
    /// The boxes' masses for each level from 1 up, `[node, channel, box]`.
    levels: Vec<Buffer>,
}

/// How closely [`Masses::bound`] looks.
#[derive(Clone, Copy)]
pub(super) struct OpeningCriterion {
    /// A box stays shut if it adds less than this to the bound, under the channels' priorities.
    pub negligible: f32,
    /// A box stays shut if the envelope varies over it by less than this factor.
    pub slack: f32,
    /// If this is given, keys within the envelope's exact distance of any point of the rows' box count at this share.
    /// Otherwise only those within it of all points are left out.
    pub inside_share: Option<f32>,
}

/// Scratch space for the sums of one bound, which the next may reuse.
pub(super) struct ChannelSums {
    /// A vector for each channel, with a lane for each box of a node.
    by_box: Buffer,
    total: Buffer,
}

impl<'a> Masses<'a> {
    /// Sums the masses under each box. At least one of `x` and `weights` must be given.
    pub fn new(isa: InstructionSet, tree: &'a Tree, x: Option<Rows<'a>>, mut weights: Option<Vec<f32>>) -> Self {
        weights.iter_mut().for_each(|weights| weights.resize(padded(tree.len()), 0.0));
        let mut masses = Self { isa, tree, x, weights, levels: Vec::new() };
        let (channels, mut sums) = (masses.channels(), masses.sums());
        for level in 1..tree.depth() {
            let mut nodes = Buffer::new(padded(tree.boxes(level)) * channels);
            dispatch!(isa, simd => for index in 0..tree.boxes(level) {
                let children = LANES.min(tree.boxes(level - 1) - index * LANES);
                masses.add(simd, (level - 1, index * LANES), splat(simd, 1.0), (1 << children) - 1, &mut sums);
                let lanes = nodes[index / LANES * channels * LANES + index % LANES..].iter_mut().step_by(LANES);
                lanes.zip(&sums.total[..channels]).for_each(|(lane, sum)| *lane = *sum);
                sums.total.fill(0.0);
                if level > 1 {
                    let lanes = nodes[index / LANES * channels * LANES + index % LANES..].iter_mut().step_by(LANES);
                    for (lane, boxes) in lanes.zip(sums.by_box.chunks_exact(LANES)) {
                        *lane = load(simd, boxes).reduce_sum();
                    }
                    sums.by_box.fill(0.0);
                }
            });
            masses.levels.push(nodes);
        }
        masses
    }

    fn channels(&self) -> usize {
        self.x.map_or(1, |x| x.width)
    }

    pub fn sums(&self) -> ChannelSums {
        ChannelSums { by_box: Buffer::new(self.channels() * LANES), total: Buffer::new(padded(self.channels())) }
    }

    /// The mass of all keys in all channels.
    pub fn total(&self) -> f32 {
        self.levels[self.levels.len() - 1].iter().sum()
    }

    /// The masses of the sixteen boxes from `first` on, as a vector for each channel. Level 0 has them only without x.
    #[inline(always)]
    fn node(&self, level: usize, first: usize) -> &[f32] {
        let all = if level == 0 { self.weights.as_deref().unwrap_or_default() } else { &self.levels[level - 1] };
        &all[first * self.channels()..][..self.channels() * LANES]
    }

    /// `factors` times the weights of the sixteen keys from `first` on.
    #[inline(always)]
    fn weighted<S: Simd>(&self, first: usize, factors: Vector<S>) -> Vector<S> {
        match &self.weights {
            Some(weights) => factors * load(factors.simd, &weights[first..]),
            None => factors,
        }
    }

    /// Adds a node's masses, each times its factor. The factors of the boxes that are not `counted` must be zero, or
    /// those boxes empty.
    #[inline(always)]
    fn add<S: Simd>(&self, simd: S, at: (usize, usize), factors: Vector<S>, counted: u32, sums: &mut ChannelSums) {
        match (at, self.x) {
            ((0, first), Some(x)) => {
                let factors = self.weighted(first, factors).to_array();
                for (start, total) in (0..).step_by(LANES).zip(sums.total.chunks_exact_mut(LANES)) {
                    let mut sum = load(simd, total);
                    for lane in bits(counted) {
                        sum = load(simd, &x.padded_row(self.tree.rows[first + lane])[start..])
                            .mul_add(factors[lane], sum);
                    }
                    store(sum, total);
                }
            }
            ((0, first), None) => sums.total[0] += self.weighted(first, factors).reduce_sum(),
            ((level, first), _) => {
                for (masses, sum) in
                    self.node(level, first).chunks_exact(LANES).zip(sums.by_box.chunks_exact_mut(LANES))
                {
                    store(load(simd, masses).mul_add(factors, load(simd, sum)), sum);
                }
            }
        }
    }

    /// The product of `priorities` with the mass of each box of a node above level 0.
    #[inline(always)]
    fn shares<S: Simd>(&self, simd: S, (level, first): (usize, usize), priorities: &[f32]) -> Vector<S> {
        // Two chains hide the latency of the additions.
        let mut chains = [splat(simd, 0.0); 2];
        for (masses, &priorities) in self.node(level, first).chunks_exact(LANES).zip(priorities) {
            chains = [chains[1], load(simd, masses).mul_add(priorities, chains[0])];
        }
        chains[0] + chains[1]
    }

    /// Roughly Σ f · weight over the keys within four `width`s of a point, in FastMult.
    pub fn sum_near(&self, point: &Bounds, width: f32, profile: &Envelope) -> f32 {
        let mut sum = 0.0;
        dispatch!(self.isa, simd => self.tree.walk(simd, point, #[inline(always)] |visit| {
            let (near, diagonals) = (within(visit.gaps, f64::from(4.0 * width)), visit.node.diagonals(simd));
            let open = if visit.level > 0 { near & diagonals.simd_gt(width).to_bitmask() as u32 } else { 0 };
            let middles = diagonals.mul_add(0.4, visit.gaps.sqrt());
            let shares = profile.at(middles * middles) * load(simd, self.node(visit.level, visit.first));
            sum += bits(near & !open).map(|lane| shares[lane]).sum::<f32>();
            open
        }));
        sum
    }

    /// Bounds Σ envelope · mass over the keys in each channel, for any row in `from`. The bound is closest in the
    /// channels that `priorities` favours.
    pub fn bound<'s>(
        &self,
        from: &Bounds,
        envelope: &Envelope,
        priorities: &[f32],
        criterion: OpeningCriterion,
        sums: &'s mut ChannelSums,
    ) -> &'s [f32] {
        sums.by_box.fill(0.0);
        sums.total.fill(0.0);
        dispatch!(self.isa, simd => {
            let zero = splat(simd, 0.0);
            let inside = splat(simd, criterion.inside_share.unwrap_or(0.0) * envelope.values[0]);
            self.tree.walk(simd, from, #[inline(always)] |visit| {
                let (at, nearest) = ((visit.level, visit.first), visit.gaps.sqrt());
                let across = nearest + visit.node.diagonals(simd);
                let is_inside = match criterion.inside_share {
                    Some(_) => across.simd_lt(envelope.exact),
                    None => visit.node.spans(simd, from).simd_lt(envelope.exact * envelope.exact),
                };
                let mut errors = is_inside.select(inside, envelope.at(visit.gaps));
                let (counted, mut open) = (within(visit.gaps, f64::INFINITY) & errors.simd_gt(0.0).to_bitmask() as u32, 0);
                if visit.level > 0 && counted != 0 {
                    let matters = (errors * self.shares(simd, at, priorities)).simd_gt(criterion.negligible);
                    if matters.to_bitmask() != 0 {
                        let varies = errors.simd_gt(envelope.at(across * across) * criterion.slack);
                        let opens = matters & (varies | nearest.simd_lt(envelope.exact) & !is_inside);
                        (open, errors) = (opens.to_bitmask() as u32, opens.select(zero, errors));
                    }
                }
                if counted & !open != 0 {
                    self.add(simd, at, errors, counted, sums);
                }
                open
            });
            for (total, boxes) in sums.total.iter_mut().zip(sums.by_box.chunks_exact(LANES)) {
                *total += load(simd, boxes).reduce_sum();
            }
        });
        &sums.total
    }
}
