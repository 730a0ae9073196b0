//! The spectral engine's products under ReLU, which leave out the features that are zero: about half of them.
//!
//! They take one feature at a time, keep its part of the state in registers, and visit the tokens that have it. What a
//! token reads there serves the gradients of both x and y, which saves the backward pass a further product.

use super::TILE;
use crate::simd::*;

/// The cache lines that are asked for with each part of the state.
const FETCHED: usize = 16;

/// A tile's tokens, against a state of `[feature, wave, values]`.
pub(super) struct Sparse<'a> {
    pub isa: InstructionSet,
    pub tokens: usize,
    /// The number of values, which fills whole vectors.
    pub values: usize,
    /// The tokens' features, with a row for each feature.
    pub x: &'a [[f32; TILE]],
    /// The tokens' waves, in an even number of rows.
    pub waves: &'a [[f32; TILE]],
    /// The tokens' y, `[TILE, stride]`, and that stride.
    pub y: (&'a [f32], usize),
}

/// One feature, a few waves and one vector of the values.
struct Part<'a> {
    feature: usize,
    /// A bit for each token to visit.
    tokens: u64,
    waves: &'a [[f32; TILE]],
    first_value: usize,
    /// The place in the state of the first wave's vector.
    start: usize,
}

/// Calls a method of [`Sparse`] for each [`Part`], with the number of its waves as the first constant, before any others.
macro_rules! for_each_part {
    ($self:ident, $ahead:ident, $method:ident($($argument:expr),*) $(, $constant:ident)*) => {
        dispatch!($self.isa, simd => for feature in 0..$self.x.len() {
            let (tokens, mut first) = ($self.tokens_with(simd, feature), 0);
            while first < $self.waves.len() {
                let count = match $self.waves.len() - first {
                    16.. if is_wide(simd) => 16,
                    8.. if is_wide(simd) => 8,
                    4.. => 4,
                    _ => 2,
                };
                for first_value in (0..$self.values).step_by(LANES) {
                    let start = (feature * $self.waves.len() + first) * $self.values + first_value;
                    let part = Part { feature, tokens, waves: &$self.waves[first..], first_value, start };
                    $ahead.fetch(FETCHED * count / 16);
                    match count {
                        16 if is_wide(simd) => $self.$method::<_, 16, $($constant),*>(simd, part, $($argument),*),
                        8 if is_wide(simd) => $self.$method::<_, 8, $($constant),*>(simd, part, $($argument),*),
                        4 => $self.$method::<_, 4, $($constant),*>(simd, part, $($argument),*),
                        _ => $self.$method::<_, 2, $($constant),*>(simd, part, $($argument),*),
                    }
                }
                first += count;
            }
        })
    };
}

impl Sparse<'_> {
    /// state += Σ x ⊗ waves ⊗ y over the tokens.
    pub fn add_to(&self, state: &mut [f32], ahead: &mut Lookahead) {
        for_each_part!(self, ahead, add_part(state));
    }

    /// With `X`, `by_x` += Σ state · waves · y wherever x is not zero. With `Y`, `by_y` += Σ state · waves · x. The
    /// first has the given stride, and the second that of y.
    pub fn read<const X: bool, const Y: bool>(
        &self,
        state: &[f32],
        (by_x, x_stride): (&mut [f32], usize),
        by_y: &mut [f32],
        ahead: &mut Lookahead,
    ) {
        for_each_part!(self, ahead, read_part(state, (&mut *by_x, x_stride), by_y), X, Y);
    }

    /// A bit for each token that has a feature. The first feature visits every token, so that a NaN among the values
    /// shows wherever the dense sum shows it.
    #[inline(always)]
    fn tokens_with<S: Simd>(&self, simd: S, feature: usize) -> u64 {
        let mut zeros = 0;
        for at in (0..TILE).step_by(LANES) {
            zeros |= (load(simd, &self.x[feature][at..]).simd_eq(0.0).to_bitmask() & 0xffff) << at;
        }
        (if feature == 0 { u64::MAX } else { !zeros }) & u64::MAX >> (TILE - self.tokens)
    }

    #[inline(always)]
    fn add_part<S: Simd, const WAVES: usize>(&self, simd: S, mut part: Part, state: &mut [f32]) {
        if const { WAVES > 4 && registers::<S>() > 1 } {
            unreachable!("only AVX-512 holds so many waves");
        }
        let (x, waves, y) = (&self.x[part.feature], &part.waves[..WAVES], &self.y.0[part.first_value..]);
        let mut sums = [splat(simd, 0.0); WAVES];
        while let Some(token) = part.next_token() {
            let scaled = load(simd, &y[token * self.y.1..]) * x[token];
            for wave in 0..WAVES {
                sums[wave] = scaled.mul_add(waves[wave][token], sums[wave]);
            }
        }
        for (wave, &sum) in sums.iter().enumerate() {
            let to = &mut state[part.start + wave * self.values..];
            store(load(simd, to) + sum, to);
        }
    }

    #[inline(always)]
    fn read_part<S: Simd, const WAVES: usize, const X: bool, const Y: bool>(
        &self,
        simd: S,
        mut part: Part,
        state: &[f32],
        (by_x, x_stride): (&mut [f32], usize),
        by_y: &mut [f32],
    ) {
        if const { WAVES > 4 && registers::<S>() > 1 } {
            unreachable!("only AVX-512 holds so many waves");
        }
        let (x, waves) = (&self.x[part.feature], &part.waves[..WAVES]);
        let mut held = [splat(simd, 0.0); WAVES];
        for (wave, held) in held.iter_mut().enumerate() {
            *held = load(simd, &state[part.start + wave * self.values..]);
        }
        while let Some(token) = part.next_token() {
            // A long sum runs as two chains, so that the core has something to do while each waits on itself.
            let chains = if WAVES >= 8 { 2 } else { 1 };
            let mut sums = [held[0] * waves[0][token], held[1] * waves[1][token]];
            for wave in chains..WAVES {
                sums[wave % chains] = held[wave].mul_add(waves[wave][token], sums[wave % chains]);
            }
            let (sum, at) =
                (if chains == 2 { sums[0] + sums[1] } else { sums[0] }, token * self.y.1 + part.first_value);
            if X {
                by_x[token * x_stride + part.feature] += (sum * load(simd, &self.y.0[at..])).reduce_sum();
            }
            if Y {
                store(sum.mul_add(x[token], load(simd, &by_y[at..])), &mut by_y[at..]);
            }
        }
    }
}

impl Part<'_> {
    #[inline(always)]
    fn next_token(&mut self) -> Option<usize> {
        let token = std::num::NonZero::new(self.tokens)?.trailing_zeros() as usize;
        self.tokens &= self.tokens - 1;
        Some(token)
    }
}
