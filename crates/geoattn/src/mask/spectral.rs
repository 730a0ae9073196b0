//! Masks given by quadrature samples of their Fourier transform.

use std::f64::consts::TAU;

use ndarray::{Array2, Array3, ArrayView2, ArrayView3, s};

use super::MaskGradient;
use crate::error::{Error, Result, check_entries};
use crate::random::Normal;
use crate::shapes::check_count;

/// A mask that is a sum of waves, f(Δ) = Σₛ cₛ cos(2π ξₛ·Δ + θₛ), for positions of any number of axes.
///
/// The mask is signed, so a row's sum d can cross zero. Attention therefore returns numerator · d / max(d², τ²), with
/// τ = floor · Σₛ |cₛ| · Σⱼ φ(qᵢ)·φ(kⱼ) + ε: continuous, bounded, and the plain ratio wherever |d| ≥ τ.
///
/// ```
/// use geoattn::{Mask, Spectral};
///
/// let mask = Mask::from(Spectral::paper(4, 3, 1.0, 7)?.floor(0.02)?);
/// assert!(mask.value(0, &[0.0; 3])? > 0.0);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Spectral {
    pub(crate) frequencies: Array3<f64>,
    pub(crate) weights: Array2<f64>,
    pub(crate) phases: Array2<f64>,
    pub(crate) floor: f64,
}

impl Spectral {
    /// A sum of waves. `frequencies` is `[H, S, n]`, in cycles a unit, and `weights` is `[H, S]`. With H = 1 all heads share them.
    pub fn new(frequencies: ArrayView3<f64>, weights: ArrayView2<f64>) -> Result<Self> {
        if frequencies.is_empty() {
            return Err(Error::dimensions("frequencies", frequencies.shape(), "[H, S, n], none of them 0"));
        }
        check_entries("frequencies", frequencies.into_dyn(), "finite numbers", |_| true)?;
        let weights = for_each_frequency("weights", weights, &frequencies.shape()[..2])?;
        let frequencies = frequencies.as_standard_layout().into_owned();
        Ok(Self { frequencies, phases: Array2::zeros(weights.dim()), weights, floor: 0.01 })
    }

    /// The quadrature cₛ = aₛ F(ξₛ) of an even mask's Fourier transform F, at `samples` ξ (`[H, S, n]`) with
    /// `coefficients` a (`[H, S]`).
    pub fn from_transform(
        transform: impl Fn(&[f64]) -> f64,
        samples: ArrayView3<f64>,
        coefficients: ArrayView2<f64>,
    ) -> Result<Self> {
        Self::from_complex_transform(|frequency| (transform(frequency), 0.0), samples, coefficients)
    }

    /// [`Self::from_transform`] for a mask that is not even: `transform` returns the real and imaginary parts.
    pub fn from_complex_transform(
        transform: impl Fn(&[f64]) -> (f64, f64),
        samples: ArrayView3<f64>,
        coefficients: ArrayView2<f64>,
    ) -> Result<Self> {
        for_each_frequency("coefficients", coefficients, &samples.shape()[..2])?;
        if samples.is_empty() {
            return Err(Error::dimensions("samples", samples.shape(), "[H, S, n], none of them 0"));
        }
        check_entries("samples", samples.into_dyn(), "finite numbers", |_| true)?;
        let mut mask = Self::new(samples, coefficients)?;
        for ((head, sample), weight) in mask.weights.indexed_iter_mut() {
            let (real, imaginary) = transform(&samples.slice(s![head, sample, ..]).to_vec());
            // The sign stays in the weight, so that a real transform has no phases.
            *weight *= real.hypot(imaginary).copysign(real);
            mask.phases[(head, sample)] = (imaginary * real.signum()).atan2(real.abs());
        }
        check_entries("transform", mask.weights.view().into_dyn(), "finite numbers", |_| true)?;
        Ok(mask)
    }

    /// The RelFlexformer paper's setting: S = 8 standard-normal frequencies for each head, and F(ξ) = exp(−`decay` ‖ξ‖).
    /// The paper's coefficients aₛ are not known; 1/S is an assumption. So few frequencies do not make a local mask.
    pub fn paper(heads: usize, axes: usize, decay: f64, seed: u64) -> Result<Self> {
        const COUNT: usize = 8;
        check_entries("decay", ndarray::aview0(&decay).into_dyn(), "a finite number, at least 0", |x| x >= 0.0)?;
        check_count("heads", heads)?;
        check_count("axes", axes)?;
        let mut normal = Normal(seed);
        let samples = Array3::from_shape_simple_fn((heads, COUNT, axes), || normal.draw());
        let transform = |frequency: &[f64]| (-decay * frequency.iter().map(|x| x * x).sum::<f64>().sqrt()).exp();
        Self::from_transform(transform, samples.view(), Array2::from_elem((heads, COUNT), 1.0 / COUNT as f64).view())
    }

    /// Sets θ, `[H, S]`, in radians. The default is 0.
    pub fn phases(self, phases: ArrayView2<f64>) -> Result<Self> {
        Ok(Self { phases: for_each_frequency("phases", phases, self.weights.shape())?, ..self })
    }

    /// Sets the floor under the row sums. The default is 0.01.
    pub fn floor(self, floor: f64) -> Result<Self> {
        check_entries("floor", ndarray::aview0(&floor).into_dyn(), "a finite number, at least 0", |x| x >= 0.0)?;
        Ok(Self { floor, ..self })
    }

    /// The frequencies, weights and phases.
    pub fn parameters(&self) -> (ArrayView3<'_, f64>, ArrayView2<'_, f64>, ArrayView2<'_, f64>) {
        (self.frequencies.view(), self.weights.view(), self.phases.view())
    }

    pub(crate) fn count(&self) -> usize {
        self.weights.ncols()
    }

    /// (ξ, c, θ) for each frequency of a head.
    pub(crate) fn waves(&self, head: usize) -> impl Iterator<Item = (&[f64], f64, f64)> {
        let (heads, count, axes) = self.frequencies.dim();
        let head = head % heads;
        let frequencies = self.frequencies.as_slice().expect("frequencies are stored contiguously");
        let frequencies = frequencies[head * count * axes..].chunks(axes).take(count).enumerate();
        frequencies.map(move |(s, frequency)| (frequency, self.weights[(head, s)], self.phases[(head, s)]))
    }

    /// floor · Σ |c|, which turns the unmasked row sum into τ − ε.
    pub(crate) fn floor_factor(&self, head: usize) -> f64 {
        self.floor * self.waves(head).map(|(_, weight, _)| weight.abs()).sum::<f64>()
    }

    /// Adds the weights' share of a derivative by [`Self::floor_factor`] to a head's parameters.
    pub(crate) fn pull_back_floor_factor(&self, head: usize, by_floor_factor: f64, by_parameters: &mut [f64]) {
        for ((frequency, weight, _), by_wave) in
            self.waves(head).zip(by_parameters.chunks_mut(self.frequencies.dim().2 + 2))
        {
            if weight != 0.0 {
                by_wave[frequency.len()] += by_floor_factor * self.floor * weight.signum();
            }
        }
    }

    pub(super) fn at(&self, head: usize, delta: &[f64]) -> f64 {
        self.waves(head).map(|(frequency, weight, phase)| weight * angle(frequency, phase, delta).cos()).sum()
    }

    /// Adds `by_value` times f's derivatives. A head's parameters run (ξ, c, θ) for each frequency in turn.
    pub(super) fn pull_back(
        &self,
        head: usize,
        delta: &[f64],
        by_value: f64,
        by_delta: &mut [f64],
        by_parameters: &mut [f64],
    ) {
        let axes = delta.len();
        for ((frequency, weight, phase), by_wave) in self.waves(head).zip(by_parameters.chunks_mut(axes + 2)) {
            let (sin, cos) = angle(frequency, phase, delta).sin_cos();
            let by_angle = -by_value * weight * sin;
            for axis in 0..axes {
                by_delta[axis] += by_angle * TAU * frequency[axis];
                by_wave[axis] += by_angle * TAU * delta[axis];
            }
            by_wave[axes] += by_value * cos;
            by_wave[axes + 1] += by_angle;
        }
    }

    pub(super) fn shape_gradient(&self, by_head: Array2<f64>) -> MaskGradient {
        let (heads, count, axes) = self.frequencies.dim();
        let all = by_head.into_shape_with_order((heads, count, axes + 2)).expect("as many values");
        MaskGradient::Spectral {
            frequencies: all.slice(s![.., .., ..axes]).to_owned(),
            weights: all.slice(s![.., .., axes]).to_owned(),
            phases: all.slice(s![.., .., axes + 1]).to_owned(),
        }
    }
}

fn angle(frequency: &[f64], phase: f64, delta: &[f64]) -> f64 {
    TAU * frequency.iter().zip(delta).map(|(frequency, delta)| frequency * delta).sum::<f64>() + phase
}

fn for_each_frequency(argument: &'static str, values: ArrayView2<f64>, shape: &[usize]) -> Result<Array2<f64>> {
    if values.shape() != shape {
        return Err(Error::dimensions(argument, values.shape(), format!("{shape:?}, one for each frequency")));
    }
    check_entries(argument, values.into_dyn(), "finite numbers", |_| true)?;
    Ok(values.to_owned())
}
