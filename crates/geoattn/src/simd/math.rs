//! Elementary functions and shuffles on vectors.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::{f32x4, f64x8, i32x16, u32x16};

use super::*;

/// Adding this to a small number rounds it to a whole one, which then sits in the sum's low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// A minimax fit of 2ˣ over ±1/2.
#[allow(clippy::approx_constant)]
const EXP2_COEFFICIENTS: [f32; 6] = [1.3264724e-3, 9.671513e-3, 5.5507336e-2, 2.4022242e-1, 6.93147e-1, 1.0e0];

/// A minimax fit of sin(2πx) / x, in x², over ±1/4.
#[allow(clippy::approx_constant)]
const SINE_COEFFICIENTS: [f32; 5] = [3.9536705e1, -7.654978e1, 8.1601006e1, -4.1341656e1, 6.283185e0];

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: Vector<S>, highest_first: [f32; N]) -> Vector<S> {
    let mut sum = splat(x.simd, highest_first[0]);
    for &coefficient in &highest_first[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// 2ˣ for x < 128, to a relative 3e-7. NaN stays NaN. Below 2⁻¹²⁰ it is zero, which keeps slow subnormal numbers
/// out of the products that follow.
#[inline(always)]
pub(crate) fn exp2<S: Simd>(x: Vector<S>) -> Vector<S> {
    let shifted = x + (ROUNDER + 127.0);
    let fraction = x - (shifted - (ROUNDER + 127.0));
    let power: Vector<S> = (shifted.bitcast::<u32x16<S>>() << 23).bitcast();
    let value = polynomial(fraction, EXP2_COEFFICIENTS) * power;
    x.simd_lt(-120.0).select(splat(x.simd, 0.0), value)
}

/// log₂ x for finite x, to 3e-7 or that share of the result. It is −∞ from the least normal number down.
#[inline(always)]
pub(crate) fn log2<S: Simd>(x: Vector<S>) -> Vector<S> {
    // x = 2ᵉ m with m from √½ to √2, and log₂ m is a series in t = (m − 1) / (m + 1).
    let bits = x.bitcast::<i32x16<S>>();
    let exponent = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa: Vector<S> = (bits - (exponent << 23)).bitcast();
    let t = (mantissa - 1.0) / (mantissa + 1.0);
    let series = polynomial(t * t, [7.0, 5.0, 3.0, 1.0].map(|odd| 2.0 * LOG2_E / odd));
    let value = series.mul_add(t, exponent.to_float::<Vector<S>>());
    x.simd_lt(f32::MIN_POSITIVE).select(splat(x.simd, f32::NEG_INFINITY), value)
}

/// The sine and cosine of 2πx, for |x| ≤ 1/2, to 3e-7.
#[inline(always)]
pub(crate) fn sin_cos_turns<S: Simd>(x: Vector<S>) -> (Vector<S>, Vector<S>) {
    // cos 2πx = sin 2π(1/4 − |x|), and sin 2π|x| is symmetric about 1/4.
    let complement = splat(x.simd, 0.25) - x.abs();
    let folded = x.abs().min(splat(x.simd, 0.5) - x.abs()).copysign(x);
    (
        polynomial(folded * folded, SINE_COEFFICIENTS) * folded,
        polynomial(complement * complement, SINE_COEFFICIENTS) * complement,
    )
}

/// `phase` + Σ frequency · coordinate, in turns, for four vectors of tokens. Whole turns are taken off in float64,
/// so a large position costs no accuracy, and what is left is within ±1/2.
#[inline(always)]
pub(crate) fn turns<'a, S: Simd>(
    simd: S,
    phase: f64,
    terms: impl Iterator<Item = (f64, &'a [f64; 4 * LANES])>,
) -> [Vector<S>; 4] {
    let mut sums = [f64x8::splat(simd, phase); 8];
    for (frequency, coordinates) in terms {
        // A rotation's frequencies are zero along all axes but one.
        if frequency != 0.0 {
            for (sum, coordinates) in sums.iter_mut().zip(coordinates.as_chunks().0) {
                *sum = f64x8::load_array(simd, *coordinates).mul_add(frequency, *sum);
            }
        }
    }
    let mut turns = [splat(simd, 0.0); 4];
    for (turns, &[low, high]) in turns.iter_mut().zip(sums.as_chunks().0) {
        *turns = simd.narrow_f64x8(low - low.round_ties_even(), high - high.round_ties_even());
    }
    turns
}

/// The sum across the lanes of each of four vectors, in half of the steps that four sums would take.
#[inline(always)]
pub(crate) fn sums_of_four<S: Simd>([a, b, c, d]: [Vector<S>; 4]) -> f32x4<S> {
    let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
    let (low, high) = (ac_low + ac_high).interleave(bd_low + bd_high);
    let (low, high) = (low + high).split();
    let (low, high) = (low + high).split();
    low + high
}

/// Transposes `[rows, columns]`, both whole vectors, between buffers with the given row strides.
#[inline(always)]
pub(crate) fn transpose<S: Simd>(
    simd: S,
    [rows, columns]: [usize; 2],
    (from, from_stride): (&[f32], usize),
    (to, to_stride): (&mut [f32], usize),
) {
    for row in (0..rows).step_by(LANES) {
        for column in (0..columns).step_by(LANES) {
            let mut block = [splat(simd, 0.0); LANES];
            for (i, vector) in block.iter_mut().enumerate() {
                *vector = load(simd, &from[(row + i) * from_stride + column..]);
            }
            for (i, &vector) in shuffle(shuffle(shuffle(shuffle(block)))).iter().enumerate() {
                store(vector, &mut to[(column + i) * to_stride + row..]);
            }
        }
    }
}

/// A perfect shuffle of 256 values rotates their 8-bit index by one, so four of them swap row and column.
#[inline(always)]
fn shuffle<S: Simd>(block: [Vector<S>; LANES]) -> [Vector<S>; LANES] {
    let mut shuffled = block;
    for i in 0..LANES / 2 {
        (shuffled[2 * i], shuffled[2 * i + 1]) = block[i].interleave(block[i + LANES / 2]);
    }
    shuffled
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    #[test]
    fn functions_match_float64() {
        for isa in InstructionSet::available() {
            for step in 0..=4000 {
                let (power, turns) = (step as f32 * 0.06 - 119.99, step as f32 / 4000.0 - 0.5);
                let [value, sin, cos] = dispatch!(isa, s => {
                    let (sin, cos) = sin_cos_turns(splat(s, turns));
                    [exp2(splat(s, power))[0], sin[0], cos[0]]
                });
                assert!((f64::from(value) / f64::from(power).exp2() - 1.0).abs() < 3e-7, "{isa} 2^{power}");
                let (log, exact) = (dispatch!(isa, s => log2(splat(s, value))[0]), f64::from(value).log2());
                assert!((f64::from(log) - exact).abs() < 3e-7 * exact.abs().max(1.0), "{isa} log2 {value}");
                let exact = (TAU * f64::from(turns)).sin_cos();
                assert!((f64::from(sin) - exact.0).abs().max((f64::from(cos) - exact.1).abs()) < 3e-7, "{isa} {turns}");
            }
            let [nan, tiny] = [f32::NAN, f32::NEG_INFINITY].map(|x| dispatch!(isa, s => exp2(splat(s, x))[0]));
            assert!(nan.is_nan() && tiny == 0.0, "{isa}");
        }
    }
}
