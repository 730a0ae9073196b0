//! Vector instructions: dispatch, the matrix micro-kernels, elementary functions, and all of the crate's `unsafe`.
//!
//! Every kernel is written once, on vectors of 16 floats. They are one register in AVX-512, two in AVX2 and four in
//! NEON or SSE2. A function that takes a `Simd` token must be `#[inline(always)]`, and so must a closure that
//! handles vectors: code takes its instruction set from the [`dispatch`] that it is inlined into.

mod line_map;
mod lookahead;
mod math;
mod memory;
mod pool;
mod product;
pub mod reserve;
mod spare;

use std::fmt;

use fearless_simd::Level;
pub(crate) use fearless_simd::prelude::*;
pub(crate) use line_map::{LineMap, LinePlaces, Link, Strided};
pub(crate) use lookahead::{Lookahead, fetch_rows};
pub(crate) use math::{exp2, log2, sin_cos_turns, sums_of_four, transpose, turns};
pub(crate) use memory::{Buffer, zeros};
pub(crate) use pool::Pool;
pub(crate) use product::{
    Add, AddIf, AddScaled, Axis, Every, Listed, PACKED, Rescale, Set, Step, Times, UNIT, Update, is_roomy, share,
};
pub(crate) use reserve::zeroed;
pub(crate) use spare::recycling;

pub(crate) const LANES: usize = 16;

pub(crate) type Vector<S> = fearless_simd::f32x16<S>;

/// Vector instructions that this machine has. Results may differ in their last bits from one set to another.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(pub(crate) Token);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// What the build may assume: SSE2 or NEON.
    Baseline,
}

impl InstructionSet {
    /// The widest set that this machine has, which operators use by default.
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// Every set that this machine has, widest first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let detected = [Level::new().as_avx512().map(Token::Avx512), Level::new().as_avx2().map(Token::Avx2)];
        #[cfg(not(target_arch = "x86_64"))]
        let detected: [Option<Token>; 0] = [];
        detected.into_iter().flatten().chain([Token::Baseline]).map(Self).collect()
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "AVX2",
            Token::Baseline if cfg!(target_arch = "x86_64") => "SSE2",
            Token::Baseline if cfg!(target_arch = "aarch64") => "NEON",
            Token::Baseline => "portable",
        })
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn baseline() -> impl Simd {
    Level::baseline().as_sse2().expect("every x86-64 has SSE2")
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn baseline() -> impl Simd {
    Level::baseline().as_neon().expect("every AArch64 has NEON")
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn baseline() -> impl Simd {
    fearless_simd::Fallback::new()
}

/// Compiles `$body` once for each instruction set, and runs the one that `$isa` names.
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512($simd) => $crate::simd::dispatch!(@on $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($simd) => $crate::simd::dispatch!(@on $simd => $body),
            $crate::simd::Token::Baseline => {
                let $simd = $crate::simd::baseline();
                $crate::simd::dispatch!(@on $simd => $body)
            }
        }
    };
    (@on $simd:ident => $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    };
}
pub(crate) use dispatch;

/// Whether a vector is one register, as in AVX-512.
#[inline(always)]
pub(crate) fn is_wide<S: Simd>(_: S) -> bool {
    registers::<S>() == 1
}

/// The registers that one vector takes. Behind `if const`, code for another width is never compiled.
pub(crate) const fn registers<S: Simd>() -> usize {
    LANES / S::f32s::LEN
}

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::splat(simd, value)
}

/// The first 16 of `values`.
#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, values: &[f32]) -> Vector<S> {
    Vector::from_slice(simd, &values[..LANES])
}

/// Up to 16 of `values`, then zeros.
#[inline(always)]
pub(crate) fn load_padded<S: Simd>(simd: S, values: &[f32]) -> Vector<S> {
    if values.len() >= LANES {
        return load(simd, values);
    }
    let mut padded = [0.0; LANES];
    padded[..values.len()].copy_from_slice(values);
    load(simd, &padded)
}

#[inline(always)]
pub(crate) fn store<S: Simd>(vector: Vector<S>, to: &mut [f32]) {
    vector.store_slice(&mut to[..LANES]);
}

/// Adds as many lanes as fit to the start of `to`.
#[inline(always)]
pub(crate) fn add_to<S: Simd>(vector: Vector<S>, to: &mut [f32]) {
    if to.len() >= LANES {
        store(vector + load(vector.simd, to), to);
    } else {
        to.iter_mut().zip(vector.to_array()).for_each(|(to, lane)| *to += lane);
    }
}

/// `width`, rounded up to whole vectors.
pub(crate) fn padded(width: usize) -> usize {
    width.next_multiple_of(LANES)
}

/// Σ a·b, over slices of any one length.
#[inline(always)]
pub(crate) fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sum) = (a.as_chunks(), b.as_chunks(), splat(simd, 0.0));
    for (&a, &b) in a.iter().zip(b) {
        sum = Vector::load_array(simd, a).mul_add(Vector::load_array(simd, b), sum);
    }
    if !a_rest.is_empty() {
        sum = load_padded(simd, a_rest).mul_add(load_padded(simd, b_rest), sum);
    }
    sum.reduce_sum()
}

/// y += factor · x, over whole vectors.
#[inline(always)]
pub(crate) fn add_scaled<S: Simd>(simd: S, factor: f32, x: &[f32], y: &mut [f32]) {
    for (x, y) in x.chunks_exact(LANES).zip(y.chunks_exact_mut(LANES)) {
        store(load(simd, x).mul_add(factor, load(simd, y)), y);
    }
}

/// The positions of the set bits, in order.
#[inline(always)]
pub(crate) fn bits(mask: impl Into<u64>) -> impl Iterator<Item = usize> {
    let mut mask = mask.into();
    std::iter::from_fn(move || {
        let bit = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        bit
    })
}
