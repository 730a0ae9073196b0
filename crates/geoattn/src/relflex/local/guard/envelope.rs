//! Falling functions of the distance, evaluated for sixteen boxes at a time.

use fearless_simd::u32x16;

use crate::simd::*;

/// A bound on an engine's error in one entry of the mask, by the squared distance. It is tabled at sixteen steps an
/// octave, and rounded up.
pub(super) struct Envelope {
    pub values: Vec<f32>,
    /// The engine is exact within this distance of a row.
    pub exact: f32,
}

impl Envelope {
    /// A float's bits from this one up are a coarse logarithm.
    const SHIFT: u32 = 19;
    const FIRST: u32 = (1.0f32 / 4096.0).to_bits() >> Self::SHIFT;

    pub fn new(error_at: impl Fn(f64) -> f64, exact: f64, diameter: f64) -> Self {
        let mut values = vec![error_at(0.0) as f32];
        for distance in (Self::FIRST + 1..).map(|step| f64::from(f32::from_bits(step << Self::SHIFT)).sqrt()) {
            values.push(if distance > diameter { 0.0 } else { error_at(distance) as f32 });
            if values[values.len() - 1] < f32::MIN_POSITIVE {
                break;
            }
        }
        Self { values, exact: exact as f32 }
    }

    #[inline(always)]
    pub fn at<S: Simd>(&self, squares: Vector<S>) -> Vector<S> {
        let steps = (squares.bitcast::<u32x16<S>>() >> Self::SHIFT).max(Self::FIRST) - Self::FIRST;
        let (steps, mut values) = (steps.min(self.values.len() as u32 - 1).to_array(), [0.0; LANES]);
        for (value, step) in values.iter_mut().zip(steps) {
            *value = self.values[step as usize];
        }
        load(squares.simd, &values)
    }
}
