//! The smooth part of a mask near its centre, which the grid applies and the pairs engine takes back out.

use std::f64::consts::PI;

use crate::simd::*;

/// A polynomial in r².
#[derive(Clone, Debug)]
pub(super) struct Polynomial {
    /// The coefficients, highest power first, in z = `gain` · r² + `offset`, which runs over ±1 on the fitted range.
    coefficients: Vec<f32>,
    gain: f32,
    offset: f32,
}

impl Polynomial {
    /// Interpolates a function of r² at the Chebyshev points of `low..high`.
    pub fn fit(function: impl Fn(f64) -> f64, [low, high]: [f64; 2], degree: usize) -> Self {
        let nodes: Vec<_> = (0..=degree).map(|k| (PI * (k as f64 + 0.5) / (degree + 1) as f64).cos()).collect();
        let mut c: Vec<_> = nodes.iter().map(|z| function((low + high + z * (high - low)) / 2.0)).collect();
        // Newton's divided differences, then their expansion into powers.
        for order in 1..=degree {
            for k in (order..=degree).rev() {
                c[k] = (c[k] - c[k - 1]) / (nodes[k] - nodes[k - order]);
            }
        }
        for order in (0..degree).rev() {
            for k in order..degree {
                c[k] -= nodes[order] * c[k + 1];
            }
        }
        let (gain, offset) = ((2.0 / (high - low)) as f32, ((low + high) / (low - high)) as f32);
        Self { coefficients: c.iter().rev().map(|&c| c as f32).collect(), gain, offset }
    }

    pub fn at(&self, square: f64) -> f64 {
        let z = f64::from(self.gain) * square + f64::from(self.offset);
        self.coefficients.iter().fold(0.0, |sum, &c| sum * z + f64::from(c))
    }

    /// The value, and its derivative by r². A caller that drops one does not pay for it.
    #[inline(always)]
    pub fn evaluate<S: Simd>(&self, square: Vector<S>) -> (Vector<S>, Vector<S>) {
        let z = square.mul_add(self.gain, self.offset);
        let (mut value, mut slope) = (splat(z.simd, self.coefficients[0]), splat(z.simd, 0.0));
        for &coefficient in &self.coefficients[1..] {
            slope = slope.mul_add(z, value);
            value = value.mul_add(z, coefficient);
        }
        (value, slope * self.gain)
    }
}

/// The near part of a split mask: f − `smooth` within `radius`, and zero beyond.
#[derive(Clone, Debug)]
pub(super) struct Near {
    pub radius: f64,
    pub smooth: Polynomial,
}
