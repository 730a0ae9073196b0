//! A run of tokens held channel by channel, so that the tokens fill the vector lanes.
//!
//! Lanes never mix, so those past the last token may hold anything.

use ndarray::Ix2;

use crate::simd::{Buffer, InstructionSet, dispatch, padded, transpose};
use crate::stored::{Input, Output};

/// The tokens of a tile: four vectors, which is as wide as the micro-kernel's registers go.
pub(crate) const TILE: usize = 64;

/// Up to [`TILE`] tokens, as `[channels, TILE]`.
#[derive(Clone)]
pub(crate) struct Tile {
    pub values: Buffer,
    pub channels: usize,
}

impl Tile {
    pub fn new(channels: usize) -> Self {
        Self { values: Buffer::new(padded(channels) * TILE), channels }
    }

    #[inline(always)]
    pub fn rows(&self) -> &[[f32; TILE]] {
        &self.values.as_chunks().0[..self.channels]
    }

    #[inline(always)]
    pub fn rows_mut(&mut self) -> &mut [[f32; TILE]] {
        &mut self.values.as_chunks_mut().0[..self.channels]
    }

    /// Multiplies each token by its own factor.
    pub fn scale(&mut self, isa: InstructionSet, factors: &[f32; TILE]) {
        dispatch!(isa, _simd => {
            for row in self.rows_mut() {
                row.iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
            }
        });
    }

    pub fn add(&mut self, isa: InstructionSet, other: &Self) {
        dispatch!(isa, _simd => self.values.iter_mut().zip(other.values.iter()).for_each(|(sum, x)| *sum += x));
    }

    /// Each token's product with the same token of `other`.
    pub fn dot(&self, isa: InstructionSet, other: &Self) -> [f32; TILE] {
        let mut sums = [0.0; TILE];
        dispatch!(isa, _simd => {
            for (a, b) in self.rows().iter().zip(other.rows()) {
                (0..TILE).for_each(|lane| sums[lane] += a[lane] * b[lane]);
            }
        });
        sums
    }

    /// Fills the tile from `[tokens, channels]`, both padded to whole vectors.
    pub fn set(&mut self, isa: InstructionSet, by_token: &[f32], tokens: usize) {
        let width = padded(self.channels);
        dispatch!(isa, simd => transpose(simd, [tokens, width], (by_token, width), (&mut self.values, TILE)));
    }

    /// The inverse of [`Self::set`].
    pub fn get(&self, isa: InstructionSet, by_token: &mut [f32], tokens: usize) {
        let width = padded(self.channels);
        dispatch!(isa, simd => transpose(simd, [width, tokens], (&self.values, TILE), (by_token, width)));
    }
}

/// Loads tiles from tensors, and stores them back.
pub(crate) struct TileLoader {
    isa: InstructionSet,
    by_token: Buffer,
}

impl TileLoader {
    /// A loader for tiles of up to so many channels.
    pub fn new(isa: InstructionSet, channels: usize) -> Self {
        Self { isa, by_token: Buffer::new(TILE * padded(channels)) }
    }

    pub fn load(&mut self, from: Input<Ix2>, tokens: impl Tokens, to: &mut Tile) {
        let count = tokens.len();
        from.read_rows(tokens, &mut self.by_token, padded(to.channels));
        to.set(self.isa, &self.by_token, count);
    }

    pub fn store(&mut self, from: &Tile, tokens: impl Tokens, to: &mut Output<Ix2>) {
        from.get(self.isa, &mut self.by_token, tokens.len());
        to.write_rows(tokens, self.by_token.chunks(padded(from.channels)));
    }
}

/// The rows of a tensor that make one tile.
pub(crate) trait Tokens: ExactSizeIterator<Item = usize> + Clone {}

impl<I: ExactSizeIterator<Item = usize> + Clone> Tokens for I {}

/// Cuts a range into pieces of `most`, and a last one of what is left.
pub(crate) fn pieces(range: std::ops::Range<usize>, most: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    range.clone().step_by(most).map(move |start| start..range.end.min(start + most))
}
