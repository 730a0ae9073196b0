//! Finds the pairs whose weight can count.
//!
//! Logits are unbounded, so distance alone cannot rule a pair out. Each point has a [`Strength`], and a pair is left out
//! only where log₂ f + norm · norm′ + offset + offset′ < 0. By Cauchy–Schwarz its weight is then under a share of its
//! row's sum that the query's offset sets. The rule is the same from both sides, and holds for whole boxes.

use super::bias::{Bias, Site};
use crate::simd::*;
use crate::tree::{Bounds, Tree};

/// What a point brings to the bound on its pairs' weights.
#[derive(Clone, Copy)]
pub(super) struct Strength {
    /// The norm of its q or k, where their products are base-2 logits.
    pub norm: f32,
    pub offset: f32,
}

impl Strength {
    /// The strength of a point that meets nothing.
    pub const NONE: Self = Self { norm: 0.0, offset: f32::NEG_INFINITY };

    fn join(self, other: Self) -> Self {
        Self { norm: self.norm.max(other.norm), offset: self.offset.max(other.offset) }
    }
}

/// The greatest strengths under sixteen boxes.
#[derive(Clone, Copy)]
struct NodeStrengths {
    norms: [f32; LANES],
    offsets: [f32; LANES],
}

impl NodeStrengths {
    fn new(strengths: &[Strength]) -> Self {
        let lane = |lane: usize| strengths.get(lane).copied().unwrap_or(Strength::NONE);
        Self { norms: std::array::from_fn(|at| lane(at).norm), offsets: std::array::from_fn(|at| lane(at).offset) }
    }

    /// A bit for each box that may hold a partner of a point of this `strength`, given their squared distances.
    #[inline(always)]
    fn meet<S: Simd>(&self, bias: &Bias, gaps: Vector<S>, strength: Strength) -> u32 {
        let logits = load(gaps.simd, &self.norms).mul_add(strength.norm, load(gaps.simd, &self.offsets));
        (logits + (bias.bound(gaps) + strength.offset)).simd_ge(0.0).to_bitmask() as u32
    }
}

/// A tree of sources, with the greatest strength under each box.
pub(super) struct StrengthTree<'a> {
    isa: InstructionSet,
    bias: &'a Bias<'a>,
    tree: &'a Tree,
    levels: Vec<Vec<NodeStrengths>>,
}

/// The sources that one tile of targets has met.
#[derive(Default)]
pub(super) struct Met {
    /// In rising order, each tile of sources by its first place, with a bit for each source that was met.
    tiles: Vec<(u32, u32)>,
    earlier: Vec<(u32, u32)>,
    /// The places of the sources that the last search added.
    pub new: Vec<u32>,
}

impl Met {
    pub fn forget(&mut self) {
        self.tiles.clear();
    }
}

impl<'a> StrengthTree<'a> {
    pub fn new(isa: InstructionSet, bias: &'a Bias, tree: &'a Tree, strengths: &[Strength]) -> Self {
        let (mut levels, mut below) = (Vec::new(), strengths[..tree.len()].to_vec());
        while levels.len() < tree.depth() {
            levels.push(below.chunks(LANES).map(NodeStrengths::new).collect());
            below =
                below.chunks(LANES).map(|boxes| boxes.iter().copied().fold(Strength::NONE, Strength::join)).collect();
        }
        Self { isa, bias, tree, levels }
    }

    /// Adds to `met` the sources that any point of a tile of `targets` meets. Since its last search for that tile, no
    /// point's strength may have fallen.
    pub fn find(&self, targets: &Tree, tile: usize, strengths: &[Strength], met: &mut Met) {
        let span = targets.span(1, tile);
        let points: [Bounds; LANES] =
            std::array::from_fn(|lane| targets.bounds_of(0, (span.start + lane).min(span.end - 1)));
        let strongest = strengths[..span.len()].iter().copied().fold(Strength::NONE, Strength::join);
        std::mem::swap(&mut met.tiles, &mut met.earlier);
        met.tiles.clear();
        met.new.clear();
        let mut earlier = met.earlier.iter().copied().peekable();
        dispatch!(self.isa, simd => {
            let lanes = fearless_simd::u32x16::from_fn(simd, |lane| lane as u32);
            self.tree.walk(simd, &targets.bounds_of(1, tile), #[inline(always)] |visit| {
                let below = &self.levels[visit.level][visit.first / LANES];
                // The tile's box may hold much that none of its points reaches.
                let (possible, mut found) = (below.meet(self.bias, visit.gaps, strongest), 0);
                for (point, &strength) in points.iter().zip(&strengths[..span.len()]) {
                    if found == possible {
                        break;
                    }
                    found |= possible & below.meet(self.bias, visit.node.gaps(simd, point), strength);
                }
                if visit.level == 0 && found != 0 {
                    let first = visit.first as u32;
                    let new = found & !earlier.next_if(|&(tile, _)| tile == first).map_or(0, |(_, bits)| bits);
                    met.tiles.push((first, found));
                    let length = met.new.len() + new.count_ones() as usize;
                    let is_new = ((fearless_simd::u32x16::splat(simd, new) >> lanes) & 1).simd_eq(1);
                    met.new.extend_from_slice(&(lanes + first).compress(is_new).to_array());
                    met.new.truncate(length);
                }
                found
            });
        });
    }
}

/// The place of the key that is nearest to a query, and their [`Bias::square`]. It starts from the key at `guess`, and
/// settles for any whose squared distance in scales is at most `enough`.
pub(super) fn nearest(
    isa: InstructionSet,
    bias: &Bias,
    (query, bounds): (&Site, &Bounds),
    (keys, tree): (&[Site], &Tree),
    guess: usize,
    enough: f64,
) -> (usize, f64) {
    let mut best = (guess, bias.square(query, &keys[guess]));
    // A search that starts from a poor guess would open a long run of far boxes first.
    let mut reach = 4.0 * enough;
    while bias.in_scales(best.1) > enough {
        dispatch!(isa, simd => tree.walk(simd, bounds, #[inline(always)] |visit| {
            let least = bias.in_scales(best.1);
            let limit = if least > enough { least.min(reach) * (1.0 + 4e-6) } else { 0.0 };
            let near = visit.gaps.simd_lt(limit as f32).to_bitmask() as u32;
            for place in bits(if visit.level == 0 { near } else { 0 }).map(|lane| visit.first + lane) {
                let square = bias.square(query, &keys[place]);
                best = if square < best.1 { (place, square) } else { best };
            }
            near
        }));
        if bias.in_scales(best.1) <= reach {
            break;
        }
        reach *= 16.0;
    }
    best
}
