//! A three-dimensional FFT with sixteen channels in the lanes, for convolution.
//!
//! It works in place and leaves the frequencies in digit-reversed order, which the inverse takes as they are. A
//! product of two spectra does not mind, and no pass is spent on reordering or on transposing channels.

use std::f64::consts::TAU;

use crate::simd::*;

/// The floats of one node: the real parts, then the imaginary ones.
pub(super) const COMPLEX: usize = 2 * LANES;

type Complex<S> = (Vector<S>, Vector<S>);

/// The smallest length from `least` on whose factors are 2 and 3.
pub(super) fn fast_length(least: usize) -> usize {
    (0..6)
        .map(|threes| 3usize.pow(threes))
        .map(|odd| odd * least.div_ceil(odd).next_power_of_two())
        .min()
        .unwrap_or(least)
}

/// The transform along one axis.
pub(super) struct Fft {
    /// Each stage's radix, and the length of the transforms that it splits.
    stages: Vec<(usize, usize)>,
    /// The factors exp(−2πi k / length).
    twiddles: Vec<(f32, f32)>,
}

impl Fft {
    /// Plans a transform whose `length` comes from [`fast_length`].
    pub fn new(length: usize) -> Self {
        let (mut stages, mut span) = (Vec::new(), length);
        while let Some(radix) = [3, 4, 2].into_iter().find(|&radix| span.is_multiple_of(radix)) {
            stages.push((radix, span));
            span /= radix;
        }
        let twiddle = |k: usize| (-TAU * k as f64 / length as f64).sin_cos();
        Self { stages, twiddles: (0..length).map(twiddle).map(|(sin, cos)| (cos as f32, sin as f32)).collect() }
    }

    /// Transforms the line that starts `values` and has a node every `step` floats.
    pub fn forward(&self, isa: InstructionSet, values: &mut [f32], step: usize) {
        dispatch!(isa, simd => for &stage in &self.stages {
            self.stage::<_, false>(simd, stage, values, step);
        });
    }

    /// Undoes [`Self::forward`], but for a factor of the length.
    pub fn inverse(&self, isa: InstructionSet, values: &mut [f32], step: usize) {
        dispatch!(isa, simd => for &stage in self.stages.iter().rev() {
            self.stage::<_, true>(simd, stage, values, step);
        });
    }

    #[inline(always)]
    fn stage<S: Simd, const INVERSE: bool>(
        &self,
        simd: S,
        (radix, span): (usize, usize),
        values: &mut [f32],
        step: usize,
    ) {
        match radix {
            2 => self.butterflies::<S, 2, INVERSE>(simd, span, values, step),
            3 => self.butterflies::<S, 3, INVERSE>(simd, span, values, step),
            _ => self.butterflies::<S, 4, INVERSE>(simd, span, values, step),
        }
    }

    #[inline(always)]
    fn butterflies<S: Simd, const RADIX: usize, const INVERSE: bool>(
        &self,
        simd: S,
        span: usize,
        values: &mut [f32],
        step: usize,
    ) {
        let (length, gap, zero) = (self.twiddles.len(), span / RADIX, splat(simd, 0.0));
        // Swapping the real and imaginary parts on the way in and out turns the transform into its inverse.
        let (real, imaginary) = if INVERSE { (LANES, 0) } else { (0, LANES) };
        for offset in 0..gap {
            let mut twiddles = [(1.0, 0.0); RADIX];
            for (leg, twiddle) in twiddles.iter_mut().enumerate() {
                *twiddle = self.twiddles[leg * offset * (length / span)];
            }
            for start in (offset..length).step_by(span) {
                let mut legs = [(zero, zero); 4];
                for leg in 0..RADIX {
                    let node = &values[(start + leg * gap) * step..][..COMPLEX];
                    let value = (load(simd, &node[real..]), load(simd, &node[imaginary..]));
                    legs[leg] = if INVERSE && leg > 0 && offset > 0 { times(value, twiddles[leg]) } else { value };
                }
                let legs = butterfly::<S, RADIX>(legs);
                for leg in 0..RADIX {
                    let value =
                        if !INVERSE && leg > 0 && offset > 0 { times(legs[leg], twiddles[leg]) } else { legs[leg] };
                    let node = &mut values[(start + leg * gap) * step..][..COMPLEX];
                    store(value.0, &mut node[real..]);
                    store(value.1, &mut node[imaginary..]);
                }
            }
        }
    }
}

#[inline(always)]
pub(super) fn times<S: Simd>((real, imaginary): Complex<S>, (cos, sin): (f32, f32)) -> Complex<S> {
    (real.mul_sub(cos, imaginary * sin), real.mul_add(sin, imaginary * cos))
}

/// a + b and a − b.
#[inline(always)]
fn both<S: Simd>(a: Complex<S>, b: Complex<S>) -> (Complex<S>, Complex<S>) {
    ((a.0 + b.0, a.1 + b.1), (a.0 - b.0, a.1 - b.1))
}

/// a − ib and a + ib.
#[inline(always)]
fn both_turned<S: Simd>(a: Complex<S>, b: Complex<S>) -> (Complex<S>, Complex<S>) {
    ((a.0 + b.1, a.1 - b.0), (a.0 - b.1, a.1 + b.0))
}

/// The DFT of the first `RADIX` legs.
#[inline(always)]
fn butterfly<S: Simd, const RADIX: usize>([a, b, c, d]: [Complex<S>; 4]) -> [Complex<S>; 4] {
    match RADIX {
        2 => [both(a, b).0, both(a, b).1, c, d],
        3 => {
            let ((sum, difference), height) = (both(b, c), 0.75f32.sqrt());
            let middle = (sum.0.mul_add(-0.5, a.0), sum.1.mul_add(-0.5, a.1));
            let (first, second) = both_turned(middle, (difference.0 * height, difference.1 * height));
            [both(a, sum).0, first, second, d]
        }
        _ => {
            let ((even_sum, even_difference), (odd_sum, odd_difference)) = (both(a, c), both(b, d));
            let ((zeroth, second), (first, third)) =
                (both(even_sum, odd_sum), both_turned(even_difference, odd_difference));
            [zeroth, first, second, third]
        }
    }
}
