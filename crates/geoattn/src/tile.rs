//! A run of tokens held channel by channel, so that the tokens fill the vector lanes.
//!
//! Lanes never mix, so those past the last token may hold anything.

use ndarray::{ArrayView2, ArrayViewMut2};

use crate::simd::{Buffer, InstructionSet, dispatch, padded, transpose};
use crate::tensor::{Element, read_rows};

/// Four vectors, which is as wide as the micro-kernel's registers go.
pub(crate) const TILE: usize = 64;

/// `[channels, TILE]`.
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

    /// Each token's product with its fellow in `other`.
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

/// Carries tokens between tensors and tiles.
pub(crate) struct Shuttle {
    isa: InstructionSet,
    by_token: Buffer,
}

impl Shuttle {
    /// For tiles of up to so many channels.
    pub fn new(isa: InstructionSet, channels: usize) -> Self {
        Self { isa, by_token: Buffer::new(TILE * padded(channels)) }
    }

    pub fn load<T: Element>(&mut self, from: ArrayView2<T>, tokens: impl Tokens, to: &mut Tile) {
        let count = tokens.len();
        read_rows(from, tokens, &mut self.by_token, padded(to.channels));
        to.set(self.isa, &self.by_token, count);
    }

    /// `to` is a view of a tensor that this crate made.
    pub fn store<T: Element>(&mut self, from: &Tile, tokens: impl Tokens, mut to: ArrayViewMut2<T>) {
        from.get(self.isa, &mut self.by_token, tokens.len());
        for (token, row) in tokens.zip(self.by_token.chunks(padded(from.channels))) {
            T::narrow(&row[..from.channels], to.row_mut(token).into_slice().expect("outputs have contiguous rows"));
        }
    }
}

/// The rows of a tensor that make one tile.
pub(crate) trait Tokens: ExactSizeIterator<Item = usize> + Clone {}

impl<I: ExactSizeIterator<Item = usize> + Clone> Tokens for I {}

/// Cuts a range into pieces of `most`, and a last one of what is left.
pub(crate) fn pieces(range: std::ops::Range<usize>, most: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    range.clone().step_by(most).map(move |start| start..range.end.min(start + most))
}
